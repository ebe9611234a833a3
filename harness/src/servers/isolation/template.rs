//! A copy of a database that takes no connections, from which each run's own copy is made.

use std::collections::BTreeMap;

use cotenant_scenarios::postgres::{Cause, Connection, DbError};

use super::admin::Admin;
use super::create::{CopyError, NewDatabase, name_of_copy, name_of_template};
use super::list::{CopyList, Listed};
use super::removal::drop_copy;
use super::survey::DatabaseSurvey;

const SEQUENCES: &str = "SELECT coalesce(json_object_agg(format('%I.%I', schemaname, sequencename), last_value), '{}')::text \
    FROM pg_sequences WHERE last_value IS NOT NULL";
/// A sequence that the rehearsal left unused is one that the suite restarts, or never draws from.
const ADVANCE_SEQUENCES: &str = "SELECT count(setval(name, reached::int8))::text \
    FROM pg_sequences, format('%I.%I', schemaname, sequencename) name JOIN json_each_text($1::json) known(key, reached) ON key = name \
    WHERE CASE WHEN has_schema_privilege(schemaname, 'USAGE') THEN has_sequence_privilege(name, 'UPDATE') END \
      AND last_value IS NOT NULL AND reached::int8 BETWEEN min_value AND max_value \
      AND sign(increment_by) * sign(reached::numeric - last_value) >= 0";

#[derive(Clone)]
pub struct Template {
    name: String,
    original: DatabaseSurvey,
    is_redirected: bool,
    keeps_sequences_rising: bool,
    /// The name of each run's copy. On a throwaway server it is the source's own, so that nothing is redirected.
    pub copy: String,
    /// The oid of the database that has that name now.
    copy_oid: Option<u32>,
    /// How far the runs so far have drawn each sequence. Kafka, caches and files remember the ids of earlier
    /// runs, so a run must not draw them again.
    sequences: BTreeMap<String, i64>,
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
        NewDatabase { name: &name, from: source, original, is_template: true }.create(admin, list).await?;
        let copy = if usage == Use::Redirect { name_of_copy(source) } else { source.into() };
        Ok(Self {
            name,
            original: original.clone(),
            is_redirected: usage == Use::Redirect,
            keeps_sequences_rising: usage != Use::ReplaceExactly,
            copy,
            copy_oid: None,
            sequences: BTreeMap::new(),
            has_noted_sequences: false,
        })
    }

    /// The same template, for copies under another name.
    pub fn for_job(&self, source: &str) -> Self {
        Self { is_redirected: true, copy: name_of_copy(source), copy_oid: None, ..self.clone() }
    }

    /// Later copies go on from where a job's sequences stood, where those have come further.
    pub fn absorb(&mut self, job: &Self) {
        self.has_noted_sequences = true;
        for (name, &reached) in &job.sequences {
            let known = self.sequences.entry(name.clone()).or_insert(reached);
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
        self.copy_oid = Some(next.create(admin, list).await?);
        self.has_noted_sequences = false;

        let inside = self.enter(admin).await?;
        let reached = inside.value("SELECT current_database()::text", &[]).await?.unwrap_or_default();
        if !self.sequences.is_empty() && reached == self.copy {
            inside.value(ADVANCE_SEQUENCES, &[serde_json::json!(self.sequences).to_string()]).await?;
        }
        Ok(reached)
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
        self.sequences.extend(drawn.unwrap_or_default());
        Ok(())
    }

    async fn enter(&self, admin: &Admin) -> Result<Connection, DbError> {
        let mut connection = admin.state.connect_exactly(&self.copy).await?;
        connection.be_patient();
        Ok(connection)
    }
}
