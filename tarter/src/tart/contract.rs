//! What the driver relies on, checked alike against the stand-in and a real Tart.
//!
//! It touches only a VM that it makes, under a random name.

use std::panic::{AssertUnwindSafe, resume_unwind};

use futures::FutureExt;
use tartfleet_model::{ClusterId, Memory};
use tartfleet_sim::{
    Behaviour, Launcher, Mac,
    mac::{TART_2_35, TART_2_41},
};

use super::*;
use crate::guest::Session;

const IMAGE_VARIABLE: &str = "TARTFLEET_CONTRACT_IMAGE";
const PATIENCE: Duration = Duration::from_mins(5);

#[tokio::test]
async fn stand_in_for_tart_2_35() {
    stand_in(TART_2_35).await;
}

#[tokio::test]
async fn stand_in_for_tart_2_41() {
    stand_in(TART_2_41).await;
}

#[tokio::test]
#[ignore = "needs a Mac with Tart, and an image in TARTFLEET_CONTRACT_IMAGE"]
async fn real_tart() {
    let image = env::var(IMAGE_VARIABLE).expect(IMAGE_VARIABLE);
    // Connections in quick succession can crash a real `tart run`.
    check(&Options::default(), &image, Duration::from_secs(5)).await;
}

async fn stand_in(version: semver::Version) {
    let sim = env::current_exe().unwrap().parent().unwrap().with_file_name("tartfleet-sim");
    assert!(sim.exists(), "first run `cargo build --workspace`, for {sim:?}");
    let (dir, behaviour) =
        (tempfile::tempdir().unwrap(), Behaviour { version, ..Behaviour::default() });
    let mac = Mac::create(dir.path().join("mac"), &Launcher::new(sim), behaviour).unwrap();
    let (tart, tart_home) = (Some(mac.tart()), Some(dir.path().join("home")));
    let options = Options { tart, tart_home, ..Options::default() };
    check(&options, "registry.example.com/ci/xcode:26", Duration::from_millis(20)).await;
}

async fn check(options: &Options, image: &str, pause: Duration) {
    let vm = RunnerName::new(&ClusterId::new(fastrand::u32(..).to_be_bytes()), fastrand::u64(..));
    let suite = Suite { tart: Tart::new(options), image: image.parse().unwrap(), vm, pause };
    let result = AssertUnwindSafe(suite.run()).catch_unwind().await;
    suite.tart.power_off(&suite.vm).await;
    suite.tart.delete(&suite.vm).await.ok();
    result.unwrap_or_else(|panic| resume_unwind(panic));
}

struct Suite {
    tart: Tart,
    image: ImageRef,
    vm: RunnerName,
    pause: Duration,
}

impl Suite {
    async fn run(&self) {
        let log = tempfile::NamedTempFile::new().unwrap();
        self.the_host_is_described().await;
        self.what_is_missing_is_told_from_what_fails().await;
        let source = self.an_image_is_pinned().await;
        self.a_clone_is_sized(&source).await;

        let mut machine = self.boot(log.path()).await;
        self.exec_carries_input_output_and_status().await;
        self.a_running_vm_is_not_deleted().await;
        self.tart.stop(&self.vm).await.unwrap();
        timeout(PATIENCE, machine.ended()).await.unwrap();
        assert_eq!(last_words(log.path()).as_deref(), Some("Stopping VM..."));
        self.a_stopped_vm_says_so_and_is_deleted().await;

        self.a_clone_is_sized(&source).await;
        let machine = self.boot(log.path()).await;
        self.the_lock_names_the_process_that_is_the_vm(machine).await;
        self.a_stopped_vm_says_so_and_is_deleted().await;
    }

    async fn the_host_is_described(&self) {
        let version = self.tart.version().await.unwrap();
        assert!(version == "SNAPSHOT" || semver::Version::parse(&version).is_ok(), "{version}");
        assert!(self.tart.free_bytes().await > Some(0));
    }

    async fn what_is_missing_is_told_from_what_fails(&self) {
        let listing = self.tart.list().await.unwrap();
        assert_eq!((listing.state(self.vm.as_str()), self.state().await), (None, None));
        let digest = format!("registry.invalid/none@sha256:{}", "0".repeat(64));
        for image in ["registry.invalid/none:1", &digest, self.vm.as_str()] {
            assert_eq!(self.tart.pin(&image.parse().unwrap(), &listing).await.unwrap(), None);
        }
        self.tart.delete(&self.vm).await.unwrap();
    }

    /// Pulls it only if it is not here, so that no tag of the user's moves.
    async fn an_image_is_pinned(&self) -> String {
        let pin =
            async |image| self.tart.pin(image, &self.tart.list().await.unwrap()).await.unwrap();
        if pin(&self.image).await.is_none() {
            let lines = finish(self.tart.pull(&self.image).unwrap()).await.unwrap();
            assert!(lines.iter().all(|line| !line.contains('\u{1b}')), "{lines:?}");
        }
        let source: ImageRef = pin(&self.image).await.unwrap().parse().unwrap();
        assert!(source.is_pinned(), "{source}");
        assert_eq!(pin(&source).await, Some(source.to_string()));
        source.to_string()
    }

    async fn a_clone_is_sized(&self, source: &str) {
        self.tart.clone_vm(source, &self.vm).await.unwrap();
        let spec = |gib| RunnerSpec::new(self.image.clone(), 3, Memory::from_gib(gib), PATIENCE);
        let refusal = self.tart.set(&self.vm, &spec(1)).await.unwrap_err();
        assert!(refusal.says("LessThanMinimalResourcesError"), "{refusal}");
        self.tart.set(&self.vm, &spec(5)).await.unwrap();
        let vm = self.tart.get(self.vm.as_str()).await.unwrap().unwrap();
        assert_eq!((vm.state, vm.cpu, vm.memory()), (State::Stopped, 3, Memory::from_gib(5)));
        assert!(vm.is_macos());
    }

    async fn boot(&self, log: &Path) -> Machine {
        let mut machine = self.tart.run(&self.vm, &Access::default(), log).unwrap();
        let answers = async {
            while Session::start(&self.tart, &self.vm, PATIENCE).unwrap().ready().await.is_err() {
                sleep(self.pause).await;
            }
        };
        tokio::select! {
            () = machine.ended() => panic!("the VM went off: {}", output(log)),
            answered = timeout(PATIENCE, answers) => answered.unwrap(),
        }
        assert_eq!(self.tart.list().await.unwrap().state(self.vm.as_str()), Some(State::Running));
        machine
    }

    async fn exec_carries_input_output_and_status(&self) {
        let echo = self.exec(r#"printf '%b\n' "$1"; cat"#, &[r"--a\0040b"], "é\n").await;
        assert_eq!(echo.unwrap(), ["--a b", "é"]);
        let failure = self.exec("echo oops >&2; exit 3", &[], "").await.unwrap_err();
        assert!(failure.says("oops"), "{failure}");
    }

    async fn a_running_vm_is_not_deleted(&self) {
        assert!(self.tart.delete(&self.vm).await.unwrap_err().says("still running"));
        assert_eq!(self.state().await, Some(State::Running));
    }

    async fn the_lock_names_the_process_that_is_the_vm(&self, mut machine: Machine) {
        let folder = self.tart.folder_of(&self.vm);
        kill(machine::holder(&folder).unwrap(), Signal::SIGKILL).unwrap();
        timeout(PATIENCE, machine.ended()).await.unwrap();
        assert_eq!(machine::holder(&folder), None);
    }

    async fn a_stopped_vm_says_so_and_is_deleted(&self) {
        assert_eq!(self.state().await, Some(State::Stopped));
        assert!(self.exec("true", &[], "").await.unwrap_err().is_not_running());
        self.tart.delete(&self.vm).await.unwrap();
        assert_eq!(self.tart.list().await.unwrap().state(self.vm.as_str()), None);
    }

    async fn exec(&self, script: &str, args: &[&str], input: &str) -> Result<Vec<String>, Error> {
        sleep(self.pause).await;
        let mut process = self.tart.exec(&self.vm, script, args)?;
        process.send(input.as_bytes()).await.unwrap();
        process.close_input();
        timeout(PATIENCE, finish(process)).await.unwrap()
    }

    async fn state(&self) -> Option<State> {
        self.tart.get(self.vm.as_str()).await.unwrap().map(|vm| vm.state)
    }
}

/// Its standard output, if it succeeds.
async fn finish(mut process: Process) -> Result<Vec<String>, Error> {
    let mut lines = Vec::new();
    while let Some(output) = process.next().await {
        if let Output::Line(line) = output {
            lines.push(line);
        }
    }
    process.finish().await.map(|()| lines)
}
