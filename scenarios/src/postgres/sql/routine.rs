//! The body of a routine or a DO block. It may be in any language, so it is mostly read as a list of words.

use std::collections::BTreeSet;

use super::{Analysis, Flow};

const WRITING_WORDS: [&str; 4] = ["insert", "update", "delete", "merge"];
const READING_WORDS: [&str; 3] = ["from", "join", "using"];

/// The names in a text, folded as Postgres folds them.
pub fn words(source: &str) -> Vec<String> {
    let is_part = |c: char| c.is_alphanumeric() || c == '_' || c == '"';
    let fold = |word: &str| if word.contains('"') { word.replace('"', "") } else { word.to_ascii_lowercase() };
    source.split(|c| !is_part(c)).filter(|word| !word.is_empty()).map(fold).collect()
}

/// For what the parser cannot read: PL/pgSQL, and the strings that it executes.
pub fn has_phrase(source: &str, phrase: [&str; 2]) -> bool {
    words(source).windows(2).any(|pair| pair == phrase)
}

/// The two words after each of `keywords`, since the first may be only a qualifier.
pub fn names_after(words: &[String], keywords: &[&str]) -> Vec<String> {
    let positions = (0..words.len()).filter(|at| keywords.contains(&&*words[*at]));
    positions.flat_map(|at| words[at + 1..].iter().take(2).cloned()).collect()
}

/// The flows of a body. A table that is read outside the statements that can be parsed is assumed to flow into any
/// table that the body names.
pub fn flows_in(source: &str) -> Vec<Flow> {
    let all = words(source);
    if !all.iter().any(|word| WRITING_WORDS.contains(&&**word)) {
        return vec![];
    }
    let named: BTreeSet<_> = names_after(&all, &["into", "update", "from"]).into_iter().collect();
    let mut flows = vec![];
    for piece in source.split(';') {
        let (ahead, statement) = piece.split_at(start_of_statement(piece).unwrap_or(piece.len()));
        let analysis = Analysis::parse(statement).0;
        let is_understood = analysis.commands == 1 && (!analysis.writes.is_empty() || !analysis.flows.is_empty());
        let unread = words(if is_understood { ahead } else { piece });
        let read = names_after(&unread, &READING_WORDS);
        flows.extend(read.iter().map(|table| Flow::unkeyed(table, named.clone())));
        // A SELECT into a variable has no target table, so it may flow into any of them.
        let with_targets = |flow: Flow| if flow.to.is_empty() { Flow { to: named.clone(), ..flow } } else { flow };
        flows.extend(analysis.flows.into_iter().map(with_targets));
    }
    flows
}

/// Where the SQL begins, behind words such as `IF … THEN`. Text in quotes or parentheses is no statement.
fn start_of_statement(piece: &str) -> Option<usize> {
    let mut at = 0;
    let mut depth = 0usize;
    for token in squawk_lexer::tokenize(piece) {
        let text = piece.get(at..at + token.len as usize)?;
        let starts = |word: &&str| word.eq_ignore_ascii_case(text);
        match text {
            "(" => depth += 1,
            ")" => depth = depth.saturating_sub(1),
            _ if depth == 0 && WRITING_WORDS.iter().chain(&["with", "select"]).any(starts) => return Some(at),
            _ => {}
        }
        at += text.len();
    }
    None
}

#[cfg(test)]
mod tests {
    use super::flows_in;

    #[test]
    fn a_routine_that_writes_has_a_flow_for_each_table_that_it_reads_whole() {
        let is_unkeyed = |source| flows_in(source).iter().any(|flow| flow.from == "t" && flow.keys.is_empty());
        for source in [
            "BEGIN DELETE FROM t WHERE id NOT IN (SELECT id FROM t ORDER BY id DESC LIMIT 9); END",
            "BEGIN IF (SELECT count(*) FROM public.t) > 9 THEN DELETE FROM u WHERE id = old.id; END IF; END",
            "DECLARE n int; BEGIN SELECT sum(x) INTO n FROM t; UPDATE u SET total = n WHERE id = 1; END",
            "BEGIN EXECUTE 'DELETE FROM t WHERE id < ' || n; END",
            "BEGIN FOR r IN SELECT * FROM t LOOP INSERT INTO u VALUES (r.id); END LOOP; END",
        ] {
            assert!(is_unkeyed(source), "{source}");
        }
        for source in [
            "SELECT count(*) FROM t",
            "BEGIN IF TG_OP = 'DELETE' THEN INSERT INTO t VALUES (old.id); END IF; END",
            "BEGIN DELETE FROM t WHERE owner_id = old.id; END",
        ] {
            assert!(!is_unkeyed(source), "{source}");
        }
    }
}
