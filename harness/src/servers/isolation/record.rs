//! The server's own record of cotenant's copies, by which they are found when copies.json is gone.
//!
//! It is the comment on each template. It names the process that made the template, and the clones.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use cotenant_scenarios::postgres::{DbError, literal, quote};
use serde::{Deserialize, Serialize};

use super::admin::Admin;
use super::create::is_name_of_template;
use super::list::{Listed, MARKER};
use crate::support::procfs;

/// A process on another machine cannot be asked about. It renews its record before each run.
const LONGEST_RUN: Duration = Duration::from_hours(24);
const LIKE_COPIES: &str = "SELECT coalesce(json_object_agg(datname, json_build_object('oid', oid::int8, \
    'comment', shobj_description(oid, 'pg_database'), \
    'has_sessions', EXISTS (SELECT FROM pg_stat_activity WHERE datid = d.oid AND usesysid IS NOT NULL))), '{}')::text \
    FROM pg_database d WHERE datname ~ '_cotenant_[0-9a-f]{10}_' AND pg_has_role(datdba, 'USAGE')";

#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    /// The template's. A database of the same name and comment with another oid is someone else's.
    pub oid: u32,
    /// The database in the address of the command that made it.
    pub home: String,
    machine: String,
    pid: u32,
    renewed: SystemTime,
    /// Each with its oid, or `None` while it is being made.
    pub clones: BTreeMap<String, Option<u32>>,
}

#[derive(Deserialize)]
struct Found {
    oid: u32,
    comment: Option<String>,
    has_sessions: bool,
}

/// The databases on a server that are named like copies, and that no cotenant is known to be using.
#[derive(Debug, Default, PartialEq)]
pub struct Orphans {
    /// Each with the [`Record::home`] of its template.
    pub abandoned: Vec<(Listed, String)>,
    /// No record shows that they are cotenant's, so they are never dropped.
    pub unproven: Vec<String>,
}

impl Record {
    pub fn new(oid: u32, home: &str) -> Self {
        let (machine, pid) = (procfs::machine(), std::process::id());
        Self { oid, home: home.into(), machine, pid, renewed: SystemTime::now(), clones: BTreeMap::new() }
    }

    pub async fn write(self, admin: &Admin, template: &str) -> Result<(), DbError> {
        let text = serde_json::json!(Self { renewed: SystemTime::now(), ..self }).to_string();
        admin.connection.run(&format!("COMMENT ON DATABASE {} IS {}", quote(template), literal(&text))).await
    }
}

impl Orphans {
    pub async fn find(admin: &Admin) -> Result<Self, DbError> {
        let found = admin.connection.document(LIKE_COPIES, &[]).await?.unwrap_or_default();
        Ok(Self::among(found, &admin.state.server.id, procfs::is_alive))
    }

    fn among(mut found: BTreeMap<String, Found>, server: &str, is_alive: impl Fn(u32) -> bool) -> Self {
        let record_of = |(name, it): (&String, &Found)| {
            let record: Record = serde_json::from_str(it.comment.as_ref()?).ok()?;
            (is_name_of_template(name) && record.oid == it.oid).then(|| (name.clone(), record))
        };
        let mut abandoned = vec![];
        for (template, record) in Vec::from_iter(found.iter().filter_map(record_of)) {
            let is_listed = |(name, oid): &(&String, &Option<u32>)| {
                name.contains(MARKER) && found.get(*name).is_some_and(|it| oid.is_none_or(|oid| oid == it.oid))
            };
            let names: Vec<_> =
                record.clones.iter().filter(is_listed).map(|(name, _)| name).chain([&template]).collect();
            let own: Vec<_> = names.into_iter().filter_map(|name| found.remove_entry(name)).collect();
            let is_in_use = if record.machine == procfs::machine() {
                is_alive(record.pid)
            } else {
                own.iter().any(|(_, it)| it.has_sessions) || record.renewed.elapsed().unwrap_or_default() < LONGEST_RUN
            };
            let listed = |(name, it): (String, Found)| {
                (Listed { server: server.into(), name, oid: Some(it.oid) }, record.home.clone())
            };
            abandoned.extend(own.into_iter().filter(|_| !is_in_use).map(listed));
        }
        Self { abandoned, unproven: found.into_keys().collect() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEMPLATE: &str = "template_cotenant_0123456789_app_";
    const CLONE: &str = "app_cotenant_9876543210_app";

    /// The names of the abandoned databases, and of the unproven ones.
    fn orphans(record: &Record, is_alive: bool, has_sessions: bool) -> [Vec<String>; 2] {
        let template = Found { oid: 1, comment: serde_json::to_string(record).ok(), has_sessions: false };
        let found = [(TEMPLATE.into(), template), (CLONE.into(), Found { oid: 2, comment: None, has_sessions })];
        let Orphans { abandoned, unproven } = Orphans::among(found.into(), "server", |_| is_alive);
        [abandoned.into_iter().map(|(copy, _)| copy.name).collect(), unproven]
    }

    #[test]
    fn a_copy_is_abandoned_only_if_it_is_proven_ours_and_unused() {
        let (both, none): (&[&str], &[&str]) = (&[CLONE, TEMPLATE], &[]);
        let own = Record { clones: [(CLONE.into(), Some(2))].into(), ..Record::new(1, "app") };
        assert_eq!(orphans(&own, false, true), [both, none]);
        assert_eq!(orphans(&own, true, false), [none, none]);

        let afar = Record { machine: "another".into(), ..own.clone() };
        assert_eq!(orphans(&afar, false, false), [none, none]);
        let old = Record { renewed: SystemTime::now() - LONGEST_RUN * 2, ..afar };
        assert_eq!(orphans(&old, true, false), [both, none]);
        assert_eq!(orphans(&old, false, true), [none, none]);

        let replaced = Record { clones: [(CLONE.into(), Some(3))].into(), ..own.clone() };
        assert_eq!(orphans(&replaced, false, false), [[TEMPLATE], [CLONE]]);
        assert_eq!(orphans(&Record { oid: 9, ..own }, false, false), [none, both]);
    }
}
