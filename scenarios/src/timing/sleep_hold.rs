//! One request that is held around a test's sleep. `SleepHolds` decides for how long.

use std::sync::Arc;
use std::time::Instant;

use super::TimingRun;
use super::event::{Event, Gate, Kind, Point, SleepPlan};
use super::sleep_holds::SleepHolds;
use super::sleeps::Request;
use super::ticket::{Details, Ticket};
use crate::run::hold::{Release, TICK};
use crate::run::{Held, Injection, Relevance, Resource, Tests, hash};

/// Dropping it gives up the request's ticket.
pub struct SleepHold {
    run: Arc<TimingRun>,
    test: String,
    ticket: u64,
}

impl SleepHold {
    /// Starts to hold the event, if a sleep calls for that.
    pub fn begin(run: &Arc<TimingRun>, event: &Ticket, details: &Details<'_>) -> Option<(Resource, Self)> {
        let (tests, test, scenario) = (&event.tests, event.test(), run.holder_of(Held::Deliveries)?);
        if run.tracker.progress(test).ended.is_some() {
            return None;
        }
        let (resource, what) = (details.describe)();
        let Event { kind, shape, values, .. } = run.record.lock().track(test).moments.get(event.index)?.event.clone();
        let request = Request { shape, is_read: kind == Kind::Read, values: hash(&(&what, values)) };
        read_events(run, test);
        let since = Instant::now();
        let ticket = with_holds(run, test, |holds| {
            run.is_in_focus(&resource).then(|| holds.request(request, &resource, since)).flatten()
        })?;
        tracing::debug!(test, %resource, rule = "SleepHolds::request", "holding a request around a sleep");
        let injection = Injection::one(scenario, &what, Relevance::UnkeyedRead);
        run.journal.lock().add_injection(tests, resource.clone(), injection);
        Some((resource, Self { run: run.clone(), test: test.into(), ticket }))
    }

    /// Notes whether the server is working for a connection, in which case a test that waits for it is not idle.
    pub fn set_in_flight(run: &TimingRun, tests: &Tests, connection: u64, is_in_flight: bool) {
        if let [test] = &tests[..]
            && run.follows_sleeps_of(test)
        {
            with_holds(run, test, |holds| holds.set_in_flight(connection, is_in_flight.then(Instant::now)));
        }
    }
}

impl Release for SleepHold {
    fn is_due(&mut self) -> bool {
        let Self { run, test, .. } = self;
        read_events(run, test);
        if run.tracker.progress(test).ended.is_some() {
            return true;
        }
        // All of a test's holds share one look at its process.
        if with_holds(run, test, |holds| holds.last_tick.is_none_or(|last| last.elapsed() >= TICK)) {
            let activity = run.tracker.activity(test);
            with_holds(run, test, |holds| holds.tick(Instant::now(), activity));
        }
        !with_holds(run, test, |holds| holds.is_held(self.ticket, Instant::now()))
    }
}

impl Drop for SleepHold {
    fn drop(&mut self) {
        // A test may cancel the request in the moment that it wakes.
        read_events(&self.run, &self.test);
        with_holds(&self.run, &self.test, |holds| holds.forget(self.ticket, Instant::now()));
    }
}

fn read_events(run: &TimingRun, test: &str) {
    let events = run.tracker.sleep_events(test, with_holds(run, test, |holds| holds.events_read));
    with_holds(run, test, |holds| events.iter().for_each(|event| holds.note(event)));
}

fn with_holds<T>(run: &TimingRun, test: &str, act: impl FnOnce(&mut SleepHolds) -> T) -> T {
    let new = || {
        let sleeps = run.request.schedule.sleeps_of(test);
        let plan = run.request.around_sleeps.plan;
        match run.request.gate_of(test) {
            Some(Gate { kind: Point::Sleep { stack, plan: found_with }, .. }) => {
                let only = sleeps.iter().position(|sleep| *sleep.site.stack == **stack).unwrap_or(usize::MAX);
                let plan = SleepPlan { releases_late: plan.releases_late, ..*found_with };
                SleepHolds::new(sleeps, plan, Some(only), run.request.delay_of(test))
            }
            _ => SleepHolds::new(sleeps, plan, None, None),
        }
    };
    act(run.record.lock().track(test).sleep_holds.get_or_insert_with(new))
}
