//! Sees that a guest has a runner program that GitHub will take, before it gets its JIT config.

use tokio::time::timeout;

use crate::{Shared, guest::Session, notes::Note, programs::Own, tart};

/// The program that a guest ends up with, as labels of a metric.
pub struct Equipped {
    /// `image` or `node`.
    pub supplier: &'static str,
    /// `current`, `behind` or `unknown`.
    pub release: &'static str,
}

/// Fails only if the session does. `source` is what the VM was cloned from, or `None` if it is not
/// fresh and may have been given a program already.
pub async fn equip(
    shared: &Shared,
    note: &Note,
    source: Option<&str>,
    session: &mut Session,
) -> Result<Equipped, tart::Error> {
    let Shared { programs, options, .. } = shared;
    let own = match source.and_then(|source| programs.recall(source)) {
        Some(own) => own,
        None => {
            let limit = options.tart_timeout;
            let answer = timeout(limit, session.ask_version(limit / 4)).await;
            Own::from_answer(&answer.map_err(|_| tart::Error::TimedOut { verb: "exec", limit })??)
        }
    };
    if let Some(source) = source {
        programs.learn(&note.spec.image, source, &own);
    }
    let Some(release) = programs.release(&note.pool) else {
        return Ok(Equipped { supplier: "image", release: "unknown" });
    };

    let (mut supplier, mut used) = ("image", own);
    if let Some(archive) = programs.supply(&release, &used, options.runner_program_wait).await {
        let version = archive.program.version;
        match session.install(archive.file, archive.bytes).await? {
            Ok(()) => {
                tracing::info!(%version, "supplied the runner program");
                (supplier, used) = ("node", Own::Version(version));
            }
            Err(error) => tracing::warn!(%version, error, "the guest cannot unpack the runner"),
        }
    }
    let behind = used.is_older_than(&release);
    if behind {
        tracing::warn!(?used, wanted = %release.version, "going on without the pool's release");
    }
    Ok(Equipped { supplier, release: if behind { "behind" } else { "current" } })
}
