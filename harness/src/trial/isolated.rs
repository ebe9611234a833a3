//! The tables and topics that the suite isolates, and for which tests that holds.
//!
//! A suite that empties a table around each test, or rolls each test back, has said that it owns the table. A test is
//! spared there if it has a [`Habit`] that is the suite's, and if nothing gets past that: no test that commits there
//! while it runs, and no writer outside the proxy. Data that another test leaves is for `siblings` to try.

use std::collections::{BTreeMap, BTreeSet};

use cotenant_scenarios::heuristics::test_names::TestName;
use cotenant_scenarios::tenancy::LeftAlone;
use cotenant_scenarios::{Resource, ResourceKind};
use serde::{Deserialize, Serialize};

use super::Trial;
use super::habits::{Habit, Source, User, are_related, users};
use super::overlaps::Traffic;
use super::pairs::CleanStart;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct SuiteIsolation {
    resources: BTreeMap<Resource, Isolated>,
    /// Set-up or teardown code rolls back the writes of several tests.
    rolls_back_each_test: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Isolated {
    habits: BTreeSet<Habit>,
    /// The tests that use it, and whether each is spared.
    tests: BTreeMap<String, bool>,
}

/// What a rehearsal's traffic does not show.
#[derive(Clone, Copy)]
pub struct Circumstances {
    /// A session that is not the suite's is connected to its database.
    pub has_outside_session: bool,
    pub tries_siblings: bool,
    pub clean_start: CleanStart,
}

impl SuiteIsolation {
    /// `known` is from the rehearsal of the whole suite, if this one is of some tests only.
    pub fn of(rehearsal: &Trial, known: &Self, circumstances: Circumstances) -> Self {
        let shared = rehearsal.usage_report.uses.iter().filter(|(it, _)| !it.is(ResourceKind::Catalog));
        let places = shared
            .flat_map(|(resource, all)| all.iter().map(move |uses| (resource, uses.origin, users(rehearsal, uses))));
        let (places, traffic) = (Vec::from_iter(places), Traffic::of(rehearsal));
        let undone_around = places
            .iter()
            .flat_map(|(.., users)| users)
            .filter(|user| user.of.and_then(|it| it.rollback).is_some_and(|it| it.undoes_writes && !it.is_in_body));
        let rolls_back_each_test =
            known.rolls_back_each_test || BTreeSet::from_iter(undone_around.map(|user| user.test)).len() > 1;
        let mut resources = BTreeMap::<_, Isolated>::new();
        for (resource, origin, users) in &places {
            let isolated = resources.entry((*resource).clone()).or_default();
            let mut habits = habits_of_the_suite(users);
            habits.extend(known.resources.get(*resource).into_iter().flat_map(|it| &it.habits));
            let is_reached = rehearsal.usage_report.outside.contains_key(*resource)
                || (circumstances.has_outside_session && !resource.is_topic());
            let committers = traffic.among(users.iter().filter(|user| user.commits()).map(|user| user.test));
            let tries_siblings = circumstances.tries_siblings && circumstances.clean_start.covers(*origin);
            let last_leaver = users.iter().rfind(|it| it.leaves() && !tries_siblings);
            for user in users {
                let is_the_suites = |(habit, source): &(&Habit, &Source)| {
                    habits.contains(habit)
                        || (**habit == Habit::RollsBack && rolls_back_each_test && **source > Source::Body)
                };
                let own = Vec::from_iter(user.habits.iter().filter(is_the_suites).map(|(habit, _)| *habit));
                let meets_leftovers = !user.empties_first()
                    && last_leaver.is_some_and(|it| {
                        !are_related(user.test, it.test) && !rehearsal.ran_before(it.test, user.test)
                    });
                let is_spared =
                    !own.is_empty() && !is_reached && !meets_leftovers && committers.beside(user.test).is_none();
                isolated.habits.extend(own);
                if user.of.is_some() || is_spared || !isolated.habits.is_empty() {
                    *isolated.tests.entry(user.test.into()).or_insert(true) &= is_spared;
                }
            }
        }
        resources.retain(|_, it| it.tests.values().any(|is_spared| *is_spared));
        Self { resources, rolls_back_each_test }
    }

    /// What a later partial rehearsal needs of this one and the whole one before it.
    pub fn with_habits_of(mut self, whole: &Self) -> Self {
        for (resource, known) in &whole.resources {
            self.resources.entry(resource.clone()).or_default().habits.extend(&known.habits);
        }
        self
    }

    pub fn spares(&self, resource: &Resource, test: &str) -> bool {
        self.resources.get(resource).is_some_and(|it| it.tests.get(test).copied().unwrap_or_else(|| it.is_whole()))
    }

    pub fn spares_anywhere(&self, test: &str) -> bool {
        self.resources.values().any(|it| it.tests.get(test) == Some(&true))
    }

    /// What is isolated for every test that uses it, and how.
    pub fn wholly(&self) -> impl Iterator<Item = (&Resource, &'static str)> {
        let how = |isolated: &Isolated| match isolated.habits.first() {
            Some(Habit::OwnDatabase) => "in a database of one test's own",
            Some(Habit::EmptiesFirst(_) | Habit::EmptiesAfter(_)) => "emptied for each test",
            _ => "rolled back after each test",
        };
        self.resources.iter().filter(|(_, it)| it.is_whole()).map(move |(resource, it)| (resource, how(it)))
    }

    pub fn left_alone(&self) -> LeftAlone {
        let mut left_alone = LeftAlone::default();
        for (resource, isolated) in &self.resources {
            if isolated.is_whole() {
                left_alone.for_all.insert(resource.clone());
                continue;
            }
            for (test, _) in isolated.tests.iter().filter(|(_, is_spared)| **is_spared) {
                left_alone.by_test.entry(test.clone()).or_default().insert(resource.clone());
            }
        }
        left_alone
    }
}

impl Isolated {
    fn is_whole(&self) -> bool {
        !self.tests.is_empty() && self.tests.values().all(|is_spared| *is_spared)
    }
}

/// The habits that come from code which the tests share. The cases of one parametrised test share only its body. The
/// wire does not tell a helper from a test's own lines, so in bodies a habit counts only if most tests have some habit.
fn habits_of_the_suite(users: &[User<'_>]) -> BTreeSet<Habit> {
    let undoes_writes = users.iter().any(|user| user.of.and_then(|it| it.rollback).is_some_and(|it| it.undoes_writes));
    let mut holders = BTreeMap::<_, BTreeSet<_>>::new();
    let mut habits = BTreeSet::new();
    let is_real = |habit: &Habit| undoes_writes || *habit != Habit::RollsBack;
    let is_usual = users.iter().filter(|user| user.habits.keys().any(is_real)).count() * 2 > users.len();
    for User { test, habits: own, .. } in users {
        for (habit, source) in
            own.iter().filter(|(habit, source)| is_real(habit) && (is_usual || **source > Source::Body))
        {
            let holders = holders.entry(habit).or_default();
            holders.insert(if *source == Source::Body { TestName(test).family() } else { test });
            habits.extend((holders.len() > 1 || *source == Source::Suite).then_some(*habit));
        }
    }
    habits
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::trial::habits::story;

    fn spared_in(trial: &Trial, tries_siblings: bool) -> String {
        let circumstances = Circumstances {
            has_outside_session: false,
            tries_siblings,
            clean_start: CleanStart { has_home: true, hides_records: true },
        };
        let isolation = SuiteIsolation::of(trial, &SuiteIsolation::default(), circumstances);
        let spared = trial.spans.keys().filter(|test| isolation.spares(&Resource::table("t"), test));
        Vec::from_iter(spared.map(String::as_str)).join(" ")
    }

    #[test]
    fn a_test_is_spared_only_under_a_habit_of_the_suites() {
        for (steps, spared) in [
            ("a:wipe a:leave b:wipe b:read", "a b"),
            ("a:leave a:wipe b:read b:wipe", "a b"),
            (":wipe a:leave :wipe b:read", "a b"),
            ("a:undo b:peek", "a b"),
            ("p::A:wipe p::A/x:read", "p::A p::A/x"),
            ("a:wipe a:read b:wipe b:read c:read", "a b"),
            // A lone test, and the cases of one.
            ("a:wipe a:read", ""),
            ("a:undo", ""),
            ("a[1]:wipe a[1]:read a[2]:wipe a[2]:read", ""),
            // Two tests among more that each happen to do the same.
            ("a:undo b:undo c:leave d:read", ""),
            // Nothing comes between the tests.
            (":wipe a:leave b:read :wipe", ""),
            ("a:peek b:peek", ""),
            ("a:wipe a:read b:read b:wipe", ""),
        ] {
            assert_eq!(spared_in(&story(steps), true), spared, "{steps}");
        }
    }

    #[test]
    fn overlap_and_an_outside_writer_break_the_isolation_and_so_do_leftovers_that_nobody_tries() {
        assert_eq!(spared_in(&story("a:wipe b:wipe a:read b:read c:wipe c:read"), true), "c");
        assert_eq!(spared_in(&story("a:undo b:undo a:undo"), true), "a b");
        let mut reached = story("a:undo b:undo");
        reached.usage_report.outside.insert(Resource::table("t"), 1);
        assert_eq!(spared_in(&reached, true), "");
        let leaked = story("a:undo b:undo c:leave");
        assert_eq!([true, false].map(|tries_siblings| spared_in(&leaked, tries_siblings)), ["a b", ""]);
    }
}
