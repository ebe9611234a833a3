//! What a command concluded, and the report that is made of it.

use std::collections::{BTreeMap, BTreeSet};

use cotenant_scenarios::Injection;
use cotenant_scenarios::tenancy::LEFT_ALONE;

use super::history::{History, Records, Ruling};
use super::{advice, grouping};
use crate::address::{KafkaAddress, PostgresAddress};
use crate::report::{
    Assertions, ClaimReport, Diagnosis, Finding, Injected, Invocation, Isolated, NotRun, Overall, Report, SCHEMA,
    Skipped, SleepReport, Spared, TestReport, Verdict, locate,
};
use crate::runner::TestResult;
use crate::settings::EPHEMERAL;
use crate::support::error::Failure;
use crate::trial::context::Context;

/// What a command concluded.
#[derive(Default)]
pub struct CommandResult {
    pub verdict: Overall,
    pub reason: Option<String>,
    pub tests: Vec<TestReport>,
    pub findings: Vec<Finding>,
    pub not_run: Vec<NotRun>,
    pub sleeps: Option<Vec<SleepReport>>,
    pub claims: Vec<ClaimReport>,
    pub suite: Option<String>,
    pub diagnosis: Option<Diagnosis>,
}

impl CommandResult {
    pub fn without_tests(verdict: Overall, reason: String) -> Self {
        Self { verdict, reason: Some(reason), ..Self::default() }
    }

    /// A finding's id, and an entry that accepts it, have to fit the next check too.
    fn use_stable_names(&mut self, names: &BTreeMap<String, String>) {
        for test in &mut self.tests {
            if let Some(stable) = names.get(&test.name) {
                test.name.clone_from(stable);
            }
        }
        for finding in &mut self.findings {
            if let Some(stable) = names.get(&finding.test) {
                finding.rename(stable);
            }
            if let Some(culprit) = &mut finding.culprit {
                culprit.test = names.get(&culprit.test).unwrap_or(&culprit.test).clone();
            }
        }
    }
}

impl TestReport {
    /// For a test that has had no trial yet.
    pub fn new(name: &str, verdict: Verdict, baseline: &TestResult) -> Self {
        Self {
            name: name.into(),
            verdict,
            injections: 0,
            injections_are_own: true,
            trials: 0,
            failures: 0,
            was_skipped: baseline.outcome == crate::runner::Outcome::Skipped,
            failed_rehearsal: false,
            message: baseline.message.clone(),
            reason: None,
            reached: None,
            used: vec![],
            injected: vec![],
        }
    }

    /// Adds the result of one more round. The most severe verdict is kept.
    pub fn add<M: Records>(&mut self, Ruling { verdict, rule }: Ruling, history: &History<M>) {
        let rank = |verdict| {
            [Verdict::NotExercised, Verdict::Survived, Verdict::Unstable, Verdict::Caught]
                .iter()
                .position(|known| *known == verdict)
        };
        self.injections += history.injections();
        for (resource, injection) in history.injected().iter().filter(|(_, injection)| injection.count > 0) {
            let Injection { scenario, count, .. } = *injection;
            match self.injected.iter_mut().find(|it| it.scenario == scenario && it.resource == *resource) {
                Some(known) => known.count += count,
                None => self.injected.push(Injected { scenario, resource: resource.clone(), count }),
            }
        }
        self.injections_are_own &= history.injections_are_own() || history.injections() == 0;
        if rank(verdict) >= rank(self.verdict) {
            self.verdict = verdict;
            self.reason = (verdict == Verdict::Unstable).then(|| rule.into());
            self.trials = history.trials();
            self.failures = history.failures();
            self.message = history.failure().and_then(|failure| failure.result.message.clone());
        }
    }
}

impl Report {
    /// With its findings located in the source, and its passwords masked.
    pub fn masked(context: &Context, mut result: CommandResult) -> Result<(Self, Assertions), Failure> {
        let assertions = locate(&mut result.findings);
        result.use_stable_names(&context.totals.stable_names);
        result.findings.iter_mut().for_each(advice::add);
        Ok((context.secrets.mask_all(&Self::new(context, result))?, assertions))
    }

    pub fn to_store(&self, context: &Context, assertions: &Assertions) -> Self {
        if context.settings.shows_values { self.clone() } else { self.without_values(assertions) }
    }

    fn new(Context { settings, totals, secrets, .. }: &Context, mut result: CommandResult) -> Self {
        grouping::assign(&mut result.findings);
        let CommandResult { verdict, reason, tests, findings, not_run, sleeps, claims, suite, diagnosis } = result;
        let or_ephemeral = |address: Option<String>| address.unwrap_or_else(|| EPHEMERAL.into());
        Self {
            schema: SCHEMA,
            verdict,
            reason,
            seed: settings.seed,
            scenarios: settings.scenarios.clone(),
            invocation: Invocation {
                command: secrets.mask_command(&settings.command),
                postgres: settings
                    .postgres
                    .iter()
                    .map(|source| or_ephemeral(source.real().map(PostgresAddress::url_without_password)))
                    .collect(),
                kafka: settings
                    .kafka
                    .iter()
                    .map(|source| or_ephemeral(source.real().map(KafkaAddress::with_scheme)))
                    .collect(),
                write_through: settings.rules.writes_through,
                in_place: settings.in_place,
                partial: settings.scope.changed.is_some() || !settings.scope.only.is_empty(),
                junit: settings.junit.clone(),
                setup: settings.setup.clone(),
                backlog: settings.rules.backlog,
                reset: settings.reset.clone(),
                env_file: settings.env_file.clone(),
                network: settings.network.clone(),
            },
            tests,
            findings,
            not_run,
            sleeps,
            fixed: vec![],
            shard: settings.shard,
            suite,
            diagnosis,
            revision: revision(),
            servers: totals.servers.clone(),
            time: totals.time.clone(),
            isolated: totals
                .isolated
                .iter()
                .map(|(resource, how)| Isolated { resource: resource.clone(), how: how.clone() })
                .collect(),
            spared: totals
                .spared
                .iter()
                .filter(|(_, reason)| *reason != LEFT_ALONE)
                .map(|(resource, reason)| Spared { resource: resource.clone(), reason: reason.clone() })
                .collect(),
            skipped: totals
                .skips
                .iter()
                .map(|(skip, count)| Skipped {
                    resource: skip.resource.clone(),
                    reason: skip.reason.clone(),
                    count: *count,
                })
                .collect(),
            warnings: totals.warnings.iter().cloned().chain(claims.iter().filter_map(ClaimReport::warning)).collect(),
            claims,
            changed: Vec::from_iter(BTreeSet::from_iter(totals.changed.iter().map(|(resource, _)| resource.clone()))),
            changes: totals.changed.iter().map(|(resource, how)| format!("{resource} {how}")).collect(),
            foreign_rows: totals.foreign_rows.clone(),
            foreign_records: totals.records.clone(),
            runs: totals.runs.clone(),
            latencies: totals.latencies(),
        }
    }
}

fn revision() -> Option<String> {
    let described = std::process::Command::new("git")
        .args(["describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"])
        .output()
        .ok()?;
    described.status.success().then(|| String::from_utf8_lossy(&described.stdout).trim().into())
}
