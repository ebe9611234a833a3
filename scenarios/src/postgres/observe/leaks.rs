//! What a run left on Postgres: rows, tables, schemas and databases, and connections that it never closed.

use std::collections::{BTreeMap, HashMap};

use super::outside_writes::Comparison;
use crate::heuristics::names::is_bookkeeping;
use crate::heuristics::{names, usage};
use crate::postgres::client::snapshot::CatalogSnapshot;
use crate::run::{Leak, Resource, TestTracker, Tests, UsageReport};

pub fn of_rows(comparison: &Comparison<'_>, usage_report: &mut UsageReport) {
    for (name, count) in comparison.growth() {
        let resource = Resource::table(name);
        if !usage_report.outside.contains_key(&resource) && !is_bookkeeping(name.rsplit('.').next().unwrap_or(name)) {
            usage_report.leaks.insert(resource, Leak { count, is_rows: true, ..Leak::default() });
        }
    }
}

/// Reports the databases, schemas and tables that the run left. What is inside a new database or schema is not listed
/// again. Others may share the server, so a database counts only if the suite was seen to create it.
pub fn of_names(
    before: &CatalogSnapshot,
    after: &CatalogSnapshot,
    is_own: impl Fn(&str) -> bool,
    usage_report: &mut UsageReport,
) {
    for (database, now) in &after.databases {
        match (before.databases.get(database), now) {
            (None, _) if is_own(database) => usage_report.left(&Resource::database(database), false, &[]),
            (Some(Some(then)), Some(now)) => {
                let is_known = |schema: &String| then.schemas.values().any(|known| known == schema);
                let schemas =
                    now.schemas.values().filter(|schema| !is_known(schema)).map(|schema| Resource::schema(schema));
                let tables = now
                    .tables
                    .iter()
                    .filter(|(name, table)| is_known(&table.schema) && !then.tables.contains_key(*name));
                schemas
                    .chain(tables.map(|(name, _)| Resource::table(name)))
                    .for_each(|resource| usage_report.left(&resource, false, &[]));
            }
            _ => {}
        }
    }
}

#[derive(Default)]
pub struct Connections {
    /// Those that have been used and not yet closed.
    open: HashMap<u64, Open>,
    latest: Tests,
    /// How often the tests on the wire have changed.
    test_changes: u64,
    /// By database.
    leaked: BTreeMap<String, Leak>,
}

struct Open {
    database: String,
    /// The tests that used it. Empty once different tests have, as with a pooled connection.
    user: Tests,
    test_changes_at_last_use: u64,
}

impl Connections {
    pub fn used(&mut self, connection: u64, database: &str, tests: &Tests) {
        self.test_changes += u64::from(self.latest != *tests);
        self.latest = tests.clone();
        let open = self.open.entry(connection).or_insert_with(|| Open {
            database: database.into(),
            user: tests.clone(),
            test_changes_at_last_use: 0,
        });
        open.test_changes_at_last_use = self.test_changes;
        if open.user != *tests {
            open.user = Tests::default();
        }
    }

    /// A connection has leaked if it ended without a Terminate message. An interpreter may send that message for every
    /// open connection when it exits, so one that outlasted its only test by two more has leaked too.
    pub fn closed(&mut self, connection: u64, said_goodbye: bool, tracker: &dyn TestTracker) {
        let Some(Open { database, user, test_changes_at_last_use }) = self.open.remove(&connection) else { return };
        let later_tests = self.test_changes - test_changes_at_last_use;
        let was_forgotten = matches!(&*user, [test] if usage::was_forgotten(later_tests) && !tracker.is_running(test));
        if was_forgotten || !said_goodbye {
            let leak = self.leaked.entry(database).or_default();
            leak.count += 1;
            leak.tests.extend(user.iter().cloned());
        }
    }

    pub fn add_to_report(self, usage_report: &mut UsageReport) {
        let leaked = self.leaked.into_iter().filter(|(_, leak)| usage::is_a_connection_leak(leak.count));
        for (database, leak) in leaked {
            // Databases with generated names share a pattern.
            let total = usage_report.leaks.entry(Resource::connections(&names::pattern_of(&database))).or_default();
            total.count += leak.count;
            total.recurs = true;
            total.tests.extend(leak.tests);
        }
    }
}
