//! A connection that outlasts its taps.

use super::{Client, Event, Hold, Row, SessionTap, Statement, Tap, Transaction};
use crate::BoxFuture;
use crate::standing::{Rota, Seat};

struct Session {
    seat: Seat<dyn Tap, dyn SessionTap>,
    client: Client,
    /// A tap that takes over inside a transaction has to know that.
    transaction: Transaction,
}

impl Tap for Rota<dyn Tap> {
    fn open(&self, client: Client) -> Box<dyn SessionTap> {
        Box::new(Session { seat: self.seat(), client, transaction: Transaction::Idle })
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
        self.seat.session(|tap| {
            let mut session = tap.open(self.client.clone());
            session.event(Event::Ready(self.transaction));
            session
        })
    }
}

impl SessionTap for Session {
    fn gate(&mut self, statement: &Statement) -> Option<Hold> {
        let (hold, until_over) = (self.tap()?.gate(statement)?, self.seat.until_over());
        Some(Box::new(|aside| until_over(hold(aside))))
    }

    fn notification(&mut self, channel: &str) -> Option<BoxFuture<'static, ()>> {
        let hold = self.tap()?.notification(channel)?;
        Some(self.seat.until_over()(hold))
    }

    fn may_reorder(&self) -> bool {
        true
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
