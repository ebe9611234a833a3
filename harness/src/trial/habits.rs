//! How each test keeps a table or a topic clear of other tests' data.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use cotenant_scenarios::heuristics::test_names::{TestName, is_in_file_of};
use cotenant_scenarios::{Use, Uses, Wipe};
use serde::{Deserialize, Serialize};

use super::Trial;

/// A wipe is known by the shape of its statement, which stands for the code that sends it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Habit {
    OwnDatabase,
    EmptiesFirst(u64),
    EmptiesAfter(u64),
    RollsBack,
}

/// Whose code a habit is in, from the least sure to be the suite's to the surest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    /// The test's own, as far as its runner tells.
    Body,
    /// Set-up or teardown, or what runs between tests.
    AroundTest,
    /// A parent test, or a fixture for each test in another file. Even one test shows that such code is there for all.
    Suite,
}

/// One test's part in a table or a topic.
pub struct User<'a> {
    pub test: &'a str,
    /// `None` if it only wipes.
    pub of: Option<&'a Use>,
    pub habits: BTreeMap<Habit, Source>,
    /// The wipes that it or a parent sent.
    pub wipes: Vec<&'a Wipe>,
}

impl User<'_> {
    pub fn commits(&self) -> bool {
        !self.wipes.is_empty() || self.of.is_some_and(|it| it.first_commit.is_some())
    }

    pub fn empties_first(&self) -> bool {
        self.habits.keys().any(|habit| matches!(habit, Habit::EmptiesFirst(_)))
    }

    /// Whether a later test finds its data there.
    pub fn leaves(&self) -> bool {
        self.of.is_some_and(|it| it.leaves) && !self.habits.keys().any(|habit| matches!(habit, Habit::EmptiesAfter(_)))
    }
}

pub fn are_related(test: &str, other: &str) -> bool {
    TestName(test).is_within(other) || TestName(other).is_within(test)
}

/// In the order in which they began, and then those that only wipe.
pub fn users<'a>(rehearsal: &Trial, uses: &'a Uses) -> Vec<User<'a>> {
    let mut wipes: HashMap<&str, Vec<&Wipe>> = HashMap::new();
    for wipe in &uses.wipes {
        wipe.tests.iter().for_each(|test| wipes.entry(test).or_default().push(wipe));
    }
    let named = Vec::from_iter(uses.by_tests.iter().filter(|it| !it.tests.is_empty()));
    // One wipe ahead of all the tests, and one after, do not come between them.
    let wipes_between_tests = match &named[..] {
        [first, .., last] => uses.wipes_between(first.span.end, last.span.start).iter().any(|it| it.tests.is_empty()),
        _ => false,
    };
    let mut users = vec![];
    for (at, of) in named.iter().enumerate() {
        let start = at.checked_sub(1).map(|at| named[at].span.end).or(uses.wipes.first().map(|it| it.at));
        let end = named.get(at + 1).map(|next| next.span.start).or(uses.wipes.last().map(|it| it.at));
        let around = start.zip(end).filter(|_| wipes_between_tests).map(|(start, end)| uses.wipes_between(start, end));
        let between_tests = around.into_iter().flatten().filter(|wipe| wipe.tests.is_empty());
        for test in of.tests.iter() {
            let own = Vec::from_iter(TestName(test).with_parents().filter_map(|it| wipes.get(it)).flatten().copied());
            users.push(user(rehearsal, test, Some(of), own, between_tests.clone()));
        }
    }
    let known = BTreeSet::from_iter(users.iter().map(|user| user.test));
    let only_wiping = BTreeMap::from_iter(wipes.into_iter().filter(|(test, _)| !known.contains(test)));
    users.extend(only_wiping.into_iter().map(|(test, own)| user(rehearsal, test, None, own, [].into_iter())));
    for user in users.iter_mut().filter(|_| uses.is_private) {
        user.habits.insert(Habit::OwnDatabase, Source::Suite);
    }
    users
}

fn user<'a>(
    rehearsal: &Trial,
    test: &'a str,
    of: Option<&'a Use>,
    wipes: Vec<&'a Wipe>,
    between_tests: impl Iterator<Item = &'a Wipe>,
) -> User<'a> {
    let mut habits = BTreeMap::new();
    let result_at = rehearsal.spans.get(test).map(|span| span.end);
    for wipe in wipes.iter().copied().chain(between_tests) {
        // A teardown may put reference data back after it has wiped.
        let is_in_teardown = !wipe.tests.is_empty() && result_at.is_some_and(|end| wipe.at >= end);
        let first = of.is_none_or(|it| wipe.at <= it.span.start).then_some(Habit::EmptiesFirst(wipe.shape));
        let after =
            of.is_none_or(|it| wipe.at >= it.span.end || is_in_teardown).then_some(Habit::EmptiesAfter(wipe.shape));
        let source = source_of(rehearsal, test, wipe);
        for habit in first.into_iter().chain(after) {
            habits.entry(habit).and_modify(|known| *known = source.max(*known)).or_insert(source);
        }
    }
    if let Some(rollback) = of.and_then(|it| it.rollback) {
        habits.insert(Habit::RollsBack, if rollback.is_in_body { Source::Body } else { Source::AroundTest });
    }
    User { test, of, habits, wipes }
}

fn source_of(rehearsal: &Trial, test: &str, wipe: &Wipe) -> Source {
    let fixtures = rehearsal.fixtures.get(test).into_iter().flatten();
    let mut senders = fixtures.filter(|(_, span)| (span.start..=span.end).contains(&wipe.at)).map(|(it, _)| it);
    let is_parents = !wipe.tests.is_empty() && wipe.tests.iter().all(|sender| sender != test);
    if is_parents || senders.any(|it| !it.is_shared && it.location.as_ref().is_some_and(|at| !is_in_file_of(test, at)))
    {
        Source::Suite
    } else if wipe.is_in_body && !wipe.tests.is_empty() {
        Source::Body
    } else {
        Source::AroundTest
    }
}

/// A rehearsal in which tests use the table `t`, from steps such as `a:wipe a:read b:leave`. `undo` rolls back a write,
/// `peek` rolls back a read, and `clean` deletes another's rows. `=7` gives a step a generated key.
#[cfg(test)]
pub fn story(steps: &str) -> Trial {
    use std::time::{Duration, Instant};

    use cotenant_scenarios::{Origin, Resource, Rollback, Span, Tests};

    let (start, tick) = (Instant::now(), Duration::from_millis(10));
    let (mut trial, mut uses, mut wipes) = (Trial::default(), BTreeMap::new(), vec![]);
    for (step, number) in steps.split(' ').zip(1..) {
        let ((test, verb), at) = (step.rsplit_once(':').unwrap(), start + tick * 3 * number);
        let tests = Tests::from_iter((!test.is_empty()).then(|| test.to_string()));
        for name in TestName(test).with_parents().filter(|name| !name.is_empty()) {
            let span = Span { start: at - tick, end: at + tick };
            trial.spans.entry(name.into()).and_modify(|known| *known = known.with(span)).or_insert(span);
            trial.results.entry(name.into()).or_default();
            trial.followed.insert(name.into());
        }
        if verb == "wipe" {
            wipes.push(Wipe { tests, at, statement: "TRUNCATE t".into(), shape: 1, is_in_body: true });
            continue;
        }
        let own = uses.entry(test).or_insert_with(|| Use::new(&tests, at));
        own.span.end = at;
        let (verb, key) = verb.split_once('=').map_or((verb, None), |(verb, key)| (verb, key.parse::<u64>().ok()));
        own.minted.extend(key);
        match verb {
            "leave" => (own.leaves, own.first_commit) = (true, Some("INSERT".into())),
            "undo" | "peek" => own.rollback = Some(Rollback { undoes_writes: verb == "undo", is_in_body: true }),
            "clean" => own.deletes_others = true,
            _ => own.is_unkeyed = true,
        }
    }
    trial.usage_report.uses.insert(
        Resource::table("t"),
        vec![Uses { origin: Origin::Home, ..Uses::new(uses.into_values().collect(), wipes, false) }],
    );
    trial
}
