//! Which tables a statement deletes from, or copies or sums into others, and by which keys.
//!
//! Each query is read with its own filter alone. In `UPDATE totals SET n = (SELECT count(*) FROM t) WHERE id = 1`
//! the `id` says nothing about which rows of `t` are counted.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use squawk_syntax::{SyntaxKind as K, SyntaxNode};

use super::Relation;
use super::conditions::Filters;
use super::{Datum, Operand, Operator, Write, WriteKind};

/// A relation where a statement reads it.
pub(super) struct Source {
    pub alias: String,
    pub relation: Relation,
    pub node: SyntaxNode,
    /// It is the target of a DELETE with no condition.
    pub is_wiped: bool,
}

const QUERIES: [K; 7] = [K::SELECT, K::SELECT_INTO, K::TABLE, K::UPDATE, K::DELETE, K::MERGE, K::COPY];

/// A dependency within a statement: the rows of `from` decide what it deletes or writes in `to`. All names are bare.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Flow {
    pub from: String,
    /// The columns by which its query picks rows out. Any one that identifies rows keeps foreign ones out.
    pub keys: BTreeSet<FlowKey>,
    pub to: BTreeSet<String>,
    /// It deletes each row by that row's own values, so a foreign row changes the fate of no other.
    pub is_row_by_row: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FlowKey {
    /// The flow's `from` relation, or one that is joined to it.
    pub relation: String,
    pub column: String,
    /// It is matched in some other way than by equality, such as LIKE.
    pub is_pattern: bool,
}

impl Flow {
    pub fn unkeyed(from: &str, to: BTreeSet<String>) -> Self {
        Self { from: from.into(), keys: BTreeSet::new(), to, is_row_by_row: false }
    }
}

/// The flows of a statement. `writes` are its writes, and may be empty if it fills a new table.
pub(super) fn of(statement: &SyntaxNode, sources: &[Source], writes: &[Write], calls: &[String]) -> Vec<Flow> {
    let to: BTreeSet<_> = writes.iter().map(|write| write.relation.name.clone()).collect();
    let is_plain_update = statement.kind() == K::UPDATE && writes.len() == 1;
    let is_row_by_row = statement.kind() == K::DELETE && sources.len() == 1;
    // With these clauses, foreign rows can make the statement pick older rows that it would otherwise leave.
    let picks_the_rest = || {
        let kinds = [K::OFFSET_CLAUSE, K::OVER_CLAUSE, K::NOT_IN, K::NOT_KW, K::HAVING_CLAUSE];
        statement.descendants_with_tokens().any(|part| kinds.contains(&part.kind()))
    };
    // A routine may read any table that it reaches.
    let mut flows: Vec<_> = calls.iter().map(|routine| Flow::unkeyed(routine, to.clone())).collect();
    for source in sources {
        // A worker that takes the next job changes the rows that it picks, and no others.
        let takes_the_next = || {
            let is_limited = |query: SyntaxNode| {
                query.children().any(|it| matches!(it.kind(), K::LIMIT_CLAUSE | K::FETCH_CLAUSE | K::LOCKING_CLAUSE))
            };
            to.contains(&source.relation.name)
                && query_of(&source.node).is_some_and(is_limited)
                && source.node.ancestors().all(|node| node.kind() != K::SET_CLAUSE)
                && !picks_the_rest()
        };
        let picks_rows_to_update = is_plain_update && (source.node == *statement || takes_the_next());
        // A wipe deletes the older rows whether or not there are foreign ones.
        let is_wipe = source.is_wiped && matches!(writes, [Write { kind: WriteKind::Other, .. }]);
        if !picks_rows_to_update && !is_wipe {
            let from = source.relation.name.clone();
            let keys = keys(source, sources);
            flows.push(Flow { from, keys, to: to.clone(), is_row_by_row });
        }
    }
    flows
}

fn query_of(node: &SyntaxNode) -> Option<SyntaxNode> {
    node.ancestors().find(|node| QUERIES.contains(&node.kind()))
}

fn keys(source: &Source, sources: &[Source]) -> BTreeSet<FlowKey> {
    let Some(query) = query_of(&source.node) else { return BTreeSet::new() };
    let is_own = |node: &SyntaxNode| query_of(node).as_ref() == Some(&query);
    let beside: Vec<_> = sources.iter().filter(|other| is_own(&other.node)).collect();
    let filters = Filters::of_clauses(
        query.descendants().filter(|node| matches!(node.kind(), K::WHERE_CLAUSE | K::ON_CLAUSE) && is_own(node)),
    );
    let is_joined = !filters.joins.is_empty() || query.descendants().any(|node| node.kind() == K::JOIN_USING_CLAUSE);
    let mut keys = BTreeSet::new();
    for (qualifier, condition) in filters.conditions.iter().filter(|(_, condition)| condition.required) {
        let is_key = match condition.test {
            // A computed value, as in `id = new.id - 1000`, may match any row.
            Operator::OneOf => !condition.operands.contains(&Operand::Value(Datum::Unknown)),
            Operator::Other => true,
            // The other side is then a variable, an outer query's column, or a subquery with a flow of its own.
            Operator::Joins => beside.len() == 1,
            _ => false,
        };
        if !is_key {
            continue;
        }
        let may_own = |other: &&&Source| {
            qualifier.as_ref().is_none_or(|qualifier| *qualifier == other.alias)
                && (is_joined || other.node == source.node)
        };
        for owner in beside.iter().filter(may_own) {
            keys.insert(FlowKey {
                relation: owner.relation.name.clone(),
                column: condition.column.clone(),
                is_pattern: condition.test == Operator::Other,
            });
        }
    }
    keys
}

#[cfg(test)]
mod tests {
    use crate::postgres::sql::Analysis;

    /// Each flow as `from(keys)>to`.
    fn flows(sql: &str) -> String {
        let flows = Analysis::of(sql).flows.into_iter().filter(|flow| flow.from != "count").map(|flow| {
            let keys: Vec<_> = flow.keys.iter().map(|key| format!("{}.{}", key.relation, key.column)).collect();
            format!("{}({})>{}", flow.from, keys.join(","), Vec::from_iter(flow.to).join(","))
        });
        flows.collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn each_query_is_keyed_by_its_own_filter_alone() {
        for (sql, expected) in [
            ("SELECT count(*) FROM t", ""),
            ("INSERT INTO t VALUES (1)", ""),
            ("DELETE FROM t", ""),
            ("UPDATE t SET s = 1 WHERE id IN (SELECT id FROM t LIMIT 1 FOR UPDATE SKIP LOCKED)", ""),
            ("DELETE FROM t WHERE ref = $1", "t(t.ref)>t"),
            ("DELETE FROM t WHERE ref = $1 OR at < $2", "t()>t"),
            ("DELETE FROM t WHERE id = $1 - 1000", "t()>t"),
            ("DELETE FROM t WHERE id IN (SELECT overflow())", "overflow()>t t(t.id)>t"),
            ("UPDATE t SET s = 1 WHERE id IN (SELECT id FROM t ORDER BY id DESC LIMIT 9 OFFSET 9)", "t()>t"),
            ("UPDATE t SET s = 1 WHERE id NOT IN (SELECT id FROM t ORDER BY id DESC LIMIT 9)", "t()>t"),
            ("DELETE FROM t WHERE id NOT IN (SELECT id FROM t ORDER BY id DESC LIMIT 9)", "t(t.id)>t t()>t"),
            ("DELETE FROM c USING p WHERE p.id = c.p AND p.ref = $1", "c(p.ref)>c p(p.ref)>c"),
            ("UPDATE totals SET n = (SELECT count(*) FROM t) WHERE id = 1", "t()>totals"),
            ("UPDATE t SET n = (SELECT count(*) FROM t) WHERE id = 1", "t()>t"),
            ("UPDATE p SET n = (SELECT count(*) FROM c WHERE c.p = p.id)", "c(c.p)>p"),
            ("WITH gone AS (DELETE FROM t RETURNING *) INSERT INTO old SELECT * FROM gone", "t()>old,t"),
            ("MERGE INTO old USING t ON old.id = t.id WHEN NOT MATCHED THEN INSERT VALUES (t.id)", "old()>old t()>old"),
            ("CREATE TABLE next AS SELECT * FROM t LIMIT 9", "t()>"),
            ("SELECT * INTO next FROM t", "t()>"),
            ("CREATE MATERIALIZED VIEW v AS SELECT * FROM t", "t()>"),
            ("REFRESH MATERIALIZED VIEW v", "v()>v"),
        ] {
            assert_eq!(flows(sql), expected, "{sql}");
        }
    }
}
