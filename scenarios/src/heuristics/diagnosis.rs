//! How much failing runs must differ from passing ones before `cotenant diagnose` names a cause.

/// How far above its usual value a measurement of the machine must be, for a failure to be blamed on a resource limit.
pub const THROTTLED_SHARE: f64 = 0.2;
pub const MEMORY_LIMIT_HITS: f64 = 1.0;
pub const STALLED_SHARE: f64 = 0.6;

/// The least growth that can matter, so that a load that doubles from next to nothing is not blamed.
pub const MORE_CONNECTIONS: f64 = 4.0;
pub const MORE_MEGABYTES: f64 = 32.0;
pub const MORE_MILLISECONDS: f64 = 5.0;

/// Whether there are enough failures to look for a pattern. One or two can have anything in common by chance.
pub fn is_enough_for_a_pattern(failures: usize) -> bool {
    failures >= 3
}

/// Whether a cause accounts for nearly all the failures of the tests that it is offered for.
pub fn explains_nearly_all(explained: usize, unexplained: usize) -> bool {
    unexplained * 4 <= explained
}

/// Whether a run took much longer than usual. The fixed margin is for tests of a few milliseconds, for which twice as
/// slow is just noise.
pub fn is_much_slower(milliseconds: f64, usual: f64) -> bool {
    milliseconds >= usual * 2.0 + 50.0
}

pub fn has_grown(load: f64, early: f64, least_growth: f64) -> bool {
    load >= (early * 1.5).max(early + least_growth)
}

/// Whether the median is higher in each third of a run than in the one before, and `readings` hardly ever fall by much.
/// The second condition rules out a load that is cleaned up now and then, as by a garbage collector.
pub fn grows_steadily(median_of_thirds: &[f64], readings: &[f64]) -> bool {
    let rises = median_of_thirds.array_windows().filter(|[before, after]| *after > before * 1.05).count();
    let falls = readings.array_windows().filter(|[before, after]| *after < before * 0.7).count();
    rises == 2 && falls * 5 <= readings.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_few_failures_are_no_pattern() {
        assert_eq!([2, 3].map(is_enough_for_a_pattern), [false, true]);
        assert_eq!([(4, 0), (4, 1), (3, 1)].map(|(yes, no)| explains_nearly_all(yes, no)), [true, true, false]);
    }

    #[test]
    fn a_contrast_is_both_relative_and_absolute() {
        for (now, usual, is_slower) in [(10.0, 2.0, false), (54.0, 2.0, true), (1500.0, 1000.0, false)] {
            assert_eq!(is_much_slower(now, usual), is_slower, "{now} against {usual}");
        }
        for (now, early, is_grown) in [(3.0, 1.0, false), (5.0, 1.0, true), (120.0, 100.0, false)] {
            assert_eq!(has_grown(now, early, MORE_CONNECTIONS), is_grown, "{now} from {early}");
        }
    }

    #[test]
    fn steady_growth_neither_levels_off_nor_falls() {
        for (readings, is_steady) in [([1.0, 2.0, 3.0], true), ([1.0, 2.0, 2.0], false), ([1.0, 9.0, 3.0], false)] {
            assert_eq!(grows_steadily(&readings, &readings), is_steady, "{readings:?}");
        }
        assert!(!grows_steadily(&[1.0, 2.0, 3.0], &[2.0, 1.0, 4.0, 1.0, 6.0, 1.0]));
    }
}
