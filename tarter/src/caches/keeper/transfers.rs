//! Starts and cancels the assignment's transfer, and installs a master that has been downloaded.

use std::{future::pending, path::PathBuf};

use tartfleet_model::base::{ByteSize, CacheId, Checksum, VMS_PER_NODE};
use tartfleet_model::cache::{
    Generation, MASTERS_PER_NODE, Transfer, TransferOutcome, TransferReport,
};
use tartfleet_service::now;
use tokio::fs;
use tokio_util::task::AbortOnDropHandle;

use super::Keeper;
use crate::caches::{
    layout::Layout,
    transfer::{TransferError, download, upload},
};

/// An upload ends with its checksum.
type Ended = Result<Option<Checksum>, TransferError>;

pub struct Running {
    transfer: Transfer,
    /// The cache's master when the transfer began.
    began_with: Option<Generation>,
    task: AbortOnDropHandle<Ended>,
}

/// Waits for the end of the transfer, if there is one. Safe to cancel.
pub async fn ended(running: &mut Option<Running>) -> Ended {
    match running {
        Some(running) => (&mut running.task).await.unwrap_or_else(|error| Err(failed(error))),
        None => pending().await,
    }
}

fn failed(error: impl ToString) -> TransferError {
    TransferError { outcome: TransferOutcome::Failed, message: error.to_string() }
}

fn superseded() -> TransferError {
    let message = "the node's master has changed".into();
    TransferError { outcome: TransferOutcome::Superseded, message }
}

impl Keeper {
    pub(super) async fn follow_transfer(&mut self) {
        let wanted = self.orders.transfer.clone();
        let id = wanted.as_ref().map(|transfer| transfer.id);
        self.transfer_report.take_if(|report| Some(report.id) != id);
        if self.transfer.as_ref().is_some_and(|running| Some(running.transfer.id) != id) {
            self.cancel_transfer().await;
        }
        let is_idle = self.transfer.is_none() && self.transfer_report.is_none();
        let Some(transfer) = wanted.filter(|_| is_idle) else { return };
        let began_with = self.generation_of(&transfer.master.cache);
        let is_here = began_with == Some(transfer.master.generation);
        let task = match transfer.is_upload() {
            true if is_here => self.start_upload(&transfer).await,
            true => Err(superseded()),
            // An earlier tarter finished it.
            false if is_here => return self.report_transfer(&transfer, Ok(None)),
            false => self.start_download(&transfer).await,
        };
        match task {
            Ok(task) => self.transfer = Some(Running { transfer, began_with, task }),
            Err(error) => self.report_transfer(&transfer, Err(error)),
        }
    }

    /// An upload goes on if a job replaces its master, or a busy cache would never be uploaded.
    async fn start_upload(
        &mut self,
        transfer: &Transfer,
    ) -> Result<AbortOnDropHandle<Ended>, TransferError> {
        let (layout, _) = self.mounted().await?;
        let file = fs::File::open(layout.master(&transfer.master)).await.map_err(failed)?;
        let (client, transfer) = (self.shared.client.clone(), transfer.clone());
        let work = async move { upload(&client, &transfer, file.into_std().await).await.map(Some) };
        Ok(AbortOnDropHandle::new(tokio::spawn(work)))
    }

    /// A download evicts nothing, so it starts only if it leaves jobs their room.
    async fn start_download(
        &mut self,
        transfer: &Transfer,
    ) -> Result<AbortOnDropHandle<Ended>, TransferError> {
        let (layout, free) = self.mounted().await?;
        let (quota, size) = (layout.volume.quota, transfer.master.size);
        let others = self.ledger.masters.values().filter(|own| own.cache != transfer.master.cache);
        let others = Vec::from_iter(others.map(|master| master.size));
        let for_vms = ByteSize(self.shared.disk.reserved().for_vms(VMS_PER_NODE));
        let has_room = others.len() < MASTERS_PER_NODE
            && others.into_iter().sum::<ByteSize>() + size <= quota.for_masters()
            && free >= size + quota.low_mark().times(2) + self.ledger.reserved()
            && self.host_free().await.is_none_or(|free| free >= size + for_vms);
        if !has_room {
            return Err(failed(format!("the node has no room for {size}")));
        }
        let mut options = fs::File::options();
        options.read(true).write(true).create(true).truncate(true);
        let file = options.open(layout.download(transfer.id)).await.map_err(failed)?;
        let (client, transfer) = (self.shared.client.clone(), transfer.clone());
        let work =
            async move { download(&client, &transfer, file.into_std().await).await.map(|()| None) };
        Ok(AbortOnDropHandle::new(tokio::spawn(work)))
    }

    pub(super) async fn finish_transfer(&mut self, mut ended: Ended) {
        let Some(Running { transfer, began_with, .. }) = self.transfer.take() else { return };
        if ended.is_ok() && !transfer.is_upload() {
            ended = self.install(&transfer, began_with).await.map(|()| None);
        }
        self.report_transfer(&transfer, ended);
    }

    async fn install(
        &mut self,
        transfer: &Transfer,
        began_with: Option<Generation>,
    ) -> Result<(), TransferError> {
        let (master, (layout, _)) = (transfer.master.downloaded(now()), self.mounted().await?);
        // What a job has written meanwhile is newer.
        if self.generation_of(&master.cache).is_some_and(|own| Some(own) != began_with) {
            return Err(superseded());
        }
        layout.install(&layout.download(transfer.id), &master).await.map_err(failed)?;
        let installed =
            self.commit_change(|ledger| drop(ledger.masters.insert(master.cache.clone(), master)));
        installed.await.map_err(failed)
    }

    /// The room that cancelling the transfer would free, at most.
    pub(super) fn pinned_by_transfer(&self) -> ByteSize {
        let pins = |Running { transfer, began_with, .. }: &&Running| {
            !transfer.is_upload() || self.generation_of(&transfer.master.cache) != *began_with
        };
        self.transfer
            .as_ref()
            .filter(pins)
            .map(|running| running.transfer.master.size)
            .unwrap_or_default()
    }

    pub(super) fn download_file(&self) -> Option<PathBuf> {
        Some(self.layout.as_ref()?.download(self.transfer.as_ref()?.transfer.id))
    }

    pub(super) async fn give_up_transfer(&mut self) {
        if let Some(transfer) = self.cancel_transfer().await {
            self.report_transfer(&transfer, Err(failed("the node needed the room for jobs")));
        }
    }

    /// An upload holds its file open, so evicting that master would free nothing.
    pub(super) async fn end_upload_of(&mut self, cache: &CacheId) {
        let is_of_it = |Running { transfer, .. }: &Running| {
            transfer.is_upload() && transfer.master.cache == *cache
        };
        if self.transfer.as_ref().is_some_and(is_of_it)
            && let Some(transfer) = self.cancel_transfer().await
        {
            self.report_transfer(&transfer, Err(superseded()));
        }
    }

    /// Returns once the transfer's file has been let go of.
    async fn cancel_transfer(&mut self) -> Option<Transfer> {
        let file = self.download_file();
        let Running { transfer, task, .. } = self.transfer.take()?;
        task.abort();
        task.await.ok();
        if let Some(file) = file {
            fs::remove_file(file).await.ok();
        }
        Some(transfer)
    }

    fn report_transfer(&mut self, transfer: &Transfer, ended: Ended) {
        let (outcome, sha256, error) = match ended {
            Ok(sha256) => (TransferOutcome::Done, sha256, String::new()),
            Err(TransferError { outcome, message }) => (outcome, None, message),
        };
        tracing::info!(cache = %transfer.master.cache, ?outcome, error, "a transfer has ended");
        self.transfer_report = Some(TransferReport { id: transfer.id, outcome, sha256, error });
        self.last.swept = None;
    }

    /// The volume, and its free space.
    async fn mounted(&mut self) -> Result<(Layout, ByteSize), TransferError> {
        let free = self.measure().await;
        self.layout.clone().zip(free).ok_or_else(|| failed("the node has no cache volume"))
    }

    fn generation_of(&self, cache: &CacheId) -> Option<Generation> {
        self.ledger.masters.get(cache).map(|master| master.generation)
    }
}
