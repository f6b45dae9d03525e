//! A cache plans as a look at the whole fleet does, whatever changes have led to it.
#![allow(clippy::unwrap_used, clippy::indexing_slicing)]

use std::{collections::BTreeMap, time::Duration};

use fastrand::Rng;
use tartfleet_model::{base::*, node::*, placement::*, runner::*};
use tartfleet_placement::{Cache, plan};

fn now() -> Time {
    Time::from_unix_millis(10_000_000)
}

struct Fleet {
    rng: Rng,
    pools: Vec<PoolPolicy>,
    nodes: BTreeMap<NodeName, Node>,
    runners: BTreeMap<RunnerName, Runner>,
    cache: Cache,
}

impl Fleet {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let pool = |(name, cpu): (&str, u32)| PoolPolicy {
            name: name.parse().unwrap(),
            spec: RunnerSpec::new(
                "xcode".parse().unwrap(),
                cpu,
                Memory::from_gib(8),
                Duration::MAX,
            ),
            priority: rng.i32(0..2),
            weight: rng.u32(1..3),
            warm_limit: [0, 3, u32::MAX][rng.usize(..3)],
            warm_demand: Some(rng.u32(1..9)),
            job_length: None,
            is_passed_over: false,
            reserve: 0,
        };
        let pools = [("small", 4), ("other", 4), ("large", 10)].map(pool).to_vec();
        let mut cache = Cache::default();
        cache.set_pools(pools.clone());
        let mut fleet =
            Self { rng, pools, nodes: BTreeMap::new(), runners: BTreeMap::new(), cache };
        (0..fleet.rng.usize(1..150)).for_each(|number| fleet.add_node(number));
        fleet
    }

    fn add_node(&mut self, number: usize) {
        let cpu = [12, 12, 12, 8][self.rng.usize(..4)];
        let capacity = Resources { slots: 2, cpu, memory: Memory::from_gib(28) };
        let node = Node {
            images: ["xcode".parse().unwrap()].into_iter().collect(),
            tenure: if self.rng.u8(..8) == 0 { CapacityType::Rented } else { CapacityType::Owned },
            labels: [("host", number), ("rack", number % 3)]
                .into_iter()
                .map(|(key, value)| (key.parse().unwrap(), value.to_string().parse().unwrap()))
                .collect(),
            checks_pass: self.rng.u8(..20) > 0,
            ..Node::ready(format!("mac-{number}").parse().unwrap(), capacity)
        };
        self.cache.set_node(node.name.clone(), Some(node.clone()));
        self.nodes.insert(node.name.clone(), node);
    }

    fn pending(&mut self, pool: usize) -> Runner {
        let name = RunnerName::new(&ClusterId::new([0; 4]), self.rng.u64(..));
        let wanted = now().unix_millis() - self.rng.i64(0..1_500_000);
        let PoolPolicy { name: pool, spec, .. } = self.pools[pool].clone();
        Runner::pending(name, pool, spec, Time::from_unix_millis(wanted))
    }

    fn set(&mut self, name: &RunnerName, runner: Option<Runner>) {
        let old = self.runners.remove(name);
        self.runners.extend(runner.clone().map(|runner| (name.clone(), runner)));
        self.cache.set_runner(name.clone(), runner.clone());
        for name in old.into_iter().chain(runner).filter_map(|runner| runner.node) {
            let there = self.runners.values().filter(|runner| runner.node.as_ref() == Some(&name));
            let node = self.nodes.get_mut(&name).unwrap();
            node.used = there.map(|runner| runner.spec.resources()).sum();
            self.cache.set_node(name, Some(node.clone()));
        }
    }

    fn edit(&mut self, name: &RunnerName, edit: impl FnOnce(&mut Runner)) {
        let mut runner = self.runners[name].clone();
        edit(&mut runner);
        self.set(name, Some(runner));
    }

    fn bind(&mut self, mut runner: Runner, node: NodeName) {
        runner.phase = Phase::Scheduled;
        runner.node = Some(node);
        runner.timeline.scheduled = Some(Time::from_unix_millis(self.rng.i64(0..1000)));
        self.set(&runner.name.clone(), Some(runner));
    }

    fn carry_out(&mut self, proposal: Proposal) {
        match proposal {
            Proposal::Bind { runner, node } => self.bind(self.runners[&runner].clone(), node),
            Proposal::Take { runner, warm } => {
                self.set(&runner, None);
                self.edit(&warm, |runner| runner.order = Order::Run);
            }
            Proposal::Evict { warm } => {
                self.edit(&warm, |runner| {
                    (runner.order, runner.timeline.stopped) = (Order::Stop, Some(now()))
                });
            }
            Proposal::Warm { pool, node } => {
                let runner =
                    self.pending(self.pools.iter().position(|policy| policy.name == pool).unwrap());
                self.bind(Runner { order: Order::Warm, ..runner }, node);
            }
        }
    }

    /// Gives a pool another selector. Its pending runners keep the one that they have.
    fn reselect(&mut self) {
        let selector = ["rack=1", "rack!=0", "host=7,90", "host!=0"][self.rng.usize(..4)];
        self.pools[self.rng.usize(..3)].spec.selector = selector.parse().unwrap();
        self.cache.set_pools(self.pools.clone());
    }

    fn stir(&mut self) {
        if self.rng.u8(..4) == 0 {
            self.reselect();
        }
        let jobs = [0, 2, 60][self.rng.usize(..3)];
        for _ in 0..jobs {
            let pool = self.rng.usize(..3);
            let runner = self.pending(pool);
            self.set(&runner.name.clone(), Some(runner));
        }
        for (name, runner) in self.runners.clone() {
            match self.rng.u8(..8) {
                0 => self.set(&name, None),
                1..4 if runner.is_warm() => self.edit(&name, |runner| runner.phase = Phase::Warm),
                _ => {}
            }
        }
    }
}

#[test]
fn a_cache_proposes_the_start_of_what_the_whole_fleet_calls_for() {
    let (mut whole, mut cut_short) = (0, 0);
    for seed in 0..50 {
        let mut fleet = Fleet::new(seed);
        for round in 0..20 {
            if round % 2 == 0 {
                fleet.stir();
            }
            let all = plan(&fleet.pools, fleet.nodes.values(), fleet.runners.values(), now());
            let first = fleet.cache.plan(now());
            assert!(all.starts_with(&first), "seed {seed}, round {round}:\n{all:?}\n{first:?}");
            assert_eq!(first.is_empty(), all.is_empty(), "seed {seed}, round {round}");
            whole += usize::from(!all.is_empty() && first == all);
            cut_short += usize::from(first != all);
            first.into_iter().for_each(|proposal| fleet.carry_out(proposal));
        }
    }
    assert!(whole > 50 && cut_short > 5, "{whole} and {cut_short}");
}
