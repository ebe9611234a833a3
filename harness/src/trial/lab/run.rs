//! One run of the suite, from the reset command to its results.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use cotenant_scenarios::races::RaceRequest;
use cotenant_scenarios::tenancy::{Experiment, LeftAlone, TenancyRequest};
use cotenant_scenarios::timing::{Control, Timeline, TimingRequest};
use cotenant_scenarios::{
    ActiveRun, CommonSpec, Journal, Progress, RunLog, RunSpec, ScenarioId, ServerKind, Span, TestTracker,
};

use super::{Lab, Reproduction, name_of_command};
use crate::report::RunRecord;
use crate::runner::{self, HookOptions, JunitFiles, Outcome, Results, TestEvents, TestResult};
use crate::servers::Routing;
use crate::settings::{Neighbours, Settings};
use crate::support::error::Failure;
use crate::support::process::Launch;
use crate::support::text::count;
use crate::support::{debug_log, progress};
use crate::trial::context::Context;
use crate::trial::rehearsal::Rehearsal;
use crate::trial::supervise::{Ending, Supervisor};
use crate::trial::{Plan, Trial, retry_flags};

impl Lab<'_> {
    /// Runs the suite once, on whichever databases the proxies now lead to.
    pub(super) async fn run_once(&mut self, plan: Plan) -> Result<Trial, Failure> {
        self.run_resetting(plan, true).await
    }

    /// The same, on what the last run left.
    pub(super) async fn run_without_reset(&mut self, plan: Plan) -> Result<Trial, Failure> {
        self.run_resetting(plan, false).await
    }

    async fn run_resetting(&mut self, plan: Plan, resets: bool) -> Result<Trial, Failure> {
        self.context.interrupt.check()?;
        let number = self.context.totals.start_run();
        debug_log::start_run(number, &plan.label);
        let preparing = Instant::now();
        if resets {
            self.reset(number).await?;
        }
        let left_alone = self.left_alone(&plan);

        let Context { settings, out, secrets, totals, interrupt } = &mut *self.context;
        let mut command = settings.command.clone();
        let (mut environment, _) = self.proxies.environment(&settings.environment, Routing::ThroughProxy);
        let is_timing = plan.scenarios.iter().any(|scenario| scenario.is_timing());
        let needs_sites = |scenario: &ScenarioId| {
            scenario.makes_surveys() || scenario.is_timing() || *scenario == ScenarioId::SIBLINGS
        };
        let asks_for_sites =
            plan.races != RaceRequest::Nothing || plan.finds_places || plan.timing.control == Some(Control::KeepsOrder);
        let options = HookOptions {
            selection: plan.selection.as_deref(),
            is_ordered: plan.is_ordered,
            exclusion: &plan.exclusion,
            // It is the same for all the runs of a command, so that Go compiles the suite once. A standing proxy could
            // not follow a sleep closely enough.
            reports_sleeps: settings.follows_sleeps() && self.proxies.own().is_some(),
            shortened: plan.timing.around_sleeps.shortened.as_ref(),
            tells_sites: asks_for_sites && plan.faults.is_none(),
            needs_sites: settings.scenarios.iter().any(needs_sites) && plan.faults.is_none(),
            tells_functions: plan.is_plain,
            one_at_a_time: plan.one_at_a_time || (is_timing && self.rehearsal.is_timed_one_at_a_time),
        };
        let events = runner::hook(&mut command, &mut environment, self.scratch_dir.directory(), options)?;
        // A new test must not be taken for one that was left out, and whose name differs only in a number.
        if plan.forgotten.is_none() {
            events.expect_names(&self.rehearsal.order);
        }
        let junit = JunitFiles::before_run(settings.junit.as_deref(), &command);
        // The second run shows which of the first one's leaks recur.
        let is_second = number > 1
            && totals.later_leaks.is_none()
            && !plan.one_at_a_time
            && !plan.is_unrehearsed
            && !plan.scenarios.contains(&ScenarioId::SIBLINGS);
        let mut spec = spec_of(&plan, number == 1 || is_second, settings, &self.rehearsal);
        spec.tenancy.left_alone = Arc::new(left_alone);
        let pass = ActiveRun::new(spec, events.clone());
        let command = self.proxies.captured(&command, Routing::ThroughProxy);
        let mut on_servers = self.proxies.begin(&pass, &self.rehearsal.models).await?;

        let log = out.log(number, &plan.label);
        let launch = Launch {
            command: &command,
            environment: &environment,
            log: &log,
            live: plan.live,
            secrets,
            scratch_dir: &self.scratch_dir,
        };
        let supervisor = Supervisor {
            plan: &plan,
            events: &events,
            pass: &pass,
            rehearsal: &self.rehearsal,
            timeout: settings.timeout,
            copies: &self.copies,
            interrupt,
            is_one_of_several: self.job.is_some(),
        };
        let start = Instant::now();
        let ending = supervisor.run_to_end(launch).await;
        let span = Span { start, end: Instant::now() };
        let duration = span.end - start;
        on_servers.end().await;

        // What the run did is added up even if it went wrong.
        let mut run_log = pass.take_log();
        events.sleeps().iter().for_each(|(test, sleeps)| run_log.timeline.add_sleeps(test, sleeps));
        run_log.timeline.close(|test| events.progress(test).ended.unwrap_or(span.end));
        let record = RunRecord { label: plan.label.clone(), seconds: duration.as_secs_f64(), log };
        totals.add(&run_log, !plan.scenarios.is_empty(), record);
        let RunLog { journal, tenancy, timeline, races } = run_log;
        totals.time.add_run(start - preparing, duration, journal.held, span.end.elapsed());

        let Ending { results, failure, was_stopped, tail, samples } = ending?;
        if let Some(fault) = journal.faults.first() {
            return Err(spoiled_by(fault));
        }
        let (models, usage_report) = on_servers.observations().await?;
        if let Some(servers) = self.proxies.own() {
            totals.servers.truncate(self.proxies.topology.servers.len());
            totals.servers.extend(servers.started());
            // The suite has not started the server that was missing, nor any other.
            if let Some(absence) = servers.absence.as_ref().filter(|_| totals.servers.is_empty() && number == 1) {
                return Err(absence.clone());
            }
        }
        // A suite that passes may well have restarted the server itself.
        if let (Some(outage), Some(_)) = (&usage_report.outage, &failure) {
            return Err(spoiled_by(&format!("{outage} while the tests ran")));
        }
        if is_second {
            totals.later_leaks = Some(usage_report.leaks.clone());
        }
        let reached = servers_by_test(&journal);
        let mut trial = Trial {
            followed: results.keys().cloned().collect(),
            stable_names: events.stable_names(),
            fixtures: events.fixtures(),
            functions: events.functions().with_traffic_from(reached.keys()),
            reached,
            spans: spans_of(&results, &events, span),
            span_of_command: Some(span),
            results,
            knows_sleeps: events.reports_sleeps(),
            takes_order: events.takes_order(),
            shows_broken_files: events.shows_broken_files(),
            succeeded: failure.is_none(),
            was_stopped,
            problem: None,
            duration,
            cut_short: cut_short(&timeline, &self.rehearsal),
            samples,
            journal,
            tenancy,
            timeline,
            races,
            usage_report,
            models,
            tail,
        };
        if plan.selection.is_none() {
            totals.stable_names.extend(trial.stable_names.clone());
            if let Some(junit) = junit {
                trial.add_results_from(&junit);
            }
            totals.warnings.extend(runner::why_unfollowed(
                &settings.command,
                &environment,
                self.scratch_dir.directory(),
                !trial.results.is_empty() || events.was_heard(),
            ));
            trial.add_command(name_of_command(settings, secrets), failure, events.was_heard());
            totals.warnings.extend(retry_flags::of_results(&trial));
        }
        if let Some(Reproduction { test, failure: Some(known) }) = &self.reproduction
            && let Some(result) = trial.results.get_mut(test).filter(|it| it.has_failed() && !known.is_like(it))
            && !plan.scenarios.is_empty()
            && plan.timing.control.is_none()
        {
            let place = result.location.as_ref().map(|place| format!(", at {place}")).unwrap_or_default();
            totals
                .warnings
                .insert(format!("Under `{}` it failed in another way than in that file{place}.", plan.scenarios[0]));
            result.outcome = Outcome::Passed;
        }
        let job = self.job.map(|number| format!(", in job {number}")).unwrap_or_default();
        progress::line(&plan.label, &secrets.mask(&(summary(&plan, &trial) + &job)));
        Ok(trial)
    }

    fn left_alone(&self, plan: &Plan) -> LeftAlone {
        let is_respected = plan.faults.is_none() && plan.scenarios.iter().any(|it| it.respects_isolation());
        let mut left_alone = self.isolated().filter(|_| is_respected).map(|it| it.left_alone()).unwrap_or_default();
        for (test, resources) in &self.past_findings {
            left_alone.by_test.entry(test.clone()).or_default().extend(resources.iter().cloned());
        }
        LeftAlone { accepted: self.past_findings.clone(), ..left_alone }
    }
}

impl Trial {
    /// Adds the results in JUnit XML, but for those that a hook has given already.
    fn add_results_from(&mut self, junit: &JunitFiles) {
        match junit.results() {
            Ok(results) if self.results.is_empty() => self.results = results,
            Err(problem) if self.results.is_empty() => self.problem = Some(problem),
            Ok(mut results) if junit.is_required => {
                // A runner names a test one way in its XML and another to its hook, but both end in its own name.
                let ending = |name: &str| name.rsplit([':', '/', '.', ' ']).next().unwrap_or_default().to_string();
                let followed: BTreeSet<_> = self.results.keys().map(|name| ending(name)).collect();
                results.retain(|name, _| !followed.contains(&ending(name)));
                self.results.extend(results);
            }
            _ => {}
        }
    }

    /// Adds the command itself as a test. That test fails if the command failed and no other test did.
    fn add_command(&mut self, name: String, failure: Option<String>, was_hooked: bool) {
        let result = match failure {
            Some(failure) if !self.results.values().any(TestResult::has_failed) => TestResult::failed(failure),
            _ => TestResult::default(),
        };
        let is_container = was_hooked || !self.results.is_empty();
        self.results.insert(name, TestResult { is_container, duration: self.duration, ..result });
    }
}

fn spoiled_by(fault: &str) -> Failure {
    Failure::Blocked(format!("{fault}. The results of this run mean nothing"))
}

fn spans_of(results: &Results, events: &TestEvents, command: Span) -> BTreeMap<String, Span> {
    let span_of = |test: &String| {
        let Progress { started, ended, .. } = events.progress(test);
        (test.clone(), Span { start: started.unwrap_or(command.start), end: ended.unwrap_or(command.end) })
    };
    results.keys().map(span_of).collect()
}

fn spec_of(plan: &Plan, shows_leaks: bool, settings: &Settings, rehearsal: &Rehearsal) -> RunSpec {
    let shared_today = (settings.neighbours == Neighbours::ThisSuite).then(|| rehearsal.shared_today.clone());
    RunSpec {
        common: CommonSpec {
            seed: settings.seed,
            scenarios: plan.scenarios.clone(),
            rules: settings.rules.clone(),
            focus: plan.focus.clone(),
            faults: plan.faults.clone(),
            forgotten: plan.forgotten.clone(),
            finds_places: plan.finds_places,
            counts_rows: shows_leaks || (plan.scenarios.is_empty() && plan.selection.is_none()),
        },
        tenancy: TenancyRequest { shared_today, ..plan.tenancy.clone() },
        timing: TimingRequest {
            schedule: rehearsal.schedule.clone(),
            delay: plan.timing.delay.or(settings.delay),
            ..plan.timing.clone()
        },
        races: plan.races.clone(),
    }
}

fn servers_by_test(journal: &Journal) -> BTreeMap<String, BTreeSet<ServerKind>> {
    let mut by_test: BTreeMap<String, BTreeSet<_>> = BTreeMap::new();
    for (server, reached_by) in &journal.reached {
        for test in reached_by.iter().flat_map(|tests| tests.iter()) {
            by_test.entry(test.clone()).or_default().insert(*server);
        }
    }
    by_test
}

fn cut_short(timeline: &Timeline, rehearsal: &Rehearsal) -> Vec<(String, Vec<String>)> {
    timeline.polls_cut_short(&rehearsal.schedule).map(|(test, tables)| (test.into(), tables.into())).collect()
}

fn summary(plan: &Plan, trial: &Trial) -> String {
    let mut parts = vec![];
    for (outcome, word) in [(Outcome::Passed, "passed"), (Outcome::Failed, "failed"), (Outcome::Skipped, "skipped")] {
        match (trial.tests(outcome).collect::<Vec<_>>().as_slice(), plan.selection.as_deref()) {
            ([], _) => {}
            ([test], Some([_])) => parts.push(format!("{test} {word}")),
            (tests, _) => parts.push(format!("{} {word}", tests.len())),
        }
    }
    parts.push(match plan.tenancy.experiment {
        _ if plan.scenarios.is_empty() => count(trial.journal.traffic, "request"),
        _ if plan.scenarios == [ScenarioId::SIBLINGS] && trial.journal.injection_count() == 0 => {
            count(trial.journal.traffic, "request")
        }
        Experiment::Placebo(_) => format!("{} beside a placebo", count(trial.journal.traffic, "request")),
        _ => count(trial.journal.injection_count(), "injection"),
    });
    format!("{} in {:.1}s", parts.join(", "), trial.duration.as_secs_f64())
}
