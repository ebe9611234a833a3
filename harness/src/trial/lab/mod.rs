//! The [`Lab`] runs the suite. It owns the proxies and the copies for as long as a command lasts.

mod isolation;
mod jobs;
mod kafka;
mod noticing;
mod ordered;
mod rehearse;
mod run;
mod scripts;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use cotenant_scenarios::Resource;

use super::context::Context;
use super::rehearsal::Rehearsal;
use super::{Conditions, Plan, Trial, TrialRunner};
use crate::report::accepted::Accepted;
use crate::report::{self, Isolation};
use crate::runner::Outcome;
use crate::runner::known_failure::KnownFailure;
use crate::servers::isolation::{Copies, Obstacle};
use crate::servers::proxies::Proxies;
use crate::servers::{Routing, Servers};
use crate::settings::Settings;
use crate::support::error::Failure;
use crate::support::progress;
use crate::support::scratch_dir::ScratchDir;
use crate::support::secrets::Secrets;
use crate::support::text::count;
use isolation::IsolationState;

/// The one test that is to be made to fail.
#[derive(Clone)]
pub struct Reproduction {
    pub test: String,
    /// If given, the only failure that counts.
    pub failure: Option<KnownFailure>,
}

pub struct Lab<'a> {
    pub context: &'a mut Context,
    pub proxies: Proxies,
    /// The variables that named a server and now name its proxy.
    pub rewritten: Vec<String>,
    pub rehearsal: Rehearsal,
    /// By test, the resources whose findings are accepted, while the test is tried for others.
    pub past_findings: BTreeMap<String, BTreeSet<Resource>>,
    /// See [`Conditions::are_tests_flaky`].
    pub are_tests_flaky: bool,
    /// The tests that failed the rehearsal, and have since passed a run with no foreign data.
    pub recovered: BTreeSet<String>,
    /// See [`Conditions::accepted`].
    pub accepted: Arc<Accepted>,
    /// Only `reproduce` has one.
    pub reproduction: Option<Reproduction>,
    copies: Copies,
    isolation: IsolationState,
    scratch_dir: ScratchDir,
    /// Its number, if it is one of several that work side by side.
    job: Option<usize>,
}

impl<'a> Lab<'a> {
    /// Opens a lab for `work`, and drops its copies however that ends.
    pub async fn with<T>(
        context: &'a mut Context,
        work: impl AsyncFnOnce(&mut Lab<'a>) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let mut lab = Self::open(context).await?;
        let result = work(&mut lab).await;
        let closing = Instant::now();
        lab.end_isolation().await;
        lab.context.totals.time.cleanup_s += closing.elapsed().as_secs_f64();
        result
    }

    /// Opens the proxies, cleans up after an earlier cotenant, and runs `--setup`. No test starts unless this succeeds.
    async fn open(context: &'a mut Context) -> Result<Self, Failure> {
        let started = Instant::now();
        find_program(&context.settings)?;
        context.out.remove_directories();
        let scratch_dir = ScratchDir::start("KILL")?;
        let Context { settings, out, secrets, totals, interrupt } = &mut *context;
        let proxies = interrupt.guard(Proxies::open(settings, secrets, out.ledger()?, scratch_dir.directory())).await?;
        let daemons = proxies.own().into_iter().flat_map(Servers::daemons);
        out.note_directories(daemons.map(|(_, daemon)| daemon.directory()).chain([scratch_dir.directory()]));
        totals.servers.clone_from(&proxies.topology.servers);
        for server in totals.servers.iter_mut().take(proxies.topology.postgres.len()) {
            let reason = if settings.in_place { Obstacle::Asked } else { Obstacle::NoLaterRun };
            server.isolation = Some(Isolation::InPlace);
            server.isolation_reason = Some(reason.to_string());
        }
        let (_, rewritten) = proxies.environment(&settings.environment, Routing::ThroughProxy);
        if !rewritten.is_empty() && !settings.command.is_empty() {
            progress::line("rewrote", &rewritten.join(", "));
        }
        if let Some(servers) = proxies.own() {
            totals.foreign_rows = servers.sweep().await;
        }
        if totals.foreign_rows.inserted + totals.foreign_rows.derived > 0
            && (settings.is_standing || !settings.command.is_empty())
        {
            progress::line("cleaned", &format!("after an earlier cotenant: {}", report::receipt(&totals.foreign_rows)));
        }
        let mut copies = Copies::new(proxies.own(), settings, out.copy_list()?);
        // Only `clean` has no command, and it looks after the whole server.
        copies.list_orphans(settings.command.is_empty() && !settings.is_standing).await?;
        let (dropped, left) = copies.drop_all().await;
        totals.foreign_rows.left_behind.extend(left);
        if dropped > 0 {
            progress::line("dropped", &format!("{} that an earlier cotenant had left", count(dropped, "database")));
        }
        let rehearsal = Rehearsal::default();
        let isolation = IsolationState::default();
        let mut lab = Self {
            context,
            proxies,
            rewritten,
            rehearsal,
            past_findings: BTreeMap::new(),
            are_tests_flaky: false,
            recovered: BTreeSet::new(),
            accepted: Arc::default(),
            reproduction: None,
            copies,
            isolation,
            scratch_dir,
            job: None,
        };
        if let Some(script) = &lab.context.settings.setup {
            lab.script("setup", script, 0, Routing::Direct).await?;
            if !lab.context.settings.is_standing {
                lab.copies.keep_as_set_up().await?;
            }
        }
        lab.context.totals.time.startup_s += started.elapsed().as_secs_f64();
        Ok(lab)
    }
}

/// Saves the logs of the throwaway servers before they are removed.
impl Drop for Lab<'_> {
    fn drop(&mut self) {
        for (kind, daemon) in self.proxies.own().into_iter().flat_map(Servers::daemons) {
            let _ = std::fs::write(self.context.out.log(0, kind), self.context.secrets.mask(&daemon.log()));
        }
    }
}

impl TrialRunner for Lab<'_> {
    async fn run(&mut self, plan: Plan) -> Result<Trial, Failure> {
        let adds_nothing = !plan.scenarios.iter().any(|scenario| scenario.adds_data());
        let trial = if plan.after.is_empty() { self.prepare_and_run(plan).await } else { self.run_after(plan).await };
        if let Some(trial) = trial.as_ref().ok().filter(|_| adds_nothing && self.rehearsal.has_run()) {
            self.recovered
                .extend(trial.tests(Outcome::Passed).filter(|test| !self.rehearsal.has_passed(test)).cloned());
        }
        self.context.totals.cut_short = trial.as_ref().err().filter(|failure| failure.cuts_short()).cloned();
        trial
    }

    fn conditions(&self) -> Conditions {
        Conditions {
            has_budget: self.context.settings.scope.budget.is_some(),
            are_tests_flaky: self.are_tests_flaky,
            // A test that is being tried past its accepted findings would be taken for one of them again.
            accepted: if self.past_findings.is_empty() { self.accepted.clone() } else { Arc::default() },
        }
    }
}

impl Lab<'_> {
    async fn prepare_later_run(&mut self, plan: &Plan) -> Result<(), Failure> {
        self.copies.prepare_later_run().await?;
        self.hide_earlier_records(plan.is_unrehearsed && self.clean_start().hides_records);
        if plan.is_unrehearsed {
            self.copies.lead_to_unrehearsed().await?;
        }
        Ok(())
    }

    async fn prepare_and_run(&mut self, plan: Plan) -> Result<Trial, Failure> {
        let interrupt = self.context.interrupt.clone();
        let preparing = Instant::now();
        let is_plain = plan.is_plain && !self.isolation.is_settled;
        let prepared = async {
            if !is_plain {
                self.isolate().await?;
                return self.prepare_later_run(&plan).await;
            }
            self.hide_earlier_records(false);
            self.copies.before_plain_run().await?;
            self.copies.prepare_run().await
        };
        interrupt.guard(prepared).await?;
        self.context.totals.time.startup_s += preparing.elapsed().as_secs_f64();
        let known = self.context.totals.warnings.clone();
        let mut trial = self.run_once(plan.clone()).await?;
        if is_plain {
            self.copies.after_plain_run(&trial.models).await?;
            return Ok(trial);
        }
        while self.copies_more().await? || self.gives_up_copies(&plan, &trial).await? {
            // What this run was refused, the next one gets.
            self.context.totals.warnings.retain(|note| known.contains(note) || !trial.journal.notes.contains(note));
            interrupt.guard(self.prepare_later_run(&plan)).await?;
            trial = self.run_once(plan.clone()).await?;
        }
        self.note_later_run(&mut trial);
        Ok(trial)
    }
}

pub fn find_program(settings: &Settings) -> Result<(), Failure> {
    if let Some(program) = settings.command.first() {
        let found =
            which::which_in(program, settings.environment.get("PATH"), ".").is_ok() || which::which(program).is_ok();
        if !found {
            return Err(Failure::Blocked(format!(
                "command not found, or not executable: `{program}`. Check its path, and that it is installed"
            )));
        }
    }
    Ok(())
}

pub fn name_of_command(settings: &Settings, secrets: &Secrets) -> String {
    secrets.mask(&crate::support::text::command_line(&settings.command))
}
