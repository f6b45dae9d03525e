//! Reads the dashboard's pages from the cluster, slowly enough to leave the cluster's lock free for
//! real work.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use axum::Router;
use tartfleet_dashboard::{NoPage, Page};
use tartfleet_service::now;
use tokio::time::{Instant, sleep_until};

use crate::{context::Context, leader::Leader};

/// After a read, the next waits this many times as long as that read took. However many people
/// look, pages then hold the cluster's lock for at most a tenth of the time.
const REST_FACTOR: u32 = 9;
/// Caps that wait, in case a read was slow only because the process was paused.
const LONGEST_REST: Duration = Duration::from_secs(2);

/// Returns the dashboard's routes for the `--http` listener, which is bound to `address`.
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
