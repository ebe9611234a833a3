//! How many runs it takes to name the one test among 500 whose row fails another.
//!
//! `cargo bench --bench polluter`

use cotenant_tests::fixtures::check_suite_with_polluter;

const TESTS: usize = 500;
const MOST_RUNS: usize = 12;

fn main() {
    println!("| The two share a constant | Runs after the rehearsal, for each seed |\n|---|---|");
    for shares_a_constant in [true, false] {
        let runs =
            [0, 1, 2].map(|seed| check_suite_with_polluter(seed, TESTS, shares_a_constant).list("runs").len() - 1);
        println!("| {shares_a_constant} | {runs:?} |");
        assert!(runs.iter().all(|runs| *runs <= MOST_RUNS));
    }
}
