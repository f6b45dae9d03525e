//! `init`: a first `fleet.yaml`.

use std::{fs::File, io::Write, path::PathBuf};

use anyhow::Context;
use tartfleet_model::{GitHubUrl, Scope};

use crate::output::say;

#[derive(clap::Args)]
pub struct Args {
    /// Your organisation, repository or enterprise, as in https://github.com/acme
    url: GitHubUrl,
    /// The file to write, or - for standard output
    #[arg(short, long, default_value = "fleet.yaml")]
    file: PathBuf,
}

impl Args {
    pub fn run(self) -> anyhow::Result<()> {
        let yaml = include_str!("fleet.yaml")
            .replace("{permission}", self.url.scope().permission())
            .replace("{url}", &self.url.to_string());
        // Leaves out the options that GitHub does not have in such a scope.
        let absent = match self.url.scope() {
            Scope::Repository { .. } => Some("runner_group:"),
            Scope::Enterprise(_) => Some("app:"),
            Scope::Organisation(_) => None,
        };
        let lines = yaml.lines().filter(|line| absent.is_none_or(|key| !line.contains(key)));
        let yaml = lines.collect::<Vec<_>>().join("\n");
        if self.file == *"-" {
            return say!("{yaml}");
        }

        let file = self.file.display();
        anyhow::ensure!(!self.file.exists(), "{file} exists already; give another with --file");
        (File::create_new(&self.file).and_then(|mut file| writeln!(file, "{yaml}")))
            .with_context(|| format!("cannot write {file}"))?;
        say!(
            "Wrote {file}. Name your image in it, and put a token beside it in github-token. Then:"
        )?;
        say!("  tartfleet doctor -f {file}\n  tartfleet up --config {file}")
    }
}
