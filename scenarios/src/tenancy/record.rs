//! What the neighbour notes during one run.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Minted;
use crate::heuristics::names::is_quoted;
use crate::heuristics::timing::placebo_hold;
use crate::postgres::Guess;
use crate::run::Resource;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct TenancyRecord {
    pub neighbour_log: NeighbourLog,
    /// By test, the tables that were skipped ahead of a read.
    pub unserved: BTreeMap<String, BTreeSet<Resource>>,
    /// The run was in place, and foreign rows went into a table that the suite copies to another.
    pub may_have_copied_rows: bool,
    /// For each topic that got derived records, the topics whose foreign records they came from.
    pub fed_from: BTreeMap<Resource, BTreeSet<Resource>>,
    pub minted: Minted,
    /// The tests for which `shuffle` reversed rows that were not in ascending order, and so may come either way.
    pub unsorted: BTreeSet<String>,
    guesses: Vec<Guess>,
}

impl TenancyRecord {
    pub fn guessed(&mut self, guesses: Vec<Guess>) {
        const MOST_GUESSES: usize = 100_000;
        self.guesses.extend(guesses.into_iter().take(MOST_GUESSES - self.guesses.len()));
    }

    /// The made-up values that a failure's `message` quotes.
    pub fn quoted_guesses(&self, message: &str) -> impl Iterator<Item = &Guess> {
        self.guesses.iter().filter(move |guess| is_quoted(&guess.value, message))
    }
}

/// What the neighbour did in one run, in enough detail for another run to do likewise.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NeighbourLog {
    /// By resource and tests, how long each injection took to write. `None` for one that was due and was not made.
    writes: BTreeMap<String, Vec<Option<Duration>>>,
    longest_write: BTreeMap<Resource, Duration>,
    /// By resource and tests, how many records the suite produced.
    produced: BTreeMap<String, u64>,
    /// A faithful run wrote a real value, or a whole transaction, where a usual one would not have.
    pub has_real_rows: bool,
    /// A faithful run had too few real values for all the rows that a usual one would have added.
    pub is_short: bool,
    /// A faithful run left out records that would have queued ahead of a test's own.
    pub was_paced: bool,
}

fn key(resource: &Resource, tests: &[String]) -> String {
    format!("{resource} {tests:?}")
}

impl NeighbourLog {
    pub fn merge(&mut self, other: &Self) {
        self.writes.extend(other.writes.clone());
        self.longest_write.extend(other.longest_write.clone());
        self.produced.extend(other.produced.clone());
    }

    pub(crate) fn add_write(&mut self, table: &Resource, tests: &[String], took: Option<Duration>) {
        self.writes.entry(key(table, tests)).or_default().push(took);
        let longest = self.longest_write.entry(table.clone()).or_default();
        *longest = took.unwrap_or_default().max(*longest);
    }

    /// Whether injection number `nth`, counted from 1, was made.
    pub(crate) fn has_write(&self, table: &Resource, tests: &[String], nth: usize) -> bool {
        self.writes.get(&key(table, tests)).is_none_or(|writes| writes.get(nth - 1).is_some_and(Option::is_some))
    }

    /// How long a placebo holds a statement in place of injection number `nth`.
    pub(crate) fn hold(&self, table: &Resource, tests: &[String], nth: usize) -> Duration {
        let took = match self.writes.get(&key(table, tests)) {
            // A test that failed early had fewer injections than it has now.
            Some(writes) => writes.get(nth - 1).or(writes.last()).copied().flatten(),
            // Tests that ran side by side are logged together.
            None => self.longest_write.get(table).copied(),
        };
        placebo_hold(took.unwrap_or_default())
    }

    pub(crate) fn add_produced(&mut self, topic: &Resource, tests: &[String], records: u64) {
        *self.produced.entry(key(topic, tests)).or_default() += records;
    }

    pub(crate) fn produced(&self, topic: &Resource, tests: &[String]) -> u64 {
        self.produced.get(&key(topic, tests)).copied().unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_run_follows_the_log_injection_by_injection() {
        let table = Resource::table("t");
        let ms = Duration::from_millis;
        let (mine, other) = (["mine".to_string()], ["other".to_string()]);
        let mut log = NeighbourLog::default();
        for took in [Some(ms(40)), None, Some(ms(2))] {
            log.add_write(&table, &mine, took);
        }
        assert_eq!([1, 2, 3, 4].map(|nth| log.hold(&table, &mine, nth)), [60, 0, 3, 3].map(ms));
        assert_eq!([1, 2, 3, 4].map(|nth| log.has_write(&table, &mine, nth)), [true, false, true, false]);
        assert_eq!(log.hold(&table, &other, 1), ms(60));
    }
}
