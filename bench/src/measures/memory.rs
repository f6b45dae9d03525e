//! Whether memory levels off, once the ledger and the history are at their limits.

use crate::{
    Size, ledger,
    report::{Report, Target::AtMost, median},
    rig::Rig,
    setup::Setup,
};

const NODES: usize = 500;
/// A history of an eighth of the usual size is full after about 3,000 jobs.
const SHORT_HISTORY: &str = "--history-kib=4096";
/// Memory is read after each batch of jobs, and a stage reports the median of its batches.
const BATCH: usize = 900;
const BATCHES: usize = 27;
const STAGES: usize = 4;

pub async fn memory(size: Size, report: &mut Report) -> anyhow::Result<()> {
    report.turn_to("Memory with a full ledger", Setup::Defaults.title());
    let rig = Rig::start(Setup::Defaults, size.of(NODES), &[SHORT_HISTORY]).await?;
    ledger::fill(&rig, size).await?;
    let (batch, batches) = (size.of(BATCH), if size.small { 1 } else { BATCHES });
    let mut levels = Vec::new();
    for stage in 1..=STAGES {
        let mut readings = Vec::new();
        for _ in 0..batches {
            rig.run_jobs(batch).await?;
            readings.push(rig.usage()?.resident_mib);
        }
        let level = median(readings);
        report.note(format!("Up to job {}", stage * batches * batch), level, "MiB");
        levels.push(level);
    }
    // The history fills during the first stage.
    if let [_, settled, .., last] = levels.as_slice() {
        let growth = 100.0 * (last / settled - 1.0);
        report.check("Growth from the second of those to the last", growth, "%", AtMost(2.0));
    }
    Ok(())
}
