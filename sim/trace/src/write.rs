//! From jobs to a file.

use std::io::{self, Write};

use tartfleet_model::base::{Label, printable};
use tartfleet_model::job::TracedJob;
use tartfleet_model::runner::LONGEST_JOB;

use crate::{COLUMNS, MAX_JOBS, inert};

/// Writes a trace a job at a time.
pub struct Writer<W: Write> {
    csv: csv::Writer<W>,
    jobs: usize,
}

impl<W: Write> Writer<W> {
    pub fn new(output: W) -> io::Result<Self> {
        let mut csv = csv::Writer::from_writer(output);
        csv.write_record(COLUMNS)?;
        Ok(Self { csv, jobs: 0 })
    }

    /// A length past [`LONGEST_JOB`] is cut to that, so that the trace can be read.
    pub fn add(&mut self, job: &TracedJob) -> io::Result<()> {
        self.jobs += 1;
        if self.jobs > MAX_JOBS {
            return Err(io::Error::other(crate::too_many()));
        }
        let labels = job.labels.iter().map(Label::as_str).collect::<Vec<_>>().join(",");
        let seconds = job.length.min(LONGEST_JOB).as_millis() as f64 / 1000.0;
        let repository = printable(&job.repository, usize::MAX);
        let (queued, seconds) = (job.queued.to_string(), seconds.to_string());
        Ok(self.csv.write_record([&*queued, &seconds, &inert(&labels), &inert(&repository)])?)
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.csv.flush()
    }
}

pub fn write<'a>(
    output: impl Write,
    jobs: impl IntoIterator<Item = &'a TracedJob>,
) -> io::Result<()> {
    let mut writer = Writer::new(output)?;
    jobs.into_iter().try_for_each(|job| writer.add(job))?;
    writer.finish()
}
