//! What every page has around its content.

use maud::{DOCTYPE, Markup, html};

use crate::parts::prose;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tab {
    Overview,
    Nodes,
    Jobs,
    Rollouts,
    Hosts,
}

const TABS: [(Tab, &str, &str); 5] = [
    (Tab::Overview, "/", "Overview"),
    (Tab::Nodes, "/nodes", "Nodes"),
    (Tab::Jobs, "/jobs", "Jobs"),
    (Tab::Rollouts, "/rollouts", "Rollouts"),
    (Tab::Hosts, "/hosts", "Hosts"),
];

/// Wraps a page's content in the common layout. Without a `title`, the page takes its tab's name.
pub fn wrap(current: Option<Tab>, title: Option<&str>, main: &Markup) -> String {
    let tab = TABS.iter().find(|(tab, ..)| Some(*tab) == current);
    let title = title.or(tab.map(|(.., name)| *name));
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { @if let Some(title) = title { (title) " · " } "tartfleet" }
                link rel="icon" href="/icon.svg";
                link rel="stylesheet" href="/style.css";
                script type="module" src="/live.js" {}
            }
            body {
                a.skip href="#main" { "Skip to the content" }
                header {
                    span.brand { img src="/icon.svg" alt="" width="24" height="24"; "tartfleet" }
                    nav aria-label="Pages" {
                        @for (tab, path, name) in TABS {
                            a href=(path) aria-current=[(Some(tab) == current).then_some("page")] { (name) }
                        }
                    }
                    p id="freshness" role="status" {}
                }
                main id="main" tabindex="-1" { (main) }
            }
        }
    };
    page.into_string()
}

pub fn notice(heading: &str, why: &str) -> String {
    wrap(
        None,
        Some(heading),
        &html! { section.card.notice { h1 { (heading) } p id="notice" { (prose(why)) } } },
    )
}
