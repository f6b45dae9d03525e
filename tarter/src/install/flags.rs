//! The flags that a service is installed with: those given now, and those of the install before.

use std::{collections::BTreeSet, fmt};

use anyhow::Context;
use clap::{ArgMatches, Args, Command, ValueHint, parser::ValueSource};

use super::{InstalledAgent, Service};

/// Every install writes these itself.
const WRITTEN: [&str; 2] = ["data-dir", "trim-log"];
/// An install writes these too, with the paths that it finds.
const TART_PATHS: [&str; 2] = ["tart", "tart-home"];

/// Each flag is one word, as in `--cpu=8`.
pub struct Flags {
    /// Those that the service is to run with, in the order of its `--help`.
    all: Vec<String>,
    /// Those of the earlier install that stay, as they were not given again.
    kept: Vec<String>,
    dropped: Vec<String>,
}

impl Flags {
    /// Takes the flags of `T` that were `given`, on the command line or in the environment. Unless
    /// `reset`, the others stay as `service` was last installed.
    pub fn gather<T: Args>(
        service: Service,
        given: &ArgMatches,
        reset: bool,
    ) -> anyhow::Result<Self> {
        let installed = InstalledAgent::of(service)?.unwrap_or_default();
        let earlier =
            Vec::from_iter(installed.flags().filter(|flag| !WRITTEN.contains(&name(flag))));
        let (mut all, mut kept) = (Vec::new(), Vec::new());
        for flag in T::augment_args(Command::new("run")).get_arguments() {
            if given.value_source(flag.get_id().as_str()) > Some(ValueSource::DefaultValue) {
                all.extend(words(flag, given));
            } else if !reset {
                let same = earlier.iter().filter(|word| Some(name(word)) == flag.get_long());
                all.extend(same.clone().map(ToString::to_string));
                kept.extend(same.map(ToString::to_string));
            }
        }
        let staying = BTreeSet::from_iter(&all);
        let dropped = earlier.iter().filter(|word| !staying.contains(**word));
        let mut dropped = Vec::from_iter(dropped.map(ToString::to_string));
        [&mut kept, &mut dropped]
            .into_iter()
            .for_each(|list| list.retain(|word| !is_tart_path(word)));
        Ok(Self { all, kept, dropped })
    }

    /// Reads them as the service will, with nothing from this environment.
    pub fn parse<T: Args>(&self) -> anyhow::Result<T> {
        let command = T::augment_args(Command::new("run")).mut_args(|flag| flag.env(None));
        let matches = command.no_binary_name(true).try_get_matches_from(&self.all);
        let parsed = matches.and_then(|matches| T::from_arg_matches(&matches));
        parsed.context("a flag of the earlier install no longer works; give --reset")
    }

    pub(super) fn without_tart_paths(&self) -> impl Iterator<Item = String> {
        self.all.iter().filter(|word| !is_tart_path(word)).cloned()
    }
}

/// Says what becomes of the earlier install's flags, in a line for those that stay and one for those
/// that go.
impl fmt::Display for Flags {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.kept.is_empty() {
            writeln!(
                f,
                "These earlier flags stay, unless you give --reset: {}",
                self.kept.join(" ")
            )?;
        }
        if !self.dropped.is_empty() {
            writeln!(f, "These earlier flags go: {}", self.dropped.join(" "))?;
        }
        Ok(())
    }
}

fn name(word: &str) -> &str {
    word.trim_start_matches('-').split('=').next().unwrap_or_default()
}

fn is_tart_path(word: &str) -> bool {
    TART_PATHS.contains(&name(word))
}

fn words(flag: &clap::Arg, given: &ArgMatches) -> Vec<String> {
    let long = flag.get_long().unwrap_or_default();
    let values = given.get_raw(flag.get_id().as_str()).into_iter().flatten();
    let words = values.filter_map(|value| {
        if !flag.get_action().takes_values() {
            return (value == "true").then(|| format!("--{long}"));
        }
        // launchd starts the service in another folder. A bare `tart` is looked for on the PATH.
        let is_path = flag.get_value_hint() == ValueHint::AnyPath && long != "tart";
        let absolute = std::path::absolute(value).ok().filter(|_| is_path);
        Some(format!("--{long}={}", absolute.unwrap_or_else(|| value.into()).display()))
    });
    words.collect()
}
