//! A rollout in words and tables.

use tartfleet_model::base::{brief, printable};
use tartfleet_model::rollout::{PauseState, Revision, RolloutCounts, RolloutView, Stage};
use tartfleet_model::view::AmiRolloutView;
use tartfleet_service::now;

use crate::output::{self, or_dash, say};

pub fn print_ami(view: &AmiRolloutView) -> anyhow::Result<()> {
    let AmiRolloutView { node_group: group, rollout, hosts, outdated, up_to_date } = view;
    let (stage, template) = (rollout.stage, &rollout.template);
    match (rollout.brake, &rollout.failure) {
        _ if template.is_empty() => {
            return say!("Node group {group} has not been seen by a scaler.");
        }
        (_, Some(failure)) => say!(
            "Node group {group}: halted, as {failure}. It launches nothing until you change {template}, or resume."
        )?,
        (None, _) if stage == Stage::Done => return say!("Node group {group} runs {template}."),
        (None, _) => say!("Node group {group}: {stage}, on the way to {template}.")?,
        (Some(brake), _) => {
            say!("Node group {group}: {brake} at {stage}, on the way to {template}.")?
        }
    }
    say!(
        "Of its {hosts} hosts, {up_to_date} are in service on that, and {outdated} are outdated."
    )?;
    let row = |which: &str, RolloutCounts { jobs_passed, jobs_failed, .. }| {
        [which.into(), jobs_passed.to_string(), jobs_failed.to_string()]
    };
    output::table(
        ["NODES", "JOBS PASSED", "FAILED"],
        [row("old", rollout.old), row("new", rollout.new)],
    )
}

/// Where a pool's rollout stands, in a sentence or two.
pub fn headline(
    RolloutView { rollout, share, fetched, awaits_promotion, .. }: &RolloutView,
) -> String {
    let (pool, stage, new) = (&rollout.pool, rollout.stage, &rollout.new);
    let share = format!("The new image gets {share}% of jobs.");
    match rollout.brake {
        None if stage == Stage::Done && *fetched == 0 => {
            format!("{pool} waits for a node to fetch {}.", new.title())
        }
        None if stage == Stage::Done => format!("{pool} runs {}.", new.title()),
        None if *awaits_promotion => {
            format!("{pool}: {stage}. {share} It waits for `tartfleet rollout promote {pool}`.")
        }
        None if stage == Stage::Testing => {
            format!("{pool}: testing. Its smoke test has yet to pass.")
        }
        None => format!("{pool}: {stage}. {share}"),
        Some(PauseState::Paused) => format!("{pool}: paused at {stage}. {share}"),
        Some(brake) => {
            let base = rollout.base();
            format!("{pool}: {brake}. Jobs get revision {}, {}.", base.number, base.title())
        }
    }
}

pub fn print(view: &RolloutView) -> anyhow::Result<()> {
    let RolloutView { rollout, nodes, fetched, fetching, problem, tag, .. } = view;
    say!("{}", headline(view))?;
    output::problems(problem.as_slice())?;
    if let Some(failure) = rollout.last_failure.as_ref().filter(|_| !rollout.is_called_off()) {
        say!("Its last failed start: {}", printable(failure, 1000))?;
    }
    if rollout.is_called_off() {
        let base = rollout.base();
        say!("{} of {nodes} nodes have {}.", holders(view, base), base.title())?;
    } else {
        say!("{fetched} of {nodes} nodes have {}.", rollout.new.title())?;
        fetching.iter().try_for_each(|line| say!("  {}", printable(line, 400)))?;
    }
    if let Some((tag, at)) = tag.as_ref().and_then(|tag| Some((tag, tag.looked_up?))) {
        let ago = brief(now().since(at));
        match &tag.error {
            Some(error) => {
                say!("Its tag could not be looked up {ago} ago. {}", printable(error, 600))?
            }
            None => say!("Its tag was looked up {ago} ago.")?,
        }
    }
    let Some(old) = &rollout.old else { return Ok(()) };
    let row = |which: &str, revision: &Revision| {
        let RolloutCounts { jobs_started, failed_starts, jobs_passed, jobs_failed } =
            revision.tally;
        let [number, failed_starts, started, passed, failed] =
            [revision.number.0, failed_starts, jobs_started, jobs_passed, jobs_failed]
                .map(|count| count.to_string());
        [format!("{which} {}", revision.title()), number, failed_starts, started, passed, failed]
    };
    output::table(
        ["IMAGE", "REVISION", "FAILED STARTS", "JOBS", "PASSED", "FAILED"],
        [row("old", old), row("new", &rollout.new)],
    )
}

fn holders(view: &RolloutView, revision: &Revision) -> u32 {
    view.holders
        .iter()
        .find(|holders| holders.revision == revision.number)
        .map_or(0, |holders| holders.nodes)
}

/// Prints a pool's revisions, oldest first, as kubectl does.
pub fn print_history(view: &RolloutView) -> anyhow::Result<()> {
    let rollout = &view.rollout;
    let mut revisions = Vec::from_iter(rollout.revisions());
    revisions.sort_by_key(|revision| revision.number);
    let rows = revisions.into_iter().map(|revision| {
        let state = match rollout.brake {
            _ if revision.number == rollout.base().number => "in use".into(),
            _ if revision.number != rollout.new.number => {
                revision.called_off.map(|state| state.to_string()).unwrap_or_default()
            }
            Some(brake) => brake.to_string(),
            None => rollout.stage.to_string(),
        };
        let age = or_dash(revision.created.map(|at| brief(now().since(at))));
        [
            revision.number.to_string(),
            revision.title(),
            age,
            holders(view, revision).to_string(),
            state,
            revision.change.clone(),
        ]
    });
    output::table(["REVISION", "IMAGE", "AGE", "NODES", "STATE", "CHANGE"], rows)
}
