//! `derive TRACE SEED DIR` writes eight altered copies of an eight-week trace that begins on a Monday.
//!
//! They show whether the forecast's results hold when the same team's weeks fall out differently.

use std::{collections::BTreeMap, env, error::Error, fs, io, path::Path, time::Duration};

use fastrand::Rng;
use tartfleet_model::base::{Period, Time};
use tartfleet_model::job::TracedJob;

const HOUR: u64 = 3600;
const DAY: u64 = 24 * HOUR;
const WEEK: u64 = 7 * DAY;
const WEEKS: u64 = 8;
/// A repository's jobs belong to one push if no more than this lies between them.
const PUSH_GAP: Duration = Duration::from_secs(5);

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let [path, seed, folder] = arguments.as_slice() else {
        return Err("give a trace, a seed and a folder".into());
    };
    let mut jobs = tartfleet_trace::read(fs::File::open(path)?)?;
    jobs.sort_by_key(|job| job.queued);
    let start = Period::day_of(jobs.first().ok_or("the trace has no job")?.queued).since;
    let (trace, rng) = (Trace { jobs, start }, &mut Rng::with_seed(seed.parse()?));

    // Holidays fall in the scored weeks, and leave at least one week to come back in.
    let long_weekend = rng.u64(2..WEEKS - 1) * WEEK + 4 * DAY;
    let week_off = rng.u64(2..WEEKS - 1) * WEEK;
    let off = |from: u64, days: u64| {
        move |at| if (from..from + days * DAY).contains(&at) { 0.1 } else { 1.0 }
    };
    let (hours, days) = (rng.u64(3 * HOUR..21 * HOUR), rng.u64(DAY..6 * DAY));
    let copies = [
        ("weeks-shuffled", trace.shuffled(WEEK, rng)),
        ("days-shuffled", trace.shuffled(DAY, rng)),
        ("half", trace.thinned(|_| 1.0 / 2.0, rng)),
        ("third", trace.thinned(|_| 1.0 / 3.0, rng)),
        ("hours-later", trace.moved(|at| at + hours)),
        ("days-later", trace.moved(|at| at + days)),
        ("long-weekend", trace.thinned(off(long_weekend, 4), rng)),
        ("week-off", trace.thinned(off(week_off, 7), rng)),
    ];
    fs::create_dir_all(folder)?;
    let name = Path::new(path).file_stem().unwrap_or_default().display();
    for (change, jobs) in copies {
        let file = fs::File::create(Path::new(folder).join(format!("{name}-{change}.csv")))?;
        tartfleet_trace::write(io::BufWriter::new(file), &jobs)?;
    }
    Ok(())
}

/// Its methods count time in seconds from `start`.
struct Trace {
    jobs: Vec<TracedJob>,
    start: Time,
}

impl Trace {
    /// What is moved past the end comes round to the start.
    fn moved(&self, to: impl Fn(u64) -> u64) -> Vec<TracedJob> {
        let mut jobs = self.jobs.clone();
        for job in &mut jobs {
            let at = to(job.queued.since(self.start).as_secs()) % (WEEKS * WEEK);
            job.queued = self.start + Duration::from_secs(at);
        }
        jobs.sort_by_key(|job| job.queued);
        jobs
    }

    /// Each `piece` changes its week, and keeps its place in the week.
    fn shuffled(&self, piece: u64, rng: &mut Rng) -> Vec<TracedJob> {
        let mut weeks = BTreeMap::new();
        for place in 0..WEEK / piece {
            let mut order: Vec<_> = (0..WEEKS).collect();
            rng.shuffle(&mut order);
            weeks.extend((0..).zip(order).map(|(from, to)| ((from, place), to)));
        }
        self.moved(|at| {
            weeks.get(&(at / WEEK, at % WEEK / piece)).map_or(at, |week| week * WEEK + at % WEEK)
        })
    }

    /// Whole pushes are kept or dropped, so that bursts keep their size.
    fn thinned(&self, chance: impl Fn(u64) -> f64, rng: &mut Rng) -> Vec<TracedJob> {
        let mut pushes = BTreeMap::<_, (Time, bool)>::new();
        let kept = self.jobs.iter().filter(|job| {
            let is_kept = match pushes.get(&job.repository) {
                Some(&(last, is_kept)) if job.queued.since(last) <= PUSH_GAP => is_kept,
                _ => rng.f64() < chance(job.queued.since(self.start).as_secs()),
            };
            pushes.insert(job.repository.clone(), (job.queued, is_kept));
            is_kept
        });
        kept.cloned().collect()
    }
}
