//! What there is to hold for each test, as the rehearsal's timeline shows it.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::candidates::{self, Suite};
use super::event::{Kind, Moment};
use super::records::Candidate;
use super::sleeps::{self, RehearsedSleep};
use super::timeline::{Timeline, Track};
use crate::heuristics::timing::{LONGEST_RACE, MARGIN};
use crate::postgres::Model;
use crate::run::{Held, NO_TEST};

const MOST_CANDIDATES_PER_TEST: usize = 32;
/// For a command that counts as one test.
const MOST_CANDIDATES: usize = 1000;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Schedule(HashMap<String, OfTest>);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct OfTest {
    candidates: Vec<Candidate>,
    sleeps: Vec<RehearsedSleep>,
    /// A broker promised it something.
    may_meet_lag: bool,
}

impl Schedule {
    pub fn of<'a>(rehearsal: &Timeline, models: impl Iterator<Item = &'a Model>) -> Self {
        let mut suite = Suite { behind: HashMap::new(), by_triggers: HashSet::new() };
        for database in models.flat_map(|model| model.databases.values()) {
            suite.by_triggers.extend(database.written_by_triggers.iter().map(String::as_str));
            for (name, tables) in &database.reach {
                suite.behind.entry(name).or_default().extend(tables.iter().map(String::as_str));
            }
        }
        let mut stragglers = stragglers(rehearsal);
        let of_test = |(test, track): (&String, &Track)| {
            let mut found = candidates::of(track, stragglers.remove(&**test).unwrap_or_default(), &suite);
            // The time that tests or subtests take is no pause of what runs around them.
            let inner = if test == NO_TEST { String::new() } else { format!("{test}/") };
            let inner = rehearsal.tests.range(inner.clone()..).take_while(|(name, _)| name.starts_with(&inner));
            let ends = BTreeSet::from_iter(inner.filter(|(name, _)| *name != test).filter_map(|(_, it)| it.ended));
            found.retain(|(start, it)| {
                it.overtaker.is_some_and(|_| it.slack <= LONGEST_RACE)
                    || ends.range(*start..=*start + it.slack).next().is_none()
            });
            let mut candidates = in_turns(found, test == NO_TEST);
            // Each turn of what is sent between tests takes a run of the whole suite.
            candidates.retain(|it| it.turn == 0 || test != NO_TEST || rehearsal.tests.len() == 1);
            let is_promise = |it: &Moment| it.event.kind == Kind::Promise && track.ended.is_some_and(|end| it.at < end);
            let of_test = OfTest {
                candidates,
                sleeps: sleeps::to_hold(&track.sleeps, &track.moments),
                may_meet_lag: track.moments.iter().any(is_promise),
            };
            (test.clone(), of_test)
        };
        Self(rehearsal.tests.iter().map(of_test).collect())
    }

    /// Adds what `other` has for the tests that `is_wanted`, in place of what this has for them.
    pub fn with(&self, other: Self, is_wanted: impl Fn(&str) -> bool) -> Self {
        let kept = self.0.clone().into_iter().filter(|(test, _)| !is_wanted(test));
        Self(kept.chain(other.0.into_iter().filter(|(test, _)| is_wanted(test))).collect())
    }

    /// Whether any test plainly has two things under way. A pause alone may be the work of a busy machine.
    pub fn shows_concurrency(&self) -> bool {
        let is_plain = |it: &Candidate| {
            it.sleep.is_some()
                || it.overtaker.is_some_and(|it| it.is_on_another_connection)
                || matches!(it.position.kind, Kind::Delivery | Kind::Join)
        };
        self.0.values().any(|it| !it.sleeps.is_empty() || it.candidates.iter().any(is_plain))
    }

    pub fn has_work_for(&self, held: Held) -> bool {
        !self.turns(held, 0, true).is_empty()
    }

    /// The tests that have something held in the run with that number, each with its [own turn](Self::own_turn). An empty
    /// name stands for what belongs to no test.
    pub fn turns(&self, held: Held, run: usize, follows_sleeps: bool) -> Vec<(&str, Option<usize>)> {
        let all = self.0.iter().map(|(test, it)| (&**test, it, self.own_turn(test, held, run, follows_sleeps)));
        let due = all.filter(|(_, it, turn)| match turn {
            _ if held == Held::Lag => it.may_meet_lag && run == 0,
            Some(turn) => it.candidates.iter().any(|it| it.turn == *turn && it.position.kind.held() == held),
            None => true,
        });
        due.map(|(test, _, turn)| (test, turn)).collect()
    }

    /// Which of the test's candidates have their turn in that run. `None` for the first run of a test with reported
    /// sleeps, which is for those.
    pub(crate) fn own_turn(&self, test: &str, held: Held, run: usize, follows_sleeps: bool) -> Option<usize> {
        run.checked_sub(usize::from(follows_sleeps && held == Held::Deliveries && !self.sleeps_of(test).is_empty()))
    }

    pub(crate) fn sleeps_of(&self, test: &str) -> &[RehearsedSleep] {
        self.0.get(test).map_or(&[], |it| &it.sleeps)
    }

    pub(crate) fn candidates_of(&self, test: &str) -> &[Candidate] {
        self.0.get(test).map_or(&[], |it| &it.candidates)
    }
}

/// Gives each candidate a run of its own. Where tests are not told apart that would take too many, so a run has as many
/// as are apart in time.
fn in_turns(mut found: Vec<(Instant, Candidate)>, may_share: bool) -> Vec<Candidate> {
    found.truncate(if may_share { MOST_CANDIDATES } else { MOST_CANDIDATES_PER_TEST });
    let mut taken = BTreeMap::<_, Vec<Vec<_>>>::new();
    for (start, candidate) in &mut found {
        let (turns, end) = (taken.entry(candidate.position.kind == Kind::Join).or_default(), *start + candidate.slack);
        let is_free = |spans: &Vec<(Instant, Instant)>| may_share && spans.iter().all(|it| it.1 < *start || end < it.0);
        candidate.turn = turns.iter().position(is_free).unwrap_or(turns.len());
        turns.resize(turns.len().max(candidate.turn + 1), vec![]);
        turns[candidate.turn].push((*start, end));
    }
    found.into_iter().map(|(_, candidate)| candidate).collect()
}

/// By test, the requests that came soon after its last own one, in another test's time, and have one of its ids in them.
/// They are on a connection that it had opened and not used for that id, so they are the work of something that it began.
fn stragglers(timeline: &Timeline) -> HashMap<&str, Vec<&Moment>> {
    let all = timeline.tests.iter().flat_map(|(test, track)| track.moments.iter().map(move |it| (&**test, it)));
    let mut all = Vec::from_iter(all);
    all.sort_by_key(|(_, moment)| moment.at);
    let (mut makers, mut openers, mut found) = (HashMap::new(), HashMap::new(), HashMap::<_, Vec<_>>::new());
    for (test, moment) in all {
        let opener = *openers.entry(moment.connection).or_insert(test);
        let is_of_opener = moment.event.values.ids().fold(false, |is_so, id| {
            let (maker, connection) = *makers.entry(id).or_insert((test, moment.connection));
            is_so || (maker == opener && connection != moment.connection)
        });
        let last = timeline.tests[opener].moments.last().map_or(moment.at, |it| it.at);
        if is_of_opener && opener != test && (last..last + LONGEST_RACE + MARGIN).contains(&moment.at) {
            found.entry(opener).or_default().push(moment);
        }
    }
    found
}
