//! How far each reboot has come, and what is wrong with those that were asked for.

use tartfleet_model::base::{NodeName, Time, count};
use tartfleet_model::node::{Health, Reboot, RebootView};
use tartfleet_model::view::Problem;

use super::blockers::{plural, problem};
use crate::{
    cluster::Cluster,
    flows::RebootWait,
    state::nodes::{OWN_REBOOTS_A_DAY, OwnRebootDelay},
};

/// How many nodes get a line each.
const MOST_LINES: usize = 10;

impl Cluster {
    pub fn reboot_view(&self, name: &NodeName) -> Option<RebootView> {
        let reboot = self.nodes.reboot_of(name)?;
        let wait = self.reboot_wait(name, reboot);
        let problem = wait.as_ref().and_then(|wait| self.reboot_problem(name, reboot, wait));
        let summary = match (&problem, &wait) {
            (Some(problem), _) => problem.what.clone(),
            (None, Some(RebootWait::Turn)) if let Some(failed) = self.failure_in_batch(reboot) => {
                format!("its reboot is held up by that of {failed}")
            }
            (None, Some(wait)) => format!("its reboot waits for {wait}"),
            (None, None) => "it is rebooting".into(),
        };
        Some(RebootView { reboot: reboot.clone(), summary, problem })
    }

    fn failure_in_batch(&self, reboot: &Reboot) -> Option<&NodeName> {
        let mut batch = self.nodes.reboots().filter(|(_, other)| other.batch == reboot.batch);
        batch.find(|(_, other)| other.has_failed()).map(|(node, _)| &node.name)
    }

    pub(super) fn reboot_problems(&self, now: Time) -> Vec<Problem> {
        let asked = self.nodes.reboots().filter_map(|(node, reboot)| {
            let Problem { what, cure } =
                self.reboot_problem(&node.name, reboot, &self.reboot_wait(&node.name, reboot)?)?;
            Some(Problem { what: format!("{}: {what}", node.name), cure })
        });
        let wishes = self.nodes.reboot_wishes(&self.settings, now).into_iter();
        let wished = wishes.filter_map(|(name, _, delay)| Some(delay_problem(name, delay?)));
        let mut problems = Vec::from_iter(asked.chain(wished));
        let more = problems.split_off(problems.len().min(MOST_LINES)).len();
        problems.extend((more > 0).then(|| {
            problem(format!("{more} more nodes wait to be rebooted"), "see `tartfleet get nodes`")
        }));
        problems
    }

    fn reboot_problem(
        &self,
        name: &NodeName,
        reboot: &Reboot,
        wait: &RebootWait,
    ) -> Option<Problem> {
        let is_silent = self.nodes.get(name)?.health != Health::Ready;
        let (what, cure) = match wait {
            RebootWait::Person => {
                let refusal = reboot.refusal.as_ref();
                let why = refusal.map_or("its node gave no reason", |refusal| &refusal.what);
                let cure = refusal.and_then(|refusal| refusal.cure.as_deref());
                let cure = cure.unwrap_or("read tarter's log on the Mac");
                let cure = format!("{cure}, and then run `tartfleet reboot {name}`");
                (format!("it was not rebooted: {why}"), cure)
            }
            RebootWait::Node if is_silent || reboot.is_late => (
                "it is due for a reboot, but is offline".into(),
                "see that the Mac is on, and that tarter runs there".into(),
            ),
            _ if !reboot.is_late => return None,
            RebootWait::Shutdown => (
                "it was told to reboot, and has not gone down".into(),
                "read tarter's log on the Mac, and reboot it by hand".into(),
            ),
            RebootWait::Return => (
                "it has not come back from its reboot".into(),
                "look at the Mac's screen, as it may be waiting for a login".into(),
            ),
            RebootWait::Check(check) => (
                format!("it has rebooted, and its checks do not pass ({check})"),
                "run `tarter doctor` on the Mac".into(),
            ),
            _ => (format!("its reboot still waits for {wait}"), "stop that VM on the Mac".into()),
        };
        let is_behind = |other: &Reboot| other.batch == reboot.batch && !other.is_under_way();
        let behind = (self.nodes.reboots())
            .filter(|(node, other)| node.name != *name && is_behind(other) && !other.has_failed());
        let what = match count(behind) {
            0 => what,
            behind => format!("{what}; {} behind it", plural(behind, "Mac waits", "Macs wait")),
        };
        Some(problem(
            what,
            &format!("{cure}; or give this reboot up with `tartfleet uncordon {name}`"),
        ))
    }
}

fn delay_problem(name: &NodeName, delay: OwnRebootDelay) -> Problem {
    let by_hand = format!("run `tartfleet reboot {name}`");
    let (why, cure) = match delay {
        OwnRebootDelay::TurnedOff => ("--auto-reboots is 0".into(), by_hand),
        OwnRebootDelay::Obstacle(Problem { what, cure }) => {
            (what, cure.unwrap_or_else(|| "reboot it by hand".into()))
        }
        OwnRebootDelay::DailyLimit => (
            format!("it has had {OWN_REBOOTS_A_DAY} within a day, which is the limit"),
            format!("find out why the fault returns, or {by_hand}"),
        ),
        OwnRebootDelay::CalledOff => ("one was called off within the last hour".into(), by_hand),
        OwnRebootDelay::OthersOut(out) => (
            format!("waits while {} out of service", plural(out, "other Mac is", "other Macs are")),
            format!("wait for them, raise the controller's --auto-reboots, or {by_hand}"),
        ),
    };
    problem(format!("{name}: it asks for a reboot, but {why}"), &cure)
}
