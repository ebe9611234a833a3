//! Delays one candidate until it has been overtaken, or until the test is plainly waiting for it.
//!
//! ```text
//! nothing overtakes it    released a margin after the overtaker, or the test's next sleep, was due
//! a read overtakes it     released once all is quiet, or the read turns out to be a poll
//! a write overtakes it    released once that is answered, and ahead of all that follows, so the two change places
//! ```
//!
//! So a test that does wait is held up for little more than the margin, and a sound timeout does not run out.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::records::{Candidate, Delayed};
use super::ticket::{Details, Ticket};
use super::timeline::Track;
use super::{Control, TimingRun};
use crate::heuristics::timing::*;
use crate::run::{Injection, Relevance, Resource};

/// Dropping it notes the release.
pub struct Delay {
    run: Arc<TimingRun>,
    ticket: Ticket,
    /// Its place among its test's delays.
    number: usize,
    candidate: Candidate,
    since: Instant,
    /// How long the test has been idle since it was due to go on, and when that was last looked at.
    idle: (Duration, Instant),
    sleep_events_read: usize,
    /// The id of the candidate's sleep, once the test is in it.
    sleep: Option<u64>,
}

/// Keeps a request behind a delayed event.
pub struct Behind {
    run: Arc<TimingRun>,
    ticket: Ticket,
    number: usize,
    /// How long after that event it may go.
    gap: Duration,
    /// It is the first of those that would have overtaken.
    pub is_overtaker: bool,
}

impl Delay {
    /// Starts to hold the event, if this run is meant to.
    pub fn begin(run: &Arc<TimingRun>, ticket: &Ticket, details: &Details<'_>) -> Option<(Resource, Self)> {
        let (test, since) = (ticket.test(), Instant::now());
        let candidate = run.candidate_at(test, &ticket.position)?.clone();
        let (scenario, (resource, text)) = (run.holder_of(ticket.position.kind.held())?, (details.describe)());
        if !run.is_in_focus(&resource) {
            return None;
        }
        tracing::debug!(test, %resource, ?candidate, "delaying");
        let injection = Injection::one(scenario, &text, Relevance::UnkeyedRead);
        run.journal.lock().add_injection(&ticket.tests, resource.clone(), injection);
        let record = Delayed {
            candidate: candidate.clone(),
            resource: resource.clone(),
            text,
            index: ticket.index,
            since,
            until: None,
            overtakers: vec![],
            overtaken_by: None,
        };
        let mut timeline = run.record.lock();
        let delays = &mut timeline.track(test).delays;
        delays.push(record);
        let (run, number, idle) = (run.clone(), delays.len() - 1, (Duration::ZERO, since));
        Some((
            resource,
            Self { run, ticket: ticket.clone(), number, candidate, since, idle, sleep_events_read: 0, sleep: None },
        ))
    }

    pub fn is_for_last_record(&self) -> bool {
        self.candidate.is_last_record
    }

    /// Whether its teardown is over too.
    pub fn has_test_finished(&self) -> bool {
        let (tracker, test) = (&self.run.tracker, self.ticket.test());
        tracker.progress(test).ended.is_some() && (self.candidate.overtaker.is_none() || !tracker.is_running(test))
    }

    pub fn is_due(&mut self) -> bool {
        if self.has_test_finished() {
            return true;
        }
        let now = Instant::now();
        if let Some(fixed) = fixed_length(&self.run, self.ticket.test(), &self.candidate) {
            return now - self.since >= fixed;
        }
        let overtaken = is_over_once_overtaken(self.run.record.lock().track(self.ticket.test()), self.number, now);
        overtaken.unwrap_or_else(|| self.is_awaited(now))
    }

    /// Whether the test is overdue at its next step. Time in which it waits for a core shows nothing, up to a limit.
    fn is_awaited(&mut self, now: Instant) -> bool {
        let (test, (idle, last)) = (self.ticket.test(), self.idle);
        let mut due = self.candidate.slack;
        if let Some((stack, start)) = &self.candidate.sleep {
            for event in self.run.tracker.sleep_events(test, self.sleep_events_read) {
                self.sleep_events_read += 1;
                match event.site {
                    Some(site) if site.stack == *stack => self.sleep = Some(event.id),
                    None if event.at < self.since => _ = self.sleep.take_if(|id| *id == event.id),
                    _ => {}
                }
            }
            due = if self.sleep.is_some() { due } else { *start };
        }
        if self.candidate.is_last_record {
            due = due.max(PAST_A_SHORT_POLL - MARGIN);
        }
        let overdue = (now - self.since).saturating_sub(due);
        let is_idle = !overdue.is_zero() && !self.run.tracker.activity(test).is_running;
        self.idle = (if overdue.is_zero() { overdue } else { idle + (now - last) * u32::from(is_idle) }, now);
        self.idle.0 >= MARGIN || overdue >= MARGIN_IF_BUSY
    }
}

fn fixed_length(run: &TimingRun, test: &str, candidate: &Candidate) -> Option<Duration> {
    run.request.delay_of(test).or(run.request.control.map(|_| candidate.slack + LONG_SILENCE))
}

/// `None` if nothing has overtaken it yet.
fn is_over_once_overtaken(Track { moments, delays, .. }: &Track, number: usize, now: Instant) -> Option<bool> {
    let Delayed { overtakers, candidate, .. } = delays.get(number)?;
    let (first, latest) = (&moments[*overtakers.first()?], moments.last()?);
    let is_settled = match candidate.overtaker?.writes {
        true => first.answered.is_some(),
        false => is_a_poll(overtakers.len()) || latest.answered.is_some_and(|end| now - end >= LONG_SILENCE),
    };
    // A request with no answer may be waiting for a lock that the delayed one would release.
    Some(is_settled || now - first.at >= MARGIN + LONG_SILENCE)
}

impl Drop for Delay {
    fn drop(&mut self) {
        let mut timeline = self.run.record.lock();
        timeline
            .track(self.ticket.test())
            .delays
            .get_mut(self.number)
            .into_iter()
            .for_each(|it| it.until = Some(Instant::now()));
    }
}

impl Behind {
    /// Notes the request if it overtakes a delayed event, and starts to hold it if it must not.
    pub fn begin(run: &Arc<TimingRun>, ticket: &Ticket, details: &Details<'_>) -> Option<Self> {
        let (mut timeline, now) = (run.record.lock(), Instant::now());
        let Track { moments, delays, .. } = timeline.track(ticket.test());
        let (number, delayed) =
            delays.iter_mut().enumerate().next_back().filter(|_| ticket.position.kind.is_request())?;
        let (own, first) = (&moments[ticket.index], &moments[delayed.index]);
        let is_in_effect = delayed.until.is_some() && (first.answered.is_some() || !first.event.kind.is_request());
        if own.connection == first.connection || is_in_effect {
            return None;
        }
        let overtaker = delayed.candidate.overtaker;
        let is_like = delayed.until.is_none()
            && overtaker.is_some_and(|it| {
                it.shape == own.event.shape
                    && (!it.is_keyed || own.event.values.share_one_with(&first.event.values))
                    && (!it.shares_a_name || own.event.shares_a_name_with(&first.event))
            });
        let is_overtaker = is_like && delayed.overtaken_by.is_none();
        if is_overtaker {
            delayed.overtaken_by = Some((details.describe)());
        }
        let gap = match run.request.control {
            // It comes as long after the delayed event as it would have anyway.
            Some(Control::KeepsOrder) => (now - delayed.since).max(LONG_SILENCE / 2),
            None if overtaker.is_some_and(|it| it.writes)
                && delayed.overtakers.iter().any(|it| moments[*it].answered.is_some()) =>
            {
                Duration::ZERO
            }
            _ => {
                delayed.overtakers.extend(is_like.then_some(ticket.index));
                return None;
            }
        };
        Some(Self { run: run.clone(), ticket: ticket.clone(), number, gap, is_overtaker })
    }

    pub fn is_due(&mut self) -> bool {
        let mut timeline = self.run.record.lock();
        let Track { moments, delays, .. } = timeline.track(self.ticket.test());
        let Some(Delayed { until, index, since, candidate, .. }) = delays.get(self.number) else { return true };
        // Only a fetch ends a hold on records, and their consumer may have gone.
        let until = until.or(fixed_length(&self.run, self.ticket.test(), candidate)
            .and_then(|length| since.checked_add(length.saturating_add(MARGIN))));
        // With no answer, it may be waiting for a lock that this request would release.
        let in_effect = until.map(|until| moments[*index].answered.map_or(until + MARGIN, |end| end.max(until)));
        in_effect.is_some_and(|since| Instant::now() >= since + self.gap)
    }
}
