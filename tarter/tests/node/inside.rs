//! What a job finds when it looks around its guest.

use std::fs;

use crate::rig::*;

/// What comes of opening a connection.
#[derive(Debug, PartialEq)]
pub enum Reach {
    Open,
    Refused,
    Silence,
}

impl Reach {
    pub fn of(is_listening: bool) -> Self {
        if is_listening { Self::Open } else { Self::Refused }
    }
}

impl Node {
    /// What a line of shell prints when the runner program runs it.
    pub fn job_prints(&self, runner: &RunnerName, line: &str) -> String {
        let file = guest_home(&self.mac, runner).join("printed");
        fs::remove_file(&file).ok();
        self.tell(runner, &format!("({line}) >~/printing 2>&1; mv ~/printing ~/printed"));
        eventually("the line has run", || fs::read_to_string(&file).ok())
    }

    /// `target` is an address and a port. The stand-in's `nc` sends nothing.
    pub fn reaches(&self, runner: &RunnerName, target: &str) -> Reach {
        match self.job_prints(runner, &format!("nc -n -z -v -G 2 {target}")) {
            said if said.contains("succeeded") => Reach::Open,
            said if said.contains("refused") => Reach::Refused,
            said if said.contains("timed out") => Reach::Silence,
            said => panic!("{said}"),
        }
    }

    pub fn resolves(&self, runner: &RunnerName, name: &str) -> bool {
        self.job_prints(runner, &format!("dscacheutil -q host -a name {name}")).contains("address")
    }
}
