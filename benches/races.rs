//! How often the application's races, and their fixes, are judged rightly.
//!
//! `cargo bench --bench races [-- LIBRARY...]` fails unless every check is right.

use std::process::ExitCode;

use cotenant_benches::is_wanted;
use cotenant_tests::Database;
use cotenant_tests::bank::{self, Ending};

const CHECKS: usize = 20;

fn main() -> ExitCode {
    let mut is_perfect = true;
    for bank in bank::ALL.iter().filter(|bank| is_wanted(bank.name)) {
        for ending in [Ending::Commits, Ending::RollsBack] {
            let cotenant = bank.on(&Database::new(bank::SCHEMA), ending);
            let checks = (0..CHECKS).map(|_| bank.mistakes(&bank.check(&cotenant, ending), ending));
            let wrong: Vec<_> = checks.filter(|mistakes| !mistakes.is_empty()).collect();
            println!("{:<12} {:<10} {} of {CHECKS} right", bank.name, format!("{ending:?}"), CHECKS - wrong.len());
            wrong.iter().for_each(|mistakes| println!("  {}", mistakes.join(", ")));
            is_perfect &= wrong.is_empty();
        }
    }
    if is_perfect { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
