//! The roles, databases and settings of a server. A copy does not isolate them, so what a run changes is put back.

use std::collections::{BTreeMap, BTreeSet};

use cotenant_scenarios::postgres::{Cause, DbError, Touched, quote};
use cotenant_scenarios::{Resource, ResourceKind};
use serde::Deserialize;

use super::admin::Admin;
use super::removal::drop_database;

/// The facts that only a superuser can read. A password is kept as the server's hash, and only in memory. A
/// list is set item by item, since one literal would become one name.
const PRIVILEGED: &str = "SELECT json_agg(facts)::text FROM ( \
    SELECT 3, 'role:' || rolname, 'password', ARRAY[rolname::text], format('ALTER ROLE %I PASSWORD %L', rolname, rolpassword), NULL \
    FROM pg_authid WHERE rolname !~ '^pg_' \
    UNION ALL \
    SELECT 8, 'server:', 'setting ' || name, ARRAY['system'], format('ALTER SYSTEM SET %I = %s', name, CASE \
        WHEN name ~ '^(search_path|temp_tablespaces|unix_socket_directories|.*_libraries)$' AND setting <> '' \
        THEN (SELECT string_agg(quote_literal(btrim(item, ' \"')), ', ') FROM unnest(string_to_array(setting, ',')) item) \
        ELSE quote_literal(setting) END), \
        format('ALTER SYSTEM RESET %I', name) \
    FROM pg_file_settings WHERE sourcefile LIKE '%postgresql.auto.conf') facts(step, owner, what, names, make, undo)";
const ROLES: &str = "SELECT json_object_agg(rolname, oid::int8)::text FROM pg_roles";
const NEXT_XID: &str = "SELECT (txid_snapshot_xmax(txid_current_snapshot()) % 4294967296)::text";
const IS_SUPERUSER: &str = "SELECT '' FROM pg_roles WHERE rolname = current_user AND rolsuper";

#[derive(Clone, Debug, PartialEq, Deserialize)]
struct Fact {
    /// A fact can be made only after those of lower steps.
    step: u8,
    owner: String,
    /// Empty for the fact that its owner exists.
    what: String,
    names: Vec<String>,
    make: Option<String>,
    undo: Option<String>,
}

#[derive(Default)]
pub struct ServerWide {
    /// By their owner and what they are about.
    facts: BTreeMap<(String, String), Fact>,
    /// The oid of each role, by which it is known under another name.
    roles: BTreeMap<String, u32>,
    /// No transaction that has committed is as new.
    pub next_xid: u32,
}

/// One thing to put back.
#[derive(Debug, PartialEq)]
pub struct Repair {
    pub resource: Resource,
    /// What differs, as the end of a sentence about the resource.
    pub how: String,
    /// The run added it, so taking it away changes nothing that the user had.
    pub is_new: bool,
    action: Action,
}

#[derive(Debug, PartialEq)]
enum Action {
    Run(String),
    DropDatabase,
    /// The change may be someone else's, or cannot be taken back.
    Leave,
}

impl ServerWide {
    pub async fn read(admin: &Admin) -> Result<Self, DbError> {
        let connection = &admin.connection;
        let mut facts: Vec<Fact> = connection.document(include_str!("server_wide.sql"), &[]).await?.unwrap_or_default();
        if connection.value(IS_SUPERUSER, &[]).await?.is_some() {
            facts.extend(connection.document::<Vec<_>>(PRIVILEGED, &[]).await?.unwrap_or_default());
        }
        let roles = connection.document(ROLES, &[]).await?.unwrap_or_default();
        let next_xid = connection.document(NEXT_XID, &[]).await?.unwrap_or_default();
        Ok(Self { roles, next_xid, ..Self::of(facts) })
    }

    fn of(facts: Vec<Fact>) -> Self {
        let facts = facts.into_iter().map(|fact| ((fact.owner.clone(), fact.what.clone()), fact)).collect();
        Self { facts, ..Self::default() }
    }

    pub fn databases(&self) -> BTreeSet<String> {
        self.facts.keys().filter_map(|(owner, _)| owner.strip_prefix("database:")).map(String::from).collect()
    }

    /// What leads from `now` back to this, in order, as far as a run that `touched` those names is behind it.
    pub fn repairs(&self, now: &Self, touched: &Touched) -> Vec<Repair> {
        let exists = |facts: &Self, owner: &String| facts.facts.contains_key(&(owner.clone(), String::new()));
        // DROP ROLE and DROP OWNED change facts about others, which they do not name.
        let takes_others_along = |name: &String| {
            let role = format!("role:{name}");
            touched.names.contains("owned") || (exists(self, &role) && !exists(now, &role))
        };
        let is_touched = |fact: &Fact| {
            let named = || fact.names.iter().filter(|name| touched.names.contains(*name));
            named().count() == fact.names.len() || named().any(takes_others_along)
        };
        let mut added: Vec<_> = now.facts.iter().filter(|(key, fact)| self.facts.get(key) != Some(fact)).collect();
        let mut lost: Vec<_> = self.facts.iter().filter(|(key, fact)| now.facts.get(key) != Some(fact)).collect();
        added.sort_by_key(|(_, fact)| std::cmp::Reverse(fact.step));
        lost.sort_by_key(|(_, fact)| fact.step);

        let mut repairs = vec![];
        // A new role or database goes last, once nothing older refers to it.
        let (new, added): (Vec<_>, Vec<_>) = added.into_iter().partition(|(_, fact)| fact.what.is_empty());
        for (key, fact) in added.into_iter().filter(|(_, fact)| exists(self, &fact.owner) || !exists(now, &fact.owner))
        {
            let is_new = !self.facts.contains_key(key);
            let action = fact.undo.clone().filter(|_| is_touched(fact)).map(Action::Run);
            let action = action.or((touched.is_incomplete && is_new).then_some(Action::Leave));
            repairs.extend(action.map(|action| fact.repair(format!("has another {}", fact.what), action)));
        }
        for (key, fact) in lost {
            let is_gone = exists(self, &fact.owner) && !exists(now, &fact.owner);
            let how = if is_gone { "is gone".into() } else { format!("has another {}", fact.what) };
            match &fact.make {
                // The rehearsal dropped it too, or the statement would have been refused.
                _ if is_gone && fact.owner.starts_with("database:") => {}
                Some(sql) if is_touched(fact) || now.facts.get(key).is_some_and(is_touched) => {
                    let sql = self.rename_back(now, fact).unwrap_or_else(|| sql.clone());
                    repairs.push(fact.repair(how, Action::Run(sql)));
                }
                _ if touched.is_incomplete => repairs.push(fact.repair(how, Action::Leave)),
                _ => {}
            }
        }
        for (_, fact) in new {
            let action = match fact.undo.clone() {
                _ if !fact.names.iter().any(|name| touched.created.contains(name)) => {
                    touched.is_incomplete.then_some(Action::Leave)
                }
                Some(sql) => Some(Action::Run(sql)),
                None => Some(Action::DropDatabase),
            };
            repairs.extend(action.map(|action| Repair { is_new: true, ..fact.repair("is new".into(), action) }));
        }
        repairs
    }

    /// If the fact is that a role exists, and the role only has another name by `now`.
    fn rename_back(&self, now: &Self, fact: &Fact) -> Option<String> {
        let name = fact.owner.strip_prefix("role:").filter(|_| fact.what.is_empty())?;
        let (current, _) = now.roles.iter().find(|(_, oid)| self.roles.get(name) == Some(oid))?;
        Some(format!("ALTER ROLE {} RENAME TO {}", quote(current), quote(name)))
    }
}

impl Fact {
    fn repair(&self, how: String, action: Action) -> Repair {
        let resource = match self.owner.split_once(':') {
            Some(("role", name)) => Resource::of(ResourceKind::Role, name),
            Some(("database", name)) => Resource::database(name),
            _ => Resource::database("*"),
        };
        Repair { resource, how, is_new: false, action }
    }
}

impl Repair {
    /// Returns why not, if the server is there and the difference stays.
    pub async fn apply(&self, admin: &Admin) -> Result<Option<String>, DbError> {
        let done = match &self.action {
            Action::Run(sql) if sql.starts_with("ALTER SYSTEM") => match admin.connection.run(sql).await {
                Ok(()) => admin.connection.run("SELECT pg_reload_conf()").await,
                failed => failed,
            },
            Action::Run(sql) => admin.connection.run(sql).await,
            Action::DropDatabase => drop_database(admin, self.resource.name(), None).await.map(drop),
            Action::Leave => return Ok(Some("no statement of the run names it".into())),
        };
        match done {
            Err(error) if error.cause == Cause::Lost => Err(error),
            done => Ok(done.err().map(|error| error.to_string())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each fact is a role, what the fact is about, and its value.
    fn facts(facts: &[(&str, &str, &str)]) -> ServerWide {
        let fact = |&(role, what, value): &(&str, &str, &str)| Fact {
            step: if what.is_empty() { 1 } else { 7 },
            owner: format!("role:{role}"),
            what: what.into(),
            names: vec![role.into()],
            make: Some(format!("make {role}/{what}={value}")),
            undo: Some(format!("undo {role}/{what}")),
        };
        ServerWide::of(facts.iter().map(fact).collect())
    }

    #[test]
    fn only_what_a_run_named_is_put_back_and_only_what_it_created_is_dropped() {
        let then = facts(&[
            ("web", "", ""),
            ("web", "jit", "on"),
            ("gone", "", ""),
            ("gone", "jit", "on"),
            ("theirs", "", ""),
        ]);
        let now = facts(&[
            ("web", "", ""),
            ("web", "jit", "off"),
            ("theirs", "", ""),
            ("theirs", "jit", "off"),
            ("ours", "", ""),
            ("ours", "jit", "off"),
            ("granted", "", ""),
        ]);
        let names = ["web", "gone", "ours", "granted"].map(String::from).into();
        let mut touched = Touched { names, created: ["ours".into()].into(), is_incomplete: false };
        let actions = |touched: &Touched| Vec::from_iter(then.repairs(&now, touched).into_iter().map(|it| it.action));
        let expected = ["undo web/jit", "make gone/=", "make gone/jit=on", "make web/jit=on", "undo ours/"];
        assert_eq!(actions(&touched), expected.map(|sql| Action::Run(sql.into())));
        touched.is_incomplete = true;
        assert_eq!(actions(&touched).iter().filter(|action| **action == Action::Leave).count(), 2);
    }
}
