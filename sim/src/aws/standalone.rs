//! `tartfleet-sim aws`: the stand-in on its own, with one node group, for a real scaler to work on.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::builder::PossibleValuesParser;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc::unbounded_channel;

use super::{Aws, Ending, GroupSpec, INSTANCE_TYPES, Records, Settings};
use crate::console::{complain, say};

const LOOK_EVERY: Duration = Duration::from_millis(100);
const COMMANDS: &str = "\
It prints each change to a host or an instance, and takes these commands on standard input:
  age TIME        Make everything older by TIME, as in `age 24h`, so that hosts can be released
  ami ID          Put another AMI in the launch template, as in `ami ami-2`
  stock N         Sell only N more hosts
  fail launches   Have Auto Scaling fail to launch
  fail instances  Have EC2 terminate each new instance at once
  fail swaps      Have root volume swaps fail
  mend            End those failures, and the limit on stock";

#[derive(Debug, clap::Args)]
#[group(skip)]
#[command(after_help = COMMANDS)]
pub struct Args {
    /// Where to listen. No signature is checked
    #[arg(long, default_value_t = Settings::default().listen)]
    listen: SocketAddr,
    /// The region of the Auto Scaling group
    #[arg(long, default_value = "us-east-1")]
    region: String,
    /// The name of the Auto Scaling group
    #[arg(long, default_value = "macs")]
    group: String,
    /// The instance type in its launch template
    #[arg(long, default_value = "mac2-m2pro.metal", value_parser = PossibleValuesParser::new(INSTANCE_TYPES.map(|kind| kind.0)))]
    instance_type: String,
    /// How many times faster than AWS to boot, swap and scrub
    #[arg(long, default_value_t = 120, value_parser = clap::value_parser!(u32).range(1..))]
    speed: u32,
}

impl Args {
    pub(crate) fn run(self) -> Result<()> {
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(self.serve())
    }

    async fn serve(self) -> Result<()> {
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        let aws =
            Aws::start(Settings { listen: self.listen, ..Settings::faster(self.speed) }).await?;
        let mut spec = GroupSpec::default();
        let mut types = INSTANCE_TYPES.into_iter().map(|kind| kind.0);
        spec.instance_type =
            types.find(|name| *name == self.instance_type).unwrap_or(spec.instance_type);
        aws.add_group(&self.region, &self.group, spec);
        say!("{}", aws.url());

        // A read cannot be cancelled, so it is left to a thread that nothing waits for.
        let (typed, mut lines) = unbounded_channel();
        std::thread::spawn(move || {
            std::io::stdin().lines().map_while(Result::ok).try_for_each(|line| typed.send(line))
        });
        let mut told = BTreeMap::new();
        loop {
            tokio::select! {
                _ = interrupt.recv() => return Ok(()),
                _ = terminate.recv() => return Ok(()),
                Some(line) = lines.recv() => match self.obey(&line, &aws) {
                    Ok(()) => {}
                    Err(error) => complain!("error: {error:#}"),
                },
                () = tokio::time::sleep(LOOK_EVERY) => {}
            }
            aws.forget_calls();
            for (id, state) in aws.records().states() {
                if told.insert(id.to_owned(), state.clone()).as_ref() != Some(&state) {
                    say!("{id} {state}");
                }
            }
        }
    }

    fn obey(&self, line: &str, aws: &Aws) -> Result<()> {
        let Self { region, group, .. } = self;
        match *Vec::from_iter(line.split_whitespace()) {
            [] => {}
            ["age", time] => match humantime::parse_duration(time)? {
                time if time <= Duration::from_hours(366 * 24) => aws.age(time),
                _ => bail!("give at most a year"),
            },
            ["ami", ami] if ami.starts_with("ami-") => aws.set_ami(region, group, ami),
            ["ami", _] => bail!("an AMI's id begins with ami-"),
            ["stock", hosts] => aws.set_stock(region, hosts.parse::<usize>()?),
            ["fail", "launches"] => {
                aws.fail_launches(region, group, Some("The image id does not exist."))
            }
            ["fail", "instances"] => {
                let reason =
                    "Client.InvalidKMSKey.InvalidState: The KMS key is in an incorrect state";
                let ending = Ending { after: Duration::ZERO, reason: Some(reason.into()) };
                aws.end_instances(region, group, Some(ending));
            }
            ["fail", "swaps"] => aws.fail_swaps(region, Some("failed")),
            ["mend"] => {
                aws.fail_launches(region, group, None);
                aws.end_instances(region, group, None);
                aws.fail_swaps(region, None);
                aws.set_stock(region, None);
            }
            _ => bail!("there is no command `{line}`; `tartfleet-sim aws --help` lists them"),
        }
        Ok(())
    }
}

impl Records {
    /// The id of each host and instance, and how it is, as in `is available`.
    pub fn states(&self) -> impl Iterator<Item = (&str, String)> {
        let hosts = self.hosts.iter().map(|host| (host.id.as_str(), format!("is {}", host.state)));
        hosts.chain(self.instances.iter().map(|instance| {
            let state = match instance.is_up() {
                true => format!("has booted {} on {}", instance.ami, instance.host),
                false => format!("is {} on {}", instance.state, instance.host),
            };
            (instance.id.as_str(), state)
        }))
    }
}
