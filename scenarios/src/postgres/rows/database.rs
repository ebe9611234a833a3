//! The neighbour's connection to one database, and the writes that it makes there.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::builder::Row;
use super::cell::Cell;
use super::values;
use crate::postgres::client::ledger::Entry;
use crate::postgres::client::routed_server::RoutedServer;
use crate::postgres::client::server::{Connection, DbError, Parameters, quote};
use crate::postgres::client::table::{Catalog, Column, Kind, Table};
use crate::postgres::sql::Datum;

/// SQL for the first three words of a [`History`](crate::postgres::client::ledger::History).
pub const HISTORY: &str =
    "pg_relation_filenode(this.tableoid) || ' ' || pg_stat_get_tuples_updated(this.tableoid) || ' ' || this.ctid";
/// The database's oid and the server's incarnation. A crash does not change the server's start time, but it does reset
/// the statistics, so the incarnation includes both times.
const IDENTITY: &str = "SELECT oid::text, concat(extract(epoch FROM pg_postmaster_start_time()), '/', \
    extract(epoch FROM pg_stat_get_bgwriter_stat_reset_time())) FROM pg_database WHERE datname = current_database()";
const TABLE_NAMED: &str = "SELECT oid::text FROM pg_class \
    WHERE relkind IN ('r', 'p') AND format('%s.%I', relnamespace::regnamespace, relname) = $1";

pub struct Database {
    pub connection: Connection,
    pub oid: u32,
    /// The database is a copy. It is dropped after the pass, so no foreign row has to be removed from it.
    pub is_copy: bool,
    incarnation: String,
    server: String,
    name: String,
    catalog: Catalog,
    texts: HashMap<(u32, Vec<u8>), Option<String>>,
}

/// The values of a row that was just inserted, as far as keys need them.
pub type Returned = BTreeMap<String, Option<String>>;

impl Database {
    /// Connects to the real database, or with `is_copy`, to the copy that stands in for it.
    pub async fn open(state: &RoutedServer, name: &str, is_copy: bool) -> Result<Self, DbError> {
        let connection = if is_copy { state.connect(name).await? } else { state.connect_exactly(name).await? };
        let mut identity = connection.rows(IDENTITY, &[]).await?.into_iter().flatten().flatten();
        Ok(Self {
            connection,
            oid: identity.next().and_then(|oid| oid.parse().ok()).unwrap_or(0),
            incarnation: identity.next().unwrap_or_default(),
            is_copy,
            server: state.server.id.clone(),
            name: name.into(),
            catalog: Catalog::default(),
            texts: HashMap::new(),
        })
    }

    pub async fn table(&mut self, oid: u32) -> Result<Option<Arc<Table>>, DbError> {
        self.catalog.table(&self.connection, oid).await
    }

    /// The table that an entry's row is in by now. A rename keeps the oid, and a restore keeps the name.
    pub async fn table_of(&mut self, entry: &Entry) -> Result<Option<Arc<Table>>, DbError> {
        if let Some(table) = self.table(entry.table_oid).await?
            && (table.name == entry.table || self.has_run_since(entry) == Some(true))
        {
            return Ok(Some(table));
        }
        match self.connection.value(TABLE_NAMED, std::slice::from_ref(&entry.table)).await? {
            Some(oid) => self.table(oid.parse().unwrap_or(0)).await,
            None => Ok(None),
        }
    }

    /// Whether the server has been up ever since the row was written. `None` for an entry of an older ledger, which
    /// does not record that.
    pub fn has_run_since(&self, entry: &Entry) -> Option<bool> {
        Some(entry.history()?.incarnation? == self.incarnation)
    }

    pub async fn table_named(&mut self, bare_name: &str, near: &Table) -> Result<Option<Arc<Table>>, DbError> {
        self.catalog.named(&self.connection, bare_name, near).await
    }

    pub fn forget_catalog(&mut self) {
        self.catalog = Catalog::default();
    }

    /// The text form of a value meant for `column`, if it has one. It may make the server raise
    /// an error, so it is not for use inside a transaction.
    pub async fn text_of(&mut self, datum: &Datum, column: &Column) -> Option<String> {
        match datum {
            Datum::Null | Datum::Default | Datum::Unknown => None,
            Datum::Text(text) => Some(text.clone()),
            Datum::Now => Some(values::NOW.into()),
            Datum::FromNow { ago, interval } => {
                let of_intervals =
                    Column { type_oid: tokio_postgres::types::Type::INTERVAL.oid(), ..Column::default() };
                let interval = Box::pin(self.text_of(interval, &of_intervals)).await?;
                let sql = format!("SELECT (now() {} $1::interval)::text", if *ago { '-' } else { '+' });
                self.connection.value(&sql, &[interval]).await.ok()?
            }
            Datum::Binary { type_oid, bytes } => {
                let key = (if *type_oid == 0 { column.type_oid } else { *type_oid }, bytes.clone());
                if !self.texts.contains_key(&key) {
                    let text = self.connection.text_of(key.0, bytes).await.ok().flatten();
                    self.texts.insert(key.clone(), text);
                }
                self.texts.get(&key)?.clone()
            }
        }
    }

    /// Replaces the defaults among the row's unique columns with their values, and returns those columns.
    pub async fn settle_keys(&self, table: &Table, row: &mut Row) -> Result<Returned, DbError> {
        let mut keys = Returned::new();
        for column in table.uniques.iter().flat_map(|unique| &unique.columns).filter_map(|name| table.column(name)) {
            let Some(cell) = row.cells.get_mut(&column.name) else { continue };
            let mut parameters = Parameters::default();
            let sql = format!("SELECT ({})::{}::text", cell.sql(column, &mut parameters), column.type_sql);
            let value = self.connection.value(&sql, &parameters.0).await?;
            if !matches!(cell, Cell::Text(text) if text != values::NOW) {
                *cell = value.clone().map_or(Cell::Null, Cell::Text);
            }
            keys.insert(column.name.clone(), value);
        }
        Ok(keys)
    }

    /// Applies the settings for the rest of the transaction.
    pub async fn apply(&self, settings: &BTreeMap<String, String>) -> Result<(), DbError> {
        for (name, value) in settings {
            self.connection.value("SELECT set_config($1, $2, true)", &[name.clone(), value.clone()]).await?;
        }
        Ok(())
    }

    /// Inserts the rows with one statement. Each returns its keys and the columns that `also` names.
    pub async fn insert(
        &self,
        rows: &[(&Table, Row)],
        also: impl Fn(&Table) -> BTreeSet<String>,
    ) -> Result<Vec<(Entry, Returned)>, DbError> {
        let mut parameters = Parameters::default();
        let mut settings = BTreeMap::new();
        let mut inserts = vec![];
        let mut wanted = vec![];
        for (table, row) in rows {
            let given = table.columns.iter().filter_map(|column| {
                Some((column, row.cells.get(&column.name).filter(|cell| **cell != Cell::Default)?))
            });
            let (names, values): (Vec<_>, Vec<_>) =
                given.map(|(column, cell)| (quote(&column.name), cell.sql(column, &mut parameters))).unzip();
            let source = if names.is_empty() {
                "DEFAULT VALUES".into()
            } else {
                format!("({}) OVERRIDING SYSTEM VALUE VALUES ({})", names.join(", "), values.join(", "))
            };
            let mut columns = also(table);
            columns.extend(table.uniques.iter().flat_map(|unique| &unique.columns).chain(&row.marks).cloned());
            // A partitioned table cannot return its xmin.
            let returning = fingerprint("(txid_current() % 4294967296)", &columns);
            inserts.push(format!("INSERT INTO {} AS this {source} RETURNING {returning}", table.name));
            wanted.push(columns);
            for (name, column) in table.settings() {
                if let Some(Cell::Text(tenant)) = row.cells.get(&column.name) {
                    settings.insert(name.to_string(), tenant.clone());
                }
            }
        }
        let sql = match &inserts[..] {
            // A table with rules takes no INSERT inside WITH.
            [insert] => insert.clone(),
            _ => {
                let (queries, names): (Vec<_>, Vec<_>) = inserts
                    .iter()
                    .zip(0..)
                    .map(|(insert, at)| (format!("row{at} AS ({insert})"), format!("row{at}")))
                    .unzip();
                format!("WITH {} SELECT * FROM {}", queries.join(", "), names.join(", "))
            }
        };
        self.apply(&settings).await?;
        let returned = self.connection.rows(&sql, &parameters.0).await?.pop();
        let mut returned = returned.ok_or_else(|| DbError::refused("a trigger or rule diverts its rows"))?.into_iter();
        let inserted = rows.iter().zip(&wanted).map(|((table, row), columns)| {
            let (entry, returned) = self.entry(table, columns, &mut returned);
            (Entry { marks: marks(table, row, &returned), settings: settings.clone(), ..entry }, returned)
        });
        Ok(inserted.collect())
    }

    /// The rows of `table` that the current transaction inserted or updated. If it is known how many there are,
    /// they are first looked for where new rows usually go, so that a large table is not read.
    pub async fn touched(&self, table: &Table, count: Option<usize>) -> Result<Vec<Entry>, DbError> {
        // A visible row whose writer is still in progress is ours, from a subtransaction too.
        const IS_OURS: &str = "CASE WHEN age(this.xmin) BETWEEN -1000000 AND 0 \
            THEN txid_status(txid_current() - age(this.xmin)) = 'in progress' END";
        let key = table.key.iter().cloned().collect();
        let places = count.map(|count| newest_rows(table, count)).unwrap_or_default();
        let mut rows = vec![];
        for place in places.iter().map(String::as_str).chain(["true"]) {
            rows = self.select(table, &format!("{place} AND {IS_OURS}"), &[], &key).await?;
            if Some(rows.len()) == count {
                break;
            }
        }
        Ok(rows.into_iter().map(|(entry, _)| entry).collect())
    }

    /// The rows of `table` that were inserted or updated since a transaction, with some of their values.
    pub async fn written_since(
        &self,
        table: &Table,
        xid: u32,
        columns: &BTreeSet<String>,
    ) -> Result<Vec<(Entry, Returned)>, DbError> {
        let columns = columns.iter().chain(&table.key).cloned().collect();
        self.select(table, &format!("age(this.xmin) BETWEEN 0 AND age('{xid}'::xid)"), &[], &columns).await
    }

    pub async fn select(
        &self,
        table: &Table,
        condition: &str,
        parameters: &[String],
        columns: &BTreeSet<String>,
    ) -> Result<Vec<(Entry, Returned)>, DbError> {
        let sql = format!("SELECT {} FROM {} this WHERE {condition}", fingerprint("this.xmin", columns), table.alone());
        Ok(self
            .connection
            .rows(&sql, parameters)
            .await?
            .into_iter()
            .map(|row| self.entry(table, columns, &mut row.into_iter()))
            .collect())
    }

    fn entry(
        &self,
        table: &Table,
        columns: &BTreeSet<String>,
        row: &mut impl Iterator<Item = Option<String>>,
    ) -> (Entry, Returned) {
        let mut next = || row.next().flatten();
        let xmin = next().unwrap_or_default();
        let digest = next().unwrap_or_default();
        let history = next();
        let history = history.map(|start| format!("{start} {}", self.incarnation));
        let returned: Returned = columns.iter().cloned().zip(row).collect();
        let key = table.key.iter().filter_map(|name| Some((name.clone(), returned.get(name)?.clone()?))).collect();
        let server = self.server.clone();
        let database = self.name.clone();
        (
            Entry {
                server,
                database,
                table: table.name.clone(),
                table_oid: table.oid,
                key,
                xmin,
                digest,
                history,
                ..Entry::default()
            },
            returned,
        )
    }
}

/// Conditions that an index or a range of pages answers, and that the latest `count` rows are likely to meet.
fn newest_rows(table: &Table, count: usize) -> Vec<String> {
    /// Allows for the rows that others have added meanwhile.
    const MARGIN: usize = 16;
    let name = table.alone();
    let most = count + MARGIN;
    let mut conditions = vec![];
    if let Some(key) = table.key.first().and_then(|name| table.column(name)).filter(|column| column.serial) {
        let key = quote(&key.name);
        conditions.push(format!("this.{key} = ANY (ARRAY(SELECT {key} FROM {name} ORDER BY 1 DESC LIMIT {most}))"));
    }
    if table.kind == 'r' {
        let pages = format!("pg_relation_size({}) / current_setting('block_size')::int", table.oid);
        conditions.push(format!("this.ctid >= (SELECT format('(%s,0)', greatest({pages} - {most}, 0))::tid)"));
    }
    conditions
}

/// The select list that [`Database::entry`] reads.
fn fingerprint(xmin: &str, columns: &BTreeSet<String>) -> String {
    let values = columns.iter().map(|name| format!(", this.{}::text", quote(name)));
    format!("{xmin}::text, md5(this.*::text), {HISTORY}{}", values.collect::<String>())
}

/// Those of the row's marks that were stored as meant. A default may be a constant, and a trigger may
/// have replaced what was minted.
fn marks(table: &Table, row: &Row, returned: &Returned) -> BTreeMap<String, String> {
    let stored = row.marks.iter().filter_map(|name| Some((table.column(name)?, returned.get(name)?.as_ref()?)));
    let is_unique = |(column, value): &(&Column, &String)| match (column.kind(), row.cells.get(&column.name)) {
        (Kind::Timestamp, _) => values::is_a_reading_of_the_clock(value) && !table.key.is_empty(),
        (_, cell) => matches!(cell, Some(Cell::Text(minted)) if minted.eq_ignore_ascii_case(value)),
    };
    stored.filter(is_unique).map(|(column, value)| (column.name.clone(), value.clone())).collect()
}
