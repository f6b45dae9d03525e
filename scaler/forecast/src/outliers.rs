//! Keeping one freak day, such as a mass rebase, from being planned for as if it came every day.

/// No day counts for more than this many times what is known to recur.
const TIMES_USUAL: f32 = 4.0;

/// The most that one of these days' values should count for.
pub fn cap(days: impl Iterator<Item = f32>) -> f32 {
    let mut days: Vec<_> = days.collect();
    days.sort_by(|one, other| other.total_cmp(one));
    // Fewer than one day in seven is skipped, so a weekly peak still counts as usual.
    let outliers = (days.len() / 25 + 1).min(days.len() / 4);
    days.get(outliers).map_or(0.0, |usual| usual * TIMES_USUAL)
}
