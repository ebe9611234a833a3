//! Which tests `--only`, `--changed` and `--shard` leave to judge, and how little has to be rehearsed for them.

mod application;
mod sources;
mod touched;

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use cotenant_scenarios::heuristics::test_names::TestName;
use cotenant_scenarios::patterns::wildcard;

use super::change::Change;
use super::inconclusive;
use super::result::CommandResult;
use crate::report::NO_INJECTION;
use crate::runner::{Functions, Outcome};
use crate::support::error::Failure;
use crate::support::files::read_text;
use crate::support::progress;
use crate::support::text::count;
use crate::trial::Trial;
use crate::trial::lab::Lab;
use sources::Sources;

const MOST_NAMED: usize = 5;

pub struct Selection {
    pub rehearsal: Trial,
    /// The tests to judge, or `None` for all.
    pub chosen: Option<BTreeSet<String>>,
    /// `chosen` is a shard's share, and the other shards' tests were not rehearsed.
    pub is_partial_shard: bool,
}

/// If the whole suite's rehearsal is saved and `may_recall` is set, only the tests to judge and new ones are rehearsed,
/// and the saved one is brought up to date.
pub async fn rehearse(lab: &mut Lab<'_>, change: Option<&Change>, may_recall: bool) -> Result<Selection, Failure> {
    let globs = lab.context.settings.scope.only.clone();
    if change.is_none() && globs.is_empty() {
        return match if may_recall { rehearse_shard(lab).await? } else { None } {
            Some(selection) => Ok(selection),
            None => Ok(Selection { rehearsal: lab.rehearse().await?, chosen: None, is_partial_shard: false }),
        };
    }
    let sources = change.map(Sources::of);
    let is_named = |test: &String| globs.is_empty() || globs.iter().any(|glob| matches(glob, test));
    let choose = |names: &[String], are_all: bool, functions: &Functions| {
        let mut chosen = sources
            .as_ref()
            .map_or_else(|| names.iter().cloned().collect(), |it| it.touched(names, are_all, functions));
        chosen.retain(is_named);
        chosen
    };
    let part = match may_recall.then(|| lab.recall_to_extend()).flatten() {
        Some(()) => rehearse_chosen(lab, sources.as_ref(), choose, is_named).await?,
        None => None,
    };
    let (rehearsal, mut chosen) = match part {
        Some(part) => part,
        None => {
            let rehearsal = lab.rehearse().await?;
            let chosen = choose(&names_in(&rehearsal), true, &rehearsal.functions);
            (rehearsal, chosen)
        }
    };
    // A command that counts as one test may hold any change.
    if change.is_some() && globs.is_empty() && rehearsal.followed.is_empty() && rehearsal.results.len() == 1 {
        chosen.extend(names_in(&rehearsal));
    }
    if change.is_none() && chosen.is_empty() && rehearsal.tests(Outcome::Failed).next().is_none() {
        return Err(Failure::Usage(format!("--only `{}` matches no test", globs.join("`, `"))));
    }
    announce(&chosen);
    // A parent has assertions of its own.
    let parents: Vec<_> = chosen.iter().flat_map(|test| TestName(test).parents()).map(String::from).collect();
    chosen.extend(parents);
    Ok(Selection { rehearsal, chosen: Some(chosen), is_partial_shard: false })
}

fn names_in(trial: &Trial) -> Vec<String> {
    trial.results.iter().filter(|(_, it)| !it.is_container).map(|(name, _)| name.clone()).collect()
}

/// Rehearses the tests that `choose` picks and the new ones, and returns those to judge. `None` if it takes the whole
/// suite.
async fn rehearse_chosen(
    lab: &mut Lab<'_>,
    sources: Option<&Sources<'_>>,
    choose: impl Fn(&[String], bool, &Functions) -> BTreeSet<String>,
    is_named: impl Fn(&String) -> bool,
) -> Result<Option<(Trial, BTreeSet<String>)>, Failure> {
    let known = lab.rehearsal.order.clone();
    // The lines that a change leaves unused still lead to the tests that ran them.
    let functions = lab.rehearsal.functions.clone();
    let mut due = choose(&known, false, &functions);
    let touches_no_code = sources.is_some_and(|it| it.change.touched.values().all(BTreeSet::is_empty));
    if touches_no_code && due.is_empty() && !known.is_empty() {
        return Ok(Some((Trial { succeeded: true, ..Trial::default() }, due)));
    }
    let mut files = HashMap::new();
    let gone = BTreeSet::from_iter(known.iter().filter(|test| is_gone(test, sources, &mut files)).cloned());
    let Some(mut rehearsal) = lab.rehearse_part(&(&gone | &due), &(&due - &gone)).await? else {
        return Ok(None);
    };
    let known: BTreeSet<_> = known.iter().collect();
    due.extend(names_in(&rehearsal).into_iter().filter(|test| !known.contains(test) && is_named(test)));
    // Only now are the names of the new tests known. One that the source does not show may be in the file already.
    let mut left_out = choose(&lab.rehearsal.order, true, &functions);
    left_out.retain(|test| !rehearsal.results.contains_key(test));
    if !left_out.is_empty() {
        due.extend(left_out);
        let Some(again) = lab.rehearse_part(&due, &(&due - &gone)).await? else { return Ok(None) };
        rehearsal = again;
    }
    let chosen = names_in(&rehearsal).into_iter().filter(|test| due.contains(test)).collect();
    let is_enough = lab.go_on_from_part().await? && learn_missing_templates(lab, &rehearsal).await?;
    Ok(is_enough.then_some((rehearsal, chosen)))
}

/// Rehearses a shard's tests alone. `None` if it takes the whole suite.
async fn rehearse_shard(lab: &mut Lab<'_>) -> Result<Option<Selection>, Failure> {
    // A claim can be broken by a test of another shard.
    let shard = lab.context.settings.shard.filter(|_| lab.context.settings.rules.claims.is_empty());
    let Some(shard) = shard.filter(|_| lab.recall_to_extend().is_some()) else { return Ok(None) };
    let known: BTreeSet<_> = lab.rehearsal.order.iter().cloned().collect();
    let own = known.iter().filter(|test| shard.has(test)).cloned().collect();
    let Some(rehearsal) = lab.rehearse_part(&own, &own).await? else { return Ok(None) };
    if !lab.go_on_from_part().await? || !learn_missing_templates(lab, &rehearsal).await? {
        return Ok(None);
    }
    // A name that the saved rehearsal lacks may be new in each run, and then no other shard has it.
    let is_due = |test: &&String| shard.has(test) || (rehearsal.followed.contains(*test) && !known.contains(*test));
    let chosen = rehearsal.results.keys().filter(is_due).cloned().collect();
    Ok(Some(Selection { rehearsal, chosen: Some(chosen), is_partial_shard: true }))
}

/// A rehearsal that was saved without values has no row or record for a test that only reads. A made-up row could fail
/// a sound test, and no record can be made up. So a test that writes there is rehearsed too. Returns false if it takes the
/// whole suite.
async fn learn_missing_templates(lab: &mut Lab<'_>, part: &Trial) -> Result<bool, Failure> {
    let writers = lab.rehearsal.tests_with_missing_templates(part);
    if writers.is_empty() {
        return Ok(true);
    }
    let tests = count(writers.len(), "more test");
    progress::line("rehearsal", &format!("of {tests}, for examples of what the selected ones only read"));
    Ok(lab.rehearse_part(&writers, &writers).await?.is_some())
}

/// Whether the selected tests pass, and merely give a neighbour nothing to do.
pub fn has_nothing_to_try(lab: &Lab<'_>, rehearsal: &Trial, result: &CommandResult) -> bool {
    let is_idle = result.reason.as_deref() == Some(NO_INJECTION) || rehearsal.journal.traffic == 0;
    is_idle
        && (result.tests.is_empty() || result.tests.iter().any(|test| !test.was_skipped))
        && lab.rehearsal.reaches_the_proxy()
        && rehearsal.problem.is_none()
        && inconclusive::about_red(lab, rehearsal, |_| false).is_none()
}

/// A glob may leave out the file or the class that a name starts with, and the parameters or subtests that it ends with.
fn matches(glob: &str, test: &str) -> bool {
    let glob = wildcard(glob);
    let mut names = TestName(test).parents().chain([test, TestName(test).family()]);
    names.any(|name| {
        name.match_indices([':', '/']).map(|(at, _)| at + 1).chain([0]).any(|start| glob.matches(&name[start..]))
    })
}

/// Whether a test of the saved rehearsal may be gone, which a run then shows. What it used must not count as another
/// test's.
fn is_gone(test: &str, sources: Option<&Sources<'_>>, files: &mut HashMap<String, Option<String>>) -> bool {
    let (place, own) = TestName(test).family().rsplit_once("::").unwrap_or(("", TestName(test).family()));
    let own = own.rsplit('/').next().unwrap_or(own);
    let file = place.split("::").next().unwrap_or(place);
    match files.entry(file.into()).or_insert_with(|| read_text(Path::new(file)).ok()) {
        Some(text) => !text.contains(own),
        None => sources.is_some_and(|sources| !sources.have_words_of(own)),
    }
}

fn announce(chosen: &BTreeSet<String>) {
    let named = Vec::from_iter(chosen.iter().take(MOST_NAMED).map(String::as_str)).join(", ");
    let tests = count(chosen.len(), "test");
    let line = match chosen.len() {
        0 => tests,
        1..=MOST_NAMED => format!("{tests}: {named}"),
        _ => format!("{tests}, such as {named}"),
    };
    progress::line("selected", &line);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_glob_may_start_at_any_part_of_a_name() {
        let test = "tests/test_orders.py::test_total[eur]";
        for glob in ["test_total", "test_to*", "test_orders.py::*", "tests/*", "*[eur]", test] {
            assert!(matches(glob, test), "{glob}");
        }
        assert!(!matches("total", test) && !matches("test_orders", test));
        assert!(matches("TestOrders", "shop/api::TestOrders/empty") && !matches("shop", "shop/api::TestOrders"));
    }
}
