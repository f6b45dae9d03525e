//! A bound on the file that launchd appends tarter's output to, and never rotates.

use std::{fs, io, path::Path, path::PathBuf, time::Duration};

const LIMIT_BYTES: u64 = 10 << 20;
const INTERVAL: Duration = Duration::from_mins(1);

/// Trims the log now, which bounds it even if tarter fails at every start, and then regularly.
pub fn keep_trimming(log: PathBuf) {
    trim(&log).ok();
    std::thread::spawn(move || {
        loop {
            std::thread::sleep(INTERVAL);
            if let Err(error) = trim(&log) {
                tracing::warn!(%error, "cannot trim {}", log.display());
            }
        }
    });
}

/// The file is copied and then emptied. Renaming it would not work, as our output would follow it.
fn trim(log: &Path) -> io::Result<()> {
    if fs::metadata(log)?.len() <= LIMIT_BYTES {
        return Ok(());
    }
    let copied = fs::copy(log, log.with_added_extension("1"));
    fs::File::options().write(true).open(log)?.set_len(0)?;
    copied.map(drop)
}
