//! A copy of a database that takes no connections, from which each run's own copy is made.

use std::collections::BTreeMap;
use std::sync::Arc;

use cotenant_scenarios::postgres::{Cause, Connection, DbError};
use parking_lot::Mutex;

use super::admin::Admin;
use super::create::{CopyError, NewDatabase, name_of_copy, name_of_template};
use super::list::{CopyList, Listed};
use super::record::Record;
use super::removal::{disconnect, drop_copy};
use super::survey::DatabaseSurvey;

const SEQUENCES: &str = "SELECT coalesce(json_object_agg(format('%I.%I', schemaname, sequencename), last_value), '{}')::text \
    FROM pg_sequences WHERE last_value IS NOT NULL";
/// Returns the names of those that it advanced.
const ADVANCE_SEQUENCES: &str = "SELECT name, setval(name, reached::int8)::text \
    FROM pg_sequences, format('%I.%I', schemaname, sequencename) name JOIN json_each_text($1::json) known(key, reached) ON key = name \
    WHERE CASE WHEN has_schema_privilege(schemaname, 'USAGE') THEN has_sequence_privilege(name, 'UPDATE') END \
      AND reached::int8 BETWEEN min_value AND max_value \
      AND (last_value IS NULL OR sign(increment_by) * sign(reached::numeric - last_value) > 0)";

#[derive(Clone)]
pub struct Template {
    name: String,
    /// Jobs share it, since they share the template.
    record: Arc<Mutex<Record>>,
    original: DatabaseSurvey,
    is_redirected: bool,
    keeps_sequences_rising: bool,
    /// The name of each run's copy. On a throwaway server it is the source's own, so that nothing is redirected.
    pub copy: String,
    /// The oid of the database that has that name now.
    copy_oid: Option<u32>,
    /// How far the runs so far have drawn each sequence. Kafka, caches and files remember the ids of earlier
    /// runs, so a run must not draw them again. One that the rehearsal left unused is left out: the suite restarts it,
    /// or never draws from it. `None` until the first copy has shown which those are.
    sequences: Option<BTreeMap<String, i64>>,
    /// `sequences` is ahead of the last run's copy.
    has_noted_sequences: bool,
}

/// What kind of copies a template gives.
#[derive(Clone, Copy, PartialEq)]
pub enum Use {
    /// They stand beside their source, and the proxy leads to them.
    Redirect,
    /// They take the place of their source, which is on a throwaway server.
    Replace,
    /// Like `Replace`, but sequences are reset too.
    ReplaceExactly,
}

impl Template {
    pub async fn of(
        admin: &Admin,
        list: &mut CopyList,
        (source, original): (&str, &DatabaseSurvey),
        usage: Use,
    ) -> Result<Self, CopyError> {
        let name = name_of_template(source);
        let oid = NewDatabase { name: &name, from: source, original, is_template: true }.create(admin, list).await?;
        let record = Record::new(oid, &admin.state.server.database);
        record.clone().write(admin, &name).await?;
        let copy = if usage == Use::Redirect { name_of_copy(source) } else { source.into() };
        Ok(Self {
            name,
            record: Arc::new(Mutex::new(record)),
            original: original.clone(),
            is_redirected: usage == Use::Redirect,
            keeps_sequences_rising: usage != Use::ReplaceExactly,
            copy,
            copy_oid: None,
            sequences: None,
            has_noted_sequences: false,
        })
    }

    /// The same template, for copies whose sequences all start alike.
    pub fn exact(self) -> Self {
        Self { keeps_sequences_rising: false, ..self }
    }

    /// The same template, for copies under another name.
    pub fn for_job(&self, source: &str) -> Self {
        Self { is_redirected: true, copy: name_of_copy(source), copy_oid: None, ..self.clone() }
    }

    /// Later copies go on from where a job's sequences stood, where those have come further.
    pub fn absorb(&mut self, job: &Self) {
        self.has_noted_sequences = true;
        for (name, &reached) in job.sequences.iter().flatten() {
            let known = self.sequences.get_or_insert_default().entry(name.clone()).or_insert(reached);
            *known = std::cmp::max_by_key(*known, reached, |value| value.unsigned_abs());
        }
    }

    pub fn needed_mb(&self) -> u64 {
        self.original.needed_mb()
    }

    /// Drops the last run's copy and makes the next one's. Returns the database that its name leads to.
    pub async fn renew(&mut self, admin: &Admin, list: &mut CopyList) -> Result<String, CopyError> {
        self.drop_copy(admin, list).await?;
        let next = NewDatabase { name: &self.copy, from: &self.name, original: &self.original, is_template: false };
        self.record_copy(admin).await?;
        self.copy_oid = Some(next.create(admin, list).await?);
        self.record_copy(admin).await?;
        self.has_noted_sequences = false;

        let inside = self.enter(admin).await?;
        let reached = inside.value("SELECT current_database()::text", &[]).await?.unwrap_or_default();
        match &self.sequences {
            _ if reached != self.copy || !self.keeps_sequences_rising => {}
            Some(sequences) => drop(advance(&inside, sequences).await?),
            None => self.sequences = inside.document(SEQUENCES, &[]).await?,
        }
        Ok(reached)
    }

    async fn record_copy(&self, admin: &Admin) -> Result<(), DbError> {
        if !self.is_redirected {
            return Ok(());
        }
        self.record.lock().clones.insert(self.copy.clone(), self.copy_oid);
        let record = self.record.lock().clone();
        record.write(admin, &self.name).await
    }

    /// Makes the last run's copy the one that later copies are made from.
    pub async fn go_on_from_copy(&mut self, admin: &Admin, list: &mut CopyList) -> Result<(), CopyError> {
        disconnect(admin, &self.copy).await;
        let next = Self::of(admin, list, (&self.copy, &self.original), Use::Redirect).await?;
        let mut last = std::mem::replace(self, Self { copy: self.copy.clone(), ..next });
        Ok(last.drop_all(admin, list).await?)
    }

    /// Makes the real database's sequences go on from where the runs left theirs. Returns those that moved.
    pub async fn advance_source(&mut self, admin: &Admin, source: &str) -> Result<Vec<String>, DbError> {
        self.note_sequences(admin).await?;
        let Some(sequences) = self.sequences.as_ref().filter(|it| !it.is_empty()) else { return Ok(vec![]) };
        let mut real = admin.state.connect_exactly(source).await?;
        real.be_patient();
        advance(&real, sequences).await
    }

    pub async fn drop_all(&mut self, admin: &Admin, list: &mut CopyList) -> Result<(), DbError> {
        self.drop_copy(admin, list).await?;
        let oid = Some(self.record.lock().oid);
        drop_copy(admin, list, &Listed { server: admin.state.server.id.clone(), name: self.name.clone(), oid })
            .await
            .map(drop)
    }

    pub async fn drop_copy(&mut self, admin: &Admin, list: &mut CopyList) -> Result<(), DbError> {
        self.note_sequences(admin).await?;
        // On a throwaway server the suite may have recreated the database, so it is dropped whatever its oid.
        let oid = self.copy_oid.take().filter(|_| self.is_redirected);
        if oid.is_some() || !self.is_redirected {
            let last = Listed { server: admin.state.server.id.clone(), name: self.copy.clone(), oid };
            drop_copy(admin, list, &last).await?;
        }
        Ok(())
    }

    pub async fn note_sequences(&mut self, admin: &Admin) -> Result<(), DbError> {
        if self.copy_oid.is_none() || self.has_noted_sequences || !self.keeps_sequences_rising {
            return Ok(());
        }
        let drawn: Option<BTreeMap<String, i64>> = match self.enter(admin).await {
            Ok(inside) => inside.document(SEQUENCES, &[]).await?,
            Err(error) if error.cause == Cause::Lost => return Err(error),
            Err(_) => None,
        };
        for (name, reached) in drawn.into_iter().flatten() {
            self.sequences.get_or_insert_default().entry(name).and_modify(|known| *known = reached);
        }
        Ok(())
    }

    async fn enter(&self, admin: &Admin) -> Result<Connection, DbError> {
        let mut connection = admin.state.connect_exactly(&self.copy).await?;
        connection.be_patient();
        Ok(connection)
    }
}

async fn advance(connection: &Connection, sequences: &BTreeMap<String, i64>) -> Result<Vec<String>, DbError> {
    if sequences.is_empty() {
        return Ok(vec![]);
    }
    let rows = connection.rows(ADVANCE_SEQUENCES, &[serde_json::json!(sequences).to_string()]).await?;
    Ok(rows.into_iter().filter_map(|row| row.into_iter().next()?).collect())
}
