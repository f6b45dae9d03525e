//! The `fleet.yaml` that the operator keeps changing. Its timers are short, so that much happens.

use std::time::Duration;

use tartfleet_model::fleet::{Fleet, Pool};

use crate::{Broken, Fault, aws::BREAKAGES, env::Env, github::NARROW_GROUP};

pub const LONGEST_IDLE: Duration = Duration::from_mins(2);
pub const JOB_TIMEOUT: Duration = Duration::from_mins(30);
/// The label that both pools have, if they share one.
const SHARED: &str = "macos";

/// Whether it is neither paused nor has a selector, which in this world no Mac would match.
pub fn is_usable(pool: &Pool) -> bool {
    pool.max_runners != Some(0) && pool.selector.is_empty()
}

/// What stays the same throughout a seed.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub has_scale_sets: bool,
    /// Scale sets need none, but some who use them have webhooks too.
    pub has_webhooks: bool,
    pub shares_label: bool,
    /// Whether the first pool is in a runner group that admits only one repository.
    pub has_narrow_group: bool,
    /// People cancel all that is queued once in so many seconds. If seldom, a backlog builds up.
    pub cancels_every: u32,
    /// How the node group's set-up is broken, until the faults end.
    pub breakage: Option<Fault>,
}

impl Layout {
    pub fn pick(env: &mut Env) -> Self {
        let has_scale_sets = env.rng.u8(..3) > 0;
        Self {
            has_scale_sets,
            has_webhooks: !has_scale_sets || env.rng.u8(..3) == 0,
            shares_label: env.rng.bool(),
            has_narrow_group: env.has(Fault::BarredRepository) && env.rng.bool(),
            cancels_every: if env.rng.u8(..3) == 0 { 1500 } else { 150 },
            breakage: {
                let possible =
                    Vec::from_iter(BREAKAGES.into_iter().filter(|fault| env.has(*fault)));
                env.rng.choice(possible).filter(|_| env.rng.u8(..5) == 0)
            },
        }
    }

    /// A broken group has room to waste much more than it may.
    pub fn max_hosts(self) -> usize {
        if self.breakage.is_some() { 10 } else { 3 }
    }

    /// What workflows ask for. Each has one label.
    pub fn labels(self) -> impl Iterator<Item = &'static str> {
        ["small", "large"].into_iter().chain(self.shares_label.then_some(SHARED))
    }

    pub fn fleet(self, env: &mut Env) -> Result<Fleet, Broken> {
        let group = self.has_narrow_group.then_some(NARROW_GROUP);
        let (small, large) = (self.pool("small", 4, group, env), self.pool("large", 8, None, env));
        let max_hosts = self.max_hosts();
        let text = format!(
            "github: {{url: 'https://github.com/acme', token_file: t, webhook_secret_file: s}}
pools: [{small}, {large}]
scaling: {{predict: false, grow_after: 20s, shrink_after: 30s}}
node_groups:
  - {{name: macs, cpu: 12, memory: 32GiB, max_hosts: {max_hosts}, price_per_hour: 1, ready_after: 2m,
      ready_timeout: 5m, replace_after: 1m, ec2: {{region: us-east-1, auto_scaling_group: macs}}}}"
        );
        Fleet::parse(&text).map_err(|error| error.to_string())
    }

    fn pool(self, label: &str, cpu: u32, group: Option<&str>, env: &mut Env) -> String {
        let suffix = if env.strikes(Fault::PoolRenamed, 6) { "-renamed" } else { "" };
        let shared = if self.shares_label { SHARED } else { "" };
        let mut keys = vec![
            format!("name: {label}{suffix}, labels: [{label}, {shared}], image: xcode, cpu: {cpu}"),
            format!("demand: {}", if self.has_scale_sets { "scale-set" } else { "webhook" }),
            format!("warm: {}", if env.rng.bool() { "auto" } else { "0" }),
            format!("idle_timeout: {}s", env.rng.u64(10..=LONGEST_IDLE.as_secs())),
            format!("job_timeout: {}s", JOB_TIMEOUT.as_secs()),
        ];
        keys.extend(group.map(|group| format!("runner_group: {group}")));
        if env.strikes(Fault::PoolPaused, 8) {
            keys.push("max_runners: 0".into());
        } else if env.rng.bool() {
            keys.push(format!("max_runners: {}", env.rng.u8(1..8)));
        }
        if env.strikes(Fault::PoolSelectsNoMac, 8) {
            keys.push("selector: {chip: m9}".into());
        }
        format!("{{{}}}", keys.join(", "))
    }
}
