//! A cluster whose programs are the released ones until each is replaced.

use std::{collections::BTreeMap, fs, os::unix::fs::symlink, path::PathBuf, time::Duration};

use nix::sys::signal::Signal;
use tartfleet_service::{Daemon, files::write_private};
use tartfleet_sim::{
    Behaviour, GitHub, JobSpec, Launcher, Mac,
    github::{Hook, JobId, JobState, Settings, TOKEN},
};
use tartfleet_tests::{PATIENCE, SECRET, free_port, program, program_at, run};
use tempfile::TempDir;
use tokio::{
    process::Command,
    time::{Instant, sleep},
};

const POOLS: [&str; 2] = ["on-a-set", "on-webhooks"];

#[derive(Clone, Copy)]
pub enum Version {
    Released,
    Current,
}

pub struct Site {
    pub github: GitHub,
    released: PathBuf,
    listeners: [String; 4],
    /// Each with the command that replaces it.
    daemons: BTreeMap<String, (Daemon, Command)>,
    macs: Vec<Mac>,
    folder: TempDir,
}

impl Site {
    /// `more` is added to `fleet.yaml`.
    pub async fn new(released: PathBuf, more: &str) -> Self {
        let settings = Settings { long_poll: Duration::from_millis(500), ..Settings::default() };
        let (github, folder) = (GitHub::start(settings).await.unwrap(), TempDir::new().unwrap());
        let ([on_a_set, on_webhooks], url) = (POOLS, github.url());
        let keys =
            "image: registry.example.com/ci/xcode:26, idle_timeout: 10s, env: {CI_TEAM: apps}";
        let yaml = format!(
            "github: {{url: '{url}/acme', token_file: token, webhook_secret_file: secret}}
pools: [{{name: {on_a_set}, {keys}}}, {{name: {on_webhooks}, demand: webhook, {keys}}}]
{more}"
        );
        for (file, text) in [("fleet.yaml", &*yaml), ("token", TOKEN), ("secret", SECRET)] {
            write_private(&folder.path().join(file), text).unwrap();
        }
        let [listen, webhook] = [(); 2].map(|()| format!("127.0.0.1:{}", free_port()));
        github.send_webhooks(format!("http://{webhook}/webhook"), Hook::signed(SECRET));
        let listeners = [
            format!("--listen={listen}"),
            format!("--webhook={webhook}"),
            "--http=127.0.0.1:0".into(),
            // A webhook that meets a restart is lost, and only a sweep finds its job.
            "--sweep-interval=5s".into(),
        ];
        Self { github, released, listeners, daemons: BTreeMap::new(), macs: Vec::new(), folder }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn listeners(&self) -> Vec<&str> {
        self.listeners.iter().map(String::as_str).collect()
    }

    fn command(&self, version: Version, name: &str, data_dir: &str, words: &str) -> Command {
        let mut command = match version {
            Version::Released => program_at(&self.released.join(name)),
            Version::Current => program(name),
        };
        command.current_dir(self.path("")).env("TARTFLEET_DATA_DIR", data_dir);
        command.args(words.split(' '));
        command
    }

    pub async fn run(
        &self,
        version: Version,
        name: &str,
        data_dir: &str,
        words: &str,
    ) -> Result<String, String> {
        run(&mut self.command(version, name, data_dir, words)).await
    }

    /// Tries until it works, as there may be no leader yet, or a member may be about to move to a new CA.
    pub async fn tartfleet(&self, version: Version, words: &str) -> String {
        let deadline = Instant::now() + 2 * PATIENCE;
        loop {
            match self.run(version, "tartfleet", "data", words).await {
                Ok(output) => return output,
                Err(error) => assert!(Instant::now() < deadline, "tartfleet {words}: {error}"),
            }
            sleep(Duration::from_millis(500)).await;
        }
    }

    pub async fn start(
        &mut self,
        name: &str,
        program: &str,
        data_dir: &str,
        words: &str,
        variables: &[(&str, &str)],
    ) {
        let [mut released, current] = [Version::Released, Version::Current].map(|version| {
            let mut command = self.command(version, program, data_dir, words);
            command.envs(variables.iter().copied());
            command
        });
        let mut daemon = Daemon::spawn(&mut released, self.path(&format!("{name}.log"))).unwrap();
        daemon.address("http").await.unwrap();
        self.daemons.insert(name.into(), (daemon, current));
    }

    pub async fn replace(&mut self, name: &str) {
        let log = self.path(&format!("{name}-current.log"));
        let (daemon, current) = self.daemons.get_mut(name).unwrap();
        daemon.stop(Signal::SIGTERM).await.unwrap();
        *daemon = Daemon::spawn(current, log).unwrap();
        daemon.address("http").await.unwrap();
    }

    pub async fn join(&self, program: &str, role: &str, name: &str) {
        let token = self.tartfleet(Version::Released, &format!("token create --role {role}")).await;
        let address = self.listeners[0].replace("listen", "controller");
        let words = format!("join {address} --name={name} --token={}", token.trim());
        self.run(Version::Released, program, name, &words).await.unwrap();
    }

    /// Returns the flags for its node.
    pub fn add_mac(&mut self, name: &str) -> String {
        let launcher = Launcher::new(program("tartfleet-sim").as_std().get_program());
        let mac = Mac::create(self.path(&format!("{name}-mac")), &launcher, Behaviour::default())
            .unwrap();
        // The released node looks for macOS's tools beside `tart`.
        for tool in fs::read_dir(mac.system_path("/usr/bin")).unwrap().map(Result::unwrap) {
            symlink(tool.path(), mac.tart().with_file_name(tool.file_name())).unwrap();
        }
        let flags = format!(
            "--cpu=12 --memory=28GiB --tart={} --tart-home={name}-tart",
            mac.tart().display()
        );
        self.macs.push(mac);
        flags
    }

    pub async fn join_node(&mut self, name: &str) {
        self.join("tarter", "node", name).await;
        let flags = format!("run --http=127.0.0.1:0 {}", self.add_mac(name));
        self.start(name, "tarter", name, &flags, &[]).await;
    }

    pub fn queue_jobs(&self) -> Vec<JobId> {
        let job = |pool| JobSpec::new([pool]).lasting(Duration::from_secs(2));
        POOLS.repeat(2).into_iter().map(|pool| self.github.queue(job(pool))).collect()
    }

    pub async fn run_jobs(&self) {
        self.until(&self.queue_jobs(), JobState::Completed).await;
    }

    pub async fn start_endless_jobs(&self) -> Vec<JobId> {
        let jobs = POOLS.map(|pool| self.github.queue(JobSpec::new([pool]).endless()));
        self.until(&jobs, JobState::InProgress).await;
        jobs.into()
    }

    async fn until(&self, jobs: &[JobId], state: JobState) {
        let wait = self
            .github
            .wait_until(2 * PATIENCE, |records| jobs.iter().all(|job| records.is(*job, state)));
        wait.await.unwrap();
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        self.daemons.values().for_each(|(daemon, _)| _ = daemon.signal(Signal::SIGKILL));
        self.macs.iter().for_each(|mac| _ = mac.power_off());
        if std::thread::panicking() {
            let logs = fs::read_dir(self.path("")).unwrap().map(|entry| entry.unwrap().path());
            for log in logs.filter(|path| path.extension().is_some_and(|name| name == "log")) {
                eprintln!("{}:\n{}", log.display(), fs::read_to_string(&log).unwrap());
            }
        }
    }
}
