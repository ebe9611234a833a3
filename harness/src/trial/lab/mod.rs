//! Where runs happen. It owns the servers and the output directory, and sees each run through from
//! the reset command to the removal of the last foreign row.

mod isolation;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use cotenant_scenarios::internal::ActivePass;
use cotenant_scenarios::{Journal, Pass, Progress, Span, TestTracker};

use super::context::Context;
use super::rehearsal::{Rehearsal, Subject};
use super::supervise::{Ending, Supervisor};
use super::{Plan, Trial, TrialRunner, out_dir, retry_flags};
use crate::report::{self, Isolation, RunRecord};
use crate::runner::{self, JunitFiles, Outcome};
use crate::servers::isolation::{Copies, Obstacle};
use crate::servers::proxies::Proxies;
use crate::servers::{Routing, Servers};
use crate::settings::Settings;
use crate::support::error::Failure;
use crate::support::process::Launch;
use crate::support::progress::{self, Step};
use crate::support::scratch_dir::ScratchDir;
use crate::support::secrets::Secrets;
use crate::support::text::count;
use isolation::IsolationState;

pub struct Lab<'a> {
    pub context: &'a mut Context,
    pub proxies: Proxies,
    /// The variables that named a server and now name its proxy.
    pub rewritten: Vec<String>,
    pub rehearsal: Rehearsal,
    copies: Copies,
    isolation: IsolationState,
    scratch_dir: ScratchDir,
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

    /// The preflight. No test starts unless it passes.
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
            (server.isolation, server.isolation_reason) = (Some(Isolation::InPlace), Some(reason.to_string()));
        }
        let (_, rewritten) = proxies.environment(&settings.environment, Routing::ThroughProxy);
        if !rewritten.is_empty() && !settings.command.is_empty() {
            progress::line("rewrote", &rewritten.join(", "));
        }
        if let Some(servers) = proxies.own() {
            totals.receipt = servers.sweep().await;
        }
        if totals.receipt.inserted + totals.receipt.derived > 0
            && (settings.is_standing || !settings.command.is_empty())
        {
            progress::line("cleaned", &format!("after an earlier cotenant: {}", report::receipt(&totals.receipt)));
        }
        let mut copies = Copies::new(proxies.own(), settings, out.copy_list()?);
        let (dropped, left) = copies.drop_all().await;
        totals.receipt.left_behind.extend(left);
        if dropped > 0 {
            progress::line("dropped", &format!("{} that an earlier cotenant had left", count(dropped, "database")));
        }
        let (rehearsal, isolation) = (Rehearsal::default(), IsolationState::default());
        let mut lab = Self { context, proxies, rewritten, rehearsal, copies, isolation, scratch_dir };
        if let Some(script) = &lab.context.settings.setup {
            lab.script("setup", script, 0, Routing::Direct).await?;
            if !lab.context.settings.is_standing {
                lab.copies.keep_as_set_up().await?;
            }
        }
        lab.context.totals.time.startup_s += started.elapsed().as_secs_f64();
        Ok(lab)
    }

    pub async fn rehearse(&mut self) -> Result<Trial, Failure> {
        let trial = self.run(Plan::plain("rehearsal")).await?;
        self.adopt(&trial)?;
        let Context { settings, totals, .. } = &mut *self.context;
        totals.warnings.extend(retry_flags::of_flags(&settings.command, &settings.environment, &trial));
        let tables: Vec<_> =
            self.rehearsal.models.postgres.values().flat_map(|model| model.standing_tables()).collect();
        let unused = settings.rules.tables.iter().filter(|rule| !tables.iter().any(|table| rule.covers(table)));
        totals.warnings.extend(
            unused.map(|rule| format!("The [[table]] named {} matches no table that outlives a run.", rule.name)),
        );
        Ok(trial)
    }

    /// Takes a quiet run of the whole suite as the rehearsal.
    pub fn adopt(&mut self, trial: &Trial) -> Result<(), Failure> {
        self.rehearsal = Rehearsal::of(trial, self.subject());
        self.rehearsal.copyable = self.copies.copyable();
        self.context.out.save(out_dir::REHEARSAL, &self.rehearsal, &self.context.secrets)
    }

    /// Uses the saved rehearsal if it is of this command and these servers, or else rehearses.
    pub async fn recall_or_rehearse(&mut self) -> Result<Option<Trial>, Failure> {
        let path = self.context.out.file(out_dir::REHEARSAL);
        let saved = crate::support::files::load::<Rehearsal>(&path)
            .ok()
            .filter(|saved| self.subject().is_some_and(|subject| saved.is_of(&subject)))
            .filter(|saved| self.copies.recall(&saved.copyable));
        let Some(saved) = saved else { return self.rehearse().await.map(Some) };
        progress::line("rehearsal", &format!("from {}; delete that file to rehearse anew", path.display()));
        self.rehearsal = saved;
        Ok(None)
    }

    fn subject(&self) -> Option<Subject> {
        let masked = |texts: &[String]| texts.iter().map(|text| self.context.secrets.mask(text)).collect();
        Some(Subject {
            release: env!("CARGO_PKG_VERSION").into(),
            command: masked(&self.context.settings.command),
            reset: self.context.settings.reset.as_deref().map(|script| self.context.secrets.mask(script)),
            directory: std::env::current_dir().ok()?,
            servers: masked(self.proxies.topology.identity.as_ref()?),
        })
    }

    /// Where the run may be on a copy, the command has to be led there, and watched as the suite is.
    async fn reset(&mut self, number: usize) -> Result<(), Failure> {
        let Some(script) = self.context.settings.reset.clone() else { return Ok(()) };
        let is_led = if self.isolation.is_settled { self.copies.redirects() } else { self.copies.may_redirect() };
        self.proxies.own().inspect(|servers| servers.disconnect());
        if let Some(servers) = self.proxies.own().filter(|_| is_led) {
            match servers.routing_only(self.script("reset", &script, number, Routing::ThroughPostgresProxy)).await {
                Err(Failure::Blocked(_)) if self.copies.redirects() => {
                    self.go_on_in_place(Obstacle::ResetFails).await?
                }
                result => return result,
            }
        }
        self.script("reset", &script, number, Routing::Direct).await
    }

    /// Runs the shell command of the option `name`.
    async fn script(&self, name: &str, script: &str, number: usize, routing: Routing) -> Result<(), Failure> {
        let Context { settings, out, secrets, interrupt, .. } = &*self.context;
        let (command, log) =
            (self.proxies.captured(&["/bin/sh".into(), "-c".into(), script.into()], routing), out.log(number, name));
        let (environment, _) = self.proxies.environment(&settings.environment, routing);
        let _step = Step::start(name, "", true);
        let mut process = Launch {
            command: &command,
            environment: &environment,
            log: &log,
            live: false,
            secrets,
            scratch_dir: &self.scratch_dir,
        }
        .start()?;
        let status = interrupt.guard(process.exited()).await;
        let tail = process.finish().await?;
        match status? {
            status if status.success() => Ok(()),
            status => Err(Failure::Blocked(format!(
                "the --{name} command failed ({status}):\n{}",
                crate::support::text::last_lines(&tail, 8)
            ))),
        }
    }
}

/// What throwaway servers logged is saved before they go.
impl Drop for Lab<'_> {
    fn drop(&mut self) {
        for (kind, daemon) in self.proxies.own().into_iter().flat_map(Servers::daemons) {
            let _ = std::fs::write(self.context.out.log(0, kind), self.context.secrets.mask(&daemon.log()));
        }
    }
}

impl TrialRunner for Lab<'_> {
    async fn run(&mut self, plan: Plan) -> Result<Trial, Failure> {
        let (interrupt, preparing) = (self.context.interrupt.clone(), Instant::now());
        let is_plain = plan.is_plain && !self.isolation.is_settled;
        let prepared = async {
            if is_plain {
                self.copies.before_plain_run().await?
            } else {
                self.isolate().await?
            }
            self.copies.prepare_run().await
        };
        interrupt.guard(prepared).await?;
        self.context.totals.time.startup_s += preparing.elapsed().as_secs_f64();
        let trial = self.run_once(plan.clone()).await?;
        if is_plain {
            self.copies.after_plain_run(&trial.models).await?;
        } else if self.gives_up_copies(&plan, &trial).await? {
            self.copies.prepare_run().await?;
            return self.run_once(plan).await;
        }
        Ok(trial)
    }
}

impl Lab<'_> {
    /// On whichever databases the proxies lead to.
    async fn run_once(&mut self, plan: Plan) -> Result<Trial, Failure> {
        self.context.interrupt.check()?;
        let number = self.context.totals.runs.len() + 1;
        let preparing = Instant::now();
        self.reset(number).await?;

        let Context { settings, out, secrets, totals, interrupt } = &mut *self.context;
        let (mut command, mut environment) =
            (settings.command.clone(), self.proxies.environment(&settings.environment, Routing::ThroughProxy).0);
        let events =
            runner::hook(&mut command, &mut environment, self.scratch_dir.directory(), plan.selection.as_deref())?;
        let junit = JunitFiles::before_run(settings.junit.as_deref(), &command);
        let pass = pass_of(&plan, number, settings, &self.rehearsal, events.clone());
        let pass = ActivePass::new(Arc::new(pass), plan.scenarios.clone());
        let command = self.proxies.captured(&command, Routing::ThroughProxy);
        let mut active_pass = self.proxies.begin(&pass, &self.rehearsal.models).await?;

        let (log, started) = (out.log(number, &plan.label), Instant::now());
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
            interrupt,
        };
        let ending = supervisor.see_through(launch).await;
        let duration = started.elapsed();
        active_pass.end().await;

        let mut journal = std::mem::take(&mut *pass.journal.lock());
        journal.timeline.close(|test| events.progress(test).ended.unwrap_or(started + duration));
        totals.add(
            &journal,
            !plan.scenarios.is_empty(),
            RunRecord { label: plan.label.clone(), seconds: duration.as_secs_f64(), log },
        );
        totals.time.add_run(started - preparing, duration, journal.held, started.elapsed() - duration);
        let Ending { mut results, failure, tail, samples } = ending?;
        if let Some(fault) = journal.faults.first() {
            return Err(Failure::Blocked(format!("{fault}. The results of this run mean nothing")));
        }
        let (models, usage_report) = active_pass.observations().await?;
        // A suite that passes may well have restarted the server itself.
        if let Some(outage) = usage_report.outage.as_ref().filter(|_| failure.is_some()) {
            return Err(Failure::Blocked(format!(
                "{outage} while the tests ran. The results of this run mean nothing"
            )));
        }
        if number == 2 {
            totals.later_leaks = Some(usage_report.leaks.clone());
        }
        let span = |test: &str| {
            let Progress { started: start, ended, .. } = events.progress(test);
            (test.to_string(), Span { start: start.unwrap_or(started), end: ended.unwrap_or(started + duration) })
        };
        let spans = results.keys().map(String::as_str).chain([""]).map(span).collect();

        let (mut followed, mut problem) = (results.keys().cloned().collect(), None);
        if let Some(junit) = junit.filter(|_| results.is_empty() && plan.selection.is_none()) {
            followed = Default::default();
            results = junit.results().unwrap_or_else(|reason| {
                problem = Some(reason);
                BTreeMap::new()
            });
        }
        let succeeded = failure.is_none();
        if plan.selection.is_none() {
            let is_container = !results.is_empty() || events.was_heard();
            let unexplained = failure.filter(|_| !results.values().any(runner::TestResult::has_failed));
            let whole = unexplained.map(runner::TestResult::failed).unwrap_or_default();
            results.insert(name_of_command(settings, secrets), runner::TestResult { is_container, duration, ..whole });
        }
        let trial = Trial {
            results,
            followed,
            succeeded,
            problem,
            duration,
            cut_short: cut_short(&journal, &self.rehearsal),
            spans,
            samples,
            journal,
            usage_report,
            models,
            tail,
        };
        totals.warnings.extend(retry_flags::of_results(&trial).filter(|_| plan.selection.is_none()));
        progress::line(&plan.label, &secrets.mask(&summary(&plan, &trial)));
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

/// `number` counts the runs of this command.
fn pass_of(
    plan: &Plan,
    number: usize,
    settings: &Settings,
    rehearsal: &Rehearsal,
    witness: Arc<dyn TestTracker>,
) -> Pass {
    Pass {
        seed: settings.seed,
        scenarios: vec![],
        focus: plan.focus.clone(),
        only_statement: plan.only_statement.clone(),
        only_gate: plan.only_gate.clone(),
        // The second run shows which of the first one's leaks recur.
        counts_rows: number <= 2 || (plan.scenarios.is_empty() && plan.selection.is_none()),
        delay: plan.delay.or(settings.delay),
        schedule: rehearsal.schedule.clone(),
        rules: settings.rules.clone(),
        witness,
        journal: Default::default(),
    }
}

fn cut_short(journal: &Journal, rehearsal: &Rehearsal) -> Vec<(String, Vec<String>)> {
    journal.timeline.polls_cut_short(&rehearsal.schedule).map(|(test, tables)| (test.into(), tables.into())).collect()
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
    parts.push(if plan.scenarios.is_empty() {
        count(trial.journal.traffic, "request")
    } else {
        count(trial.journal.injection_count(), "injection")
    });
    format!("{} in {:.1}s", parts.join(", "), trial.duration.as_secs_f64())
}
