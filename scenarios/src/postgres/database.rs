//! The neighbour's connection to one database, and the writes that it makes there.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::ledger::Entry;
use super::row::{Cell, Row};
use super::server::{Connection, DbError, Parameters, Server, quote};
use super::sql::{Datum, Test};
use super::table::{Catalog, Column, Demand, Kind, Table};
use super::values;

/// See [`Entry::history`].
const HISTORY: &str = "pg_relation_filenode(this.tableoid) || ' ' || pg_stat_get_tuples_updated(this.tableoid)";

pub struct Database {
    pub connection: Connection,
    pub oid: u32,
    server: String,
    name: String,
    catalog: Catalog,
    spelled: HashMap<(u32, Vec<u8>), Option<String>>,
}

/// The values of a row that was just inserted, as far as keys need them.
pub type Returned = BTreeMap<String, Option<String>>;

#[derive(Debug, PartialEq)]
pub enum Removal {
    /// Identical rows of a table without a key go together.
    Removed(usize),
    Vanished,
    /// Deleting it would delete, change or orphan a row that is not ours.
    Referenced,
    /// It may have been updated, and nothing would prove that it is ours.
    Unrecognised,
}

impl Database {
    pub async fn open(server: &Server, name: &str) -> Result<Self, DbError> {
        let connection = server.connect(name).await?;
        let oid = connection.value("SELECT oid::text FROM pg_database WHERE datname = current_database()", &[]).await?;
        Ok(Self {
            connection,
            oid: oid.and_then(|oid| oid.parse().ok()).unwrap_or(0),
            server: server.id.clone(),
            name: name.into(),
            catalog: Catalog::default(),
            spelled: HashMap::new(),
        })
    }

    pub async fn table(&mut self, oid: u32) -> Result<Option<Arc<Table>>, DbError> {
        self.catalog.table(&self.connection, oid).await
    }

    pub fn forget_catalog(&mut self) {
        self.catalog = Catalog::default();
    }

    /// The text form of a value meant for `column`, if it has one. It may make the server raise
    /// an error, so it is not for use inside a transaction.
    pub async fn spell(&mut self, datum: &Datum, column: &Column) -> Option<String> {
        match datum {
            Datum::Null | Datum::Default | Datum::Unknown => None,
            Datum::Text(text) => Some(text.clone()),
            Datum::Now => Some(values::NOW.into()),
            Datum::FromNow { ago, interval } => {
                let of_intervals =
                    Column { type_oid: tokio_postgres::types::Type::INTERVAL.oid(), ..Column::default() };
                let interval = Box::pin(self.spell(interval, &of_intervals)).await?;
                let sql = format!("SELECT (now() {} $1::interval)::text", if *ago { '-' } else { '+' });
                self.connection.value(&sql, &[interval]).await.ok()?
            }
            Datum::Binary { type_oid, bytes } => {
                let key = (if *type_oid == 0 { column.type_oid } else { *type_oid }, bytes.clone());
                if !self.spelled.contains_key(&key) {
                    let text = self.connection.spell(key.0, bytes).await.ok().flatten();
                    self.spelled.insert(key.clone(), text);
                }
                self.spelled.get(&key)?.clone()
            }
        }
    }

    pub async fn insert(&self, table: &Table, row: &Row) -> Result<(Entry, Returned), DbError> {
        let mut parameters = Parameters::default();
        let (mut names, mut values) = (vec![], vec![]);
        for column in &table.columns {
            values.push(match row.cells.get(&column.name) {
                None | Some(Cell::Default) => continue,
                Some(Cell::Null) => "NULL".into(),
                Some(Cell::Text(text)) => parameters.add(text),
                Some(Cell::Within(text, demands)) => within(column, text, demands, &mut parameters),
            });
            names.push(quote(&column.name));
        }
        let source = if names.is_empty() {
            "DEFAULT VALUES".into()
        } else {
            format!("({}) OVERRIDING SYSTEM VALUE VALUES ({})", names.join(", "), values.join(", "))
        };
        let wanted: BTreeSet<_> = table.uniques.iter().flatten().chain(&row.marks).cloned().collect();
        // A partitioned table cannot return its xmin.
        let sql = format!(
            "INSERT INTO {} AS this {source} RETURNING {}",
            table.name,
            fingerprint("(txid_current() % 4294967296)", &wanted)
        );
        let inserted = self.connection.rows(&sql, &parameters.0).await?.pop();
        let (mut entry, returned) =
            self.entry(table, &wanted, inserted.ok_or_else(|| DbError::refused("a trigger or rule diverts its rows"))?);
        for name in &row.marks {
            let (Some(column), Some(Some(value))) = (table.column(name), returned.get(name)) else { continue };
            // A default may be a constant, and a trigger may have replaced what was minted.
            let is_unique = match (column.kind(), row.cells.get(name)) {
                (Kind::Timestamp, _) => value
                    .split_once('.')
                    .is_some_and(|(_, fraction)| fraction.bytes().take_while(u8::is_ascii_digit).count() > 2),
                (_, cell) => matches!(cell, Some(Cell::Text(minted)) if minted.eq_ignore_ascii_case(value)),
            };
            if is_unique && (column.kind() != Kind::Timestamp || !table.key.is_empty()) {
                entry.marks.insert(name.clone(), value.clone());
            }
        }
        Ok((entry, returned))
    }

    /// The rows of `table` that the current transaction inserted or updated.
    pub async fn touched(&self, table: &Table) -> Result<Vec<Entry>, DbError> {
        let key = table.key.iter().cloned().collect();
        // A visible row whose writer is still in progress is ours, from a subtransaction too.
        let is_ours = "CASE WHEN age(this.xmin) BETWEEN -1000000 AND 0 THEN txid_status(txid_current() - age(this.xmin)) = 'in progress' END";
        Ok(self.select(table, is_ours, &key).await?.into_iter().map(|(entry, _)| entry).collect())
    }

    /// The rows of `table` that were inserted or updated since a transaction, with some of their values.
    pub async fn written_since(
        &self,
        table: &Table,
        xid: u32,
        columns: &BTreeSet<String>,
    ) -> Result<Vec<(Entry, Returned)>, DbError> {
        let columns = columns.iter().chain(&table.key).cloned().collect();
        self.select(table, &format!("age(this.xmin) BETWEEN 0 AND age('{xid}'::xid)"), &columns).await
    }

    async fn select(
        &self,
        table: &Table,
        condition: &str,
        columns: &BTreeSet<String>,
    ) -> Result<Vec<(Entry, Returned)>, DbError> {
        let sql = format!("SELECT {} FROM {} this WHERE {condition}", fingerprint("this.xmin", columns), table.alone());
        Ok(self.connection.rows(&sql, &[]).await?.into_iter().map(|row| self.entry(table, columns, row)).collect())
    }

    fn entry(&self, table: &Table, columns: &BTreeSet<String>, row: Vec<Option<String>>) -> (Entry, Returned) {
        let mut row = row.into_iter();
        let mut next = || row.next().flatten();
        let (xmin, digest, history) = (next().unwrap_or_default(), next().unwrap_or_default(), next());
        let returned: Returned = columns.iter().cloned().zip(row).collect();
        let key = table.key.iter().filter_map(|name| Some((name.clone(), returned.get(name)?.clone()?))).collect();
        let (server, database) = (self.server.clone(), self.name.clone());
        (
            Entry {
                server,
                database,
                table: table.name.clone(),
                table_oid: table.oid,
                key,
                marks: BTreeMap::new(),
                xmin,
                digest,
                history,
            },
            returned,
        )
    }

    /// Deletes the row only if it is provably the one in `entry` and nothing points at it.
    pub async fn remove(&self, table: &Table, entry: &Entry) -> Result<Removal, DbError> {
        let mut parameters = Parameters::default();
        let mut equalities = |values: &BTreeMap<String, String>| -> Vec<String> {
            let equals = |(name, value): (&String, &String)| match table.column(name) {
                Some(_) => format!("this.{} = {}", quote(name), parameters.add(value)),
                None => "false".into(),
            };
            values.iter().map(equals).collect()
        };
        let (key, mut proofs) = (equalities(&entry.key), equalities(&entry.marks));
        let untouched = format!("this.xmin::text = {}", parameters.add(&entry.xmin));
        proofs.push(if key.is_empty() {
            format!("{untouched} AND md5(this.*::text) = {}", parameters.add(&entry.digest))
        } else {
            untouched
        });
        let has_key = key.iter().map(String::as_str).chain(["true"]).collect::<Vec<_>>().join(" AND ");
        let is_ours = format!("({})", proofs.join(" OR "));

        let unreferenced = table.children.iter().map(|link| {
            let pairs =
                link.columns.iter().map(|(child, parent)| format!("child.{} = this.{}", quote(child), quote(parent)));
            let itself = if link.child == table.name { " AND child.ctid <> this.ctid" } else { "" };
            format!(
                " AND NOT EXISTS (SELECT FROM {} child WHERE {}{itself})",
                link.child,
                pairs.collect::<Vec<_>>().join(" AND ")
            )
        });
        let from = format!("FROM {} this WHERE {has_key}", table.alone());
        let delete = format!("DELETE {from} AND {is_ours}{} RETURNING ''", unreferenced.collect::<String>());
        if let count @ 1.. = self.connection.rows(&delete, &parameters.0).await?.len() {
            return Ok(Removal::Removed(count));
        }
        if self.connection.value(&format!("SELECT '' {from} AND {is_ours}"), &parameters.0).await?.is_some() {
            return Ok(Removal::Referenced);
        }
        // An update may refresh a timestamp, but has no reason to replace a minted value.
        if entry.marks.keys().any(|name| table.column(name).is_some_and(|column| column.kind() != Kind::Timestamp)) {
            return Ok(Removal::Vanished);
        }
        let candidate = format!("SELECT {HISTORY} {from} AND {is_ours} IS NOT TRUE LIMIT 1");
        let now = self.connection.value(&candidate, &parameters.0).await?;
        Ok(match [&entry.history, &now].map(|history| history.as_deref()?.split_once(' ')) {
            [Some((file, updates)), Some(now)] if now.0 == file && now.1 != updates => Removal::Unrecognised,
            _ => Removal::Vanished,
        })
    }
}

/// The select list that [`Database::entry`] reads.
fn fingerprint(xmin: &str, columns: &BTreeSet<String>) -> String {
    let values = columns.iter().map(|name| format!(", this.{}::text", quote(name)));
    format!("{xmin}::text, md5(this.*::text), {HISTORY}{}", values.collect::<String>())
}

/// An expression for the value nearest to `text` that meets every demand.
fn within(column: &Column, text: &str, demands: &[Demand], parameters: &mut Parameters) -> String {
    let step = match column.kind() {
        Kind::SmallInteger | Kind::Integer | Kind::Decimal | Kind::Date => Some("1"),
        Kind::Timestamp => Some("interval '1 microsecond'"),
        _ => None,
    };
    let mut typed = |value: &str| format!("{}::{}", parameters.add(value), column.type_sql);
    let mut expression = typed(text);
    for (demand, bound) in demands.iter().filter_map(|demand| Some((demand, demand.values.first()?))) {
        let (function, sign, strictly) = match demand.test {
            Test::Above { strictly } => ("greatest", '+', strictly),
            Test::Below { strictly } => ("least", '-', strictly),
            _ => continue,
        };
        let past = step.filter(|_| strictly).map(|step| format!(" {sign} {step}")).unwrap_or_default();
        expression = format!("{function}({expression}, {}{past})", typed(bound));
    }
    expression
}
