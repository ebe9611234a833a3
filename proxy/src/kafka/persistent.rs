//! A connection that stays open while taps are attached and detached, as under `cotenant serve`.

use std::time::Duration;

use super::{Action, Change, Event, Idle, Name, Partition, Produced, Request, SessionTap, SideChannel, Tap};
use crate::BoxFuture;
use crate::net::tap_slot::{SessionSlot, TapSlot};
use crate::socket::{Endpoint, Peer};

struct Session {
    session_slot: SessionSlot<dyn Tap, dyn SessionTap>,
    peer: Peer,
}

impl Tap for TapSlot<dyn Tap> {
    fn open(&self, peer: Peer) -> Box<dyn SessionTap> {
        Box::new(Session { session_slot: self.session_slot(), peer })
    }

    fn lost(&self, broker: &Endpoint) {
        self.tap().inspect(|tap| tap.lost(broker));
    }

    fn closed(&self, reason: String) {
        self.tap().inspect(|tap| tap.closed(reason));
    }
}

impl Session {
    fn tap(&mut self) -> Option<&mut (dyn SessionTap + 'static)> {
        self.session_slot.session(|tap| tap.open(self.peer))
    }
}

impl SessionTap for Session {
    fn event(&mut self, event: Event<'_>) {
        if let Some(tap) = self.tap() {
            tap.event(event);
        }
    }

    fn decide(&mut self, request: Request<'_>) -> Action {
        match self.tap().map(|tap| tap.decide(request)).unwrap_or_default() {
            Action::Hold(hold) => Action::Hold(self.session_slot.until_over()(hold)),
            other => other,
        }
    }

    fn decide_produce(&mut self, batches: &[Produced]) -> Action {
        self.tap().map(|tap| tap.decide_produce(batches)).unwrap_or_default()
    }

    fn withholds(&mut self, partition: &Partition) -> bool {
        self.tap().is_some_and(|tap| tap.withholds(partition))
    }

    fn lags(&mut self, topic: &str, change: Change) -> bool {
        self.tap().is_some_and(|tap| tap.lags(topic, change))
    }

    fn before_stale_answer(&mut self, topic: &str) -> Option<BoxFuture<'static, ()>> {
        let hold = self.tap()?.before_stale_answer(topic)?;
        Some(self.session_slot.until_over()(hold))
    }

    fn is_taken(&mut self, name: Name<'_>) -> bool {
        // Groups are taken only from new connections: an older member that is assigned nothing would stay idle long
        // after the pass.
        (self.session_slot.is_newcomer() || matches!(name, Name::Topic(_)))
            && self.tap().is_some_and(|tap| tap.is_taken(name))
    }

    fn before_read<'a>(&'a mut self, side_channel: SideChannel<'a>, partitions: &'a [Partition]) -> BoxFuture<'a, ()> {
        self.tap().map_or_else(|| Box::pin(async {}) as _, |tap| tap.before_read(side_channel, partitions))
    }

    fn before_produce<'a>(
        &'a mut self,
        side_channel: SideChannel<'a>,
        batches: &'a mut [Produced],
    ) -> BoxFuture<'a, ()> {
        self.tap().map_or_else(|| Box::pin(async {}) as _, |tap| tap.before_produce(side_channel, batches))
    }

    fn after_produce<'a>(&'a mut self, side_channel: SideChannel<'a>, appended: &'a [Partition]) -> BoxFuture<'a, ()> {
        self.tap().map_or_else(|| Box::pin(async {}) as _, |tap| tap.after_produce(side_channel, appended))
    }

    fn delivers_real_records(&mut self, partition: &Partition) {
        if let Some(tap) = self.tap() {
            tap.delivers_real_records(partition);
        }
    }

    fn patience(&mut self, partitions: &[Partition]) -> Duration {
        self.tap().map_or(Duration::MAX, |tap| tap.patience(partitions))
    }

    fn idle<'a>(&'a mut self, side_channel: SideChannel<'a>, partitions: &'a [Partition]) -> BoxFuture<'a, Idle> {
        self.tap().map_or_else(|| Box::pin(async { Idle::Reply }) as _, |tap| tap.idle(side_channel, partitions))
    }
}
