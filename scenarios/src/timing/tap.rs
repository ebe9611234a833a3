//! The part of a connection's tap that both protocols share. It puts each event on the timeline, and says what the event
//! has to wait for.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cotenant_proxy::{BoxFuture, Peer};

use super::delay::{Behind, Delay};
use super::event::{Event, Kind, Position};
use super::sleep_hold::SleepHold;
use super::ticket::{Details, Ticket};
use super::{Control, Places, TimingRun};
use crate::run::hold::{Hold, Reason, Release};
use crate::run::{NO_TEST, Tests};

/// Counting threads takes a moment, so it is done for only so many events of each shape.
const COUNTED_THREADS: u32 = 2;
const BETWEEN_QUESTIONS: Duration = Duration::from_millis(10);
const OVERFLOW: &str = "There was more traffic than a timeline holds, and the timing scenarios passed over the rest.";

pub struct Tap {
    pub run: Arc<TimingRun>,
    pub peer: Peer,
}

pub enum Until {
    Sleep(SleepHold),
    Delay(Box<Delay>),
    Behind(Behind),
}

impl Release for Until {
    fn is_due(&mut self) -> bool {
        match self {
            Self::Sleep(hold) => hold.is_due(),
            Self::Delay(delay) => delay.is_due(),
            Self::Behind(behind) => behind.is_due(),
        }
    }
}

impl Tap {
    /// Tests that run side by side have no timeline. They are noted, so that they get a run in turns.
    pub fn record(&self, tests: &Tests, event: Event, position: Option<Position>) -> Option<Ticket> {
        if tests.len() > 1 {
            let side_by_side = &mut self.run.journal.lock().side_by_side;
            side_by_side.extend(Vec::from_iter(tests.iter().filter(|test| !side_by_side.contains(*test)).cloned()));
            return None;
        }
        let test = tests.first().map_or(NO_TEST, String::as_str);
        let in_body = self.run.tracker.progress(test).in_body;
        let mut timeline = self.run.record.lock();
        let Some(index) = timeline.add((test, in_body), self.peer.id, event, position, Instant::now()) else {
            drop(timeline);
            self.run.journal.lock().note(OVERFLOW.into());
            return None;
        };
        let position = timeline.track(test).moments[index].position;
        drop(timeline);
        if self.run.is_quiet()
            && position.ordinal <= COUNTED_THREADS
            && matches!(position.kind, Kind::Connect | Kind::Write)
        {
            let threads = self.run.tracker.threads(test);
            self.run.record.lock().track(test).moments.get_mut(index).into_iter().for_each(|it| it.threads = threads);
        }
        Some(Ticket { tests: tests.clone(), index, position })
    }

    pub fn arrive(&self, tests: &Tests, event: Event, details: Details<'_>) -> (Option<Ticket>, Option<Hold<Until>>) {
        let ticket = self.record(tests, event, details.position);
        let hold = ticket.as_ref().and_then(|ticket| self.hold(ticket, &details));
        (ticket, hold)
    }

    pub fn hold(&self, ticket: &Ticket, details: &Details<'_>) -> Option<Hold<Until>> {
        let run = &self.run;
        if !run.scenarios.iter().any(|scenario| scenario.is_timing()) {
            return None;
        }
        let timing = |resource| Reason::Timing { tests: ticket.tests.clone(), resource };
        let (reason, until) = if run.follows_sleeps_of(ticket.test()) && ticket.position.kind.is_held_around_sleeps() {
            SleepHold::begin(run, ticket, details).map(|(resource, it)| (timing(resource), Until::Sleep(it)))?
        } else {
            let behind = Behind::begin(run, ticket, details).map(|it| (Reason::Delay, Until::Behind(it)));
            Delay::begin(run, ticket, details)
                .map(|(resource, it)| (timing(resource), Until::Delay(Box::new(it))))
                .or(behind)?
        };
        Some(Hold::begin(run, reason, details.limit, until))
    }

    /// Waits out a statement's hold. In the run that keeps the order, it meanwhile asks the test's hook where the late
    /// statement and its overtaker come from.
    pub fn wait(&self, ticket: &Ticket, sql: Arc<str>, mut hold: Hold<Until>) -> BoxFuture<'static, ()> {
        let is_late = matches!(hold.release, Until::Delay(_));
        let is_wanted = is_late || matches!(&hold.release, Until::Behind(it) if it.is_overtaker);
        let mut asks = is_wanted && self.run.request.control == Some(Control::KeepsOrder);
        let (run, peer, test) = (self.run.clone(), self.peer, ticket.test().to_string());
        Box::pin(async move {
            while asks && !hold.is_over() {
                let site = run.sure_site_of_held(&test, &peer, &sql).await;
                // A hook that reads stacks cannot tell the two apart until the late one has been answered.
                asks = site.place.is_none() && !site.is_of_latest && !is_late;
                tokio::time::sleep(BETWEEN_QUESTIONS).await;
                let mut timeline = run.record.lock();
                let Places { late, overtaker } = &mut timeline.track(&test).places;
                *(if is_late { late } else { overtaker }) = site.place;
            }
            hold.wait().await;
        })
    }

    pub fn answered(&self, ticket: &Ticket, changed_nothing: bool) {
        if let Some(moment) = self.run.record.lock().track(ticket.test()).moments.get_mut(ticket.index) {
            (moment.answered, moment.changed_nothing) = (Some(Instant::now()), changed_nothing);
        }
    }

    /// `latest` is the connection's last event.
    pub fn closed(&self, latest: &Ticket) {
        let mut timeline = self.run.record.lock();
        let track = timeline.track(latest.test());
        track.closed.insert(self.peer.id, track.moments.len());
    }
}
