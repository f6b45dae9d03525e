//! Pools on their way to a new image, and node groups on theirs to a new AMI.

use maud::{Markup, html};
use tartfleet_core::Cluster;
use tartfleet_model::base::Time;
use tartfleet_model::rollout::{PauseState, Revision, Rollout, RolloutCounts, RolloutView, Stage};
use tartfleet_model::view::AmiRolloutView;

use crate::{
    ClusterAccess,
    parts::{Tone, ago, badge, empty, problems, prose},
};

const MAX_FETCHES_SHOWN: usize = 5;

pub struct Rollouts {
    images: Vec<RolloutView>,
    amis: Vec<AmiRolloutView>,
}

impl Rollouts {
    pub fn read(access: &impl ClusterAccess) -> Self {
        Self::of(access, |_| true)
    }

    pub fn unfinished(access: &impl ClusterAccess) -> Self {
        let mut all = Self::of(access, |rollout| !rollout.is_settled());
        all.amis.retain(|view| view.rollout.stage != Stage::Done);
        all
    }

    fn of(access: &impl ClusterAccess, wanted: fn(&Rollout) -> bool) -> Self {
        let pools = access.read(|cluster| cluster.pools_with_rollout(wanted));
        let images =
            pools.iter().filter_map(|pool| access.read(|cluster| cluster.rollout_view(pool)));
        Self { images: images.collect(), amis: access.read(Cluster::ami_rollout_views) }
    }

    pub fn is_empty(&self) -> bool {
        self.images.is_empty() && self.amis.is_empty()
    }

    pub fn render(&self, now: Time) -> Markup {
        html! {
            div.heading { h1 { "Rollouts" } }
            @if self.is_empty() { (empty("There are no pools.")) } @else { (self.cards(now)) }
        }
    }

    pub fn cards(&self, now: Time) -> Markup {
        html! {
            div.columns {
                @for view in &self.images { (image(view, now)) }
                @for view in &self.amis { (ami(view, now)) }
            }
        }
    }
}

fn image(view: &RolloutView, now: Time) -> Markup {
    let RolloutView { rollout, share, nodes, fetched, fetching, awaits_promotion, problem, .. } =
        view;
    let name = |revision: &Revision| format!("{} (revision {})", revision.title(), revision.number);
    let (new, old) = if rollout.is_settled() { ("Runs", "Before") } else { ("New", "Old") };
    html! {
        article.card id={ "image-" (rollout.pool) } {
            div.title {
                h3 { "Pool " (rollout.pool) }
                @if problem.is_some() && *fetched == 0 && rollout.brake.is_none() {
                    (badge(Tone::Bad, "cannot fetch"))
                } @else if *awaits_promotion && rollout.brake.is_none() {
                    (badge(Tone::Waiting, "awaits promotion"))
                } @else {
                    (state_badge(rollout.stage, rollout.brake))
                }
            }
            @if problem.is_some() { (problems(problem.as_slice())) }
            @if rollout.is_settled() {
                p.faint { "Settled " (ago(rollout.stage_began, now)) }
            } @else {
                p.faint { "This stage began " (ago(rollout.stage_began, now)) }
                (part("Jobs that get the new image", &format!("{share}%"), *share, 100))
            }
            (part("Nodes that have the image", &format!("{fetched} of {nodes}"), *fetched, *nodes))
            (side(new, &name(&rollout.new), rollout.new.tally))
            @if let Some(revision) = &rollout.old { (side(old, &name(revision), revision.tally)) }
            @for line in fetching.iter().take(MAX_FETCHES_SHOWN) { p.faint { (prose(line)) } }
            @if let Some(why) = rollout.last_failure.as_ref().filter(|_| !rollout.is_called_off()) { p.note { "Last failure: " (prose(why)) } }
        }
    }
}

fn ami(view: &AmiRolloutView, now: Time) -> Markup {
    let AmiRolloutView { node_group, rollout, hosts, outdated, up_to_date } = view;
    html! {
        article.card id={ "ami-" (node_group) } {
            div.title { h3 { "Node group " (node_group) } (state_badge(rollout.stage, rollout.brake)) }
            p.faint { "Began " (ago(rollout.began, now)) }
            @let serving = format!("{up_to_date} of {hosts}");
            (part("Hosts in service on the new template", &serving, *up_to_date, *hosts))
            (side("New", &rollout.template, rollout.new))
            @if *outdated > 0 { (side("Old", &format!("{outdated} yet to be replaced"), rollout.old)) }
            @if let Some(why) = &rollout.failure { p.note { "Halted: " (prose(why)) } }
        }
    }
}

fn state_badge(stage: Stage, brake: Option<PauseState>) -> Markup {
    match (stage, brake) {
        (_, Some(PauseState::Halted)) => badge(Tone::Bad, &format!("halted at {stage}")),
        (_, Some(PauseState::Undone)) => badge(Tone::Waiting, "undone"),
        (_, Some(brake)) => badge(Tone::Waiting, &format!("{brake} at {stage}")),
        (Stage::Done, None) => badge(Tone::Good, "done"),
        (_, None) => badge(Tone::Active, &stage.to_string()),
    }
}

fn part(name: &str, amount: &str, part: u32, whole: u32) -> Markup {
    html! {
        label.part {
            span { (name) } b { (amount) }
            progress value=(part) max=(whole.max(1)) {}
        }
    }
}

fn side(age: &str, name: &str, tally: RolloutCounts) -> Markup {
    let RolloutCounts { jobs_passed, jobs_failed, failed_starts, .. } = tally;
    html! {
        p.side {
            b { (age) } " " (prose(name))
            @if tally != RolloutCounts::default() {
                br;
                span.faint {
                    "In the rollout, jobs passed " (jobs_passed) " · failed " (jobs_failed)
                    " · failed starts " (failed_starts)
                }
            }
        }
    }
}
