//! Finds the best size for a fleet, in few replays.

use std::ops::RangeInclusive;

/// The least of the `sizes` for which `attempt` gives something, if all larger ones do too. It steps
/// away from the `guess` in doubling strides, and halves the range once the answer is enclosed.
pub fn smallest<T, E>(
    guess: u32,
    sizes: RangeInclusive<u32>,
    mut attempt: impl FnMut(u32) -> Result<Option<T>, E>,
) -> Result<Option<(u32, T)>, E> {
    // The sizes in `low..high` have yet to be ruled out.
    let (mut low, mut high) = (*sizes.start(), sizes.end().saturating_add(1));
    let (mut best, mut size, mut stride) = (None, guess, 1);
    while low < high {
        size = size.clamp(low, high - 1);
        if let Some(found) = attempt(size)? {
            (best, high) = (Some((size, found)), size);
            size = size.saturating_sub(stride).max(low.midpoint(high));
        } else {
            low = size + 1;
            size = if best.is_some() { low.midpoint(high) } else { size.saturating_add(stride) };
        }
        stride = stride.saturating_mul(2);
    }
    Ok(best)
}

/// The size at the bottom of the parabola through the costs at no size, at half of `most` and at `most`.
/// `None` if it has no bottom between them.
pub fn bottom(most: u32, [none, half, all]: [f64; 3]) -> Option<u32> {
    let bend = none - 2.0 * half + all;
    let size = f64::from(most) / 2.0 * (1.0 + (none - all) / (2.0 * bend));
    (bend > 0.0 && (1.0..f64::from(most)).contains(&size)).then_some(size.round() as u32)
}

#[test]
fn a_bowl_has_a_bottom_but_a_hump_or_a_slope_has_none() {
    let bowl = |lowest: f64| [0.0, 10.0, 20.0].map(|size: f64| 7.0 + (size - lowest).powi(2));
    assert_eq!([3.0, 14.0, 25.0].map(|lowest| bottom(20, bowl(lowest))), [Some(3), Some(14), None]);
    assert_eq!([[1.0, 5.0, 2.0], [3.0, 2.0, 1.0]].map(|costs| bottom(20, costs)), [None; 2]);
}

#[test]
fn it_finds_the_least_from_any_guess_and_a_right_guess_takes_two_attempts() {
    for (guess, least) in (0..25).flat_map(|guess| (3..23).map(move |least| (guess, least))) {
        let mut attempts = 0;
        let found = smallest(guess, 3..=20, |size| {
            attempts += 1;
            Ok::<_, ()>((size >= least).then_some(()))
        });
        assert_eq!(found, Ok((least <= 20).then_some((least, ()))));
        assert!(attempts <= if guess == least { 2 } else { 9 }, "{guess} {least} {attempts}");
    }
}
