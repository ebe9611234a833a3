//! How much evidence rules out luck.

/// The chance, at most, that a check accuses any test that only fails at random.
const ACCEPTED_RISK: f64 = 1.0 / 4000.0;

/// How many more pairs of a trial and a control it takes in a suite where `failed` tests failed the pass, and some
/// test is known to fail at random.
///
/// Whatever its failure rate, a test that ignores the neighbour fails two more trials and passes a control with a
/// chance of at most 4/27. It then gets through each further pair with a chance of at most 1/4.
pub fn further_rounds(failed: usize) -> u32 {
    (failed as f64 * 4.0 / 27.0 / ACCEPTED_RISK).log(4.0).ceil() as u32
}

/// Whether a test that failed all of `pairs` trials, and `failed_controls` of as many controls, can have done so by luck.
///
/// This is Fisher's exact test: the chance that so many failures, spread at random over the runs, take in every trial.
pub fn rules_out_luck(pairs: u32, failed_controls: u32) -> bool {
    let chance = (0..pairs).map(|trial| f64::from(pairs + failed_controls - trial) / f64::from(2 * pairs - trial));
    chance.product::<f64>() <= ACCEPTED_RISK
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_more_a_test_fails_by_itself_the_more_pairs_it_takes() {
        let needed = |one_in: u32| (1..=40).find(|pairs| rules_out_luck(*pairs, pairs / one_in));
        assert_eq!([100, 4, 2, 1].map(needed), [Some(8), Some(11), Some(19), None]);
    }

    #[test]
    fn more_failures_take_more_rounds_but_slowly() {
        assert_eq!([0, 1, 2, 15, 1000].map(further_rounds), [0, 5, 6, 7, 10]);
    }
}
