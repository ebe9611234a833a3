//! The fuzz targets for SQL and for records.

use bytes::Bytes;
use cotenant_proxy::kafka::Record;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use crate::kafka::records::remint::{Hints, remint};
use crate::postgres::sql::{Analyses, Analysis, WriteKind, without_values};

/// Checks that the cache gives the same analysis as a fresh parse, even after a statement that differs only in its
/// literals. The input after a NUL is COPY data.
pub fn sql(input: &[u8]) {
    let (text, data) = input.split_at(input.iter().position(|&byte| byte == 0).unwrap_or(input.len()));
    let text = String::from_utf8_lossy(text);
    let mut cache = Analyses::default();
    for sql in [text.replace('1', "2"), text.into()] {
        let (analysis, literals) = cache.of(&sql.as_str().into());
        let analysis = literals.map_or((*analysis).clone(), |literals| (*analysis).clone().bound(&literals));
        let parsed = Analysis::of(&sql);
        assert_eq!(analysis.reads, parsed.reads, "{sql}");
        assert_eq!(analysis.writes, parsed.writes, "{sql}");
        assert_eq!(analysis.joins, parsed.joins, "{sql}");
        for write in &analysis.writes {
            if let WriteKind::Copy { format, .. } = write.kind {
                format.first_row(data.get(1..).unwrap_or_default());
            }
        }
        without_values(&sql);
    }
}

/// A foreign record must differ from its template, and JSON must stay JSON. The first byte is the key's length.
pub fn records(input: &[u8]) {
    let Some((key, value)) = input.split_first().and_then(|(length, rest)| rest.split_at_checked(usize::from(*length)))
    else {
        return;
    };
    let [key, value] = [key, value].map(Bytes::copy_from_slice);
    let template = Record { key: Some(key.clone()), value: Some(value), headers: vec![("id".into(), Some(key))] };
    if let Some(minted) = remint(
        &template,
        Hints { named: &["1".into(), "a".into()], ..Hints::default() },
        &mut ChaCha8Rng::seed_from_u64(1),
    ) {
        let is_json = |record: &Record| {
            serde_json::from_slice::<serde_json::Value>(record.value.as_deref().unwrap_or_default()).is_ok()
        };
        assert!(minted.record != template && (is_json(&minted.record) || !is_json(&template)));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    const WORDS: [&str; 24] = [
        "SELECT",
        "FROM t",
        "WHERE",
        "a",
        "=",
        "1",
        "'x1'",
        "(",
        ")",
        ",",
        "AND",
        "IN",
        "INSERT INTO t",
        "VALUES",
        "UPDATE t SET",
        "DELETE",
        "ORDER BY",
        "LIMIT",
        ";",
        "-",
        "::",
        "'",
        "now()",
        ">",
    ];

    /// Words drawn at random hardly ever make a condition.
    fn term() -> impl Strategy<Value = String> {
        const OPERANDS: [&str; 9] = ["a", "t.b", "u.c", "1", "-1", "'x1'", "(1, 21)", "ANY('{1}')", "now() - '1 day'"];
        const OPERATORS: [&str; 9] = ["=", "<>", ">=", "<", "IN", "NOT IN", "LIKE", "= 1 OR a =", "BETWEEN 1 AND"];
        let pick = |words: &'static [&str]| prop::sample::select(words);
        (pick(&OPERANDS), pick(&OPERATORS), pick(&OPERANDS))
            .prop_map(|(left, operator, right)| [left, operator, right].join(" "))
    }

    #[test]
    fn a_template_that_the_same_seed_minted_is_not_passed_off_as_new() {
        super::records(b" [t[ ]]]]]]]ORDeR B[5491FPKFVHXSMLSDBWESAMYPVCZG");
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(7), ..Config::default() })]

        #[test]
        fn the_cache_tells_what_a_parse_would(words in prop::collection::vec(prop::sample::select(&WORDS[..]), 0..16)) {
            super::sql(words.join(" ").as_bytes());
        }

        #[test]
        fn the_cache_tells_the_conditions_that_a_parse_would(terms in prop::collection::vec(term(), 1..4)) {
            super::sql(format!("SELECT FROM t, u WHERE {} LIMIT 1", terms.join(" AND ")).as_bytes());
        }

        #[test]
        fn a_reminted_record_is_new(key in 0..8u8, bytes: Vec<u8>) {
            super::records(&[&[key], &bytes[..]].concat());
        }
    }
}
