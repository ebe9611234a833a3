//! Which tables a statement leaves empty.

use std::collections::BTreeSet;

use super::namesakes::meant_by;
use crate::postgres::client::snapshot::{DatabaseSnapshot, TableSnapshot};
use crate::postgres::sql::{Analysis, Relation, routine};

/// The name of the table in reports. The snapshots are from before the run and after it. Without the second, it is the
/// bare name.
pub fn name_of(relation: &Relation, [before, catalog]: [Option<&DatabaseSnapshot>; 2]) -> Option<String> {
    let Some(catalog) = catalog else { return Some(relation.name.clone()) };
    meant_by(relation, catalog.tables.iter(), before).map(|(name, _)| name.clone())
}

/// Whether [`emptied_by`] could name a table.
pub fn may_wipe(analysis: &Analysis) -> bool {
    let only_calls = !analysis.calls.is_empty() && analysis.relations().all(Relation::is_system);
    !analysis.wipes.is_empty() || !analysis.drops_schemas.is_empty() || analysis.is_opaque || only_calls
}

/// The snapshots are from before the run and after it.
pub fn emptied_by(
    sql: &str,
    analysis: &Analysis,
    [before, catalog]: [Option<&DatabaseSnapshot>; 2],
) -> BTreeSet<String> {
    let mut emptied = BTreeSet::from_iter(analysis.wipes.iter().filter_map(|table| name_of(table, [before, catalog])));
    let Some(catalog) = catalog else { return emptied };
    let called = catalog.definitions.iter().filter(|it| analysis.calls.contains(&it.name)).map(|it| &*it.source);
    let mut truncates = analysis.reads.is_empty();
    for source in called.chain(analysis.is_opaque.then_some(sql)) {
        // The usual helper builds its TRUNCATE as text, from the catalog's list of tables.
        let words = routine::words(&source.replace('\'', " "));
        let has = |word: &str| words.iter().any(|it| it == word);
        if has("truncate") {
            let named = catalog.tables.iter().filter(|(_, table)| has("execute") || has(&table.bare_name));
            let has_kept_its_file = |name: &String, table: &TableSnapshot| {
                before
                    .and_then(|it| it.tables.get(name))
                    .is_some_and(|was| was.file.is_some() && was.file == table.file)
            };
            let named = named.filter(|(name, table)| !has_kept_its_file(name, table));
            emptied.extend(named.map(|(name, _)| name.clone()));
            truncates = true;
        }
    }
    let in_dropped_schemas = catalog.tables.iter().filter(|(_, table)| analysis.drops_schemas.contains(&table.schema));
    emptied.extend(in_dropped_schemas.map(|(name, _)| name.clone()));
    // A TRUNCATE succeeds only if it takes in every table that refers to its own.
    let truncates = truncates || routine::words(sql).iter().any(|word| word == "truncate");
    let follows = |(parent, child, cascades): &&(String, String, bool), emptied: &BTreeSet<String>| {
        (*cascades || truncates) && emptied.contains(parent) && !emptied.contains(child)
    };
    while let Some((_, child, _)) = catalog.references.iter().find(|key| follows(key, &emptied)) {
        emptied.insert(child.clone());
    }
    emptied
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::postgres::client::snapshot::Definition;

    fn emptied(sql: &str) -> String {
        let table = |name: &str| {
            (name.to_string(), TableSnapshot { bare_name: name.into(), schema: "app".into(), ..Default::default() })
        };
        let source = "BEGIN EXECUTE 'TRUNCATE ' || names; END".into();
        let mut catalog = DatabaseSnapshot {
            tables: ["users", "posts", "votes", "logs", "kept"].map(table).into(),
            references: vec![("users".into(), "posts".into(), true), ("posts".into(), "votes".into(), false)],
            definitions: vec![Definition { name: "reset".into(), source, trigger: false }],
            ..Default::default()
        };
        catalog.tables.get_mut("kept").unwrap().file = Some(1);
        Vec::from_iter(emptied_by(sql, &Analysis::of(sql), [Some(&catalog); 2])).join(" ")
    }

    #[test]
    fn a_wipe_reaches_children_and_what_a_routine_truncates() {
        assert_eq!(emptied("DELETE FROM users"), "posts users");
        assert_eq!(emptied("TRUNCATE users CASCADE"), "posts users votes");
        assert_eq!(emptied("DO $$ BEGIN TRUNCATE logs; END $$"), "logs");
        assert_eq!(emptied("SELECT reset()"), "logs posts users votes");
        assert_eq!(emptied("DROP SCHEMA app CASCADE"), "kept logs posts users votes");
        assert_eq!([emptied("DELETE FROM users WHERE id = 1"), emptied("SELECT now()")], ["", ""]);
    }
}
