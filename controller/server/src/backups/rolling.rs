//! Regular backups of a store that is a single file, as no other copy of that file exists.
//!
//! Each is named `NUMBER_DAY_TIME.backup`. The number gives the order, whatever the clock said.

use std::{
    collections::BTreeMap,
    fs,
    future::pending,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Context as _;
use tartfleet_model::base::clock::ClockStatus;
use tartfleet_service::{clock, files::write_private, now};
use tokio::{
    task::spawn_blocking,
    time::{Instant, sleep},
};

use crate::{backups, context::Context, leader::Leader};

const EVERY: Duration = Duration::from_hours(1);
/// A person's change, such as a revocation, is in a backup within this.
const LOOK_EVERY: Duration = Duration::from_secs(20);
/// We keep this many of the newest backups, and also the first backup of this many recent days.
const KEPT: usize = 3;
/// This marker file names the last backup of a lost store. A restore deletes it.
const UNRESTORED: &str = "unrestored";

/// Makes a backup every hour, and soon after each audited change. It never returns.
pub async fn keep(context: &Context, leader: &Leader) {
    let Some(folder) = &context.backups_dir else { return pending().await };
    let mut last = None;
    loop {
        report_unrestored(context, folder);
        let audited = leader
            .read(|cluster| cluster.audit_log().rfind(|entry| entry.refusal.is_none()).cloned());
        if last
            .as_ref()
            .is_none_or(|(at, entry)| *at + EVERY <= Instant::now() || *entry != audited)
        {
            let made = make(leader, folder.clone()).await;
            last = made.is_ok().then(|| (Instant::now(), audited));
            let failure = made.err().map(|error| format!("no backup can be made: {error:#}"));
            context.health.set_problem("backups", failure, "make room on the controller's disk");
        }
        sleep(LOOK_EVERY).await;
    }
}

async fn make(leader: &Leader, folder: PathBuf) -> anyhow::Result<()> {
    let file = backups::make(leader).await?;
    let write = move || {
        let number = list(&folder).last().map_or(1, |backup| backup.number.saturating_add(1));
        let time = now().whole_seconds().to_string().replace('T', "_").replace(':', "");
        let path = folder.join(format!("{number:06}_{time}.backup"));
        write_private(&path, file).with_context(|| format!("cannot write {}", path.display()))?;
        let day = time.split_once('_').map(|(day, _)| day);
        let today = day.filter(|_| clock::standing() == ClockStatus::Confirmed);
        expendable(&list(&folder), today).try_for_each(|backup| Ok(fs::remove_file(&backup.path)?))
    };
    spawn_blocking(write).await?
}

/// Gives the newest backup a second name, under which it is never deleted, and returns that.
/// The backups of a new, empty store would otherwise push it out before it has been restored.
pub fn keep_newest_backup(folder: &Path) -> Option<PathBuf> {
    let newest = list(folder).pop()?.path;
    let kept = newest.with_extension("kept.backup");
    Some(if kept.exists() || fs::hard_link(&newest, &kept).is_ok() { kept } else { newest })
}

/// Call this before creating a store. If backups show that there was an earlier one, `status` then
/// asks for a restore.
pub fn note_new_store(folder: &Path) -> anyhow::Result<()> {
    let marker = folder.join(UNRESTORED);
    let Some(backup) = keep_newest_backup(folder).filter(|_| !marker.exists()) else {
        return Ok(());
    };
    write_private(&marker, std::path::absolute(backup)?.display().to_string())
        .with_context(|| format!("cannot write {}", marker.display()))
}

pub fn record_restore(context: &Context) {
    if let Some(folder) = &context.backups_dir {
        fs::remove_file(folder.join(UNRESTORED)).ok();
        report_unrestored(context, folder);
    }
}

fn report_unrestored(context: &Context, folder: &Path) {
    let marker = folder.join(UNRESTORED);
    let backup = fs::read_to_string(&marker).ok();
    let what =
        "the store is new, and the revocations, nodes and ledger of the last one are missing";
    let cure = format!(
        "run `tartfleet restore {}`, or delete {} to go on without them",
        backup.as_deref().unwrap_or_default(),
        marker.display()
    );
    context.health.set_problem(UNRESTORED, backup.map(|_| what.into()), &cure);
}

struct Backup {
    number: u64,
    day: String,
    path: PathBuf,
}

/// Lists our backups, oldest first. Files with other names are ignored.
fn list(folder: &Path) -> Vec<Backup> {
    let backups = fs::read_dir(folder).into_iter().flatten().flatten().filter_map(|entry| {
        let name = entry.file_name().into_string().ok()?;
        let (number, time) = name.strip_suffix("Z.backup")?.split_once('_')?;
        Some(Backup {
            number: number.parse().ok()?,
            day: time.split_once('_')?.0.into(),
            path: entry.path(),
        })
    });
    let mut backups = Vec::from_iter(backups);
    backups.sort_by_key(|backup| backup.number);
    backups
}

/// Returns the backups that may be deleted. `today` is `None` while the clock may be wrong. Some
/// dates may then be false, so more days are kept.
fn expendable<'a>(
    all: &'a [Backup],
    today: Option<&str>,
) -> impl Iterator<Item = &'a Backup> + use<'a> {
    let past =
        all.iter().rev().filter(|backup| today.is_none_or(|today| backup.day.as_str() <= today));
    let mut firsts = BTreeMap::new();
    firsts.extend(past.map(|backup| (&backup.day, backup.number)));
    let days = if today.is_some() { KEPT } else { 3 * KEPT };
    let firsts = Vec::from_iter(firsts.into_values().rev().take(days));
    all.iter().rev().skip(KEPT).filter(move |backup| !firsts.contains(&backup.number))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_are_kept_and_the_first_of_each_recent_day() {
        let days = ["3", "4", "4", "5", "9", "5", "0", "6", "6", "6", "6", "6"];
        let backup =
            |(number, day): (u64, &str)| Backup { number, day: day.into(), path: PathBuf::new() };
        let all = Vec::from_iter((0..).zip(days).map(backup));
        let expendable =
            |today| Vec::from_iter(expendable(&all, today).map(|backup| backup.number));
        // Days 9 and 0 came from a wrong clock.
        assert_eq!(expendable(Some("6")), [8, 6, 5, 4, 2, 0]);
        assert_eq!(expendable(None), [8, 5, 2]);
    }
}
