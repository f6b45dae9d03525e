//! One job's page: what `tartfleet why` says of it.

use maud::{Markup, html};
use tartfleet_model::base::{Time, brief};
use tartfleet_model::view::{
    Explanation,
    story::{self, Step},
};

use crate::{
    jobs::{state_badge, title},
    parts::{self, badge, prose, text},
};

pub fn render(why: &Explanation, now: Time) -> Markup {
    let (job, steps) = (&why.job, story::timeline(why));
    let (tone, words) = state_badge(job);
    let longest = steps.iter().filter_map(|step| step.after).max().unwrap_or_default();
    let rows = html! {
        @for Step { at, after, what } in &steps {
            tr {
                th scope="row" { (text(what)) }
                td { @if let Some(after) = after { (brief(*after)) } }
                td.wide {
                    @if let Some(after) = after {
                        progress value=(after.as_millis()) max=(longest.as_millis().max(1)) aria-hidden="true" {}
                    }
                }
                td.faint { (at.whole_seconds()) }
            }
        }
    };
    html! {
        div.heading { h1 { (title(job)) } (badge(tone, words)) }
        p.faint {
            (text(&job.repository))
            @if let Some(branch) = &job.branch { " · on " bdi { (text(branch)) } }
            " · " (job.id)
            @if let Some(pool) = &job.pool { " · pool " (pool) }
            @if let Some(url) = &why.url { " · " a href=(url) rel="noreferrer" { "its run at GitHub" } }
        }
        section id="why" {
            div.heading { h2 { "Why" } }
            div.card {
                p { strong { (prose(&why.summary)) } }
                (parts::problems(&why.blockers))
                @if let Some(detail) = story::detail(why, now) { p { (text(&detail)) } }
            }
        }
        @if let Some(cache) = story::cache(why) {
            section id="cache" {
                div.heading { h2 { "Build cache" } a href="/caches" { "All caches" } }
                p.card { (prose(&cache)) }
            }
        }
        @if !steps.is_empty() {
            section id="timeline" {
                div.heading { h2 { "Timeline" } }
                (parts::table("Timeline", &["Step", "After", "Relative length", "Time"], &rows))
            }
        }
    }
}
