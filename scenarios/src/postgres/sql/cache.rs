//! Analyses, kept so that each statement is parsed once.
//!
//! Clients that write their values into the text make every statement distinct. So the literals that are
//! plainly values are lifted out, and what is left is analysed as if they had been parameters.

use std::collections::{BTreeSet, HashMap};
use std::fmt::Write;
use std::sync::Arc;

use squawk_lexer::{LiteralKind, TokenKind, tokenize};

use super::{Analysis, Datum, Operand, Relation, WriteKind};

const CACHED_BYTES: usize = 4 << 20;
/// About what an analysis takes beside its text.
const BYTES_PER_ANALYSIS: usize = 1500;
const LONGEST_LIFTED: usize = 4 << 10;

#[derive(Default)]
pub struct Analyses {
    by_text: HashMap<Arc<str>, Arc<Analysis>>,
    /// By the text with its literals lifted out. `None` where lifting changes the meaning.
    by_shape: HashMap<String, Option<Arc<Analysis>>>,
    bytes: usize,
    /// The user's tables and views that are named like the server's catalogs.
    like_catalogs: BTreeSet<String>,
}

impl Analyses {
    /// Takes note of the bare names of the user's relations.
    pub fn learn<'a>(&mut self, relations: impl Iterator<Item = &'a String>) {
        for name in relations.filter(|name| Relation::new(None, name.to_string()).is_system) {
            if self.like_catalogs.insert(name.clone()) {
                self.forget();
            }
        }
    }

    fn forget(&mut self) {
        *self = Self { like_catalogs: std::mem::take(&mut self.like_catalogs), ..Self::default() };
    }

    /// The analysis of `sql`. If literals were lifted out, it also returns them, to be used as the statement's
    /// arguments.
    pub fn of(&mut self, sql: &Arc<str>) -> (Arc<Analysis>, Option<Vec<Datum>>) {
        if let Some(known) = self.by_text.get(sql) {
            return (known.clone(), None);
        }
        if self.bytes > CACHED_BYTES {
            self.forget();
        }
        let analyse = |sql: &str| {
            let mut analysis = Analysis::of(sql);
            analysis.relations_mut().for_each(|it| it.is_system &= !self.like_catalogs.contains(&it.name));
            analysis
        };
        if let Some((shape, literals)) = lift(sql) {
            let known = self.by_shape.entry(shape).or_insert_with_key(|shape| {
                self.bytes += shape.len() + BYTES_PER_ANALYSIS;
                let general = analyse(shape);
                (general.clone().bound(&literals) == analyse(sql)).then(|| Arc::new(general))
            });
            if let Some(analysis) = known {
                return (analysis.clone(), Some(literals));
            }
        }
        self.bytes += sql.len() + BYTES_PER_ANALYSIS;
        (self.by_text.entry(sql.clone()).or_insert(Arc::new(analyse(sql))).clone(), None)
    }
}

/// Replaces with parameters the plain literals that follow a comparison or stand in a list. Those whose value can
/// change the analysis stay: a flag, a position after BY, and either side of `1=1`.
fn lift(sql: &str) -> Option<(String, Vec<Datum>)> {
    let mut rest = Some(sql).filter(|sql| sql.len() <= LONGEST_LIFTED && !sql.contains('$'))?;
    let mut shape = String::with_capacity(sql.len());
    let mut literals = vec![];
    let (mut expects_value, mut follows_literal, mut has_positions) = (false, false, false);
    for token in tokenize(sql) {
        let text;
        (text, rest) = rest.split_at_checked(token.len as usize)?;
        let value = match token.kind {
            TokenKind::Literal { .. }
                if !expects_value || rest.trim_start_matches([' ', '\n', '\t', ')']).starts_with('=') =>
            {
                None
            }
            TokenKind::Literal { kind: LiteralKind::Int { .. } } => {
                Some(text).filter(|text| !has_positions && text.bytes().all(|byte| byte.is_ascii_digit()))
            }
            TokenKind::Literal { kind: LiteralKind::Str { terminated: true } } => {
                text.get(1..text.len() - 1).filter(|inner| !inner.contains('\'') && !matches!(*inner, "true" | "false"))
            }
            _ => None,
        };
        if let Some(value) = value {
            literals.push(Datum::Text(value.into()));
            write!(shape, "${}", literals.len()).ok()?;
        } else {
            shape.push_str(text);
        }
        match token.kind {
            TokenKind::Whitespace => {}
            TokenKind::Eq | TokenKind::Lt | TokenKind::Gt => {
                expects_value =
                    !follows_literal && !shape.ends_with("->") && !shape.ends_with(">>") && !shape.ends_with("@>")
            }
            TokenKind::OpenParen => expects_value = !follows_literal,
            TokenKind::CloseParen => expects_value = false,
            TokenKind::Comma => (expects_value, follows_literal) = (true, false),
            kind => {
                (expects_value, follows_literal) = (false, matches!(kind, TokenKind::Literal { .. }));
                has_positions |= text.eq_ignore_ascii_case("by");
            }
        }
    }
    (!literals.is_empty()).then_some((shape, literals))
}

impl Analysis {
    /// With the arguments in place of its parameters.
    pub(crate) fn bound(mut self, arguments: &[Datum]) -> Self {
        fn bind(operand: &mut Operand, arguments: &[Datum]) {
            match operand {
                Operand::Parameter(_) => *operand = Operand::Value(operand.bind(arguments)),
                Operand::FromNow { interval: inner, .. } | Operand::Elements(inner) => bind(inner, arguments),
                Operand::Joined(parts) => parts.iter_mut().for_each(|part| bind(part, arguments)),
                Operand::Value(_) => {}
            }
        }
        for read in &mut self.reads {
            let operands = read.conditions.iter_mut().flat_map(|condition| {
                let inner =
                    condition.inner.iter_mut().flat_map(|inner| inner.path.iter_mut().chain(&mut inner.operands));
                condition.operands.iter_mut().chain(inner)
            });
            operands.chain(&mut read.page.size).for_each(|operand| bind(operand, arguments));
        }
        for write in &mut self.writes {
            match &mut write.kind {
                WriteKind::Insert { rows, .. } => {
                    rows.iter_mut().flatten().for_each(|operand| bind(operand, arguments))
                }
                WriteKind::Update { sets } => sets.iter_mut().for_each(|(_, operand)| bind(operand, arguments)),
                WriteKind::Copy { .. } | WriteKind::Other => {}
            }
        }
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn statements_that_differ_in_values_share_one_analysis() {
        let mut cache = Analyses::default();
        let (first, _) = cache.of(&"UPDATE t SET a = 'x' WHERE id IN (1, 2) AND n >= 3".into());
        let (second, literals) = cache.of(&"UPDATE t SET a = 'yy' WHERE id IN (40, 50) AND n >= 60".into());
        assert!(Arc::ptr_eq(&first, &second));
        assert_eq!(literals.unwrap(), ["yy", "40", "50", "60"].map(|text| Datum::Text(text.into())));
    }

    #[test]
    fn a_value_that_changes_the_meaning_is_never_lifted() {
        for shape in [
            "DELETE FROM t WHERE 1 = #",
            "DELETE FROM t WHERE (# = 1)",
            "DELETE FROM t WHERE ((#) = (1))",
            "SELECT a + 1, b FROM t ORDER BY c, #",
            "SELECT FROM t WHERE doc ->> '#' = 'a' AND tags @> '{#}'",
            "SELECT FROM t WHERE a = -# AND b = 'x'::varchar(#) LIMIT #",
            "PREPARE p AS SELECT FROM t WHERE a = #",
            "EXECUTE p(#)",
            "COPY t FROM STDIN (DELIMITER '#')",
        ] {
            let mut cache = Analyses::default();
            for sql in ["3", "1", "2"].map(|value| shape.replace('#', value)) {
                let (analysis, literals) = cache.of(&sql.as_str().into());
                let seen = literals.map_or((*analysis).clone(), |literals| (*analysis).clone().bound(&literals));
                assert_eq!(seen, Analysis::of(&sql), "{sql}");
            }
        }
    }
}
