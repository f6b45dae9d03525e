//! The APFS volume that holds every master, clone and share. Only its quota limits what a guest
//! writes to its share, so without the volume no guest gets one.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use serde::{Deserialize, de::DeserializeOwned};
use tartfleet_model::base::{ByteSize, Check, CheckState};

use super::room::Quota;
use crate::host::{
    room::Space,
    tools::{As, Tool, Tools},
};

pub const NAME: &str = "tartfleet-caches";
pub const CURE: &str = "run `tarter install` on it";

#[derive(Clone, Debug)]
pub struct Volume {
    pub mount_point: PathBuf,
    pub quota: Quota,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Listing {
    containers: Vec<Container>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Container {
    container_reference: String,
    capacity_ceiling: u64,
    #[serde(default)]
    volumes: Vec<Listed>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Listed {
    name: String,
    device_identifier: String,
    capacity_quota: u64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Info {
    mount_point: String,
}

impl Volume {
    /// Mounts the volume if need be. `None` if this Mac has none.
    pub async fn find(tools: &Tools) -> anyhow::Result<Option<Self>> {
        let Some(Listed { device_identifier: device, capacity_quota, .. }) = listed(tools).await?
        else {
            return Ok(None);
        };
        ensure!(
            capacity_quota > 0,
            "the volume {NAME} has no quota; delete it with `diskutil apfs deleteVolume {device}`"
        );
        let info = async || diskutil::<Info>(tools, &["info", "-plist", &device]).await;
        let mut mount_point = info().await?.mount_point;
        if mount_point.is_empty() {
            let mounted = tools.ask(Tool::Diskutil, &["mount", &device]).await;
            mounted.with_context(|| format!("the volume {NAME} cannot be mounted"))?;
            mount_point = info().await?.mount_point;
        }
        // Tart would read a ':' as the start of a share's options.
        ensure!(!mount_point.contains(':'), "Tart cannot share folders of {mount_point}");
        let volume =
            Self { mount_point: mount_point.into(), quota: Quota(ByteSize(capacity_quota)) };
        volume.free(tools).await?;
        Ok(Some(volume))
    }

    /// Adds the volume to the disk that has `tart_home`. Its quota can never be changed.
    pub async fn make(
        tools: &Tools,
        who: As,
        tart_home: &Path,
        quota: Option<ByteSize>,
    ) -> anyhow::Result<Self> {
        let make = async {
            let container = container_of(tools, tart_home).await?;
            let usual = Quota::default_for(ByteSize(container.capacity_ceiling));
            let quota = format!("{}B", quota.unwrap_or(usual.0).0);
            let disk = &container.container_reference;
            let add = ["apfs", "addVolume", disk, "APFS", NAME, "-quota", &quota];
            tools.run(who, Tool::Diskutil, &add).await?;
            let volume = Self::find(tools).await?.context("`diskutil` does not list it")?;
            if who == As::Root {
                let (user, path) = (tools.uid().await?.to_string(), volume.path());
                tools.run(who, Tool::Chown, &[&user, &path]).await?;
            }
            anyhow::Ok(volume)
        };
        make.await.with_context(|| format!("the volume {NAME} cannot be made"))
    }

    pub async fn exists(tools: &Tools) -> bool {
        matches!(listed(tools).await, Ok(Some(_)))
    }

    pub async fn delete(tools: &Tools) -> anyhow::Result<()> {
        if let Some(Listed { device_identifier: device, .. }) = listed(tools).await? {
            tools.run(As::Root, Tool::Diskutil, &["apfs", "deleteVolume", &device]).await?;
        }
        Ok(())
    }

    /// The room that is left. It fails unless the volume is really mounted, as a folder of the same
    /// name would have no quota.
    pub async fn free(&self, tools: &Tools) -> anyhow::Result<ByteSize> {
        let path = self.path();
        let not_mounted = || format!("the volume {NAME} is not mounted");
        let table = tools.ask(Tool::Df, &["-Pk", &path]).await.with_context(not_mounted)?;
        ensure!(table.trim_end().ends_with(&format!(" {path}")), not_mounted());
        let space = Space::from_df(&table).context("`df` does not tell the volume's free space")?;
        Ok(ByteSize(space.free))
    }

    fn path(&self) -> String {
        self.mount_point.to_string_lossy().into()
    }
}

/// What `tarter doctor` says of the volume.
pub async fn check(tools: &Tools) -> Check {
    let describe = async {
        let Some(volume) = Volume::find(tools).await? else {
            return Ok("there is no cache volume yet; it is made when a pool needs one".into());
        };
        let (free, quota) = (volume.free(tools).await?, volume.quota.0);
        anyhow::Ok(format!("{free} of {quota} free in {}", volume.path()))
    };
    match describe.await {
        Ok(detail) => Check::new("caches", CheckState::Passed, detail),
        Err(error) => warning(&format!("{error:#}")),
    }
}

/// `cause` may end with [`CURE`].
pub fn warning(cause: &str) -> Check {
    let cause = cause.trim_end_matches(CURE).trim_end_matches("; ");
    Check::new("caches", CheckState::Warning, format!("jobs get no cache, as {cause}"))
        .with_cure("run `tarter install`")
}

async fn listed(tools: &Tools) -> anyhow::Result<Option<Listed>> {
    let mut volumes = containers(tools).await?.into_iter().flat_map(|container| container.volumes);
    Ok(volumes.find(|volume| volume.name == NAME))
}

async fn container_of(tools: &Tools, path: &Path) -> anyhow::Result<Container> {
    let path = std::path::absolute(path)?;
    let folder = path.ancestors().find(|folder| folder.exists()).unwrap_or(&path);
    let table = tools.ask(Tool::Df, &["-Pk", &folder.to_string_lossy()]).await?;
    let device = table.lines().nth(1).and_then(|row| row.split(' ').next()?.strip_prefix("/dev/"));
    let has_it = |container: &Container| {
        container.volumes.iter().any(|volume| Some(volume.device_identifier.as_str()) == device)
    };
    containers(tools).await?.into_iter().find(has_it).context("Tart's folder is not on APFS")
}

async fn containers(tools: &Tools) -> anyhow::Result<Vec<Container>> {
    Ok(diskutil::<Listing>(tools, &["apfs", "list", "-plist"]).await?.containers)
}

async fn diskutil<T: DeserializeOwned>(tools: &Tools, args: &[&str]) -> anyhow::Result<T> {
    let answer = tools.ask(Tool::Diskutil, args).await?;
    plist::from_bytes(answer.as_bytes()).context("`diskutil` gave an answer that cannot be read")
}
