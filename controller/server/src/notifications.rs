//! The leader's task that posts problems to a Slack-compatible webhook. The core decides what is
//! said and when. The webhook's URL is a credential, so it reaches no log or error.

use std::time::Duration;

use reqwest::{Url, redirect::Policy};
use tartfleet_core::Notice;
use tartfleet_model::base::{ClusterId, printable};
use tartfleet_service::now;
use tracing::warn;

use crate::{context::Context, leader::Leader};

const TIMEOUT: Duration = Duration::from_secs(10);
/// A message names this many problems of each kind, and counts the rest.
const MOST_LINES: usize = 10;
const MAX_LINE_CHARS: usize = 400;

/// Runs for the whole term.
pub async fn run(context: &Context, leader: &Leader) {
    loop {
        tokio::time::sleep(context.settings.heartbeat_interval).await;
        if leader.fleet.borrow().notifications.is_none() {
            continue;
        }
        let process = context.process_status();
        let problems = leader.read(|cluster| cluster.status(process, now())).problems;
        let Some(notice) = leader.update(|cluster, now| cluster.due_notice(&problems, now)) else {
            continue;
        };
        let text = leader.read(|cluster| message(cluster.id(), &notice));
        let result = post(context, &notice, text).await;
        if let Err(error) = &result {
            warn!(error, "cannot send a notification");
        }
        leader.update(|cluster, now| cluster.notice_sent(notice, result, now));
    }
}

async fn post(context: &Context, notice: &Notice, text: String) -> Result<(), String> {
    let url = context.secrets.read(&notice.webhook).map_err(|error| error.to_string())?;
    let is_url = |parsed: &Url| {
        matches!(parsed.scheme(), "https" | "http") && !url.contains(char::is_whitespace)
    };
    let parsed = Url::parse(&url).ok().filter(is_url);
    let url =
        parsed.ok_or_else(|| format!("{} holds something other than one URL", notice.webhook))?;
    let send = async {
        let client =
            reqwest::Client::builder().redirect(Policy::none()).timeout(TIMEOUT).build()?;
        client.post(url).json(&serde_json::json!({"text": text})).send().await
    };
    match send.await.map_err(reqwest::Error::without_url) {
        Ok(answer) if answer.status().is_success() => Ok(()),
        Ok(answer) => Err(format!("the webhook answered {}", answer.status())),
        Err(error) => Err(format!("{:#}", anyhow::Error::from(error))),
    }
}

fn message(cluster: &ClusterId, notice: &Notice) -> String {
    let state = match notice.open {
        0 => "no problems".into(),
        1 => "1 problem".into(),
        open => format!("{open} problems"),
    };
    let mut lines = vec![format!("*tartfleet cluster {cluster} has {state}.*")];
    if notice.is_first {
        lines.push("Its problems will be reported here as they open and clear.".into());
    }
    let opened = notice.opened.iter().map(|problem| match &problem.cure {
        Some(cure) => format!("{}\n    To fix it: {}", as_text(&problem.what), as_text(cure)),
        None => as_text(&problem.what),
    });
    let cleared = notice.cleared.iter().map(|what| as_text(what));
    for (kind, items) in [("Opened", Vec::from_iter(opened)), ("Cleared", Vec::from_iter(cleared))]
    {
        lines.extend(items.iter().take(MOST_LINES).map(|item| format!("• {kind}: {item}")));
        if let Some(more @ 1..) = items.len().checked_sub(MOST_LINES) {
            lines.push(format!("• {kind}: {more} more"));
        }
    }
    lines.join("\n")
}

/// A problem can quote a job or a guest. Such text must make no link, and mention nobody.
fn as_text(text: &str) -> String {
    let replacements =
        [("&", "&amp;"), ("<", "&lt;"), (">", "&gt;"), ("@", "@\u{200b}"), ("](", "]\u{200b}(")];
    let text = printable(text, MAX_LINE_CHARS);
    replacements.into_iter().fold(text, |text, (from, to)| text.replace(from, to))
}

#[test]
fn quoted_text_makes_no_link_and_mentions_nobody() {
    let text = as_text("<!channel> @here [a](https://example.com) & so\non");
    assert_eq!(text, "&lt;!channel&gt; @\u{200b}here [a]\u{200b}(https://example.com) &amp; so on");
}
