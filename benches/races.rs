//! How often the application's races, and their fixes, are judged rightly.
//!
//! `cargo bench --bench races [-- LIBRARY...]` fails unless every check is right. `ROUNDS` changes how many it makes.

use std::process::ExitCode;

use cotenant_benches::{is_wanted, setting};
use cotenant_tests::Database;
use cotenant_tests::bank::{self, Ending};

fn main() -> ExitCode {
    let (mut is_perfect, rounds) = (true, setting("ROUNDS", 20));
    for bank in bank::ALL.iter().filter(|bank| is_wanted(bank.name)) {
        for ending in [Ending::Commits, Ending::RollsBack] {
            let cotenant = bank.on(&Database::new(bank::SCHEMA), ending);
            let checks = (0..rounds).map(|_| bank.mistakes(&bank.check(&cotenant, ending), ending));
            let wrong: Vec<_> = checks.filter(|mistakes| !mistakes.is_empty()).collect();
            println!("{:<12} {:<10} {} of {rounds} right", bank.name, format!("{ending:?}"), rounds - wrong.len());
            wrong.iter().for_each(|mistakes| println!("  {}", mistakes.join(", ")));
            is_perfect &= wrong.is_empty();
        }
    }
    if is_perfect { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
