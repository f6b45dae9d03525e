//! The step that tries a build cache: one guest writes to it as a job would, and the other reads
//! that from a clone.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use tartfleet_model::base::{ByteSize, ClusterId};
use tartfleet_model::cache::{CacheSettings, Trust};
use tartfleet_model::runner::{GuestSettings, HandOver, JitConfig};
use tartfleet_watch::Sign;
use tokio::time::Instant;

use super::{guest::Guest, runner::INSTALL};
use crate::{
    Options,
    caches::{
        layout::Layout,
        note::{self, Note},
        volume::Volume,
    },
    guest::line::Event,
    host::tools::As,
    tart::{Tart, TestVm},
};

const PATH: &str = "~/tartfleet-verify";
/// Stands in for a runner whose job writes one file.
const WRITE: &str = r#"#!/bin/sh
GITHUB_RUN_ID=1 bash -e "$ACTIONS_RUNNER_HOOK_JOB_STARTED" && echo kept >~/tartfleet-verify/file
"#;
/// Its arguments are the names and the contents of the hand-over's files.
const READ: &str = r#"folder=$HOME/.tartfleet/verify
mkdir -p "$folder"
while [ $# -gt 0 ]; do printf %s "$2" >"$folder/$1" && shift 2; done
perl "$folder/cache.pl" "$folder" attach
cat ~/tartfleet-verify/file || true"#;

/// Gives each VM an empty share. As a node would, it makes the volume if there is none.
pub async fn prepare(
    tart: &Tart,
    options: &Options,
    cluster: &ClusterId,
    vms: impl Iterator<Item = &TestVm>,
) -> anyhow::Result<Layout> {
    let tools = tart.tools();
    let volume = match Volume::find(tools).await? {
        Some(volume) => volume,
        None => Volume::make(tools, As::User, &tart.home(), options.cache_quota).await?,
    };
    // A run that was killed has left its files.
    Layout::open(volume.clone(), cluster, tools).await?.remove_all().await?;
    let layout = Layout::open(volume, cluster, tools).await?;
    for vm in vms {
        layout.make_share(vm).await?;
    }
    Ok(layout)
}

pub async fn round_trip(
    layout: &Layout,
    writer: &mut Guest<'_>,
    reader: &mut Guest<'_>,
) -> anyhow::Result<String> {
    let settings = CacheSettings { paths: [PATH.parse()?].into(), ..CacheSettings::default() };
    layout.make_empty(settings.size).await?;
    layout.make_clone(&layout.empty(settings.size), writer.vm).await?;
    let attaching = write(layout, writer, &settings).await?;
    let remains = layout.remains(writer.vm).await?;
    ensure!(remains.is_in_share, "the share no longer has the file that the guest was given");
    let length = remains.length;
    ensure!(length < ByteSize::gib(1), "an image with one small file in it takes {length}");

    layout.make_clone(&layout.clone_of(writer.vm), reader.vm).await?;
    expose(layout, reader.vm, Trust::Read).await?;
    let files = note::guest_files(&settings, true);
    let arguments = Vec::from_iter(files.iter().flat_map(|(name, text)| [*name, text.as_str()]));
    let lines = reader.exec(READ, &arguments, &[]).await?;
    ensure!(
        lines.last().is_some_and(|line| line == "kept"),
        "the second guest does not find what the first wrote: {}",
        lines.join(" ")
    );
    Ok(format!(
        "one guest reads from a clone what the other wrote; attaching took {:.1} s",
        attaching.as_secs_f64()
    ))
}

/// Runs a writer's job, and returns how long its hook took to attach the image.
async fn write(
    layout: &Layout,
    guest: &mut Guest<'_>,
    settings: &CacheSettings,
) -> anyhow::Result<Duration> {
    guest.exec(INSTALL, &[], WRITE.as_bytes()).await?;
    let mut session = guest.session().await?;
    let given = HandOver::of(JitConfig::new("not-a-real-config".into()));
    session.hand_over(&given, &GuestSettings::default(), note::guest_files(settings, true)).await?;
    let (mut asked, mut attaching) = (Instant::now(), Duration::ZERO);
    loop {
        match guest.in_time(session.next()).await? {
            Event::Cache(Note::Asks(_)) => {
                asked = Instant::now();
                expose(layout, guest.vm, Trust::Write).await?;
            }
            Event::Cache(Note::Attached) => attaching = asked.elapsed(),
            Event::Cache(Note::Missed(why) | Note::Damaged(why)) => {
                bail!("the guest cannot attach the image: {why}");
            }
            Event::Cache(Note::Left(_)) => bail!("the guest cannot detach the image"),
            Event::Cache(Note::Detached) => return Ok(attaching),
            Event::Sign(Sign::Exited(_)) => bail!("the job-started hook did not attach the image"),
            _ => {}
        }
    }
}

async fn expose(layout: &Layout, vm: &TestVm, access: Trust) -> anyhow::Result<()> {
    let exposed = async {
        layout.expose_clone(vm).await?;
        layout.answer(vm, &note::answer(access, "attached.")).await
    };
    exposed.await.context("the image cannot be put in the guest's share")
}
