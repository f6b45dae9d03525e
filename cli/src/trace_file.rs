//! What the commands that read and write traces share.

use std::{
    fs::{File, Permissions},
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use tartfleet_model::{
    Invalid, Label, Mapping, Period, PoolName, Time, TracedJob, time::parse_duration,
};
use tartfleet_service::now;
use tartfleet_trace::{MAX_SPAN, Writer};
use tempfile::NamedTempFile;

pub fn read(path: &Path) -> anyhow::Result<Vec<TracedJob>> {
    let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    tartfleet_trace::read(file).with_context(|| path.display().to_string())
}

/// Standard output, or a file that appears whole or not at all.
pub struct Out {
    pub trace: Writer<Box<dyn Write>>,
    draft: Option<(NamedTempFile, PathBuf)>,
}

impl Out {
    pub fn open(path: Option<&Path>) -> anyhow::Result<Self> {
        let Some(path) = path.filter(|path| *path != "-") else {
            return Ok(Self { trace: Writer::new(Box::new(io::stdout()) as _)?, draft: None });
        };
        let open = || {
            let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
            ensure!(path.is_file() || !path.exists(), "it is not a file");
            let draft = (tempfile::Builder::new().permissions(Permissions::from_mode(0o666)))
                .tempfile_in(path.with_file_name(""))?;
            Ok(Self {
                trace: Writer::new(Box::new(draft.reopen()?) as _)?,
                draft: Some((draft, path)),
            })
        };
        open().with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn finish(self) -> anyhow::Result<()> {
        self.trace.finish()?;
        Ok(self.draft.into_iter().try_for_each(|(draft, path)| draft.persist(path).map(drop))?)
    }
}

/// The UTC day that is written as 2026-03-02.
pub fn day(text: &str) -> Result<Period, Invalid> {
    let midnight = format!("{}T00:00:00Z", text.trim()).parse();
    midnight.map(Period::day_of).map_err(|_| Invalid::new(text, "a day", "write it as 2026-03-02"))
}

/// For `--since`: a day, a time, or how long ago.
pub fn since(text: &str) -> Result<Time, Invalid> {
    let (now, refuse) = (now(), |cure| Invalid::new(text, "a start", cure));
    let ago = parse_duration(text).map(|ago| {
        Time::from_unix_millis(now.unix_millis() - ago.min(MAX_SPAN * 2).as_millis() as i64)
    });
    match ago.or(text.parse()).or(day(text).map(|day| day.since)) {
        Ok(time) if time > now => Err(refuse("it is in the future")),
        Ok(time) if now.since(time) > MAX_SPAN => Err(refuse("a trace spans at most 400 days")),
        Ok(time) => Ok(time),
        Err(_) => Err(refuse("give a day, as in 2026-03-02, or how long ago, as in 8weeks")),
    }
}

/// The pool of the first mapping whose label the job has.
pub fn mapped<'a>(mappings: &'a [Mapping], job: &TracedJob) -> Option<&'a PoolName> {
    mappings.iter().find(|it| job.labels.contains(&it.label)).map(|it| &it.pool)
}

/// Jobs that were passed over, by their labels.
#[derive(Default)]
pub struct LeftOut(std::collections::BTreeMap<String, usize>);

impl LeftOut {
    pub fn add(&mut self, job: &TracedJob) {
        let labels: Vec<_> = job.labels.iter().map(Label::as_str).collect();
        *self.0.entry(labels.join(", ")).or_default() += 1;
    }

    pub fn count(&self) -> usize {
        self.0.values().sum()
    }

    /// A line for each of the commonest.
    pub fn commonest(&self) -> String {
        let mut sets: Vec<_> = self.0.iter().collect();
        sets.sort_by_key(|(_, count)| std::cmp::Reverse(**count));
        let line = |(labels, count): (&String, _)| {
            format!("\n  {count} with [{}]", tartfleet_model::printable(labels, 200))
        };
        sets.into_iter().take(10).map(line).collect()
    }
}
