//! Measures how a test that reads a topic from its start gets slower as earlier runs fill the topic.

use std::time::Duration;

use cotenant_scenarios::heuristics::timing::reads_its_backlog;
use cotenant_scenarios::tenancy::Experiment;
use cotenant_scenarios::{Injection, RecordDelivery, Relevance, Resource};

use super::Tenancy;
use crate::judge::history::History;
use crate::report::Finding;
use crate::support::error::Failure;
use crate::support::text::count;
use crate::trial::lab::Lab;
use crate::trial::{Plan, Trial, TrialRunner};

/// For a test that survived a backlog. It runs once more with the largest backlog, which shows its budget if it has one.
pub async fn measure(
    lab: &mut Lab<'_>,
    rehearsal: &Trial,
    test: &str,
    history: &History<Tenancy>,
) -> Result<Option<Finding>, Failure> {
    let is_read_backlog = |(topic, it): &&(Resource, Injection)| {
        topic.is_topic()
            && it.scenario.adds_records == Some(RecordDelivery::Spliced)
            && it.relevance == Relevance::UnkeyedRead
    };
    let Some(in_pass) = history.in_pass() else { return Ok(None) };
    let Some((topic, backlog)) = in_pass.injected.iter().find(is_read_backlog) else { return Ok(None) };
    let per_run: u64 = lab.rehearsal.models.kafka.values().map(|model| model.records_per_run(topic.name())).sum();
    if per_run == 0 || backlog.count == 0 || !rehearsal.followed.contains(test) {
        return Ok(None);
    }
    let plan = Plan::new("growth", &[backlog.scenario]).with(Experiment::LargestBacklog);
    let trial = lab.run(plan.only(&[test.into()]).focused_on(topic)).await?;
    let largest = trial.injected_into(test).first().map_or(0, |(_, injection)| injection.count);
    let Some(result) = trial.results.get(test).filter(|_| largest > backlog.count) else { return Ok(None) };
    let usual = rehearsal.results[test].duration;
    let [added, most_added] = [in_pass.duration, result.duration].map(|took| took.saturating_sub(usual));
    if !reads_its_backlog(added, most_added) {
        return Ok(None);
    }
    // A run that was cut short shows only that the rate was no better than this.
    let rate = (backlog.count, added.max(most_added.mul_f64(backlog.count as f64 / largest as f64)));
    let burst = (result.has_failed() && !trial.was_stopped).then_some(result.duration);
    Ok(Some(Finding::growth(test, topic, backlog.scenario, story(rate, per_run, usual, burst), per_run)))
}

/// `records` add the time `added`.
fn story((records, added): (u64, Duration), per_run: u64, usual: Duration, budget: Option<Duration>) -> String {
    let runs_to_add =
        |time: Duration| count((time.div_duration_f64(added) * records as f64 / per_run as f64) as u64, "run");
    let start = format!(
        "{} add {:.1} s to it, and each run leaves {per_run} more.",
        count(records, "record"),
        added.as_secs_f64()
    );
    match budget {
        Some(budget) => format!(
            "{start} Its budget of {:.0} s bursts after about {}.",
            budget.as_secs_f64(),
            runs_to_add(budget.saturating_sub(usual))
        ),
        None => format!("{start} It gets 10 s slower in about {}.", runs_to_add(Duration::from_secs(10))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn growth_is_told_in_runs() {
        let seconds = Duration::from_secs;
        let told = |budget| story((1000, seconds(2)), 50, seconds(1), budget);
        assert!(told(Some(seconds(9))).ends_with("Its budget of 9 s bursts after about 80 runs."));
        assert!(told(None).ends_with("It gets 10 s slower in about 100 runs."));
    }
}
