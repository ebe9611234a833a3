//! Which tests one process is running, worked out from what it says.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use cotenant_scenarios::Tests;

use super::message::Message;
use super::{Outcome, Results, TestResult};

#[derive(Default)]
pub struct RunningTests {
    open: Vec<Open>,
    /// The open tests that are neither paused nor waiting for a subtest.
    pub active: Tests,
}

struct Open {
    name: String,
    parent: Option<String>,
    /// `None` while it is paused. It starts anew when a subtest ends.
    since: Option<Instant>,
    started: Instant,
    /// Its own code is done, and it only waits for paused subtests.
    has_returned: bool,
    has_children: bool,
    child_failed: bool,
    failure: Option<TestResult>,
    /// `failure` is more than a guess.
    has_failed: bool,
}

impl RunningTests {
    pub fn handle(&mut self, message: Message, results: &mut Results) {
        let now = Instant::now();
        match message {
            Message::Start { test, parent } => {
                if let Some(parent) = parent.as_ref().and_then(|parent| self.find(parent)) {
                    parent.has_returned = false;
                }
                self.open.push(Open {
                    name: test,
                    parent,
                    since: Some(now),
                    started: now,
                    has_returned: false,
                    has_children: false,
                    child_failed: false,
                    failure: None,
                    has_failed: false,
                });
            }
            Message::Body { .. }
            | Message::Setup { .. }
            | Message::Teardown { .. }
            | Message::Fixture { .. }
            | Message::Sleep { .. }
            | Message::Site { .. }
            | Message::Ran { .. }
            | Message::Tick {}
            | Message::Sending(_) => return,
            Message::Failure { test, result, is_guess } => {
                if let Some(open) = self.find(&test) {
                    open.failure = Some(result);
                    open.has_failed |= !is_guess;
                }
            }
            Message::Pause { test } => self.find(&test).into_iter().for_each(|open| open.since = None),
            Message::Resume { test } => {
                // Go does not say when a parent returns. That is what frees a slot for another test.
                let paused = self.open.iter().filter(|open| open.since.is_none());
                let parents: HashSet<_> = paused.filter_map(|open| open.parent.clone()).collect();
                self.open.iter_mut().for_each(|open| open.has_returned |= parents.contains(&open.name));
                self.find(&test).into_iter().for_each(|open| open.since = Some(now));
            }
            Message::Finish { test, result } => self.finish(test, result, results),
        }
        let is_waiting = |test: &Open| {
            let is_waited_for = |other: &&Open| other.since.is_some() || test.has_returned;
            self.open.iter().filter(is_waited_for).any(|other| other.parent.as_ref() == Some(&test.name))
        };
        self.active = self
            .open
            .iter()
            .filter(|test| test.since.is_some() && !is_waiting(test))
            .map(|test| test.name.clone())
            .collect();
    }

    fn find(&mut self, name: &str) -> Option<&mut Open> {
        self.open.iter_mut().rfind(|open| open.name == name)
    }

    fn finish(&mut self, test: String, mut result: TestResult, results: &mut Results) {
        if let Some(at) = self.open.iter().rposition(|open| open.name == test) {
            let open = self.open.remove(at);
            if let Some(parent) = open.parent.and_then(|parent| self.find(&parent)) {
                parent.has_children = true;
                parent.child_failed |= result.has_failed();
                parent.since = parent.since.map(|_| Instant::now());
            }
            result.duration = open.started.elapsed();
            result.is_container = open.has_children;
            if open.child_failed {
                result.outcome = Outcome::Passed;
            }
        }
        super::record(results, test, result);
    }

    /// The active tests, and how long each has been going.
    pub fn running(&self) -> impl Iterator<Item = (&str, Duration)> {
        let active = self.open.iter().filter(|test| self.active.contains(&test.name));
        active.filter_map(|test| Some((&*test.name, test.since?.elapsed())))
    }

    /// The tests that have failed and have yet to finish.
    pub fn failures(&self) -> impl Iterator<Item = (String, TestResult)> {
        self.open.iter().filter_map(|test| Some((test.name.clone(), test.failure.clone()?)))
    }

    /// Whether a test is under way that may still pass. A parent's result may be only its subtest's.
    pub fn has_undecided(&self) -> bool {
        self.open.iter().any(|test| self.active.contains(&test.name) && (!test.has_failed || test.has_children))
    }

    /// The process has gone. Of several tests that were running, none can be blamed.
    pub fn close(&mut self, results: &mut Results) {
        if let [test] = &*self.active
            && !self.open.iter().any(|open| open.child_failed && open.name == *test)
        {
            let failure = self.failures().find(|(name, _)| name == test).map(|(_, failure)| failure);
            let failure = failure.unwrap_or_else(|| TestResult::failed("its process ended before it did".into()));
            self.finish(test.clone(), failure, results);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn play(script: &str) -> (RunningTests, Results) {
        let (mut running, mut results) = (RunningTests::default(), Results::new());
        for (verb, test) in script.split(' ').map(|step| (&step[..1], step[1..].to_string())) {
            let message = match verb {
                "+" => Message::Start { parent: test.rsplit_once('/').map(|(parent, _)| parent.into()), test },
                "|" => Message::Pause { test },
                ">" => Message::Resume { test },
                "-" => Message::Finish { test, result: TestResult::default() },
                _ => Message::Finish { test, result: TestResult::failed(String::new()) },
            };
            running.handle(message, &mut results);
        }
        (running, results)
    }

    #[test]
    fn the_innermost_running_tests_are_active() {
        assert_eq!(*play("+a +a/x").0.active, ["a/x"]);
        assert_eq!(*play("+a +a/x -a/x").0.active, ["a"]);
        assert_eq!(*play("+a |a +b |b +c -c >a >b").0.active, ["a", "b"]);
        assert_eq!(*play("+a |a +b |b >a +a/x |a/x >b").0.active, ["b"]);
    }

    #[test]
    fn a_parent_is_not_blamed_for_its_subtest() {
        let (_, results) = play("+a +a/x !a/x !a");
        assert!(results["a/x"].has_failed() && !results["a"].has_failed() && results["a"].is_container);
    }

    #[test]
    fn a_crash_fails_a_test_only_if_it_ran_alone() {
        for (script, failed) in [("+a", 1), ("+a +b", 0)] {
            let (mut running, mut results) = play(script);
            running.close(&mut results);
            assert_eq!(results.values().filter(|result| result.has_failed()).count(), failed);
        }
    }
}
