//! One request that is held around a test's sleep. `SleepHolds` decides for how long.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::stall::TICK;
use crate::pass::sleep_holds::SleepHolds;
use crate::pass::sleeps::Request;
use crate::pass::timeline::{Gate, Kind};
use crate::pass::{ActivePass, Experiment, Held, Injection, Relevance, Resource, Tests, TraceEvent, TraceEventKind};

/// A hold in progress. Dropping it records the release.
pub struct SleepHold {
    pass: Arc<ActivePass>,
    test: String,
    ticket: u64,
    resource: Resource,
    since: Instant,
    /// It is below the usual client's timeout for this request.
    limit: Duration,
}

impl SleepHold {
    /// Records the request in a quiet run, and otherwise starts to hold it if a sleep calls for that. `describe` gives
    /// its resource, and the words for it in a finding.
    pub fn begin(
        pass: &Arc<ActivePass>,
        tests: &Tests,
        request: Request,
        limit: Duration,
        describe: impl FnOnce() -> (Resource, String),
    ) -> Option<Self> {
        let [test] = &tests[..] else { return None };
        if pass.is_quiet() {
            pass.journal.lock().timeline.add_request(test, request);
            return None;
        }
        let scenario = pass.holder_of(Held::Deliveries)?;
        if !pass.follows_sleeps_of(test) || pass.witness.progress(test).ended.is_some() {
            return None;
        }
        let (resource, what) = describe();
        read_events(pass, test);
        let since = Instant::now();
        let ticket = with_holds(pass, test, |holds| {
            pass.is_in_focus(&resource).then(|| holds.request(request, &resource, since)).flatten()
        })?;
        tracing::debug!(test, %resource, rule = "SleepHolds::request", "holding a request around a sleep");
        let injection = Injection::one(scenario, &what, Relevance::UnkeyedRead);
        pass.journal.lock().add_injection(tests, resource.clone(), injection);
        Some(Self { pass: pass.clone(), test: test.clone(), ticket, resource, since, limit })
    }

    /// Notes whether the server is working for a connection, in which case a test that waits for it is not idle.
    pub fn set_in_flight(pass: &ActivePass, tests: &Tests, connection: u64, is_in_flight: bool) {
        if let [test] = &tests[..]
            && pass.follows_sleeps_of(test)
        {
            with_holds(pass, test, |holds| holds.set_in_flight(connection, is_in_flight.then(Instant::now)));
        }
    }

    pub fn is_over(&self) -> bool {
        let Self { pass, test, .. } = self;
        pass.journal.lock().count_as_held(self.since);
        read_events(pass, test);
        if self.since.elapsed() >= self.limit || pass.witness.progress(test).ended.is_some() {
            return true;
        }
        // All of a test's holds share one look at its process.
        if with_holds(pass, test, |holds| holds.last_tick.is_none_or(|last| last.elapsed() >= TICK)) {
            let activity = pass.witness.activity(test);
            with_holds(pass, test, |holds| holds.tick(Instant::now(), activity));
        }
        !with_holds(pass, test, |holds| holds.is_held(self.ticket, Instant::now()))
    }

    pub async fn run(self) {
        while !self.is_over() {
            tokio::time::sleep(TICK).await;
        }
    }
}

impl Drop for SleepHold {
    fn drop(&mut self) {
        // A test may cancel the request in the moment that it wakes.
        read_events(&self.pass, &self.test);
        with_holds(&self.pass, &self.test, |holds| holds.forget(self.ticket, Instant::now()));
        let tests = [self.test.clone()].into();
        let text = format!("held {}", self.resource).into();
        self.pass.journal.lock().trace.add(TraceEvent::new(TraceEventKind::Hold, &tests, None, text, self.since));
    }
}

fn read_events(pass: &ActivePass, test: &str) {
    let events = pass.witness.sleep_events(test, with_holds(pass, test, |holds| holds.events_read));
    with_holds(pass, test, |holds| events.iter().for_each(|event| holds.note(event)));
}

fn with_holds<T>(pass: &ActivePass, test: &str, act: impl FnOnce(&mut SleepHolds) -> T) -> T {
    let new = || {
        let sleeps = pass.schedule.sleeps_of(test);
        let plan = if let Experiment::Sleeps { plan, .. } = pass.experiment { Some(plan) } else { None };
        match &pass.only_gate {
            Some(Gate { kind: Kind::Sleep { stack, plan: found_with }, .. }) => {
                let only = sleeps.iter().position(|sleep| *sleep.site.stack == **stack).unwrap_or(usize::MAX);
                SleepHolds::new(sleeps, plan.unwrap_or(*found_with), Some(only), pass.delay)
            }
            _ => SleepHolds::new(sleeps, plan.unwrap_or_default(), None, None),
        }
    };
    act(pass.journal.lock().timeline.track(test).sleep_holds.get_or_insert_with(new))
}
