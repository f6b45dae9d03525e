//! tarter is killed at each step of a writer's job.

use nix::sys::signal::Signal::SIGKILL;

use super::*;

impl Node {
    fn restart(&mut self) {
        self.end(SIGKILL);
        self.run("");
    }

    /// Has the next call of a host's tool do its work and then hang. The result waits for that.
    fn trap(&self, tool: &str) -> impl Fn() + use<> {
        let (wrapper, reached) = (self.path("usr/bin").join(tool), self.path("reached"));
        let real = self.mac.system_path("/usr/bin").join(tool);
        let script = format!(
            "'{0}' \"$@\"; ln -sf '{0}' \"$0\"; : >'{1}'; exec sleep 60",
            real.display(),
            reached.display()
        );
        write_program(&wrapper, &script);
        move || until("the tool is reached", || fs::remove_file(&reached).is_ok())
    }
}

#[test]
fn a_writer_is_promoted_although_tarter_is_killed_between_all_its_steps() {
    let mut node = warm_node();
    let runner = node.warm_runner();
    node.restart();
    node.order(&runner, Order::Run);
    node.reported(&runner, |vm| vm.guest_heard);
    node.restart();
    node.reported(&runner, |vm| vm.guest_heard);
    node.tell(&runner, TAKE_JOB);
    node.reported(&runner, |vm| vm.job_started);
    node.grant(&runner, Trust::Write, &app());
    assert_says(&node.job_prints(&runner, &hook(RUN)), "warm");
    node.restart();
    node.job_prints(&runner, &format!("echo second >>{FILE}"));
    node.end(SIGKILL);
    node.tell(&runner, "exit 0");

    let reached = node.path("reached");
    node.before_tart(&format!(
        "if [ $1 = delete ]; then : >'{}'; exec sleep 5; fi",
        reached.display()
    ));
    node.run("");
    until("the VM is being deleted", || reached.exists());
    node.end(SIGKILL);
    node.before_tart("");
    node.run("");
    node.ends(&runner, Reason::JobEnded);
    node.restart();
    node.change_order(&runner, |order| order.passed = Some(true));
    node.clone_report(&runner, |clone| clone.fate.is_some());
    node.restart();
    assert_eq!(node.judge(&runner, true).fate, Some(CloneFate::Promoted));
    assert_eq!(node.caches().masters[0].generation.number, 2);
    node.assert_cache_says("first\nsecond");
}

#[test]
fn a_kill_inside_a_step_leaks_nothing() {
    let mut node = stopped_node();
    node.run("");
    let reach = node.trap("hdiutil");
    let runner = node.busy_runner();
    reach();
    node.restart();
    node.exit(&runner);
    node.unassign(&runner);
    node.write(&app(), &format!("echo first >{FILE}"));

    let (runner, reach) = (node.busy_runner(), node.trap("cp"));
    node.grant(&runner, Trust::Write, &app());
    node.tell(&runner, &format!("({}) >~/said", hook(RUN)));
    reach();
    node.restart();
    assert_says(&node.job_prints(&runner, "cat ~/said"), "Build cache: ");
    node.exit(&runner);
    node.judge(&runner, false);
    node.assert_cache_says("first");
}

#[test]
fn a_promotion_that_was_cut_short_is_made_once() {
    let mut node = warm_node();
    let (runner, _) = node.job(Trust::Write, &app());
    node.job_prints(&runner, &format!("echo second >>{FILE}"));
    node.exit(&runner);
    until("its share has gone", || node.on_volume("shares").is_empty());
    node.end(SIGKILL);
    // This is what a kill leaves after the new master has its name, and before the ledger has it.
    let clone = node.master_file().with_file_name(format!("clone-{runner}.sparseimage"));
    fs::hard_link(clone, node.master_file().to_str().unwrap().replace("-1.sparse", "-2.sparse"))
        .unwrap();
    assert_eq!(node.run("").caches.unwrap().masters[0].generation.number, 1);
    assert_eq!(node.judge(&runner, true).fate, Some(CloneFate::Promoted));
    node.assert_cache_says("first\nsecond");
}

#[test]
fn a_lost_ledger_makes_the_node_cold_and_spares_a_running_vms_share() {
    let mut node = warm_node();
    let (runner, _) = node.job(Trust::Write, &app());
    node.end(SIGKILL);
    fs::write(node.path("data/node/caches.json"), "{").unwrap();
    node.run("");
    node.quicken_heartbeat();
    until("the images are swept", || node.on_volume("images").is_empty());
    assert_eq!(node.on_volume("shares").len(), 1);
    node.exit(&runner);
    node.assert_nothing_leaks();
}
