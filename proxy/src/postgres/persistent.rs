//! A connection that stays open while taps are attached and detached, as under `cotenant serve`.

use super::{Action, Client, Event, Reply, Row, SessionTap, Statement, Tap, Transaction};
use crate::BoxFuture;
use crate::net::tap_slot::{SessionSlot, TapSlot};

struct Session {
    session_slot: SessionSlot<dyn Tap, dyn SessionTap>,
    client: Client,
    /// A tap that takes over inside a transaction has to know that.
    transaction: Transaction,
}

impl Tap for TapSlot<dyn Tap> {
    fn open(&self, client: Client) -> Box<dyn SessionTap> {
        Box::new(Session { session_slot: self.session_slot(), client, transaction: Transaction::Idle })
    }

    fn fault(&self, reason: String) {
        self.tap().inspect(|tap| tap.fault(reason));
    }

    fn note(&self, sentence: String) {
        self.tap().inspect(|tap| tap.note(sentence));
    }
}

impl Session {
    fn tap(&mut self) -> Option<&mut (dyn SessionTap + 'static)> {
        self.session_slot.session(|tap| {
            let mut session = tap.open(self.client.clone());
            session.event(Event::Ready(self.transaction));
            session
        })
    }
}

impl SessionTap for Session {
    fn decide(&mut self, statement: &Statement) -> Action {
        match self.tap().map(|tap| tap.decide(statement)).unwrap_or_default() {
            Action::Hold(hold) => {
                let until_over = self.session_slot.until_over();
                Action::Hold(Box::new(|side_channel| until_over(hold(side_channel))))
            }
            other => other,
        }
    }

    fn decide_unread(&mut self, sql: &[u8]) -> Action {
        self.tap().map(|tap| tap.decide_unread(sql)).unwrap_or_default()
    }

    fn opening(&mut self) -> Option<BoxFuture<'static, ()>> {
        let hold = self.tap()?.opening()?;
        Some(self.session_slot.until_over()(hold))
    }

    fn before_reply(&mut self, reply: Reply<'_>) -> Option<BoxFuture<'static, ()>> {
        let hold = self.tap()?.before_reply(reply)?;
        Some(self.session_slot.until_over()(hold))
    }

    fn may_reorder(&self) -> bool {
        true
    }

    fn error(&mut self, sqlstate: &str) {
        if let Some(tap) = self.tap() {
            tap.error(sqlstate);
        }
    }

    fn reorders(&mut self, statement: &Statement) -> bool {
        self.tap().is_some_and(|tap| tap.may_reorder() && tap.reorders(statement))
    }

    fn reorder(&mut self, statement: &Statement, columns: &[String], rows: &mut [Row<'_>]) {
        if let Some(tap) = self.tap() {
            tap.reorder(statement, columns, rows);
        }
    }

    fn event(&mut self, event: Event<'_>) {
        if let Event::Ready(transaction) = event {
            self.transaction = transaction;
        }
        if let Some(tap) = self.tap() {
            tap.event(event);
        }
    }
}
