//! Makes sure that the tests which are allowed to fail hide nothing else.
//!
//! A failure can stop the runner, crash its process or end the script around it, and its exit code covers for any other.
//! So the suite is run once without them.

use crate::runner::Outcome;
use crate::support::error::Failure;
use crate::support::text::count;
use crate::trial::lab::Lab;
use crate::trial::{Plan, Trial, TrialRunner};

const REMEDY: &str = "Fix it, or skip it in your runner.";

/// Why the check proves too little, if it does. Every test that failed the rehearsal is allowed to.
pub async fn what_they_hide(lab: &mut Lab<'_>, rehearsal: &Trial) -> Result<Option<String>, Failure> {
    let has_failed = |test: &&String| !rehearsal.results[*test].was_retried && rehearsal.is_test(test);
    let red = Vec::from_iter(rehearsal.tests(Outcome::Failed).filter(has_failed).cloned());
    let Some(last) = red.iter().max_by_key(|test| rehearsal.results[*test].position) else { return Ok(None) };
    let without = lab.run(Plan { exclusion: red.clone(), ..Plan::new("without", &[]).unrehearsed() }).await?;
    let is_new = |test: &&String| without.is_test(test) && !rehearsal.results.contains_key(*test);
    // A rehearsal of some tests only has left the others out on purpose.
    let hidden = Vec::from_iter(without.results.keys().filter(is_new).filter(|it| !lab.rehearsal.order.contains(it)));
    let mut tests = rehearsal.results.iter().filter(|(test, _)| rehearsal.is_test(test));
    let went_on = tests.any(|(_, result)| result.position > rehearsal.results[last].position);
    Ok(if let Some(first) = hidden.first() {
        let hidden = count(hidden.len(), "test");
        Some(format!("The failure of {last} keeps {hidden} from running, such as {first}. {REMEDY}"))
    } else if !went_on && without.outcome(last).is_some_and(|it| it != Outcome::Skipped) {
        Some(format!("No test ran after {last} failed, and the runner cannot leave it out. {REMEDY}"))
    } else if !without.succeeded && !without.tests(Outcome::Failed).any(|test| without.is_test(test)) {
        Some("The command also fails without the tests that are allowed to fail, so fix that first.".into())
    } else {
        None
    })
}
