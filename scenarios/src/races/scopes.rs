//! One connection's transaction and savepoints, and what the application has done inside them.
//!
//! A suite that rolls back wraps each test in a transaction of its own. The application's transactions are then only
//! savepoints, and releasing one stands for a commit.

use std::collections::BTreeSet;

use super::RaceRun;
use super::record::Undo;
use crate::postgres::sql::{Analysis, Rollback, WriteKind};

#[derive(Default)]
pub struct Scopes {
    /// The transaction, and then its savepoints.
    frames: Vec<Frame>,
    /// Counts the transactions.
    pub number: u64,
    /// The test in whose body it was last used.
    pub test: Option<String>,
    has_failed: bool,
    /// A savepoint has just been rolled back to, and some clients release it too.
    expects_release: bool,
    /// Each with how many frames it is in.
    writes: Vec<(Watched, usize)>,
}

#[derive(Default)]
struct Frame {
    began_in_body: bool,
    is_locked: bool,
    has_updated: bool,
    inserted: BTreeSet<String>,
}

/// A write whose fate goes in the journal.
#[derive(Clone, Debug, PartialEq)]
pub enum Watched {
    /// By its position there. `is_whole` says that its read was in the same transaction.
    Suspect { at: usize, is_whole: bool },
    /// By its test.
    Attempt(String),
}

impl Scopes {
    pub fn is_open(&self) -> bool {
        !self.frames.is_empty()
    }

    pub fn depth(&self) -> usize {
        self.frames.len()
    }

    pub fn began_in_body(&self) -> bool {
        self.frames.first().is_some_and(|frame| frame.began_in_body)
    }

    /// Whether the application holds a lock that it asked for.
    pub fn is_locked(&self) -> bool {
        self.frames.iter().any(|frame| frame.is_locked)
    }

    /// Whether the application's own transaction has changed a row, which locks that too.
    pub fn has_updated(&self) -> bool {
        self.frames.iter().any(|frame| frame.began_in_body && frame.has_updated)
    }

    /// What is open is the test's own, so the rows that were changed in it would not be locked in production.
    pub fn forget_updates(&mut self) {
        self.frames.iter_mut().for_each(|frame| frame.has_updated = false);
    }

    /// Whether the application has inserted into the table in what is still open, under at least so many `savepoints`.
    pub fn has_inserted(&self, table: &str, savepoints: usize) -> bool {
        self.frames.iter().skip(savepoints).any(|frame| frame.began_in_body && frame.inserted.contains(table))
    }

    pub fn watch(&mut self, write: Watched) {
        self.writes.push((write, self.frames.len()));
    }

    pub fn failed(&mut self) {
        self.has_failed = true;
    }

    /// Takes in a statement that has succeeded. `test` is the one in whose body it came.
    pub fn record(&mut self, analysis: &Analysis, rows: u64, test: Option<&str>, run: &RaceRun) {
        if test.is_some() && self.test.as_deref() != test {
            // The locks of an earlier test, in a transaction that several share, guard nothing in this one.
            self.frames.iter_mut().for_each(|frame| *frame = Frame::default());
            self.test = test.map(String::from);
        }
        let new_frame = || Frame { began_in_body: test.is_some(), ..Frame::default() };
        self.frames.extend((analysis.begins && !self.is_open()).then(new_frame));
        if analysis.rolls_back == Some(Rollback::Part) {
            self.roll_back_to_savepoint(run);
        }
        let was_rolled_back_to = std::mem::take(&mut self.expects_release);
        if analysis.releases_savepoint && !was_rolled_back_to {
            self.release();
        }
        self.expects_release = analysis.rolls_back == Some(Rollback::Part) && !analysis.releases_savepoint;
        self.frames.extend((analysis.sets_savepoint && self.is_open()).then(new_frame));
        if let (Some(frame), Some(_)) = (self.frames.last_mut(), test) {
            frame.is_locked |= analysis.locks && (rows > 0 || analysis.reads.is_empty());
            for write in analysis.writes.iter().filter(|_| rows > 0) {
                match write.kind {
                    WriteKind::Insert { upserts_on: None, .. } => {
                        frame.inserted.insert(write.relation.name.clone());
                    }
                    _ => frame.has_updated = true,
                }
            }
        }
        if analysis.commits || analysis.rolls_back == Some(Rollback::Whole) {
            self.end(analysis.commits && !self.has_failed, run);
        }
    }

    fn release(&mut self) {
        let depth = self.frames.len();
        let Some(released) = self.frames.pop_if(|_| depth > 1) else { return };
        if let Some(outer) = self.frames.last_mut().filter(|outer| outer.began_in_body) {
            outer.is_locked |= released.is_locked;
            outer.has_updated |= released.has_updated;
            outer.inserted.extend(released.inserted);
        }
        self.writes.iter_mut().for_each(|(_, within)| *within = (*within).min(depth - 1));
    }

    fn roll_back_to_savepoint(&mut self, run: &RaceRun) {
        let depth = self.frames.len();
        for (write, within) in self.writes.iter_mut().filter(|(_, within)| *within >= depth) {
            write.undo(Undo::ToSavepoint, run);
            *within = 0;
        }
        self.frames.pop_if(|_| depth > 1);
        self.has_failed = false;
    }

    /// The connection is outside any transaction, or has closed. One that was still open has not committed.
    pub fn idle(&mut self, run: &RaceRun) {
        self.end(!self.is_open() && !self.has_failed, run);
    }

    fn end(&mut self, has_committed: bool, run: &RaceRun) {
        for (write, _) in self.writes.drain(..).filter(|_| !has_committed) {
            write.undo(Undo::Whole, run);
        }
        *self = Self { number: self.number + 1, test: self.test.take(), ..Self::default() };
    }
}

impl Watched {
    fn undo(&self, how: Undo, run: &RaceRun) {
        let test = match self {
            Self::Suspect { at, .. } => run.record.lock().suspects.get(*at).map(|it| it.test.clone()),
            Self::Attempt(test) => Some(test.clone()),
        };
        let in_body = test.filter(|test| run.is_in_body(test)).map(|_| how);
        let log = &mut run.record.lock();
        match self {
            Self::Suspect { at, is_whole } if let Some(suspect) = log.suspects.get_mut(*at) => {
                suspect.undo = suspect.undo.or(in_body);
                suspect.is_rolled_back = how == Undo::Whole && *is_whole;
            }
            Self::Attempt(test) if let Some(attempt) = log.attempts.get_mut(test) => {
                attempt.undo = attempt.undo.or(in_body)
            }
            _ => {}
        }
    }
}
