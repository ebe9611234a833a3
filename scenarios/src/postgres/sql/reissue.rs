//! Another wording of a query, for which the server gives another of its legal answers.
//!
//! Reversing the rows of a reply cannot change which rows a LIMIT picks, nor tell which rows tie on a key that is not in
//! the reply. So the query gets a last sort key, which puts the rows that tie in another order.

use jiff::Timestamp;
use squawk_syntax::{SyntaxKind as K, SyntaxNode};

use super::comparison::column;
use super::ordering::{has_no_other_order, is_star, meaning, position, sort_keys, targets};
use super::tree::{child, identifier, unwrapped};
use super::with_tree;

const LIMITS: [K; 3] = [K::LIMIT_CLAUSE, K::OFFSET_CLAUSE, K::FETCH_CLAUSE];

#[derive(Debug, PartialEq)]
pub struct Reissue {
    pub sql: String,
    /// A query that takes the same parameters and no lock, and is true if `sql` would give another answer.
    pub differs: String,
    /// It sorts by where each row is stored, which a view does not tell.
    pub needs_a_table: bool,
}

/// The order to give to rows that tie.
pub enum Tiebreak {
    Reversed,
    /// By what the rows hold. Where that cannot be written, the server's order stands for the ascending one.
    Contents {
        descending: bool,
    },
    /// Against the clock.
    Clock(ClockTies),
}

/// Times in the first sort key that count as equal.
pub struct ClockTies {
    pub column: String,
    /// The first and the last time of each set.
    pub stretches: Vec<[Timestamp; 2]>,
}

/// `shows_ties` says that the reply has all the sort keys.
pub(super) fn is_needed(query: &SyntaxNode, shows_ties: bool) -> bool {
    let is_limited = LIMITS.iter().any(|kind| child(query, *kind).is_some());
    // A bare name is known to be in the reply only once the server has described that.
    let is_shown = |key: SyntaxNode| {
        let meant = key.first_child().map(|key| meaning(query, &key).text());
        targets(query).iter().any(|target| is_star(target) || target.first_child().map(|it| it.text()) == meant)
    };
    // As in `SELECT 1 … LIMIT 1`, which asks whether there is any row.
    let is_constant = |target: &SyntaxNode| matches!(unwrapped(target).kind(), K::LITERAL);
    (is_limited || !shows_ties || !sort_keys(query).all(is_shown))
        && has_no_other_order(query)
        && !targets(query).iter().all(is_constant)
        && child(query, K::INTO_CLAUSE).is_none()
}

impl Reissue {
    /// For a statement whose analysis says that it may be reissued.
    pub fn of(sql: &str, tiebreak: &Tiebreak) -> Option<Self> {
        with_tree(sql, |file| Self::of_query(&file.first_child()?, tiebreak))?
    }

    fn of_query(query: &SyntaxNode, tiebreak: &Tiebreak) -> Option<Self> {
        let clauses = |is_wanted: &dyn Fn(K) -> bool| {
            let wanted = query.children().filter(|clause| is_wanted(clause.kind()));
            wanted.map(|clause| clause.text().to_string()).collect::<Vec<_>>().join(" ")
        };
        let is_tail = |kind| LIMITS.contains(&kind) || matches!(kind, K::ORDER_BY_CLAUSE | K::LOCKING_CLAUSE);
        let (head, order) = (clauses(&|kind| !is_tail(kind)), clauses(&|kind| kind == K::ORDER_BY_CLAUSE));
        let (limits, locks) = (clauses(&|kind| LIMITS.contains(&kind)), clauses(&|kind| kind == K::LOCKING_CLAUSE));
        let distinct = child(&child(query, K::SELECT_CLAUSE)?, K::DISTINCT_CLAUSE);
        let has_inner_locks =
            query.descendants().any(|it| it.kind() == K::LOCKING_CLAUSE && it.parent().as_ref() != Some(query));
        if has_inner_locks || query.descendants().any(|node| node.kind() == K::WITH_TIES) {
            return None;
        }
        let by = if order.is_empty() { "ORDER BY".into() } else { format!("{order},") };
        let imposed = match tiebreak {
            Tiebreak::Clock(ties) => Some(against_the_clock(query, ties).filter(|_| distinct.is_none())?),
            Tiebreak::Contents { descending } => match contents(query).filter(|_| distinct.is_none()) {
                Some(row) => Some(format!("{by} {row} {}", if *descending { "DESC" } else { "ASC" })),
                None if *descending => None,
                None => return None,
            },
            Tiebreak::Reversed => None,
        };
        let needs_a_table = imposed.is_none() && !locks.is_empty();
        let reversed = match distinct {
            _ if let Some(order) = imposed => format!("{head} {order} {limits}"),
            Some(distinct) if !order.is_empty() || distinct.first_child().is_some() => return None,
            // DISTINCT allows no sort key that is not among its columns.
            Some(_) => {
                format!("SELECT * FROM ({head}) cotenant_rows ORDER BY pg_catalog.row_number() OVER () DESC {limits}")
            }
            None if locks.is_empty() => {
                format!("{head} {by} pg_catalog.row_number() OVER ({}) DESC {limits}", window(query)?)
            }
            // A query that locks may have no window.
            None if is_on_one_relation(query) => format!("{head} {by} ctid DESC {limits}"),
            None => return None,
        };
        let digest = |sql: &str| {
            format!("ARRAY(SELECT pg_catalog.md5(cotenant_row::pg_catalog.text) FROM ({sql}) cotenant_row)")
        };
        Some(Self {
            differs: format!("SELECT {} <> {}", digest(&format!("{head} {order} {limits}")), digest(&reversed)),
            sql: format!("{reversed} {locks}"),
            needs_a_table,
        })
    }
}

/// A sort key that has all the query's columns.
fn contents(query: &SyntaxNode) -> Option<String> {
    let value = |target: &SyntaxNode| target.first_child().map(|value| value.text().to_string());
    let values: Vec<_> = targets(query).iter().map(value).collect::<Option<_>>()?;
    Some(format!("ROW({})::pg_catalog.text", values.join(", ")))
}

/// An ORDER BY in which the times of each stretch are equal, and rows that no other key tells apart come in the wrong order.
///
/// The times themselves still differ. So there is none for a query that shows or tests them, whose answer would then be one
/// that no server gives.
fn against_the_clock(query: &SyntaxNode, ClockTies { column: name, stretches }: &ClockTies) -> Option<String> {
    let mut keys = sort_keys(query);
    let first = keys.next().filter(|_| has_no_other_order(query))?;
    let written = first.first_child()?;
    let time = meaning(query, &written);
    column(&time).filter(|column| column.name == *name)?;
    let unsorted = query.children().filter(|clause| clause.kind() != K::ORDER_BY_CLAUSE);
    let mut words = unsorted.flat_map(|clause| clause.descendants()).filter(|it| it.kind() == K::NAME_REF);
    if targets(query).iter().any(is_star) || words.any(|word| identifier(&word) == *name) {
        return None;
    }
    let direction = first.text().slice(written.text_range().len()..);
    let opposite = if child(&first, K::SORT_DESC).is_some() { "ASC" } else { "DESC" };
    let case =
        |[start, end]: &[Timestamp; 2]| format!("WHEN {time} BETWEEN '{start:.3}' AND '{end:.3}' THEN '{start:.3}' ");
    let (cases, others): (String, String) =
        (stretches.iter().map(case).collect(), keys.map(|it| format!("{it}, ")).collect());
    Some(format!("ORDER BY CASE {cases}ELSE {time} END{direction}, {others}{time} {opposite}"))
}

/// The query's ORDER BY for a window, where a key cannot be the name or the number of an output column.
fn window(query: &SyntaxNode) -> Option<String> {
    let targets = targets(query);
    let key = |key: SyntaxNode| {
        let written = key.first_child()?;
        let direction = key.text().slice(written.text_range().len()..);
        let mut meant = meaning(query, &written);
        if position(&written).is_some() && (meant == written || targets.iter().any(is_star)) {
            return None;
        }
        // A bare name means an output column before it means an input one, of which there may be several.
        if meant == written && written.kind() == K::NAME_REF {
            let name = identifier(&written);
            let mentions = |target: &&SyntaxNode| {
                let has_alias = child(target, K::AS_NAME).is_some();
                !has_alias && target.descendants().any(|part| part.kind() == K::NAME_REF && identifier(&part) == name)
            };
            match targets.iter().find(mentions).and_then(SyntaxNode::first_child) {
                Some(value) if column(&value).is_some_and(|column| column.name == name) => meant = value,
                // The server names a column after its function, among others.
                Some(_) => return None,
                None if targets.iter().any(is_star) && !is_on_one_relation(query) => return None,
                None => {}
            }
        }
        Some(format!("{meant}{direction}"))
    };
    let keys: Vec<_> = sort_keys(query).map(key).collect::<Option<_>>()?;
    Some(if keys.is_empty() { String::new() } else { format!("ORDER BY {}", keys.join(", ")) })
}

fn is_on_one_relation(query: &SyntaxNode) -> bool {
    let sources = child(query, K::FROM_CLAUSE).into_iter().flat_map(|from| from.descendants());
    let kinds: Vec<_> =
        sources.map(|it| it.kind()).filter(|it| matches!(it, K::RELATION_FROM_ITEM | K::SELECT)).collect();
    kinds == [K::RELATION_FROM_ITEM] && child(query, K::WITH_CLAUSE).is_none()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::postgres::sql::Analysis;

    fn reissued(sql: &str) -> Option<String> {
        let reissue = Analysis::of(sql).may_be_reissued.then(|| Reissue::of(sql, &Tiebreak::Reversed))??;
        Some(reissue.sql.replace("pg_catalog.", "").trim().into())
    }

    #[test]
    fn ties_get_a_last_key() {
        for (sql, expected) in [
            (
                "SELECT a FROM t -- all\n LIMIT $1 OFFSET 3;",
                "SELECT a FROM t ORDER BY row_number() OVER () DESC LIMIT $1 OFFSET 3",
            ),
            (
                "SELECT a AS x FROM t ORDER BY x, t.b DESC NULLS LAST",
                "SELECT a AS x FROM t ORDER BY x, t.b DESC NULLS LAST, row_number() OVER (ORDER BY a, t.b DESC NULLS LAST) DESC",
            ),
            ("SELECT a FROM t ORDER BY b", "SELECT a FROM t ORDER BY b, row_number() OVER (ORDER BY b) DESC"),
            (
                r#"SELECT t."id" FROM t, u ORDER BY id LIMIT 1"#,
                r#"SELECT t."id" FROM t, u ORDER BY id, row_number() OVER (ORDER BY t."id") DESC LIMIT 1"#,
            ),
            (
                "SELECT DISTINCT a FROM t LIMIT 1",
                "SELECT * FROM (SELECT DISTINCT a FROM t) cotenant_rows ORDER BY row_number() OVER () DESC LIMIT 1",
            ),
            (
                "SELECT * FROM t ORDER BY p LIMIT 1 FOR UPDATE SKIP LOCKED",
                "SELECT * FROM t ORDER BY p, ctid DESC LIMIT 1 FOR UPDATE SKIP LOCKED",
            ),
        ] {
            assert_eq!(reissued(sql).as_deref(), Some(expected));
        }
    }

    #[test]
    fn an_imposed_order_sorts_by_contents_and_a_clock_keeps_the_other_keys_ahead() {
        let sql =
            |sql, tiebreak| Reissue::of(sql, &tiebreak).unwrap().sql.replace("pg_catalog.", "").trim().to_string();
        assert_eq!(
            sql("SELECT a AS x, t.b FROM t LIMIT 1", Tiebreak::Contents { descending: false }),
            "SELECT a AS x, t.b FROM t ORDER BY ROW(a, t.b)::text ASC LIMIT 1"
        );
        let ties = ClockTies { column: "at".into(), stretches: vec![[Timestamp::UNIX_EPOCH; 2]] };
        assert_eq!(
            sql("SELECT id FROM t ORDER BY at DESC, id", Tiebreak::Clock(ties))
                .replace("1970-01-01T00:00:00.000Z", "0"),
            "SELECT id FROM t ORDER BY CASE WHEN at BETWEEN '0' AND '0' THEN '0' ELSE at END DESC, id, at ASC"
        );
    }

    #[test]
    fn no_times_are_tied_in_a_query_that_could_tell() {
        let ties = Tiebreak::Clock(ClockTies { column: "at".into(), stretches: vec![[Timestamp::UNIX_EPOCH; 2]] });
        for head in ["SELECT * FROM t", "SELECT t.at FROM t", "SELECT id FROM t WHERE (at, id) > ($1, $2)"] {
            assert_eq!(Reissue::of(&format!("{head} ORDER BY at LIMIT 1"), &ties), None, "{head}");
        }
    }

    #[test]
    fn a_query_is_left_alone_if_its_reply_will_do_or_no_key_can_be_added() {
        for sql in [
            "SELECT a FROM t",
            "SELECT a, b FROM t ORDER BY b",
            "SELECT 1 AS one FROM t LIMIT 1",
            "SELECT DISTINCT ON (a) a, b FROM t LIMIT 1",
            "SELECT * FROM t ORDER BY 2 LIMIT 1",
            "SELECT a FROM t ORDER BY b FETCH FIRST 1 ROW WITH TIES",
            "SELECT a FROM (SELECT a FROM t ORDER BY b) s LIMIT 1",
            "SELECT a FROM t, u LIMIT 1 FOR UPDATE",
            "SELECT t.* FROM t, u ORDER BY id LIMIT 1",
            "SELECT a, count(*) FROM t GROUP BY a ORDER BY count LIMIT 1",
        ] {
            assert_eq!(reissued(sql), None, "{sql}");
        }
    }
}
