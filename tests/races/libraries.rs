//! `benches/races.rs` runs every library with both endings, twenty times.

use cotenant_tests::Database;
use cotenant_tests::bank::{self, Bank, Ending};

fn is_judged_rightly(bank: &Bank, ending: Ending) {
    let database = Database::new(bank::SCHEMA);
    let check = bank.check(&bank.on(&database, ending), ending).exits(1);
    assert_eq!(bank.mistakes(&check, ending), [""; 0], "{}", check.output);
}

#[test]
fn django() {
    is_judged_rightly(&bank::DJANGO, Ending::Commits);
    is_judged_rightly(&bank::DJANGO, Ending::RollsBack);
}

#[test]
fn sqlalchemy() {
    is_judged_rightly(&bank::SQLALCHEMY, Ending::RollsBack);
}

#[test]
fn drizzle() {
    is_judged_rightly(&bank::DRIZZLE, Ending::Commits);
    is_judged_rightly(&bank::DRIZZLE, Ending::RollsBack);
}

#[test]
fn jpa() {
    is_judged_rightly(&bank::JPA, Ending::RollsBack);
}

#[test]
fn pgx() {
    is_judged_rightly(&bank::PGX, Ending::Commits);
    is_judged_rightly(&bank::PGX, Ending::RollsBack);
}
