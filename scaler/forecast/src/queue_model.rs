//! A model of the queue. It replays past jobs on fleets of every size, to count how many would be late.

use std::collections::BTreeMap;

use tartfleet_model::base::VMS_PER_NODE;

use crate::{
    Past, Subject,
    lateness::{Lateness, Pair},
    macs::{Macs, Shape},
    outliers,
    past::{Counts, DAY, STEP, Step},
};

/// Seconds from a free slot to a job on a fresh VM.
const START: u64 = 33;
/// The most sizes that are tried. A large fleet is tried in rungs of several Macs.
const RUNGS: u32 = 128;
/// So many sizes are replayed together. They mostly take the same branches, which a CPU foresees.
const SIDE_BY_SIDE: usize = 8;
/// A replay begins this many steps early, so that the fleet is as busy as it would have been.
const RUN_UP: i64 = 6;
/// The steps of one replay.
const SPAN: usize = (RUN_UP + DAY) as usize;

#[derive(Debug, Default)]
pub struct QueueModel {
    /// How many Macs each rung stands for.
    pub rung: u32,
    /// For how many steps the average job would keep one Mac to itself.
    pub job_size: f32,
    /// Each step's lateness, with the number of jobs that it was worked out for.
    steps: BTreeMap<Step, (f32, Lateness)>,
}

struct Arrival {
    /// In seconds from the start of the run-up.
    at: u64,
    length: u64,
    shape: Shape,
}

/// One target, in seconds of waiting for a slot.
#[derive(Clone, Copy)]
struct Limit {
    late: u64,
    /// A real fleet grows for a queue, so a job that would wait longer holds up no other.
    give_up: u64,
}

impl Limit {
    /// The limits for p90 and p99. They are independent, so loosening one cannot make the other
    /// look worse.
    fn both(Subject { target, lead, .. }: &Subject) -> [Self; 2] {
        let [often, seldom] =
            [target.p90, target.p99].map(|wait| wait.as_secs().saturating_sub(START));
        // Hosts are bought to keep waits within p99, as far as they can come in time.
        [
            Self { late: often, give_up: often.saturating_mul(2).max(lead.as_secs() / 4) },
            Self { late: seldom, give_up: seldom.max(lead.as_secs() / 3 * 2) },
        ]
    }
}

impl QueueModel {
    /// Each step's lateness, but scaled down on a day that had far more at some size than is usual.
    pub fn without_outliers(&self) -> BTreeMap<Step, Lateness> {
        let mut days = BTreeMap::<_, Lateness>::new();
        for (step, (_, late)) in &self.steps {
            days.entry(step.day()).or_default().add(late, 1.0);
        }
        let cap = |size| {
            let of_days = || days.values().map(move |day| day.at(size));
            [
                outliers::cap(of_days().map(|[first, _]| first)),
                outliers::cap(of_days().map(|[_, second]| second)),
            ]
        };
        let caps: Vec<_> = (0..RUNGS as usize).map(cap).collect();
        let steps = self.steps.iter().filter_map(|(step, (_, late))| {
            let sizes = late.0.iter().zip(&days.get(&step.day())?.0).zip(&caps);
            let trim =
                |late: f32, day: f32, cap: f32| if day > cap { late * cap / day } else { late };
            let sizes = sizes.map(|((&[a, b], &[day_a, day_b]), &[cap_a, cap_b])| {
                [trim(a, day_a, cap_a), trim(b, day_b, cap_b)]
            });
            Some((*step, Lateness(sizes.collect())))
        });
        steps.collect()
    }

    /// Replays from the first step that is new, or has gained a job.
    pub fn update(&mut self, past: &Past, subject: &Subject, counts: &Counts) {
        let work = work(past, subject, counts);
        self.job_size = work.iter().sum::<f32>() / counts.jobs.iter().sum::<f32>().max(1.0);
        let rung = rung(work);
        self.steps = self.steps.split_off(&counts.first);
        if std::mem::replace(&mut self.rung, rung) != rung {
            self.steps.clear();
        }
        let is_stale =
            |(step, jobs): &(Step, f32)| self.steps.get(step).is_none_or(|known| known.0 != *jobs);
        let Some((from, _)) = counts.steps().find(is_stale) else { return };
        let fresh = counts.steps().filter(|(step, _)| *step >= from);
        self.steps.extend(fresh.map(|(step, jobs)| (step, (jobs, Lateness::default()))));

        // A day at a time, as a quiet one needs few sizes.
        for first in (from.0..counts.end().0).step_by(DAY as usize).map(Step) {
            let jobs = past.jobs(subject, first + -RUN_UP..counts.end().min(first + DAY));
            let arrivals = jobs.map(|(step, job, shape)| {
                let at = (step - first + RUN_UP) as u64 * STEP.as_secs() + u64::from(job.offset);
                Arrival { at, length: u64::from(job.length) + START, shape }
            });
            let arrivals: Vec<_> = arrivals.collect();
            let [often, seldom] = Limit::both(subject).map(|limit| by_size(&arrivals, rung, limit));
            for rungs in 0..often.len().max(seldom.len()) {
                let [often, seldom] =
                    [&often, &seldom].map(|late| late.get(rungs).copied().unwrap_or([0.0; SPAN]));
                let late = often.into_iter().zip(seldom).map(Pair::from).skip(RUN_UP as usize);
                let mut late =
                    (first.0..).zip(late).filter(|(_, late)| *late != [0.0; 2]).peekable();
                if late.peek().is_none() {
                    break;
                }
                for (step, late) in late {
                    if let Some((_, Lateness(by_size))) = self.steps.get_mut(&Step(step)) {
                        by_size.resize(rungs, Pair::default());
                        by_size.push(late);
                    }
                }
            }
        }
    }
}

/// For each step that had jobs, how many Macs they would fill for a step.
fn work(past: &Past, subject: &Subject, counts: &Counts) -> Vec<f32> {
    let mut work = Vec::<(Step, u64)>::new();
    for (step, job, shape) in past.jobs(subject, counts.first..counts.end()) {
        let secs = u64::from(job.length) * if shape == Shape::Half { 1 } else { 2 };
        match work.last_mut() {
            Some((last, sum)) if *last == step => *sum += secs,
            _ => work.push((step, secs)),
        }
    }
    work.iter().map(|&(_, secs)| secs as f32 / STEP.as_secs_f32() / VMS_PER_NODE as f32).collect()
}

/// How many Macs make a rung: enough for the sizes to reach twice the work of all but the busiest
/// steps.
fn rung(mut work: Vec<f32>) -> u32 {
    work.sort_unstable_by(f32::total_cmp);
    let macs = work.get(work.len() * 98 / 100).copied().unwrap_or_default() as u32;
    macs.saturating_mul(2).div_ceil(RUNGS).next_power_of_two().min(1 << 20)
}

/// How many jobs of each step would have been late, for each number of rungs until none would be.
fn by_size(arrivals: &[Arrival], rung: u32, limit: Limit) -> Vec<[f32; SPAN]> {
    let replays = (0..RUNGS).step_by(SIDE_BY_SIDE).flat_map(|first| {
        let macs = |more: usize| (((first + more as u32) * rung) as usize).min(arrivals.len());
        let mut fleets: [_; SIDE_BY_SIDE] = std::array::from_fn(|more| Macs::new(macs(more)));
        let mut late = [[0.0; SPAN]; SIDE_BY_SIDE];
        for &Arrival { at, length, shape } in arrivals {
            for (fleet, late) in fleets.iter_mut().zip(&mut late) {
                let wait = fleet.free_for(shape).saturating_sub(at);
                if let Some(late) = late.get_mut((at / STEP.as_secs()) as usize) {
                    *late += f32::from(u8::from(wait > limit.late));
                }
                if wait <= limit.give_up {
                    fleet.take(shape, at + wait + length);
                }
            }
        }
        late
    });
    replays.take_while(|late| *late != [0.0; SPAN]).collect()
}
