//! Making, saving and recalling the rehearsal.

use std::collections::BTreeSet;

use cotenant_scenarios::ScenarioId;

use super::Lab;
use crate::runner::Outcome;
use crate::servers::Servers;
use crate::settings::Neighbours;
use crate::settings::file::unknown;
use crate::support::error::Failure;
use crate::support::progress;
use crate::support::text::count;
use crate::trial::context::Context;
use crate::trial::isolated::{Circumstances, SuiteIsolation};
use crate::trial::rehearsal::{Rehearsal, Subject};
use crate::trial::{Plan, Trial, TrialRunner, out_dir, retry_flags, saved_rehearsal};

impl Lab<'_> {
    pub async fn rehearse(&mut self) -> Result<Trial, Failure> {
        // A partial rehearsal may have come first, and the real databases have then seen no run yet.
        if self.isolation.is_settled {
            self.end_isolation().await;
        }
        self.end_later_runs_on_kafka().await;
        self.rehearsal = Rehearsal::default();
        if !self.context.settings.scenarios.is_empty() {
            self.keep_unrehearsed().await?;
        }
        let trial = self.run_rehearsal(Plan::plain("rehearsal")).await?;
        self.adopt(&trial)?;
        self.check_column_rules().await?;
        let Context { settings, totals, .. } = &mut *self.context;
        totals.warnings.extend(retry_flags::of_flags(&settings.command, &settings.environment, &trial));
        let tables: Vec<_> =
            self.rehearsal.models.postgres.values().flat_map(|model| model.standing_tables()).collect();
        let mut unused: Vec<_> = settings.rules.tables.iter().collect();
        unused.retain(|rule| !tables.iter().any(|table| rule.covers(table)));
        let contended = || self.rehearsal.models.postgres.values().flat_map(|model| model.contended_tables());
        let unused = unused.into_iter().filter(|rule| !contended().any(|table| rule.may_cover(table)));
        totals.warnings.extend(
            unused.map(|rule| format!("The [[table]] named {} matches no table that outlives a run.", rule.name)),
        );
        Ok(trial)
    }

    /// Copies the database as it is before the first plain run.
    pub async fn keep_unrehearsed(&mut self) -> Result<(), Failure> {
        self.context.interrupt.clone().guard(self.copies.keep_unrehearsed()).await
    }

    /// Traffic cannot be tied to tests that ran side by side in one process. So for the timing scenarios, those of
    /// them that `is_judged` are rehearsed again in turns.
    pub async fn rehearse_in_turns(
        &mut self,
        rehearsal: &Trial,
        is_judged: impl Fn(&String) -> bool,
    ) -> Result<Option<Trial>, Failure> {
        let is_wanted = |test: &&String| is_judged(test) && rehearsal.outcome(test) == Some(Outcome::Passed);
        let tests: Vec<_> = rehearsal.journal.side_by_side.iter().filter(is_wanted).cloned().collect();
        if tests.is_empty() || !self.context.settings.has_timing() || self.rehearsal.has_had_turns {
            return Ok(None);
        }
        let plan = Plan { one_at_a_time: true, ..Plan::new("in-turns", &[]) };
        let mut trial = self.run(plan.clone().only(&tests)).await?;
        // A test whose name is new in each run cannot be selected.
        if tests.iter().any(|test| trial.outcome(test).is_none()) {
            trial = self.run(plan).await?;
        }
        let is_untimed =
            |test: &&String| trial.journal.side_by_side.contains(*test) || trial.outcome(test) != Some(Outcome::Passed);
        match tests.iter().filter(is_untimed).count() {
            0 => {}
            untimed => {
                self.context.totals.warnings.insert(format!(
                    "Nothing was held for {} that ran side by side in one process, and could not be run in turns.",
                    count(untimed, "test")
                ));
            }
        }
        self.rehearsal.add_turns(&trial);
        saved_rehearsal::save(self.context, &self.rehearsal)?;
        Ok(Some(trial))
    }

    /// Takes a quiet run of the whole suite as the rehearsal.
    pub fn adopt(&mut self, trial: &Trial) -> Result<(), Failure> {
        self.rehearsal = Rehearsal::of(trial, self.subject());
        self.rehearsal.copyable = self.copies.copyable();
        self.rehearsal.isolation = SuiteIsolation::of(trial, &SuiteIsolation::default(), self.circumstances());
        saved_rehearsal::save(self.context, &self.rehearsal)
    }

    /// Uses the saved rehearsal if it is of this command and these servers, or else rehearses.
    pub async fn recall_or_rehearse(&mut self) -> Result<Option<Trial>, Failure> {
        if self.recall().is_none() {
            let trial = self.rehearse().await?;
            if self.context.settings.scenarios.first().is_some_and(|scenario| scenario.is_timing()) {
                self.rehearse_in_turns(&trial, |_| true).await?;
            }
            return Ok(Some(trial));
        }
        self.check_column_rules().await.map(|()| None)
    }

    /// Takes up the saved rehearsal, if it is of this command and these servers, and has its values.
    pub fn recall(&mut self) -> Option<()> {
        self.take_up(saved_rehearsal::load(self.context).filter(|saved| !saved.lacks_values))
    }

    /// The same with or without values, for a caller that goes on to rehearse the tests that it will judge.
    pub fn recall_to_extend(&mut self) -> Option<()> {
        self.take_up(saved_rehearsal::load(self.context))
    }

    fn take_up(&mut self, saved: Option<Rehearsal>) -> Option<()> {
        let path = self.context.out.file(out_dir::REHEARSAL);
        let subject = self.subject()?;
        self.rehearsal = saved.filter(|saved| saved.is_of(&subject) && self.copies.recall(&saved.copyable))?;
        progress::line("rehearsal", &format!("from {}; delete that file to rehearse anew", path.display()));
        Some(())
    }

    /// Rehearses the tests in `again` and any new ones on copies, and brings the recalled rehearsal up to date. `None` if
    /// it takes the whole suite: there is no copy, or the tests fail, perhaps for lack of the others.
    ///
    /// The command's exit code may be overlooked only if all the `expected` tests have run.
    pub async fn rehearse_part(
        &mut self,
        again: &BTreeSet<String>,
        expected: &BTreeSet<String>,
    ) -> Result<Option<Trial>, Failure> {
        self.begin_later_runs_on_kafka().await;
        let is_contained = self.copies.needs_a_rehearsal();
        if is_contained && !self.isolate_part().await? {
            return Ok(None);
        }
        let forgotten = Some(again.iter().cloned().collect());
        let plan = Plan { exclusion: self.rehearsal.leaves_apart_from(again), forgotten, ..Plan::plain("rehearsal") };
        let is_part = !plan.exclusion.is_empty();
        let mut trial = self.run_rehearsal(plan).await?;
        if is_part && !trial.succeeded && expected.is_subset(&trial.followed) {
            trial.overlook_exit_code();
            let note = "The command failed with only some of its tests, though none of those did. That does not count.";
            self.context.totals.warnings.extend(trial.succeeded.then(|| note.into()));
        }
        if !trial.succeeded || !trial.journal.hindered.is_empty() || self.copies.is_in_place_unasked() {
            return Ok(None);
        }
        self.rehearsal.extend(&trial, again);
        let whole = &self.rehearsal.isolation;
        self.rehearsal.isolation = SuiteIsolation::of(&trial, whole, self.circumstances()).with_habits_of(whole);
        saved_rehearsal::save(self.context, &self.rehearsal)?;
        self.check_column_rules().await.map(|()| Some(trial))
    }

    fn circumstances(&self) -> Circumstances {
        let tries_siblings = self.context.settings.scenarios.contains(&ScenarioId::SIBLINGS) && self.may_have_copies();
        Circumstances {
            has_outside_session: self.rehearsal.has_outside_session(),
            tries_siblings,
            clean_start: self.clean_start(),
        }
    }

    /// What the suite isolates, unless the user wants that tried too.
    pub fn isolated(&self) -> Option<&SuiteIsolation> {
        (self.context.settings.neighbours != Neighbours::Anyone).then_some(&self.rehearsal.isolation)
    }

    /// The scenarios of each pass that has work. One that meets only isolated tables still shows that they survive a run.
    pub fn passes(&self) -> Vec<Vec<ScenarioId>> {
        self.rehearsal.passes(&self.context.settings.scenarios, &self.context.settings.rules)
    }

    async fn run_rehearsal(&mut self, plan: Plan) -> Result<Trial, Failure> {
        let trial = self.run(plan).await?;
        // If an earlier rehearsal was not enough, this one is still the run that later ones are compared with.
        self.context.totals.later_leaks = None;
        Ok(trial)
    }

    /// A rule for a column that none of its tables has would do nothing. Tables may exist only after the rehearsal.
    async fn check_column_rules(&self) -> Result<(), Failure> {
        let rules: Vec<_> = self.context.settings.rules.tables.iter().filter(|it| !it.columns.is_empty()).collect();
        let mut tables = vec![];
        for server in self.proxies.own().into_iter().flat_map(Servers::postgres).filter(|_| !rules.is_empty()) {
            let model = self.rehearsal.models.postgres.get(&server.state.server.id);
            for database in model.into_iter().flat_map(|model| model.standing_databases()) {
                tables.extend(server.state.columns(database).await.unwrap_or_default());
            }
        }
        for rule in rules {
            let covered = tables.iter().filter(|(table, _)| rule.covers(table)).flat_map(|(_, columns)| columns);
            let known = Vec::from_iter(BTreeSet::from_iter(covered.map(String::as_str)));
            if let Some(name) = rule.columns.keys().find(|name| !known.is_empty() && !known.contains(&name.as_str())) {
                return Err(Failure::Usage(format!(
                    "in the [[table]] named {}: {}",
                    rule.name,
                    unknown("column", name, &known)
                )));
            }
        }
        Ok(())
    }

    fn subject(&self) -> Option<Subject> {
        let masked = |texts: &[String]| texts.iter().map(|text| self.context.secrets.mask(text)).collect();
        Some(Subject {
            release: env!("CARGO_PKG_VERSION").into(),
            command: self.context.secrets.mask_command(&self.context.settings.command),
            reset: self.context.settings.reset.as_deref().map(|script| self.context.secrets.mask(script)),
            directory: std::env::current_dir().ok()?,
            servers: masked(self.proxies.topology.identity.as_ref()?),
        })
    }
}
