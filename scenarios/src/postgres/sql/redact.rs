//! A statement without the values that a client wrote into it.

use squawk_lexer::{LiteralKind, TokenKind, tokenize};

/// Masks the literals and comments in a statement. Short whole numbers stay, since a LIMIT or a `SELECT 1` gives
/// nothing away.
pub fn without_values(sql: &str) -> String {
    let mut rest = sql;
    let shown = tokenize(sql).map(|token| {
        let text;
        (text, rest) = rest.split_at_checked(token.len as usize).unwrap_or((rest, ""));
        match token.kind {
            TokenKind::Literal { kind: LiteralKind::Int { .. } } if text.len() <= 4 => text,
            TokenKind::Literal { .. } => "'…'",
            TokenKind::LineComment | TokenKind::BlockComment { .. } => "/*…*/",
            _ => text,
        }
    });
    shown.collect()
}

/// The texts that a statement with parameters still spells out. They are part of the query, and not given to it.
pub fn texts_beside_parameters(sql: &str) -> Vec<&str> {
    let (mut rest, mut texts, mut has_parameter) = (sql, vec![], false);
    for token in tokenize(sql) {
        let text;
        (text, rest) = rest.split_at_checked(token.len as usize).unwrap_or((rest, ""));
        match token.kind {
            TokenKind::Literal { kind: LiteralKind::Str { .. } } => texts.push(text.trim_matches('\'')),
            TokenKind::PositionalParam { .. } => has_parameter = true,
            _ => {}
        }
    }
    if has_parameter { texts } else { vec![] }
}

/// What stays of a statement whatever its values are, and however a client sends them.
pub fn shape_of(sql: &str) -> String {
    without_values(sql).replace("'…'", "").replace(|c: char| c.is_ascii_digit() || "$-".contains(c), "")
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_kind_of_literal_goes_even_if_cut_short() {
        let shown = super::without_values(r#"SELECT "a'b", 'it''s', E'\'x', $t$y$t$, 123456, 1.5, $1 LIMIT 20 'cut"#);
        assert_eq!(shown, r#"SELECT "a'b", '…', '…', '…', '…', '…', $1 LIMIT 20 '…'"#);
        assert_eq!(super::without_values(&shown), shown);
        assert_eq!(super::without_values("SELECT /* user=ann */ 1 -- token"), "SELECT /*…*/ 1 /*…*/");
    }
}
