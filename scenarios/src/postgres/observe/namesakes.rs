//! Which table a bare name means, where tables in several schemas have that name. Only the connection that uses the
//! name can tell, since it depends on its search path.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use cotenant_proxy::postgres::Hold;
use parking_lot::Mutex;

use crate::postgres::client::snapshot::{CatalogSnapshot, DatabaseSnapshot, TableSnapshot};
use crate::postgres::quote;
use crate::postgres::sql::{Analysis, Relation};

const SCHEMA_OF: &str = "SELECT n.nspname FROM pg_catalog.pg_class c \
    JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace WHERE c.oid = pg_catalog.to_regclass($1)";

/// By database, the bare names that more than one table has.
#[derive(Default)]
pub struct Namesakes(BTreeMap<String, Arc<BTreeSet<String>>>);

/// What those names mean on one connection.
pub struct Meanings {
    ambiguous: Arc<BTreeSet<String>>,
    /// `None` for a name that means no table.
    schemas: Arc<Mutex<HashMap<String, Option<String>>>>,
    /// The search path may change back when the transaction ends.
    has_changed: bool,
}

impl Namesakes {
    pub fn of(snapshot: &CatalogSnapshot) -> Self {
        let in_database = |name: &String| {
            let mut seen = BTreeSet::new();
            let bare_names = snapshot.of(name)?.tables.values().map(|table| &table.bare_name);
            Some((name.clone(), Arc::new(bare_names.filter(|bare| !seen.insert(*bare)).cloned().collect())))
        };
        Self(snapshot.databases.keys().filter_map(in_database).collect())
    }

    pub fn on_new_connection(&self, database: &str) -> Meanings {
        let ambiguous = self.0.get(database).cloned().unwrap_or_default();
        Meanings { ambiguous, schemas: Arc::default(), has_changed: false }
    }
}

impl Meanings {
    fn names_in<'a>(&self, analysis: &'a Analysis) -> impl Iterator<Item = &'a String> {
        let relations = analysis.relations().chain(&analysis.wipes);
        relations.filter(|it| it.schema.is_none() && self.ambiguous.contains(&it.name)).map(|it| &it.name)
    }

    pub fn are_all_plain(&self) -> bool {
        self.ambiguous.is_empty()
    }

    /// Asks for the meaning of the statement's names, unless they are known.
    pub fn look_up(&self, analysis: &Analysis) -> Option<Hold> {
        let unknown = self.names_in(analysis).filter(|name| !self.schemas.lock().contains_key(*name));
        let unknown: BTreeSet<_> = unknown.cloned().collect();
        if unknown.is_empty() || !analysis.allows_a_question_first() {
            return None;
        }
        let schemas = self.schemas.clone();
        Some(Box::new(move |side_channel| {
            Box::pin(async move {
                for name in unknown {
                    if let Some(mut rows) = side_channel.ask(SCHEMA_OF, vec![quote(&name)]).await {
                        schemas.lock().insert(name, rows.pop());
                    }
                }
            })
        }))
    }

    /// Fills in the schemas of a statement that has just run.
    pub fn qualify(&mut self, analysis: &mut Arc<Analysis>) {
        let changes_path = analysis.changes_settings || analysis.calls.iter().any(|name| name == "set_config");
        // A script may have changed the path before it used the name.
        if !(changes_path || analysis.creates_table) && self.names_in(analysis).next().is_some() {
            let schemas = self.schemas.lock();
            for relation in Arc::make_mut(analysis).unqualified() {
                relation.schema = schemas.get(&relation.name).cloned().flatten();
            }
        }
        let changes_tables = analysis.creates_table || analysis.creates_schema || analysis.requires_withdrawal;
        if changes_path || changes_tables || analysis.rolls_back.is_some() {
            self.schemas.lock().clear();
            self.has_changed = true;
        }
    }

    pub fn transaction_ended(&mut self) {
        if std::mem::take(&mut self.has_changed) {
            self.schemas.lock().clear();
        }
    }
}

/// The one of `tables` that `relation` means, if that is known. No connection was asked about a namesake that the run
/// itself made. One in a schema that is new since `before` is taken for some test's own, which is not shared.
pub fn meant_by<'a>(
    relation: &Relation,
    tables: impl Iterator<Item = (&'a String, &'a TableSnapshot)>,
    before: Option<&DatabaseSnapshot>,
) -> Option<(&'a String, &'a TableSnapshot)> {
    let mut namesakes = Vec::from_iter(tables.filter(|(_, table)| {
        table.bare_name == relation.name && relation.schema.iter().all(|schema| *schema == table.schema)
    }));
    if namesakes.len() > 1 {
        namesakes.retain(|(_, table)| before.is_some_and(|it| it.schemas.values().any(|old| *old == table.schema)));
    }
    if let [only] = namesakes[..] { Some(only) } else { None }
}
