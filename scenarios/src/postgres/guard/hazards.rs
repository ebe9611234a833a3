//! The tables and routines of one database through which a statement can change something that outlasts the run.

use std::collections::{BTreeMap, BTreeSet};

use crate::postgres::client::snapshot::DatabaseSnapshot;
use crate::postgres::model::acts::{Act, How};
use crate::postgres::sql::{ClusterUse, routine};

/// All names are bare.
#[derive(Default)]
pub struct Hazards {
    /// A write to one of these, or a call of it, may reach another server.
    exits: BTreeSet<String>,
    /// The tables whose rows can get there with no statement of the suite's to carry them.
    pub travelling: BTreeSet<String>,
    /// The tables with older rows. Empty unless those are to be kept.
    pub occupied: BTreeSet<String>,
    /// The views of such tables, through which their rows can be changed too.
    views: BTreeSet<String>,
    /// A write to one of these, or a call of it, may change older rows by a routine, a trigger or a rule.
    changing_older_rows: BTreeSet<String>,
    /// A write to one of these, or a call of it, may change a role, a database or a setting of the server.
    pub changing_server: BTreeSet<String>,
    /// The source of the routines that do that.
    pub server_changes: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hazard {
    Exit,
    OlderRows,
}

impl Hazards {
    pub fn of(snapshot: &DatabaseSnapshot, keeps_older_rows: bool) -> Self {
        let definitions = snapshot.definitions.iter().map(|it| (&it.name, &it.source));
        let sources: Vec<_> =
            definitions.chain(snapshot.reactions.iter().map(|(name, source)| (name, source))).collect();
        let words: Vec<_> = sources.iter().map(|(name, source)| (*name, routine::words(source))).collect();
        let mut users: BTreeMap<&str, BTreeSet<&String>> = BTreeMap::new();
        for (name, words) in &words {
            for word in words {
                users.entry(word).or_default().insert(name);
            }
        }
        let exits = with_users(snapshot.exits.clone(), &users);
        // What a routine with an exit reads, it can send.
        let is_routine = |name: &String| snapshot.definitions.iter().any(|it| it.name == *name);
        let named = words.iter().filter(|(name, _)| exits.contains(*name) && is_routine(name)).flat_map(|(_, it)| it);
        let travelling = exits.iter().chain(named).cloned().collect();

        let occupied = if keeps_older_rows { snapshot.occupied.clone() } else { BTreeSet::new() };
        let changing = words.iter().filter(|(_, words)| may_change(words, &occupied)).map(|(name, _)| (*name).clone());
        let changing_older_rows = with_users(changing.collect(), &users);
        let reach = if occupied.is_empty() { BTreeMap::new() } else { snapshot.reach() };
        let views =
            reach.into_iter().filter(|(_, tables)| !tables.is_disjoint(&occupied)).map(|(name, _)| name).collect();

        let of_server = snapshot.definitions.iter().filter(|it| ClusterUse::of_body(&it.source).changes_server);
        let (names, bodies): (BTreeSet<_>, Vec<_>) = of_server.map(|it| (it.name.clone(), &*it.source)).unzip();
        let (changing_server, server_changes) = (with_users(names, &users), bodies.join(";\n"));
        Self { exits, travelling, occupied, views, changing_older_rows, changing_server, server_changes }
    }

    pub fn is_empty(&self) -> bool {
        self.exits.is_empty() && self.occupied.is_empty() && self.changing_server.is_empty()
    }

    /// What an act may harm. With `is_narrowed`, the statement is a plain UPDATE or DELETE that the guard keeps from the
    /// older rows of its table.
    pub fn of_act(&self, Act { name, how }: &Act, is_narrowed: bool) -> Option<Hazard> {
        let is_direct = match how {
            How::Insert | How::Call => false,
            How::Change | How::Wipe => (!is_narrowed && self.occupied.contains(name)) || self.views.contains(name),
            How::Block | How::Define => self.occupied.contains(name),
            How::Cascade => !self.occupied.is_empty(),
        };
        if self.exits.contains(name) && *how != How::Define {
            Some(Hazard::Exit)
        } else {
            (is_direct || self.changing_older_rows.contains(name)).then_some(Hazard::OlderRows)
        }
    }

    /// Every act with values that may do harm, with whether it is a plain UPDATE or DELETE.
    pub fn acts(&self) -> Vec<(Act, bool)> {
        let names = self.exits.iter().chain(&self.occupied).chain(&self.views).chain(&self.changing_older_rows);
        let ways = [How::Insert, How::Change, How::Call, How::Block].map(|how| [(how, false), (how, true)]);
        let acts = names.flat_map(|name| {
            ways.concat().into_iter().map(|(how, is_plain)| (Act { name: name.clone(), how }, is_plain))
        });
        acts.filter(|(act, is_plain)| self.of_act(act, *is_plain).is_some()).collect()
    }
}

/// `names`, and whatever uses one of them, however indirectly.
fn with_users(mut names: BTreeSet<String>, users: &BTreeMap<&str, BTreeSet<&String>>) -> BTreeSet<String> {
    let mut queue = Vec::from_iter(names.iter().cloned());
    while let Some(name) = queue.pop() {
        let new = users.get(&*name).into_iter().flatten().filter(|user| names.insert(user.to_string()));
        queue.extend(new.map(|user| user.to_string()));
    }
    names
}

/// Whether a body may update or delete rows of one of `tables`.
fn may_change(words: &[String], tables: &BTreeSet<String>) -> bool {
    let has = |wanted: &str| words.iter().any(|word| word == wanted);
    let mut keywords = vec!["update", "truncate"];
    keywords.extend(has("delete").then_some("from"));
    keywords.extend((has("merge") || (has("conflict") && has("update"))).then_some("into"));
    let is_dynamic = has("execute") && ["update", "delete", "truncate", "drop"].into_iter().any(has);
    (is_dynamic && !tables.is_empty())
        || routine::names_after(words, &keywords).iter().any(|name| tables.contains(name))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::postgres::client::snapshot::Definition;

    #[test]
    fn a_hazard_is_followed_through_triggers_and_routines() {
        let routines = [
            ("mirror", "INSERT INTO remote SELECT * FROM prices"),
            ("relay", "INSERT INTO orders VALUES (1)"),
            ("log", "IF TG_OP = 'UPDATE' THEN INSERT INTO audit VALUES (1); END IF"),
            ("prune", "DELETE FROM public.audit WHERE id = $1"),
            ("tune", "ALTER ROLE web SET jit = off"),
        ];
        let definition =
            |(name, source): (&str, &str)| Definition { name: name.into(), source: source.into(), trigger: false };
        let triggers = [("orders", "mirror"), ("carts", "relay"), ("users", "log")];
        let snapshot = DatabaseSnapshot {
            definitions: routines.map(definition).into(),
            reactions: triggers.map(|(table, routine)| (table.into(), routine.into())).into(),
            exits: ["remote".into()].into(),
            occupied: ["audit".into()].into(),
            ..DatabaseSnapshot::default()
        };
        let hazards = Hazards::of(&snapshot, true);
        for (name, how, is_narrowed, expected) in [
            ("carts", How::Insert, false, Some(Hazard::Exit)),
            ("prices", How::Insert, false, None),
            ("users", How::Change, false, None),
            ("audit", How::Insert, false, None),
            ("audit", How::Change, true, None),
            ("audit", How::Change, false, Some(Hazard::OlderRows)),
            ("audit", How::Wipe, false, Some(Hazard::OlderRows)),
            ("prune", How::Call, false, Some(Hazard::OlderRows)),
        ] {
            assert_eq!(hazards.of_act(&Act { name: name.into(), how }, is_narrowed), expected, "{name} {how:?}");
        }
        let travels = ["carts", "orders", "prices", "users"].map(|table| hazards.travelling.contains(table));
        assert_eq!(travels, [true, true, true, false]);
        assert_eq!(Vec::from_iter(hazards.changing_server), ["tune"]);
        assert_eq!(Hazards::of(&snapshot, false).of_act(&Act { name: "prune".into(), how: How::Call }, false), None);
    }
}
