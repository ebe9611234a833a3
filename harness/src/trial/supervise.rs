//! Watches the suite's command until it ends, runs out of time or is interrupted.

use std::time::{Duration, Instant};

use cotenant_scenarios::ActiveRun;
use nix::sys::signal::Signal;

use super::Plan;
use super::rehearsal::Rehearsal;
use crate::runner::{Results, TestEvents, TestResult};
use crate::servers::isolation::Copies;
use crate::support::error::Failure;
use crate::support::host_sampler::{Sample, Sampler};
use crate::support::interrupt::Interrupt;
use crate::support::process::{Launch, Process};
use crate::support::progress::{self, Step};
use crate::support::text::count;

const TICK: Duration = Duration::from_millis(10);
/// For how long tests that have failed may be silent, before cotenant looks whether they are stuck.
const PATIENCE_AFTER_FAILURE: Duration = Duration::from_millis(100);

pub struct Supervisor<'a> {
    pub plan: &'a Plan,
    pub events: &'a TestEvents,
    pub pass: &'a ActiveRun,
    pub rehearsal: &'a Rehearsal,
    /// The user's `--timeout`, which replaces the timeouts that come from the rehearsal.
    pub timeout: Option<Duration>,
    pub copies: &'a Copies,
    pub interrupt: &'a Interrupt,
    /// Other jobs write to the terminal meanwhile.
    pub is_one_of_several: bool,
}

pub struct Ending {
    pub results: Results,
    /// How the command failed, if it did.
    pub failure: Option<String>,
    pub was_stopped: bool,
    pub tail: String,
    pub samples: Vec<Sample>,
}

struct Overdue {
    tests: Vec<String>,
    limit: Duration,
}

impl Supervisor<'_> {
    pub async fn run_to_end(&self, launch: Launch<'_>) -> Result<Ending, Failure> {
        let mut sampler = self.plan.samples.then(|| Sampler::start(launch.environment));
        let mut process = launch.start()?;
        let pid = process.id();
        let ended = tokio::select! {
            biased;
            reason = self.interrupt.arrived() => {
                progress::line("stopping", "the tests, then taking back any foreign rows");
                let signal = if let Failure::Interrupted(number) = reason { Signal::try_from(i32::from(number)).ok() } else { None };
                self.stop(&mut process, signal.unwrap_or(Signal::SIGINT)).await;
                process.finish().await?;
                return Err(reason);
            }
            status = process.exited() => Ok(status?),
            overdue = self.watch(&mut sampler, pid) => Err(overdue),
        };
        let samples = sampler.map(Sampler::finish).unwrap_or_default();
        match ended {
            Ok(status) => {
                // `TestEvents` may be holding the command's output open.
                self.events.poll();
                let tail = process.finish().await?;
                self.events.poll();
                let failure = (!status.success()).then(|| {
                    format!("{} ({status})", crate::support::text::last_lines(&tail, 1).trim_start_matches([' ', '|']))
                        .trim()
                        .into()
                });
                Ok(Ending { results: self.events.results(), failure, was_stopped: false, tail, samples })
            }
            Err(Overdue { tests, limit }) => {
                // What the runner says from here on is about being stopped.
                let mut results = self.events.results();
                let mut failures = self.events.unfinished_failures();
                self.stop(&mut process, Signal::SIGINT).await;
                let message = format!("it was stopped after {:.1}s without finishing", limit.as_secs_f64());
                for test in tests {
                    // It may have failed an assertion, and then hung in its teardown.
                    let failure = failures.remove(&test).unwrap_or_else(|| TestResult::failed(message.clone()));
                    results.insert(test, TestResult { duration: limit, ..failure });
                }
                Ok(Ending {
                    results,
                    failure: Some(message),
                    was_stopped: true,
                    tail: process.finish().await?,
                    samples,
                })
            }
        }
    }

    async fn stop(&self, process: &mut Process<'_>, signal: Signal) {
        let listen = async {
            loop {
                self.events.poll();
                tokio::time::sleep(TICK).await;
            }
        };
        tokio::select! {
            () = process.stop(signal) => {}
            () = listen => {}
        }
    }

    /// Reads test events and shows progress. Returns only when a timeout is exceeded.
    async fn watch(&self, sampler: &mut Option<Sampler>, pid: i32) -> Overdue {
        let step = (!self.plan.live).then(|| Step::start(&self.plan.label, "", !self.is_one_of_several));
        let started = Instant::now();
        let expected = self.plan.selection.as_ref().unwrap_or(&self.rehearsal.order);
        let expected = if self.plan.exclusion.is_empty() { &expected[..] } else { &[] };
        let mut quiet_since = (Default::default(), Instant::now());
        let mut patience = PATIENCE_AFTER_FAILURE;
        loop {
            self.events.poll();
            sampler.iter_mut().for_each(|sampler| sampler.tick(pid));
            let running = self.events.running();
            let finished = self.events.finished();
            let signs_of_life = (finished, self.pass.journal.lock().traffic);
            if signs_of_life != quiet_since.0 || self.events.has_undecided() {
                quiet_since = (signs_of_life, Instant::now());
                patience = PATIENCE_AFTER_FAILURE;
            }
            // A failed test skips its rollback, and its clean-up may then wait for ever for a lock of its own.
            if !running.is_empty() && !self.plan.scenarios.is_empty() && quiet_since.1.elapsed() > patience {
                self.copies.end_blockers().await;
                patience *= 2;
            }
            if let Some(step) = &step {
                step.update(&match running.first() {
                    None if signs_of_life == (0, 0) => {
                        "the command is building or starting up, and has begun no test".into()
                    }
                    first => format!(
                        "{}  {}",
                        how_far(finished, expected.len(), started.elapsed()),
                        first.map_or("", |it| &it.0)
                    ),
                });
            }
            let lingering = || self.lingering(expected, quiet_since.1.elapsed());
            if let Some(overdue) = self.overdue(started.elapsed(), running).or_else(lingering) {
                return overdue;
            }
            tokio::time::sleep(TICK).await;
        }
    }

    /// A failed test can leave a thread behind, which keeps its runner alive after the last result.
    fn lingering(&self, expected: &[String], quiet_for: Duration) -> Option<Overdue> {
        let quiet_for = quiet_for.saturating_sub(self.pass.journal.lock().held);
        let limit = self.rehearsal.exit_timeout().filter(|limit| quiet_for > *limit && self.timeout.is_none())?;
        let results = self.events.results();
        let is_complete = !expected.is_empty() && expected.iter().all(|test| results.contains_key(test));
        (is_complete && results.values().any(TestResult::has_failed)).then_some(Overdue { tests: vec![], limit })
    }

    fn overdue(&self, elapsed: Duration, running: Vec<(String, Duration)>) -> Option<Overdue> {
        let held = self.pass.journal.lock().held;
        let exceeded =
            |limit: Option<Duration>, spent: Duration| limit.filter(|limit| spent.saturating_sub(held) > *limit);
        let run_timeout = self
            .rehearsal
            .run_timeout()
            .map(|limit| if self.plan.one_at_a_time { limit + self.rehearsal.in_turns() } else { limit });
        if let Some(limit) = exceeded(self.timeout.or(run_timeout), elapsed) {
            return Some(Overdue { tests: running.into_iter().map(|(test, _)| test).collect(), limit });
        }
        if self.timeout.is_some() {
            return None;
        }
        running.into_iter().find_map(|(test, spent)| {
            Some(Overdue { limit: exceeded(self.rehearsal.test_timeout(&test), spent)?, tests: vec![test] })
        })
    }
}

/// `expected` is 0 if it is not known.
fn how_far(finished: usize, expected: usize, elapsed: Duration) -> String {
    if !(1..expected).contains(&finished) {
        return format!("{} done", count(finished, "test"));
    }
    let left = elapsed.mul_f64((expected - finished) as f64 / finished as f64);
    format!("{finished} of {expected} tests done, about {} s left", left.as_secs() + 1)
}
