//! One UPDATE or DELETE, taken apart so that it can be asked about and kept from some of its rows.

use std::collections::BTreeSet;

use squawk_lexer::{TokenKind, tokenize};
use squawk_syntax::{SyntaxKind as K, SyntaxNode};

use super::tree::child;
use super::{Datum, is_within_limits, with_tree};

pub struct Narrowing {
    /// The name by which the statement's conditions know its table.
    pub qualifier: String,
    /// The statement up to its WHERE clause, and after it.
    around: (String, String),
    condition: String,
    with: String,
    sources: String,
    parameters: BTreeSet<String>,
}

impl Narrowing {
    /// `None` for any other statement, and for one that writes in its WITH clause or through a cursor.
    pub fn of(sql: &str) -> Option<Self> {
        is_within_limits(sql).then(|| with_tree(sql, |file| Self::of_tree(sql, file)))??
    }

    fn of_tree(sql: &str, file: &SyntaxNode) -> Option<Self> {
        let [statement] = &Vec::from_iter(file.children())[..] else { return None };
        let writes = [K::INSERT, K::UPDATE, K::DELETE, K::MERGE, K::WHERE_CURRENT_OF, K::FOR_PORTION_OF];
        let is_plain = matches!(statement.kind(), K::UPDATE | K::DELETE)
            && statement.descendants().skip(1).all(|node| !writes.contains(&node.kind()));
        let table = child(statement, K::RELATION_NAME).filter(|_| is_plain)?;
        let alias = statement.children().find_map(|part| child(&part, K::TABLE_ALIAS));
        let text = |node: &SyntaxNode| node.text().to_string();
        let without_keyword = |node: SyntaxNode| Some(text(&node)[node.first_token()?.text().len()..].to_string());

        let mut sources =
            format!("{} {}", text(&table), alias.as_ref().map(|it| format!("AS {}", text(it))).unwrap_or_default());
        let others = child(statement, K::USING_CLAUSE).or_else(|| child(statement, K::FROM_CLAUSE));
        sources.extend(others.and_then(without_keyword).map(|others| format!(",{others}")));
        let filter = child(statement, K::WHERE_CLAUSE);
        let (start, end) = match &filter {
            Some(filter) => (filter.text_range().start(), filter.text_range().end()),
            None => {
                let last = statement.children().filter(|part| part.kind() != K::RETURNING_CLAUSE).last()?;
                (last.text_range().end(), last.text_range().end())
            }
        };
        let name = || table.descendants().filter(|node| node.kind() == K::PATH_SEGMENT_REF).last();
        Some(Self {
            qualifier: text(&alias.or_else(name)?),
            around: (sql.get(..start.into())?.into(), sql.get(end.into()..)?.into()),
            condition: filter.and_then(without_keyword).unwrap_or("true".into()),
            with: child(statement, K::WITH_CLAUSE).map(|with| text(&with)).unwrap_or_default(),
            sources,
            parameters: parameters_in(sql),
        })
    }

    /// A query for `column` of the rows that the statement would change, and that meet `condition`. It takes the
    /// statement's parameters.
    pub fn rows_that_meet(&self, column: &str, condition: &str, arguments: &[Datum]) -> String {
        let Self { with, sources, condition: own, .. } = self;
        let used = parameters_in(&[with, sources, own].map(String::as_str).join("\n"));
        // The server refuses a parameter whose type it cannot tell.
        let typed = |name: &String| {
            let argument = name[1..].parse::<usize>().ok().and_then(|number| arguments.get(number.checked_sub(1)?));
            let is_raw = matches!(argument, Some(Datum::Binary { type_oid: 0, .. }));
            format!(", {name}::{}", if is_raw { "bytea" } else { "text" })
        };
        let unused: String = self.parameters.difference(&used).map(typed).collect();
        format!("{with}\nSELECT {column}{unused} FROM {sources}\nWHERE ({own}\n) AND {condition}")
    }

    /// The statement, kept from the rows that meet `condition`.
    pub fn sparing(&self, condition: &str) -> String {
        format!("{} WHERE ({}\n) AND NOT {condition} {}", self.around.0, self.condition, self.around.1)
    }
}

fn parameters_in(sql: &str) -> BTreeSet<String> {
    let mut rest = sql;
    let parameters = tokenize(sql).filter_map(|token| {
        let text;
        (text, rest) = rest.split_at_checked(token.len as usize)?;
        matches!(token.kind, TokenKind::PositionalParam { .. }).then(|| text.to_string())
    });
    parameters.collect()
}

#[cfg(test)]
mod tests {
    use super::Narrowing;

    fn plain(sql: String) -> String {
        sql.split_whitespace().collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_change_is_asked_about_and_narrowed_with_its_own_condition() {
        for (sql, qualifier, question, narrowed) in [
            (
                "DELETE FROM s.\"T\" WHERE a = 1 OR b = 2;",
                "\"T\"",
                "SELECT k FROM s.\"T\" WHERE ( a = 1 OR b = 2 ) AND old",
                "DELETE FROM s.\"T\" WHERE ( a = 1 OR b = 2 ) AND NOT old ;",
            ),
            (
                "WITH c AS (SELECT 1) UPDATE ONLY t x SET a = $1, b = $2 FROM c WHERE id = $2 RETURNING *",
                "x",
                "WITH c AS (SELECT 1) SELECT k, $1::text FROM ONLY t AS x, c WHERE ( id = $2 ) AND old",
                "WITH c AS (SELECT 1) UPDATE ONLY t x SET a = $1, b = $2 FROM c WHERE ( id = $2 ) AND NOT old RETURNING *",
            ),
            (
                "delete from t using u returning id -- all",
                "t",
                "SELECT k FROM t , u WHERE (true ) AND old",
                "delete from t using u WHERE (true ) AND NOT old returning id -- all",
            ),
        ] {
            let narrowing = Narrowing::of(sql).unwrap();
            assert_eq!(narrowing.qualifier, qualifier);
            assert_eq!(plain(narrowing.rows_that_meet("k", "old", &[])), question);
            assert_eq!(plain(narrowing.sparing("old")), narrowed);
        }
        for sql in [
            "DELETE FROM t; DELETE FROM u",
            "WITH gone AS (DELETE FROM u RETURNING id) DELETE FROM t USING gone",
            "DELETE FROM t WHERE CURRENT OF c",
            "TRUNCATE t",
        ] {
            assert!(Narrowing::of(sql).is_none(), "{sql}");
        }
    }
}
