//! All the parts, and one second of their life together.

use std::{collections::BTreeMap, fmt, hash::Hasher, time::Duration};

use tartfleet_core::{ClaimRefused, Token};
use tartfleet_model::{
    Fleet, HostName, ImageRef, Invalid, JobEvent, JobState, NodeName, RegistrationId, Role,
    RunnerName, Tenure, Time,
};

use crate::{
    Broken, Sabotage, Summary,
    aws::Aws,
    env::Env,
    github::{Fate, GitHub},
    leader::{Answer, Effect, Leader},
    mac::Mac,
    planners::{Scaler, Scheduler},
    store::Store,
};

const MAX_HOSTS: usize = 3;
/// A stream to a leader that has gone silent is given up after this.
const PING: Duration = Duration::from_secs(10);

pub struct World {
    pub env: Env,
    pub fleet: Fleet,
    pub store: Store,
    /// Oldest first. All but the last have been replaced, and may not know it.
    pub leaders: Vec<Leader>,
    /// When a standby takes the lead.
    pub takeover: Option<Time>,
    pub scheduler: Scheduler,
    pub scaler: Scaler,
    pub macs: BTreeMap<NodeName, Mac>,
    pub github: GitHub,
    pub aws: Aws,
    image: ImageRef,
}

/// A `fleet.yaml` whose timers are short, so that much happens in a few minutes.
pub fn fleet(has_scale_sets: bool, env: &mut Env) -> String {
    let demand = if has_scale_sets { "scale-set" } else { "webhook" };
    let mut pool = |name, cpu| {
        let warm = if env.rng.bool() { "auto" } else { "0" };
        let (idle, max) = (env.rng.u8(10..60), env.rng.u8(2..12));
        format!(
            "{{name: {name}, image: xcode, cpu: {cpu}, demand: {demand}, warm: {warm}, idle_timeout: {idle}s, max_runners: {max}}}"
        )
    };
    format!(
        "github: {{url: 'https://github.com/acme', token_file: t, webhook_secret_file: s}}
pools: [{}, {}]
scaling: {{predict: false, grow_after: 20s, shrink_after: 30s}}
node_groups:
  - {{name: macs, cpu: 12, memory: 32GiB, max_hosts: {MAX_HOSTS}, price_per_hour: 1, ready_after: 2m,
      ready_timeout: 5m, replace_after: 1m, ec2: {{region: us-east-1, auto_scaling_group: macs}}}}",
        pool("small", 4),
        pool("large", 8)
    )
}

fn text(invalid: Invalid) -> Broken {
    invalid.to_string()
}

impl World {
    pub fn new(
        seed: u64,
        sabotage: Option<Sabotage>,
        log: Option<fn(Time, fmt::Arguments)>,
    ) -> Result<Self, Broken> {
        let now: Time = "2026-08-18T09:00:00Z".parse().map_err(text)?;
        let mut env =
            Env { now, rng: fastrand::Rng::with_seed(seed), is_stormy: false, sabotage, log };
        let (mut store, mut github, mut aws) = (Store::default(), GitHub::default(), Aws::new());
        github.has_scale_sets = env.rng.bool();
        let fleet =
            Fleet::parse(&fleet(github.has_scale_sets, &mut env)).map_err(|it| it.to_string())?;
        let mut leader = Leader::take_over(&mut store, &mut env)?;
        leader.cluster.apply(fleet.clone(), now);

        let (image, mut macs, hash) =
            ("xcode".parse().map_err(text)?, BTreeMap::new(), String::from("token"));
        let expires = now + Duration::from_secs(1);
        leader.cluster.add_token(Token {
            hash: hash.clone(),
            role: Role::Node,
            expires,
            uses_left: 9,
            lifetime: None,
        });
        for number in 0..env.rng.u8(1..=3) {
            let name = format!("mac-{number}").parse().map_err(text)?;
            leader
                .cluster
                .join(&hash, Role::Node, &name, "key", now)
                .map_err(|it| it.to_string())?;
            macs.insert(name, Mac::new(&image, Tenure::Owned));
        }
        // These can be released from some time in the storm on.
        for _ in 0..env.rng.usize(..MAX_HOSTS) {
            let age = Duration::from_hours(24) - Duration::from_secs(env.rng.u64(..600));
            aws.allocate(HostName::new(env.rng.u64(..)), env.skewed(-(age.as_millis() as i64)))
                .map_err(text)?;
        }
        let (leaders, takeover, scheduler, scaler) =
            (vec![leader], None, Scheduler::default(), Scaler::default());
        let mut world = Self {
            env,
            fleet,
            store,
            leaders,
            takeover,
            scheduler,
            scaler,
            macs,
            github,
            aws,
            image,
        };
        world.step()?;
        world.env.is_stormy = true;
        Ok(world)
    }

    pub fn step(&mut self) -> Result<(), Broken> {
        let now = self.env.now + Duration::from_secs(1);
        self.env.now = now;
        if self.takeover.take_if(|at| now >= self.store.away_until.max(*at)).is_some() {
            self.leaders.push(Leader::take_over(&mut self.store, &mut self.env)?);
        }
        self.step_aws()?;
        self.step_macs()?;
        self.scheduler.deliver(&mut self.leaders, &self.env);
        self.scaler.deliver(&mut self.leaders, &self.env)?;
        let mut leaders = std::mem::take(&mut self.leaders);
        for leader in &mut leaders {
            if leader.is_awake(&self.env) {
                self.step_leader(leader)?;
            }
            // One that has been replaced finds out from its lease, if no write has told it.
            let is_in_touch = now >= leader.paused_until.max(leader.cut_from_store_until);
            leader.is_deposed |=
                is_in_touch && leader.term != self.store.term && self.env.rng.u8(..10) == 0;
        }
        leaders.retain(|leader| !leader.is_deposed);
        self.leaders = leaders;
        let shared = self.store.held.iter().find(|(_, holds)| holds.len() > 1);
        shared.map_or(Ok(()), |(vm, _)| Err(format!("{vm} was given to two holds")))
    }

    fn step_aws(&mut self) -> Result<(), Broken> {
        let Self { env, aws, macs, github, store, .. } = self;
        while let Some(call) = self.scaler.calls.next(env.now) {
            env.say(format_args!("AWS is asked to {call}"));
            let terminated =
                if env.now >= aws.away_until { aws.call(call, env).map_err(text)? } else { None };
            let Some(instance) = terminated else { continue };
            let Some(mut mac) = macs.remove(&(&instance).into()) else { continue };
            if mac.live().any(|vm| store.is_held(&vm.name)) {
                return Err(format!("{instance} was terminated under a hold"));
            }
            if mac.lose_power(github, env) {
                return Err(format!("{instance} was terminated under a job"));
            }
        }
        aws.step(env).map_err(text)?;
        if aws.rented().count() > MAX_HOSTS {
            return Err("more hosts were bought than max_hosts allows".into());
        }
        // An instance has its certificate only once its joining is stored, and tries until then.
        let Some(leader) = self.leaders.last_mut().filter(|it| it.is_awake(env)) else {
            return Ok(());
        };
        for (instance, _) in
            aws.booting.clone().into_iter().filter(|(_, booted)| *booted <= env.now)
        {
            if let Ok(name) = leader.cluster.join_instance(instance.as_str(), "key")
                && self.store.rows.contains_key(&format!("nodes/{name}"))
            {
                aws.booting.remove(&instance);
                macs.insert(name, Mac::new(&self.image, Tenure::Rented));
            }
        }
        Ok(())
    }

    fn step_macs(&mut self) -> Result<(), Broken> {
        let Self { env, github, leaders, store, .. } = self;
        let over = github.step(env);
        for (name, mac) in &mut self.macs {
            let is_heard = |term| {
                leaders.iter().any(|it| it.term == term && it.paused_until.since(env.now) < PING)
            };
            mac.link.take_if(|link| !is_heard(link.term));
            let asking = mac.step(&over, github, store, env)?;
            let term = mac.link.as_ref().map(|link| link.term);
            let awake = leaders
                .iter_mut()
                .filter(|it| it.is_awake(env) && term.is_none_or(|term| it.term == term));
            let Some(leader) = awake.into_iter().next().filter(|_| env.now >= mac.away_until)
            else {
                continue;
            };
            let (cluster, now) = (&mut leader.cluster, env.skewed(leader.skew));
            let Some(link) = &mut mac.link else {
                if cluster.knows_node(name, "key") && env.rng.bool() {
                    mac.connect(leader.term, cluster.connect(name));
                }
                continue;
            };
            let mut is_newest = true;
            while let Some(status) = link.up.next_in_order(env.now) {
                is_newest &= cluster.report(name, link.stream, status, now);
            }
            if !is_newest || env.fails(200) {
                cluster.disconnect(name, link.stream);
                mac.link = None;
            }
            for runner in asking {
                match leader.cluster.claim(name, &runner, now) {
                    Ok(_) => {
                        leader.publish(Some(Effect::Register(name.clone(), runner)), env)?;
                    }
                    Err(ClaimRefused::NoScaleSet) => {}
                    Err(_) => mac.configure(&runner, false, github, env),
                }
            }
        }
        Ok(())
    }

    fn step_leader(&mut self, leader: &mut Leader) -> Result<(), Broken> {
        let now = leader.now(&self.env);
        while let Some(job) = self.github.webhooks.next(self.env.now) {
            leader.cluster.job_event(
                JobEvent { job, origin: "https://github.com".into(), enterprise: None },
                now,
            );
        }
        while let Some(answer) = leader.answers.next(self.env.now) {
            match answer {
                Answer::Withdrawn(runner, result) => leader.cluster.withdrawn(&runner, result, now),
                Answer::Checked(check, answer) => leader.cluster.job_checked(&check, answer, now),
                Answer::Registered(node, runner, fate, id) => {
                    self.hand_over(leader, &node, &runner, fate, id)
                }
            }
        }
        let Self { env, github, store, .. } = self;
        leader.listen(github, env)?;
        if leader.plan(store, env)? {
            self.scheduler.plan(leader, env);
        }
        self.scaler.round(leader, &self.aws, env)?;
        for effect in leader.commit(store, env) {
            match effect {
                Effect::Assign(node, assignment) => {
                    let link = self.macs.get_mut(&node).and_then(|mac| mac.link.as_mut());
                    link.filter(|it| it.term == leader.term)
                        .into_iter()
                        .for_each(|it| it.down.send(assignment.clone(), env));
                }
                Effect::Errand(errand) => leader.run(errand, github, env),
                Effect::Register(node, runner) => {
                    let (fate, pool) = (
                        github.fate(env),
                        leader.cluster.runner(&runner).map(|it| it.pool.clone()),
                    );
                    let id = pool
                        .filter(|_| !matches!(fate, Fate::Refused))
                        .map(|pool| github.register(runner.clone(), pool));
                    leader.answers.send(
                        Answer::Registered(node, runner, fate, id.unwrap_or(RegistrationId(0))),
                        env,
                    );
                }
                Effect::Acknowledge(messages) => {
                    github.acknowledged = github.acknowledged.max(messages)
                }
                Effect::TellScaler(estate, surveys) => self.scaler.hear(&estate, &surveys, env),
            }
        }
        Ok(())
    }

    fn hand_over(
        &mut self,
        leader: &mut Leader,
        node: &NodeName,
        runner: &RunnerName,
        fate: Fate,
        id: RegistrationId,
    ) {
        let Self { env, github, .. } = self;
        let now = leader.now(env);
        match fate {
            Fate::Answered => leader.cluster.registered(runner, id),
            Fate::Unanswered => leader.cluster.registration_lost(runner, "no answer".into(), now),
            Fate::Refused => {
                return leader.cluster.registration_refused(runner, "refused".into(), now);
            }
        }
        if let Some(mac) = self.macs.get_mut(node).filter(|mac| env.now >= mac.away_until) {
            mac.configure(runner, matches!(fate, Fate::Answered), github, env);
        }
    }

    pub fn unfinished_work(&self) -> Option<Broken> {
        let job = self.github.jobs.iter().find(|job| job.state != JobState::Completed);
        job.map(|job| format!("{} is still {}", job.id, job.state))
    }

    /// By the accounts of the Macs, GitHub, AWS and the store.
    pub fn leftovers(&self) -> Option<Broken> {
        let known = |name| self.store.rows.contains_key(&format!("runners/{name}"));
        let warm: Vec<_> = self
            .macs
            .values()
            .flat_map(Mac::live)
            .filter(|vm| !vm.handed_over && known(&vm.name))
            .collect();
        let vms = self.macs.values().flat_map(Mac::live).filter(|vm| !warm.contains(vm));
        let is_left = |key: &&String| match key.split_once('/') {
            Some(("runners", name)) => warm.iter().all(|vm| vm.name.as_str() != name),
            Some(("nodes", name)) => self.macs.keys().all(|it| it.as_str() != name),
            other => matches!(other, Some(("registrations" | "hosts" | "jobs" | "holds", _))),
        };
        (vms.map(|vm| format!("the VM {} is left", vm.name)))
            .chain(
                self.github
                    .registrations
                    .keys()
                    .map(|it| format!("the registration of {it} is left")),
            )
            .chain(self.aws.rented().map(|host| format!("the host {} is left", host.id)))
            .chain(
                self.store
                    .rows
                    .keys()
                    .filter(is_left)
                    .map(|key| format!("the record {key} is left")),
            )
            .next()
    }

    pub fn summary(&self) -> Summary {
        let (jobs, hosts) = (self.github.jobs.len(), self.aws.survey.hosts.len());
        let (leaders, held) = (self.store.term, self.store.held.len());
        Summary { jobs, leaders, hosts, held, digest: self.store.digest.finish() }
    }
}
