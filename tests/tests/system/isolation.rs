//! A Mac as it comes out of the box, and the pool keys that shape a guest, from `fleet.yaml` to a job.

use std::fs::File;

use nix::sys::signal::Signal;
use tartfleet_service::Daemon;
use tartfleet_sim::{
    Behaviour, GitHub, JobSpec, Launcher, Mac,
    github::{JobState, Settings},
    mac::Host,
};
use tartfleet_tests::{Deployment, eventually, program};

use crate::{debugging::answers, up::Up};

fn out_of_the_box() -> Behaviour {
    Behaviour { host: Host::unprepared(), ..Behaviour::default() }
}

#[tokio::test]
async fn a_mac_that_is_not_isolated_runs_its_jobs_one_at_a_time_and_status_says_why() {
    let mut fleet = Deployment::with_pool("warm: auto", 0).await;
    fleet.add_node(out_of_the_box()).await;
    let jobs = [(); 3].map(|()| fleet.github.queue(JobSpec::new(["macos"])));
    fleet.github_sees(|records| jobs.iter().all(|job| records.is(*job, JobState::Completed))).await;
    assert_eq!(fleet.nodes[0].mac.record().unwrap().peak_running(), 1);
    assert!(fleet.status_says("one VM runs at a time").await.contains("tarter install"));
}

#[tokio::test]
async fn a_pools_keys_reach_its_vms() {
    let keys = "softnet: {dns: [9.9.9.9]}, disk_size: 200GB, display: 1920x1080, random_serial: true, \
        remote_login: true, privacy_grants: true, before_job: 'nc -n -z -v -G 2 127.0.0.1 22 && \
        ! nc -n -z -v -G 2 127.0.0.1 5900 && [ $(ps -o pri= -p $$) = 20 ] && \
        networksetup -getdnsservers \"Ethernet Adapter (en0)\" | grep 9.9.9.9'";
    let fleet = Deployment::with_pool(keys, 1).await;
    fleet.run_job().await;
    fleet.assert_all_ran().await;
    let record = fleet.nodes[0].mac.record().unwrap().without_test_vms();
    let calls = record.calls().concat().join(" ");
    for flag in ["--disk-size 200", "--display 1920x1080", "--random-serial", "-block=@host"] {
        assert!(calls.contains(flag), "no {flag}");
    }
}

#[tokio::test]
async fn the_first_up_offers_isolation_and_takes_no_for_an_answer() {
    let github = GitHub::start(Settings::default()).await.unwrap();
    let launcher = Launcher::new(program("tartfleet").as_std().get_program()).arg("stand-in");
    for (answer, slots) in [("y\n", "0/2"), ("n\n", "0/1")] {
        let up = Up::new(&github);
        let mac = Mac::create(up.path("mac"), &launcher, out_of_the_box()).unwrap();
        let has_slots = async |slots| {
            let nodes = async || up.tartfleet(&["get", "nodes"]).await.unwrap();
            eventually(slots, async || nodes().await.contains(slots)).await;
        };
        for is_first in [true, false] {
            let (mut terminal, theirs) = pty_process::open().unwrap();
            let command = pty_process::Command::from(up.up_on(&mac));
            let mut process = command.kill_on_drop(true).spawn(theirs).unwrap();
            if is_first {
                answers(&mut terminal, "", "Go on?").await;
            }
            answers(&mut terminal, if is_first { answer } else { "" }, "tartfleet is up").await;
            has_slots(slots).await;
            process.kill().await.unwrap();
        }

        let mut daemon = up.spawn(up.up_on(&mac).arg("--isolate")).await;
        has_slots("0/2").await;
        daemon.stop(Signal::SIGTERM).await.unwrap();
        mac.power_off().unwrap();
    }
}

#[tokio::test]
async fn up_leaves_its_mac_to_a_tarter_that_was_installed_on_its_folder() {
    let github = GitHub::start(Settings::default()).await.unwrap();
    let launcher = Launcher::new(program("tartfleet").as_std().get_program()).arg("stand-in");
    let up = Up::new(&github);
    let mac = Mac::create(up.path("mac"), &launcher, Behaviour::default()).unwrap();
    up.start_on(&mac).await.stop(Signal::SIGTERM).await.unwrap();

    let mut agent = program("tarter");
    agent.args(["run", "--http=127.0.0.1:0", "--cpu=7", "--data-dir"]).arg(up.path("data"));
    let _agent = Daemon::spawn(agent.arg("--tart").arg(mac.tart()), up.path("agent")).unwrap();
    let is_taken = || File::open(up.path("data/node/lock")).unwrap().try_lock_shared().is_err();
    eventually("it has the node", async || is_taken()).await;
    let _up = up.start_on(&mac).await;
    let nodes = async || up.tartfleet(&["get", "nodes"]).await.unwrap();
    eventually("it reports to up", async || nodes().await.contains("0/7")).await;
}
