//! `writer`: a foreign row is committed just before each statement that reads a shared table or
//! draws an id for it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use cotenant_proxy::postgres::{Aside, Client, Hold, Transaction};
use parking_lot::Mutex;

use crate::postgres::neighbour::{Neighbour, Occasion, Order};
use crate::postgres::recipe::Wish;
use crate::postgres::sql::{Operand, Read, Relation, WriteKind};
use crate::postgres::tap::{PostgresScenario, Seen};
use crate::{Resource, Tests};

/// A loop that pages or drains until it finds nothing is correct, and must be able to end. So one
/// shape of read gets this many rows, and more only once the suite has inserted again.
const READS_IN_A_ROW: u32 = 8;
/// Bulk set-up is not doubled: after this many inserts, the rest pass until the table is read.
const INSERTS_IN_A_ROW: u32 = 3;

/// It cannot fail, as `to_regclass` can on a schema that the client may not use.
const RESOLVE: &str = "SELECT c.oid FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace \
    WHERE c.relname = $1 AND CASE $2 WHEN '' THEN pg_catalog.pg_table_is_visible(c.oid) ELSE n.nspname = $2 END";

pub struct Writer {
    neighbour: Arc<Neighbour>,
    /// By bare table name.
    streaks: Mutex<HashMap<String, Streaks>>,
    /// By connection, the tables that were locked. They stay so until its transaction ends.
    locked: Arc<Mutex<HashMap<u64, HashSet<String>>>>,
    owners_met: Mutex<HashSet<Tests>>,
    uses_advisory_locks: AtomicBool,
}

#[derive(Default)]
struct Streaks {
    reads: HashMap<(Tests, String), u32>,
    inserts: HashMap<Tests, u32>,
}

struct Target {
    /// As the statement spells it, where only the test's connection can say which table that is.
    spelled: Option<Relation>,
    name: String,
    occasion: Occasion,
}

impl Writer {
    pub fn new(neighbour: Arc<Neighbour>) -> Self {
        Self {
            neighbour,
            streaks: Mutex::default(),
            locked: Arc::default(),
            owners_met: Mutex::default(),
            uses_advisory_locks: AtomicBool::new(false),
        }
    }

    fn targets(&self, seen: &Seen) -> Vec<Target> {
        let (analysis, database) = (&seen.analysis, &seen.client.database);
        let Some(rehearsed) = self.neighbour.rehearsed(database) else {
            analysis.reads.iter().for_each(|read| self.spare(&read.relation, "its database does not outlive a run"));
            return vec![];
        };
        let mut targets = vec![];
        let mut add = |bare_name: &str, spelled: Option<&Relation>, occasion: Occasion| {
            let standing = self.neighbour.standing(database, bare_name);
            if !standing.is_empty() && self.is_due(bare_name, &seen.tests, &occasion) {
                let names = standing.into_iter().take(if spelled.is_some() { 1 } else { usize::MAX });
                targets.extend(names.map(|name| Target {
                    spelled: spelled.cloned(),
                    name: name.clone(),
                    occasion: occasion.clone(),
                }));
            }
        };
        let reached = |name: &String| rehearsed.reach.get(name).into_iter().flatten();

        for read in &analysis.reads {
            let occasion = Occasion::Read { wishes: wishes(read, seen), also_writes: !analysis.writes.is_empty() };
            if reached(&read.relation.name).next().is_none()
                && self.neighbour.standing(database, &read.relation.name).is_empty()
            {
                self.spare(&read.relation, "its name does not outlive a run");
            }
            reached(&read.relation.name).for_each(|table| add(table, None, occasion.clone()));
            add(&read.relation.name, Some(&read.relation), occasion);
        }
        for write in &analysis.writes {
            if let WriteKind::Insert { columns, .. } | WriteKind::Copy { columns, .. } = &write.kind {
                add(&write.relation.name, Some(&write.relation), Occasion::Insert(columns.clone()));
            }
        }
        analysis.calls.iter().flat_map(reached).for_each(|table| add(table, None, Occasion::Precaution));
        // A row that comes after the snapshot is never seen, so it has to come before.
        if analysis.takes_snapshot {
            let tests = seen.tests.iter().map(String::as_str).chain(seen.tests.is_empty().then_some(""));
            tests
                .filter_map(|test| rehearsed.used_by.get(test))
                .flatten()
                .for_each(|table| add(table, None, Occasion::Precaution));
        }
        targets
    }

    fn spare(&self, Relation { schema, name }: &Relation, reason: &str) {
        if !name.starts_with("pg_") && schema.as_deref() != Some("information_schema") {
            self.neighbour.pass.journal.lock().spare(Resource::table(name), reason);
        }
    }

    fn is_due(&self, table: &str, tests: &Tests, occasion: &Occasion) -> bool {
        let mut streaks = self.streaks.lock();
        let streaks = streaks.entry(table.into()).or_default();
        let (count, limit) = match occasion {
            Occasion::Insert(_) => {
                streaks.reads.clear();
                (streaks.inserts.entry(tests.clone()).or_default(), INSERTS_IN_A_ROW)
            }
            Occasion::Read { wishes, .. } => {
                streaks.inserts.clear();
                let shape = wishes.iter().map(|wish| format!("{} {:?},", wish.column, wish.test)).collect();
                (streaks.reads.entry((tests.clone(), shape)).or_default(), READS_IN_A_ROW)
            }
            Occasion::Precaution => {
                (streaks.reads.entry((tests.clone(), "precaution".into())).or_default(), READS_IN_A_ROW)
            }
        };
        *count = count.saturating_add(1);
        *count <= limit
    }

    /// The owner of a claim must not find the rows that were meant for the tests before it.
    fn meets_an_owner(&self, tests: &Tests) -> bool {
        self.neighbour.pass.rules.claims.iter().any(|claim| claim.is_owned_by(tests))
            && self.owners_met.lock().insert(tests.clone())
    }
}

impl PostgresScenario for Writer {
    fn gate(&self, seen: &Seen) -> Option<Hold> {
        let heeds_advisory_locks =
            self.uses_advisory_locks.fetch_or(seen.analysis.takes_advisory_lock(), Ordering::Relaxed);
        let withdraws = self.meets_an_owner(&seen.tests) || seen.analysis.needs_solitude;
        let targets = if seen.analysis.needs_solitude { vec![] } else { self.targets(seen) };
        if targets.is_empty() && !withdraws {
            return None;
        }
        let is_script = seen.analysis.commands > 1;
        if is_script && !targets.is_empty() {
            let limit =
                "Several statements sent as one query got their foreign rows ahead of the first, not between them.";
            self.neighbour.pass.journal.lock().note(limit.into());
        }
        // A question would fix the snapshot, and `SET TRANSACTION` must come before that.
        let may_ask = !(is_script && seen.analysis.takes_snapshot);
        let (neighbour, locked) = (self.neighbour.clone(), self.locked.clone());
        let (client, tests, trigger) = (seen.client.clone(), seen.tests.clone(), seen.sql.clone());
        Some(Box::new(move |aside| {
            Box::pin(async move {
                if withdraws {
                    neighbour.withdraw().await;
                }
                for Target { spelled, name, occasion } in targets {
                    let is_locked = locked.lock().get(&client.peer.id).is_some_and(|tables| tables.contains(&name));
                    if is_locked || aside.transaction() == Transaction::Failed {
                        continue;
                    }
                    let oid = match spelled.filter(|_| may_ask) {
                        Some(relation) => match resolve(&aside, relation).await {
                            // The statement is about to fail.
                            None => continue,
                            found => found,
                        },
                        None => None,
                    };
                    let (database, tests, trigger) = (client.database.clone(), tests.clone(), trigger.clone());
                    let order =
                        Order { database, oid, name: name.clone(), occasion, tests, trigger, heeds_advisory_locks };
                    if !neighbour.crowd(order).await {
                        locked.lock().entry(client.peer.id).or_default().insert(name);
                    }
                }
            })
        }))
    }

    fn idle(&self, client: &Client) {
        self.locked.lock().remove(&client.peer.id);
    }
}

async fn resolve(aside: &Aside, relation: Relation) -> Option<u32> {
    aside.ask(RESOLVE, vec![relation.name, relation.schema.unwrap_or_default()]).await?.first()?.parse().ok()
}

fn wishes(read: &Read, seen: &Seen) -> Vec<Wish> {
    let conditions = read.conditions.iter();
    conditions
        .map(|condition| Wish {
            column: condition.column.clone(),
            test: condition.test,
            values: Operand::bind_all(&condition.operands, &seen.arguments),
            required: condition.required,
        })
        .collect()
}
