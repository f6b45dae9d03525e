//! Figures, and whether they meet their targets.

use std::{fmt, io::Write, time::Duration};

use anyhow::ensure;
use serde::Serialize;
use tabwriter::TabWriter;

#[derive(Serialize)]
pub struct Report {
    figures: Vec<Figure>,
    #[serde(skip)]
    checks_targets: bool,
}

#[derive(Serialize)]
struct Figure {
    measure: String,
    value: f64,
    unit: &'static str,
    /// `None` for what is given only for comparison.
    target: Option<Target>,
    met: Option<bool>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    AtMost(f64),
    AtLeast(f64),
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::AtMost(most) => write!(f, "at most {}", rounded(most)),
            Self::AtLeast(least) => write!(f, "at least {}", rounded(least)),
        }
    }
}

impl Report {
    pub fn new(checks_targets: bool) -> Self {
        Self { figures: Vec::new(), checks_targets }
    }

    pub fn note(&mut self, measure: impl Into<String>, value: f64, unit: &'static str) {
        self.add(measure.into(), value, unit, None);
    }

    pub fn check(
        &mut self,
        measure: impl Into<String>,
        value: f64,
        unit: &'static str,
        to: Target,
    ) {
        self.add(measure.into(), value, unit, self.checks_targets.then_some(to));
    }

    fn add(&mut self, measure: String, value: f64, unit: &'static str, target: Option<Target>) {
        let met = target.map(|target| match target {
            Target::AtMost(most) => value <= most,
            Target::AtLeast(least) => value >= least,
        });
        // Show each figure at once, as a whole run takes a quarter of an hour.
        eprintln!("{measure}: {} {unit}", rounded(value));
        self.figures.push(Figure { measure, value: rounded(value), unit, target, met });
    }

    pub fn table(&self) -> anyhow::Result<String> {
        let mut table = TabWriter::new(Vec::new());
        writeln!(table, "MEASURE\tRESULT\tTARGET\t")?;
        for Figure { measure, value, unit, target, met } in &self.figures {
            let target = target.map(|target| target.to_string()).unwrap_or_default();
            let met = met.map_or("", |met| if met { "met" } else { "MISSED" });
            writeln!(table, "{measure}\t{value} {unit}\t{target}\t{met}")?;
        }
        Ok(String::from_utf8(table.into_inner()?)?)
    }

    pub fn verdict(&self) -> anyhow::Result<()> {
        let missed = self.figures.iter().filter(|figure| figure.met == Some(false)).count();
        ensure!(missed == 0, "targets missed: {missed}");
        Ok(())
    }
}

fn rounded(value: f64) -> f64 {
    if value.abs() < 100.0 { (value * 100.0).round() / 100.0 } else { value.round() }
}

/// Returns a percentile in milliseconds, by the same rule as the baseline script.
pub fn percentile(times: &[Duration], percent: usize) -> f64 {
    let mut times = times.to_vec();
    times.sort();
    times.get(times.len() * percent / 100).map_or(f64::NAN, |time| time.as_secs_f64() * 1000.0)
}
