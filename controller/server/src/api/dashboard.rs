//! Reads the dashboard's pages from the cluster, at a pace that leaves it free for its work.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use axum::Router;
use tartfleet_dashboard::{NoPage, Page};
use tartfleet_service::now;
use tokio::time::{Instant, sleep_until};

use crate::{context::Context, leader::Leader};

/// After each read, none begins for this many times as long. So however many people look, pages
/// hold the cluster's lock for a tenth of the time.
const REST_FACTOR: u32 = 9;
/// For a read that was long only because the process was paused.
const LONGEST_REST: Duration = Duration::from_secs(2);

/// For the `--http` listener, which is at `address`.
pub fn routes(context: Arc<Context>, address: SocketAddr) -> Router {
    tartfleet_dashboard::routes(address, move |target: String| {
        let context = context.clone();
        async move {
            let elsewhere = |why: String| {
                let cure = "`tartfleet dashboard` follows whichever leads";
                NoPage::Unavailable(format!("this controller is not leading: {why}. {cure}"))
            };
            let leader = context.leading.borrow().clone().map_err(elsewhere)?;
            leader.still_leads().map_err(|error| NoPage::Unavailable(error.to_string()))?;
            page(&context, &leader, &target).await
        }
    })
}

pub async fn page(context: &Context, leader: &Leader, target: &str) -> Result<String, NoPage> {
    let mut next = context.next_page_read.lock().await;
    if let Some(next) = *next {
        sleep_until(next).await;
    }
    let process = context.process_status();
    let page = leader.read(|cluster| {
        let began = Instant::now();
        let page = Page::read(target, cluster, process, now());
        *next = Some(Instant::now() + (began.elapsed() * REST_FACTOR).min(LONGEST_REST));
        page
    });
    Ok(page?.render())
}
