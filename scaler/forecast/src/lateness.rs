//! How many jobs are late, by the size of the fleet.

/// One value for each of the two wait targets: p90 and then p99.
pub type Pair = [f32; 2];

/// The share of jobs that may be late by each.
pub const ALLOWED: Pair = [0.10, 0.01];

/// The jobs of one step that miss each target, for no Mac, one rung of Macs, two and so on. Past
/// its end none does.
#[derive(Clone, Debug, Default)]
pub struct Lateness(pub Vec<Pair>);

impl Lateness {
    pub fn at(&self, rungs: usize) -> Pair {
        self.0.get(rungs).copied().unwrap_or_default()
    }

    pub fn add(&mut self, other: &Self, weight: f32) {
        if self.0.len() < other.0.len() {
            self.0.resize(other.0.len(), Pair::default());
        }
        for ([a, b], [more_a, more_b]) in self.0.iter_mut().zip(&other.0) {
            *a += weight * more_a;
            *b += weight * more_b;
        }
    }

    /// Averages each size with those a little smaller and larger, by `spread` times its square
    /// root. This allows for bursts that a few weeks have not shown.
    pub fn blurred(&self, spread: f32) -> Self {
        let sizes = 0..self.0.len() + (spread * (self.0.len() as f32).sqrt()).ceil() as usize;
        let blur = |size: usize, which: usize| {
            let at = |size: f32| {
                between(size.max(0.0), |n| self.at(n).get(which).copied().unwrap_or_default())
            };
            let (size, reach) = (size as f32, spread * (size as f32).sqrt());
            (at(size - reach) + 2.0 * at(size) + at(size + reach)) / 4.0
        };
        Self(sizes.map(|size| [blur(size, 0), blur(size, 1)]).collect())
    }

    /// The cost of the late jobs at each size, given a price for missing each target. It is
    /// smoothed so that no rung saves more than the one before.
    pub fn loss(&self, [often, seldom]: Pair) -> Vec<f32> {
        let cost = |[late, very_late]: &Pair| late * often + very_late * seldom;
        lower_hull(self.0.iter().map(cost).chain([0.0]))
    }
}

/// The value at `x`, on the line between those at the whole numbers beside it.
pub fn between(x: f32, value: impl Fn(usize) -> f32) -> f32 {
    let whole = x as u32;
    let below = value(whole as usize);
    below + (value(whole as usize + 1) - below) * (x - whole as f32)
}

/// The greatest convex sequence that is nowhere above `values`.
fn lower_hull(values: impl Iterator<Item = f32>) -> Vec<f32> {
    let slope = |(from, a): (usize, f32), (to, b): (usize, f32)| (b - a) / (to - from) as f32;
    let mut corners = Vec::with_capacity(values.size_hint().0);
    for point in values.enumerate() {
        while let [.., before, last] = *corners.as_slice()
            && slope(before, last) >= slope(before, point)
        {
            corners.pop();
        }
        corners.push(point);
    }
    let mut hull = Vec::with_capacity(corners.last().map_or(0, |last| last.0));
    for (&from, &to) in corners.iter().zip(corners.iter().skip(1)) {
        let slope = slope(from, to);
        hull.extend((0..to.0 - from.0).map(|step| from.1 + slope * step as f32));
    }
    hull
}
