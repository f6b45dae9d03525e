//! Reads the dashboard's pages from the cluster, at a pace that leaves it free for its work.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use axum::Router;
use tartfleet_dashboard::{NoPage, Page};
use tartfleet_service::now;
use tokio::{
    sync::Mutex,
    time::{Instant, sleep_until},
};

use crate::{leader::Leader, process::Shared};

/// After each read, none begins for this many times as long. So however many people look, pages
/// hold the cluster's lock for a tenth of the time.
const REST_FACTOR: u32 = 9;
/// For a read that was long only because the process was paused.
const LONGEST_REST: Duration = Duration::from_secs(2);

/// When the next page may be read. `None` before the first.
#[derive(Default)]
pub struct Pace(Mutex<Option<Instant>>);

/// For the `--http` listener, which is at `address`.
pub fn routes(shared: Arc<Shared>, address: SocketAddr) -> Router {
    tartfleet_dashboard::routes(address, move |target: String| {
        let shared = shared.clone();
        async move {
            let elsewhere = |why: String| {
                let cure = "`tartfleet dashboard` follows whichever leads";
                NoPage::Unavailable(format!("this controller is not leading: {why}. {cure}"))
            };
            let leader = shared.leading.borrow().clone().map_err(elsewhere)?;
            leader.still_leads().map_err(|error| NoPage::Unavailable(error.to_string()))?;
            page(&shared, &leader, &target).await
        }
    })
}

pub async fn page(shared: &Shared, leader: &Leader, target: &str) -> Result<String, NoPage> {
    let mut next = shared.dashboard.0.lock().await;
    if let Some(next) = *next {
        sleep_until(next).await;
    }
    let around = shared.surroundings();
    let page = leader.read(|cluster| {
        let began = Instant::now();
        let page = Page::read(target, cluster, around, now());
        *next = Some(Instant::now() + (began.elapsed() * REST_FACTOR).min(LONGEST_REST));
        page
    });
    Ok(page?.render())
}
