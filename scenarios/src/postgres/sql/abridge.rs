//! A long statement, cut down to what a reader looks for: its verb, its tables and its conditions.

use squawk_lexer::{TokenKind, tokenize};

/// The words that start a clause, each with how many characters of that clause are kept. A list of columns that is
/// longer goes altogether.
const CLAUSES: [(&str, usize); 9] = [
    ("SELECT", LONGEST_LIST),
    ("RETURNING", LONGEST_LIST),
    ("INTO", 60),
    ("VALUES", 40),
    ("SET", 60),
    ("FROM", 80),
    ("WHERE", 200),
    ("ORDER", 80),
    ("LIMIT", 40),
];
const LONGEST_LIST: usize = 30;
/// For what comes before the first of those words.
const LONGEST_START: usize = 80;

/// On one line. It cuts only between tokens, so the values of the result can still be masked.
pub fn abridged(sql: &str, longest: usize) -> String {
    let (mut rest, mut clauses) = (sql, vec![(LONGEST_START, vec![])]);
    for token in tokenize(sql) {
        let text;
        (text, rest) = rest.split_at_checked(token.len as usize).unwrap_or((rest, ""));
        match CLAUSES.iter().find(|(word, _)| word.eq_ignore_ascii_case(text)) {
            Some((_, room)) => clauses.push((*room, vec![text])),
            None if matches!(token.kind, TokenKind::LineComment | TokenKind::BlockComment { .. }) => {}
            None => {
                let text = if token.kind == TokenKind::Whitespace { " " } else { text };
                clauses.last_mut().into_iter().for_each(|(_, tokens)| tokens.push(text));
            }
        }
    }
    let is_short = clauses.iter().flat_map(|(_, tokens)| tokens).map(|it| it.len()).sum::<usize>() <= longest;
    let shown = clauses.iter().map(|(room, tokens)| if is_short { tokens.concat() } else { cut(tokens, *room) });
    shown.collect::<String>().trim().into()
}

fn cut(tokens: &[&str], room: usize) -> String {
    let mut length = 0;
    let fitting = tokens.iter().skip(1).take_while(|token| {
        length += token.len();
        length <= room
    });
    match 1 + fitting.count() {
        kept if kept >= tokens.len() => tokens.concat(),
        _ if room == LONGEST_LIST => format!("{} … ", tokens[0]),
        kept => format!("{} … ", tokens[..kept].concat().trim_end()),
    }
}

#[cfg(test)]
mod tests {
    use super::abridged;

    #[test]
    fn the_table_and_the_condition_outlast_any_list() {
        let columns = Vec::from_iter((0..300).map(|at| format!(r#""shop_order"."field_{at}""#))).join(", ");
        let read =
            format!("SELECT {columns}\n  FROM \"shop_order\" WHERE \"state\" = 'from here' ORDER BY id LIMIT 21");
        let shown = r#"SELECT … FROM "shop_order" WHERE "state" = 'from here' ORDER BY id LIMIT 21"#;
        assert_eq!(abridged(&read, 100), shown);
        let write = abridged(&format!("update orders set ({columns}) = (1) where due < $1 returning {columns}"), 100);
        assert!(write.starts_with("update orders set (") && write.ends_with("… where due < $1 returning …"), "{write}");
    }

    #[test]
    fn a_short_statement_only_loses_its_line_breaks_and_comments() {
        assert_eq!(abridged("/* trace */ SELECT a,\n   b FROM t", 100), "SELECT a, b FROM t");
    }

    #[test]
    fn no_literal_is_cut_in_two() {
        let sql = format!("DELETE FROM t WHERE secret = '{}' AND n = 1", "x ".repeat(200));
        assert_eq!(abridged(&sql, 100), "DELETE FROM t WHERE secret = …");
    }
}
