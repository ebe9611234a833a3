//! Finds the rows that would tie on a clock if the machine were faster.
//!
//! Two inserts in a row can fall in one millisecond, so a column that holds no finer time may be equal in both. It counts
//! only if the test did not wait in between, and if the second time was really read from a clock. To tell that from a
//! time that the test worked out, as in `start + 1 ms`, the first insert is held: a clock then shows the delay.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use cotenant_proxy::postgres::{Action, Client};
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;

use crate::postgres::Model;
use crate::postgres::hooks::ObservedStatement;
use crate::postgres::sql::{ClockTies, Datum, WriteKind};
use crate::run::hold::{AtLimit, Hold, Reason};
use crate::tenancy::TenancyRun;

const MILLISECOND: SignedDuration = SignedDuration::from_millis(1);
/// Work that takes longer between two inserts would not fit in a millisecond on any machine.
const LONGEST_GAP: SignedDuration = SignedDuration::from_millis(60);
const MOST_STATEMENTS_BETWEEN: u32 = 4;
const DELAY: Duration = Duration::from_millis(20);
const MOST_INSERTS_PER_TEST: usize = 16;
/// Postgres counts from the year 2000.
const EPOCH_SECOND: i64 = 946_684_800;
/// Two rows can have the same time in the column. `$3` says that the client rounds it, and otherwise its type has to.
const MAY_TIE: &str = "SELECT EXISTS (SELECT FROM pg_catalog.pg_attribute WHERE attrelid = pg_catalog.to_regclass($1) \
    AND attname = $2 AND ($3::pg_catalog.bool OR atttypid IN (1114, 1184) AND atttypmod BETWEEN 0 AND 3) \
    AND NOT EXISTS (SELECT FROM pg_catalog.pg_index WHERE indrelid = attrelid AND indisunique AND attnum = ANY (indkey)))";

pub struct Clocks {
    run: Arc<TenancyRun>,
    rehearsed: Arc<Model>,
    tests: Mutex<HashMap<String, TestState>>,
    /// By connection, when its transaction began, which is what `now()` gives.
    began: Mutex<HashMap<u64, Timestamp>>,
}

#[derive(Default)]
struct TestState {
    statements: u32,
    inserts: Vec<Insert>,
}

/// An insert into a column that its test sorts by.
struct Insert {
    table: String,
    column: String,
    /// The time that the client gave, or else about the earliest that the server can have read.
    time: Timestamp,
    is_from_client: bool,
    asked: Timestamp,
    answered: Option<Timestamp>,
    /// How many statements the test had sent by then, and how often it had waited.
    statements: u32,
    waits: usize,
}

impl Insert {
    fn ties_with(&self, next: &Self) -> bool {
        self.answered.is_some_and(|answered| {
            next.asked.duration_since(answered) <= LONGEST_GAP && answered.duration_since(next.time) <= MILLISECOND
        }) && next.statements - self.statements <= MOST_STATEMENTS_BETWEEN + 1
            && next.waits == self.waits
    }

    /// The earliest and the latest time that its column can hold.
    fn bounds(&self) -> [Timestamp; 2] {
        match self.answered {
            Some(answered) if !self.is_from_client => [self.time - MILLISECOND, answered + MILLISECOND],
            _ => [self.time; 2],
        }
    }
}

impl Clocks {
    pub fn new(run: Arc<TenancyRun>, rehearsed: Arc<Model>) -> Self {
        Self { run, rehearsed, tests: Mutex::default(), began: Mutex::default() }
    }

    /// Takes in a statement. Returns a hold if it inserts a time that may come to tie.
    pub fn before(self: &Arc<Self>, observed: &ObservedStatement) -> Option<Action> {
        let (ObservedStatement { analysis, client, tests, .. }, asked) = (observed, Timestamp::now());
        let [test] = &**tests else { return None };
        if analysis.begins {
            self.began.lock().insert(client.peer.id, asked);
        }
        let mut all = self.tests.lock();
        let state = all.entry(test.clone()).or_default();
        let waits_on_the_server = analysis.calls.iter().any(|name| name.starts_with("pg_sleep"));
        state.statements += if waits_on_the_server { MOST_STATEMENTS_BETWEEN + 1 } else { 1 };
        for write in &analysis.writes {
            // The test has set the times apart itself.
            let WriteKind::Update { sets } = &write.kind else { continue };
            state
                .inserts
                .retain(|it| it.table != write.relation.name || sets.iter().all(|(name, _)| *name != it.column));
        }
        let [write] = &analysis.writes[..] else { return None };
        let WriteKind::Insert { columns, rows, .. } = &write.kind else { return None };
        let row = rows.first().filter(|_| !columns.is_empty() && state.inserts.len() < MOST_INSERTS_PER_TEST)?;
        let table = &write.relation.name;
        let mut reads = self.rehearsed.databases.get(&client.database)?.filters_of(tests);
        let filters = reads.find(|(name, _)| *name == table)?.1;
        let time_in = |column: &String| match columns.iter().position(|it| it == column).and_then(|at| row.get(at)) {
            Some(value) => match value.bind(&observed.arguments) {
                Datum::Now | Datum::Default => Some(None),
                value => reading(&value, asked).map(Some),
            },
            None => Some(None),
        };
        let keys = filters.iter().filter_map(|filter| filter.sort.first());
        let (column, given) =
            keys.filter_map(|key| Some((&key.column, time_in(&key.column)?))).max_by_key(|it| it.1)?;
        let insert = Insert {
            table: table.clone(),
            column: column.clone(),
            time: given.or(self.began.lock().get(&client.peer.id).copied()).unwrap_or(asked),
            is_from_client: given.is_some(),
            asked,
            answered: None,
            statements: state.statements,
            waits: self.run.tracker.waits(test)?,
        };
        let question = vec![write.relation.as_quoted(), column.clone(), insert.is_from_client.to_string()];
        let (this, test, may_ask) = (self.clone(), test.clone(), analysis.allows_a_question_first());
        Some(Action::Hold(Box::new(move |side_channel| {
            Box::pin(async move {
                if !may_ask || side_channel.ask(MAY_TIE, question).await.is_none_or(|it| it != ["t"]) {
                    return;
                }
                if insert.is_from_client {
                    Hold::begin(&this.run, Reason::Delay, DELAY, AtLimit).wait().await;
                }
                this.tests.lock().entry(test).or_default().inserts.push(insert);
            })
        })))
    }

    pub fn answered(&self, observed: &ObservedStatement) {
        if let Some(test) = observed.tests.first().filter(|_| !observed.analysis.writes.is_empty())
            && let Some(latest) = self.tests.lock().get_mut(test).and_then(|state| state.inserts.last_mut())
        {
            latest.answered.get_or_insert_with(Timestamp::now);
        }
    }

    pub fn idle(&self, client: &Client) {
        self.began.lock().remove(&client.peer.id);
    }

    /// The ties on the column by which a query sorts first, if there are any.
    pub fn ties_for(&self, ObservedStatement { analysis, tests, .. }: &ObservedStatement) -> Option<ClockTies> {
        let ([test], 1, []) = (&**tests, analysis.commands, &analysis.writes[..]) else { return None };
        let all = self.tests.lock();
        let inserts = &all.get(test)?.inserts;
        analysis.reads.iter().find_map(|read| {
            let column = &read.page.sort.first()?.column;
            let own =
                Vec::from_iter(inserts.iter().filter(|it| it.table == read.relation.name && it.column == *column));
            let stretch = |tied: &[&Insert]| match tied {
                [first, .., last] => Some([first.bounds()[0], last.bounds()[1]]),
                _ => None,
            };
            let stretches = Vec::from_iter(own.chunk_by(|a, b| a.ties_with(b)).filter_map(stretch));
            (!stretches.is_empty()).then(|| ClockTies { column: column.clone(), stretches })
        })
    }
}

/// The time in `value`, if it is in whole milliseconds and just before `asked`. One with no zone is taken as UTC.
fn reading(value: &Datum, asked: Timestamp) -> Option<Timestamp> {
    let time = match value {
        Datum::Binary { type_oid: 1114 | 1184, bytes } => {
            let since = SignedDuration::from_micros(i64::from_be_bytes(bytes[..].try_into().ok()?));
            Timestamp::from_second(EPOCH_SECOND).ok()?.checked_add(since).ok()?
        }
        Datum::Text(text) => text.parse().or_else(|_| TimeZone::UTC.to_timestamp(text.parse::<DateTime>()?)).ok()?,
        _ => return None,
    };
    let is_recent = (-MILLISECOND..LONGEST_GAP).contains(&asked.duration_since(time));
    (is_recent && time.subsec_nanosecond() % 1_000_000 == 0).then_some(time)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(ms: i64) -> Timestamp {
        Timestamp::from_millisecond(ms).unwrap()
    }

    fn insert(time: i64, asked: i64, statements: u32, waits: usize) -> Insert {
        let (table, column, answered) = (String::new(), String::new(), Some(at(asked + 21)));
        Insert { table, column, time: at(time), is_from_client: true, asked: at(asked), answered, statements, waits }
    }

    #[test]
    fn two_readings_tie_unless_the_test_worked_one_out_or_waited_or_worked_long() {
        let first = insert(0, 0, 1, 0);
        assert!(first.ties_with(&insert(25, 26, 2, 0)));
        for next in [insert(1, 22, 2, 0), insert(25, 26, 2, 1), insert(200, 200, 2, 0), insert(25, 26, 9, 0)] {
            assert!(!first.ties_with(&next));
        }
    }

    #[test]
    fn only_a_recent_time_in_whole_milliseconds_is_a_reading() {
        let read = |text: &str| reading(&Datum::Text(text.into()), at(1_010));
        assert_eq!([read("1970-01-01T01:00:01.002+01:00"), read("1970-01-01 00:00:01.002")], [Some(at(1_002)); 2]);
        assert_eq!([read("1970-01-01T00:00:01.002003Z"), read("1970-01-01T00:00:00Z"), read("soon")], [None; 3]);
    }
}
