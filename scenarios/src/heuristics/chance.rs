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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn more_failures_take_more_rounds_but_slowly() {
        assert_eq!([0, 1, 2, 15, 1000].map(further_rounds), [0, 5, 6, 7, 10]);
    }
}
