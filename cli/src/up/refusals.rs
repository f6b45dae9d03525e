//! What a person can do when `up` will not use its store or its file.

use std::path::Path;

use anyhow::anyhow;
use tartfleet_core::Conflict;
use tartfleet_server::keep_newest_backup;
use tartfleet_service::files::write_private;

use crate::all_in_one::{BACKUPS, STORE};

pub fn with_cure(error: anyhow::Error, config: &Path, data_dir: &Path) -> anyhow::Error {
    if let Some(tartfleet_store::Error::Damaged(damaged)) = error.downcast_ref() {
        let (store, data) = (data_dir.join(STORE), data_dir.display());
        let backup = keep_newest_backup(&data_dir.join(BACKUPS));
        let backup = backup.map_or("YOUR-LATEST-BACKUP".into(), |path| path.display().to_string());
        return anyhow!(
            "{damaged}. Running jobs go on. To restore it:\n  \
             1. Run `mv {0} {0}.damaged`.\n  \
             2. Start `tartfleet up` again.\n  \
             3. Run `tartfleet restore {backup} --data-dir {data}`.",
            store.display()
        );
    }
    let Some(conflict @ Conflict { stored, .. }) = error.downcast_ref() else { return error };
    let copy = data_dir.join("stored-fleet.yaml");
    let keep = match stored.to_yaml().map(|yaml| write_private(&copy, yaml)) {
        Ok(Ok(())) => format!("copy {} over the file", copy.display()),
        _ => "undo the edit".into(),
    };
    anyhow!(
        "{}: {conflict}. Nothing was changed. To keep the stored fleet, {keep}, and edit it again \
         once `up` has started. To apply the file all the same, give --overwrite.",
        config.display()
    )
}
