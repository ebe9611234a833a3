//! Which tables a neighbour could legally write to.

use std::collections::BTreeSet;

use super::{Activity, DatabaseModel};
use crate::postgres::client::snapshot::DatabaseSnapshot;
use crate::postgres::client::table::Table;

#[derive(Debug, PartialEq)]
pub enum Sharing {
    Shared,
    /// Nobody writes it. If it has rows, it is reference data and is spared. If it is empty it is shared, since a test
    /// may be assuming that it stays empty. `Planner::sharing` looks.
    SharedIfEmpty,
    /// Foreign rows may reference its rows, but none is added to it.
    Spared(&'static str),
    Private(&'static str),
}

/// All that is known about one database when a pass begins.
pub struct Evidence<'a> {
    /// `None` if this run created it.
    pub at_start: Option<&'a DatabaseSnapshot>,
    pub rehearsed: &'a DatabaseModel,
    /// The suite starts the server anew in each run, and the rehearsal alone says which tables are the same each time.
    pub is_started: bool,
    pub tests: &'a [String],
    /// Bare names of the tables that the suite has written since the rehearsal.
    pub written_since: &'a BTreeSet<String>,
}

impl Evidence<'_> {
    pub fn sharing(&self, table: &Table) -> Sharing {
        let rehearsed = self.rehearsed.standing.get(&table.name).map(|standing| standing.activity);
        let origin = match self.at_start {
            None if self.is_started => rehearsed.is_none().then_some("its name is new in each run"),
            None => Some("this run created its database"),
            Some(snapshot) if !snapshot.schemas.contains_key(&table.schema_oid) => Some("this run created its schema"),
            Some(snapshot) if rehearsed.is_none() && !snapshot.tables.contains_key(&table.name) => {
                Some("its name does not outlive a run")
            }
            Some(_) => None,
        };
        let usage = self.rehearsed.usage.get(&table.bare_name);
        let is_written_since = self.written_since.contains(&table.bare_name)
            && !usage.is_some_and(|usage| usage.wrote_only_namesakes_of(&table.name));
        if table.temporary {
            Sharing::Private("it is a temporary table")
        } else if let Some(reason) = origin
            && !self.rehearsed.contended.contains(&table.bare_name)
        {
            Sharing::Private(reason)
        } else if self.rehearsed.is_named_after_its_test(&table.name, &table.bare_name) {
            Sharing::Private("it is named after the one test that uses it")
        } else if usage.is_some_and(|usage| self.tests.iter().any(|test| usage.private_to.contains(test))) {
            Sharing::Private("each test has one of its own")
        } else if rehearsed == Some(Activity::Seeded) {
            Sharing::Spared("it is reference data: it is filled where it is created, and never changed")
        } else if self.rehearsed.is_bookkeeping(&table.bare_name) {
            Sharing::Spared("it is migration bookkeeping")
        } else if origin.is_some() || rehearsed == Some(Activity::Written) || is_written_since {
            Sharing::Shared
        } else if rehearsed == Some(Activity::WrittenByTriggers) {
            Sharing::Spared("only triggers write it")
        } else {
            Sharing::SharedIfEmpty
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::postgres::model::Standing;

    fn sharing(name: &str, schema_oid: u32, rehearsed: Option<Activity>, written_since: bool) -> Sharing {
        let bare_name = name.split_once('.').unwrap().1.to_string();
        let table = Table { name: name.into(), bare_name: bare_name.clone(), schema_oid, ..Table::default() };
        let standing = rehearsed.map(|activity| (name.into(), Standing { bare_name: bare_name.clone(), activity }));
        Evidence {
            at_start: Some(&DatabaseSnapshot { schemas: [(1, "app".into())].into(), ..DatabaseSnapshot::default() }),
            rehearsed: &DatabaseModel { standing: standing.into_iter().collect(), ..DatabaseModel::default() },
            is_started: false,
            tests: &[],
            written_since: &written_since.then_some(bare_name).into_iter().collect(),
        }
        .sharing(&table)
    }

    #[test]
    fn what_happens_decides_and_private_outranks_shared() {
        let written = Some(Activity::Written);
        assert_eq!(sharing("app.tmp_8f3a", 1, written, false), Sharing::Shared);
        assert!(matches!(sharing("app.orders", 2, written, true), Sharing::Private(_)));
        assert!(matches!(sharing("app.orders", 1, None, true), Sharing::Private(_)));
        assert!(matches!(sharing("app.schema_migrations", 1, written, true), Sharing::Spared(_)));
        assert!(matches!(sharing("app.audit", 1, Some(Activity::WrittenByTriggers), false), Sharing::Spared(_)));
        assert_eq!(sharing("app.countries", 1, Some(Activity::Still), false), Sharing::SharedIfEmpty);
        assert_eq!(sharing("app.orders", 1, Some(Activity::Still), true), Sharing::Shared);
    }
}
