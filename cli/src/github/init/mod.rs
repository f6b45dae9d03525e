//! `init`: a first `fleet.yaml`, and if asked a GitHub App to go with it.
//!
//! - `template`, `files`: the text of the `fleet.yaml`, and writing it safely.
//! - `app`: the steps of `--app` in the terminal.
//! - `registration`, `pages`, `manifest`: its steps in the browser, and the App that it asks for.

mod app;
mod files;
mod manifest;
mod pages;
mod registration;
mod template;

use std::{net::SocketAddr, path::PathBuf};

use tartfleet_model::base::{Memory, SecretFile};
use tartfleet_model::github::{GitHub, GitHubUrl};

use crate::{output::say, up};

#[derive(clap::Args)]
pub struct Args {
    /// Your organisation, repository or enterprise, as in https://github.com/acme
    url: GitHubUrl,
    /// The file to write, or - for standard output
    #[arg(short, long, default_value = "fleet.yaml")]
    file: PathBuf,
    /// Create and install a GitHub App in your browser, and save its key beside the file
    #[arg(long)]
    app: bool,
    /// Where to serve the page that --app starts from, which must be on loopback
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7470", requires = "app")]
    http: SocketAddr,
    /// A file beside fleet.yaml with the certificate of your GitHub server's private CA
    #[arg(long, value_name = "NAME")]
    ca_file: Option<SecretFile>,
}

impl Args {
    pub async fn run(self) -> anyhow::Result<()> {
        let github = GitHub { ca_file: self.ca_file, ..GitHub::at(self.url) };
        let file = self.file.display();
        if self.app {
            app::set_up(github, &self.file, self.http).await?;
            say!("The App is installed. Name your image in {file}. Then:")?;
        } else if self.file == *"-" {
            return say!("{}", first_fleet(&github));
        } else {
            files::write_fleet(&self.file, &first_fleet(&github))?;
            say!(
                "Wrote {file}. Name your image in it, and put a token beside it in github-token. Then:"
            )?;
        }
        say!("  tartfleet doctor -f {file}\n  tartfleet up --config {file}")
    }
}

fn first_fleet(github: &GitHub) -> String {
    template::render(github, memory_of_this_mac())
}

/// `None` on a machine that runs no VMs, whose own size says nothing of the Macs'.
fn memory_of_this_mac() -> Option<Memory> {
    let mut system = up::is_tart_host().then(sysinfo::System::new)?.ok()?;
    system.refresh_memory();
    Some(Memory::from_mib((system.total_memory() >> 20).try_into().ok()?))
}
