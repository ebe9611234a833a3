//! Which tests can meet what which others leave, as the rehearsal shows it.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use cotenant_scenarios::heuristics::test_names::TestName;
use cotenant_scenarios::{Origin, Resource, ResourceKind, Use, Uses};

use crate::runner::Outcome;
use crate::trial::Trial;
use crate::trial::habits::{User, are_related, users};

pub struct Pairs<'a> {
    rehearsal: &'a Trial,
    /// Those in which some test leaves data.
    places: Vec<Place<'a>>,
    /// By test, the positions of the places that it uses without emptying them, and its use of each.
    exposed: BTreeMap<&'a str, Vec<(usize, &'a Use)>>,
}

/// Which databases and topics a run can find as the rehearsal did.
#[derive(Clone, Copy)]
pub struct CleanStart {
    pub has_home: bool,
    pub hides_records: bool,
}

impl CleanStart {
    pub fn covers(self, origin: Origin) -> bool {
        match origin {
            Origin::Run => true,
            Origin::Home => self.has_home,
            Origin::Broker => self.hides_records,
            Origin::Other => false,
        }
    }
}

/// A table in one database, or a topic.
struct Place<'a> {
    resource: &'a Resource,
    uses: &'a Uses,
    /// In the order in which they ran.
    leavers: Vec<Leaver<'a>>,
    wipers: BTreeSet<&'a str>,
    /// How many of the leavers have each generated value.
    holders: HashMap<u64, usize>,
}

impl Place<'_> {
    /// Whether the two are one test, or steps of one story. A generated key that only this leaver writes was made for that.
    fn are_one(&self, leaver: &Leaver<'_>, test: &str, own: &Use) -> bool {
        are_one(leaver.test, test) || leaver.of.minted.intersection(&own.minted).any(|key| self.holders[key] == 1)
    }
}

struct Leaver<'a> {
    test: &'a str,
    of: &'a Use,
    /// A later test removes its data, so the two are steps of one story.
    hands_over: bool,
}

/// A test whose data another may have failed over.
#[derive(Clone)]
pub struct Candidate<'a> {
    pub test: &'a str,
    pub resource: &'a Resource,
    pub statement: &'a str,
    /// Greater the more constants the two share, and the fewer other tests have them.
    pub likelihood: f64,
    /// It would take away what the tests before it left.
    pub wipes: bool,
}

/// One run's worth of pairs.
#[derive(Debug, Default, PartialEq)]
pub struct Batch {
    /// Those that wipe come first, and then the last to run in the rehearsal.
    pub leavers: Vec<String>,
    /// Each with a resource in which it is to meet their data.
    pub victims: BTreeMap<String, Resource>,
    /// The rehearsal has left all that data, and the suite does not wipe it as it starts.
    pub is_left_by_rehearsal: bool,
}

/// Whether the two are one test, or steps of one, as Go's subtests may be.
fn are_one(test: &str, other: &str) -> bool {
    are_related(test, other)
        || (TestName(test).parents().next().is_some_and(|parent| TestName(other).is_within(parent))
            && TestName(test).family() == TestName(other).family())
}

impl<'a> Pairs<'a> {
    pub fn of(rehearsal: &'a Trial) -> Self {
        let (mut places, mut exposed) = (vec![], BTreeMap::<_, Vec<_>>::new());
        for (resource, all) in &rehearsal.usage_report.uses {
            for uses in all.iter().filter(|uses| !uses.is_private) {
                let mut users = users(rehearsal, uses);
                users.retain(|user| rehearsal.followed.contains(user.test));
                let leavers = leavers(&users);
                if leavers.is_empty() {
                    continue;
                }
                for user in users.iter().filter(|user| !user.empties_first()) {
                    // What is in a table can fail a write too.
                    let of = user.of.filter(|it| it.is_unkeyed || resource.is(ResourceKind::Table));
                    exposed.entry(user.test).or_default().extend(of.map(|of| (places.len(), of)));
                }
                let wipers = users.iter().filter(|user| !user.wipes.is_empty()).map(|user| user.test).collect();
                let mut holders = HashMap::new();
                leavers.iter().flat_map(|it| &it.of.minted).for_each(|key| *holders.entry(*key).or_default() += 1);
                places.push(Place { resource, uses, leavers, wipers, holders });
            }
        }
        Self { rehearsal, places, exposed }
    }

    fn exposures(&self, test: &str) -> impl Iterator<Item = (&Place<'a>, &'a Use)> {
        let all = TestName(test).with_parents().filter_map(|name| self.exposed.get(name)).flatten();
        Vec::from_iter(all.map(|(at, of)| (&self.places[*at], *of))).into_iter()
    }

    /// Otherwise it would meet what the rehearsal left, whichever tests run before it.
    pub fn can_start_clean(&self, test: &str, clean_start: CleanStart) -> bool {
        self.exposures(test).all(|(place, _)| clean_start.covers(place.uses.origin))
    }

    /// All that leave data where `victim` looks, itself included. The likeliest comes first.
    pub fn candidates(&self, victim: &str) -> Vec<Candidate<'a>> {
        let mut candidates = vec![];
        for (place, own) in self.exposures(victim) {
            let mut holders = HashMap::<_, f64>::new();
            let shared = |leaver: &Leaver<'a>| leaver.of.constants.intersection(&own.constants);
            place.leavers.iter().flat_map(shared).for_each(|constant| *holders.entry(constant).or_default() += 1.0);
            for leaver in place.leavers.iter().filter(|it| it.test == victim || !place.are_one(it, victim, own)) {
                let rarity: f64 = shared(leaver).map(|constant| 1.0 / holders[constant]).sum();
                candidates.push(Candidate {
                    test: leaver.test,
                    resource: place.resource,
                    statement: leaver.of.first_commit.as_deref().unwrap_or_default(),
                    likelihood: rarity + f64::from(u8::from(own.is_unkeyed)),
                    wipes: place.wipers.contains(leaver.test),
                });
            }
        }
        candidates.sort_by(|a, b| b.likelihood.total_cmp(&a.likelihood));
        candidates
    }

    /// The tests after `leaver` that use `resource` as it left it.
    pub fn followers(&self, leaver: &str, resource: &Resource) -> Vec<String> {
        let follows = |test: &&&str| {
            self.rehearsal.outcome(test) == Some(Outcome::Passed)
                && self.rehearsal.ran_before(leaver, test)
                && self.exposures(test).any(|(place, _)| place.resource == resource)
        };
        self.exposed.keys().filter(follows).map(|test| test.to_string()).collect()
    }

    /// Puts `tests` after the data that the rehearsal did not show them, in as few runs as their own wipes allow.
    pub fn batches(&self, tests: &[String]) -> impl Iterator<Item = Batch> {
        let is_polluter =
            move |it: &&Leaver<'_>| !it.hands_over && self.rehearsal.outcome(it.test) == Some(Outcome::Passed);
        let untried = |test: &str| {
            let has_untried = |(place, own): &(&Place<'_>, &Use)| {
                let mut others = place.leavers.iter().filter(is_polluter).filter(|it| !place.are_one(it, test, own));
                let is_later = |it: &Leaver<'_>| it.of.span.end > own.span.start;
                let is_wiped = |it: &Leaver<'_>| !place.uses.wipes_between(it.of.span.end, own.span.start).is_empty();
                others.clone().next_back().is_some_and(is_later) || others.next().is_some_and(is_wiped)
            };
            Vec::from_iter(self.exposures(test).filter(has_untried).map(|(place, own)| (place, own.is_unkeyed)))
        };
        let tests = tests.iter().filter(|test| self.rehearsal.is_test(test));
        let mut open = Vec::from_iter(tests.map(|test| (test.clone(), untried(test))).filter(|(_, it)| !it.is_empty()));
        open.sort_by_key(|(_, places)| !places.iter().any(|(_, is_unkeyed)| *is_unkeyed));
        std::iter::from_fn(move || {
            let mut batch = Batch { is_left_by_rehearsal: true, ..Batch::default() };
            let (mut wiped, mut met) = (BTreeSet::new(), BTreeMap::new());
            open.retain(|(test, places)| {
                let is_hidden = places.iter().any(|(place, _)| wiped.contains(place.resource));
                if !is_hidden {
                    batch.victims.insert(test.clone(), places[0].0.resource.clone());
                    met.extend(places.iter().map(|(place, _)| (std::ptr::from_ref(*place), *place)));
                    let own = self.exposures(test).filter(|(place, _)| place.wipers.contains(&**test));
                    wiped.extend(own.map(|(place, _)| place.resource));
                }
                is_hidden
            });
            batch.is_left_by_rehearsal = met.values().all(|place| place.uses.wipes.is_empty());
            let leavers = met.values().flat_map(|place| &place.leavers).filter(is_polluter).map(|it| it.test);
            batch.leavers = BTreeSet::from_iter(leavers).into_iter().map(String::from).collect();
            batch.leavers.sort_by_cached_key(|test| {
                let wipes = met.values().any(|place| place.wipers.contains(&**test));
                std::cmp::Reverse((wipes, self.rehearsal.spans.get(test).map(|it| it.start)))
            });
            (!batch.victims.is_empty()).then_some(batch)
        })
    }
}

fn leavers<'a>(users: &[User<'a>]) -> Vec<Leaver<'a>> {
    let mut leavers: Vec<Leaver<'a>> = vec![];
    for user in users {
        let Some(of) = user.of.filter(|it| it.test().is_some()) else { continue };
        if of.deletes_others {
            for earlier in &mut leavers {
                earlier.hands_over |=
                    !earlier.of.constants.is_disjoint(&of.constants) || !earlier.of.minted.is_disjoint(&of.minted);
            }
        }
        let deletes_seeded_rows = of.deletes_others && leavers.is_empty() && user.wipes.is_empty();
        let leaves = user.leaves() || deletes_seeded_rows;
        leavers.extend(leaves.then_some(Leaver { test: user.test, of, hands_over: false }));
    }
    leavers
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::trial::habits::story;

    fn batches(steps: &str) -> Vec<String> {
        let rehearsal = story(steps);
        let told =
            |it: Batch| format!("{} > {}", it.leavers.join(" "), Vec::from_iter(it.victims.into_keys()).join(" "));
        Pairs::of(&rehearsal).batches(&Vec::from_iter(rehearsal.results.keys().cloned())).map(told).collect()
    }

    #[test]
    fn only_the_pairs_that_the_rehearsal_did_not_try_are_run() {
        assert_eq!(batches("a:read b:leave c:leave d:read"), ["c b > a b"]);
        assert_eq!(batches("a:leave b:wipe b:read c:read"), ["a > c"]);
        for steps in ["a:leave b:read", "a:wipe a:read b:leave", "a:read b:leave b:wipe", "TestA/x:read TestA/y:leave"]
        {
            assert_eq!(batches(&steps.replace("TestA", "p::TestA")), [""; 0], "{steps}");
        }
    }

    #[test]
    fn data_that_a_later_test_removes_is_part_of_a_story() {
        assert_eq!(batches("a:read b:leave=1 c:read d:clean=1"), [""; 0]);
        assert_eq!(batches("a:read b:leave=1 d:clean=2"), ["b > a"]);
        assert_eq!(batches("a:read b:clean"), ["b > a"]);
    }

    #[test]
    fn so_is_a_generated_key_that_one_test_writes() {
        assert_eq!(batches("a:read=1 b:leave=1"), [""; 0]);
        assert_eq!(batches("a:read=1 b:leave=1 c:leave=1"), ["c b > a b"]);
    }

    #[test]
    fn a_leaver_that_wipes_goes_first() {
        assert_eq!(batches("a:read b:wipe b:leave c:leave"), ["b c > a"]);
    }

    #[test]
    fn a_victim_that_wipes_would_hide_the_data_from_the_next() {
        assert_eq!(batches("a:read a:wipe b:read b:wipe c:leave"), ["c > a", "c > b"]);
    }
}
