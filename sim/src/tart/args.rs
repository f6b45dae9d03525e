//! Tart's command line. Flags that mean nothing to a simulated VM are checked and then ignored.

use clap::{Args, Parser, ValueEnum};

use super::failure::{Failure, Outcome};

const DISK_OPTIONS: [&str; 7] = [
    "ro",
    "sync=none",
    "sync=fsync",
    "sync=full",
    "caching=automatic",
    "caching=cached",
    "caching=uncached",
];

#[derive(Parser)]
#[command(name = "tart", about = "A stand-in for Tart")]
pub enum Command {
    #[command(long_flag = "version")]
    Version,
    Clone(CloneArgs),
    Pull {
        name: String,
        #[command(flatten)]
        download: Download,
    },
    Set(SetArgs),
    Run(RunArgs),
    Ip {
        name: String,
        #[arg(long, default_value_t = 0)]
        wait: u64,
        #[arg(long, value_parser = ["dhcp", "arp", "agent"])]
        resolver: Option<String>,
    },
    Exec(ExecArgs),
    List {
        #[arg(long, default_value = "text")]
        format: Format,
        #[arg(long)]
        source: Option<Source>,
        #[arg(short, long)]
        quiet: bool,
    },
    Get {
        name: String,
        #[arg(long, default_value = "text")]
        format: Format,
    },
    Stop {
        name: String,
        #[arg(short, long, default_value_t = 30)]
        timeout: u64,
    },
    Delete {
        #[arg(required = true)]
        names: Vec<String>,
    },
    #[command(hide = true)]
    Fqn {
        name: String,
    },
}

#[derive(Args)]
pub struct Download {
    #[arg(long)]
    insecure: bool,
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    concurrency: Option<u32>,
}

#[derive(Args)]
pub struct CloneArgs {
    pub source: String,
    pub name: String,
    #[arg(long)]
    pub overwrite: bool,
    #[arg(long)]
    prune_limit: Option<u32>,
    #[command(flatten)]
    download: Download,
}

#[derive(Args)]
pub struct SetArgs {
    pub name: String,
    #[arg(long)]
    pub cpu: Option<u16>,
    #[arg(long = "memory")]
    pub memory_mib: Option<u32>,
    #[arg(long = "disk-size")]
    pub disk_gb: Option<u32>,
    #[arg(long)]
    pub display: Option<String>,
    #[arg(long)]
    random_mac: bool,
    #[arg(long)]
    random_serial: bool,
}

#[derive(Args)]
pub struct RunArgs {
    pub name: String,
    #[arg(long)]
    no_graphics: bool,
    #[arg(long)]
    no_audio: bool,
    #[arg(long)]
    no_clipboard: bool,
    #[arg(long)]
    pub dir: Vec<String>,
    #[arg(long)]
    disk: Vec<String>,
    #[arg(long)]
    #[arg(value_delimiter = ',', value_parser = DISK_OPTIONS)]
    root_disk_opts: Vec<String>,
    #[arg(long)]
    suspendable: bool,
    #[arg(long, group = "network")]
    pub net_softnet: bool,
    #[arg(long, value_delimiter = ',')]
    pub net_softnet_allow: Vec<String>,
    #[arg(long, value_delimiter = ',')]
    pub net_softnet_block: Vec<String>,
    #[arg(long, group = "network")]
    net_bridged: Option<String>,
    #[arg(long, group = "network")]
    net_host: bool,
}

#[derive(Args)]
pub struct ExecArgs {
    #[arg(short)]
    pub interactive: bool,
    #[arg(short)]
    pub tty: bool,
    pub name: String,
    #[arg(last = true, required = true)]
    pub command: Vec<String>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    Text,
    Json,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Source {
    Local,
    Oci,
}

/// `None` if only help was wanted, which has then been printed.
pub fn parse(mut argv: Vec<String>) -> Outcome<Option<Command>> {
    // All that follows the VM's name is the guest's command, even a `--`.
    if argv.first().is_some_and(|command| command == "exec")
        && let Some(flags) = argv.iter().skip(1).position(|word| !word.starts_with('-'))
    {
        argv.insert(flags + 2, "--".to_owned());
    }
    match Command::try_parse_from(std::iter::once("tart".to_owned()).chain(argv)) {
        Ok(command) => Ok(Some(command)),
        Err(error) if error.use_stderr() => {
            Err(Failure::Usage(error.to_string().trim_start_matches("error: ").trim().to_owned()))
        }
        Err(help) => Ok(help.print().map(|()| None)?),
    }
}
