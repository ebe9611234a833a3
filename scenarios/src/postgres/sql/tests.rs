use super::*;

fn reads(sql: &str) -> Vec<String> {
    let name =
        |read: &Read| read.relation.schema.iter().chain([&read.relation.name]).cloned().collect::<Vec<_>>().join(".");
    Analysis::of(sql).reads.iter().map(name).collect()
}

fn conditions(filter: &str) -> Vec<(String, Operator, Vec<Datum>)> {
    let arguments = [text("first"), text("{a,\"b c\"}")];
    Analysis::conditions_of(filter)
        .into_iter()
        .map(|c| (c.column, c.test, Operand::bind_all(&c.operands, &arguments)))
        .collect()
}

fn text(value: &str) -> Datum {
    Datum::Text(value.into())
}

#[test]
fn finds_what_is_read() {
    for (sql, expected) in [
        ("SELECT count(*) FROM Orders", &["orders"][..]),
        (r#"SELECT 1 FROM app."Odd ""Name" o JOIN u USING (id) FOR NO KEY UPDATE"#, &[r#"app.Odd "Name"#, "u"]),
        ("WITH recent AS (SELECT * FROM a) SELECT * FROM recent", &["a"]),
        ("WITH a AS (SELECT * FROM a) SELECT * FROM a", &["a"]),
        ("WITH RECURSIVE r AS (SELECT 1 UNION SELECT 1 FROM r) TABLE r", &[]),
        ("SELECT 1 LIMIT (SELECT count(*) FROM a)", &["a"]),
        ("UPDATE ONLY a SET x = 1 FROM b", &["a", "b"]),
        ("DELETE FROM a; TABLE b", &["a", "b"]),
        ("MERGE INTO a USING b ON a.x = b.x WHEN MATCHED THEN DELETE", &["a", "b"]),
        ("INSERT INTO a SELECT * FROM b", &["b"]),
        ("COPY a TO STDOUT", &["a"]),
        ("DECLARE c CURSOR FOR SELECT * FROM a", &["a"]),
        ("CREATE TEMP TABLE t AS SELECT * FROM a", &["a"]),
        ("REFRESH MATERIALIZED VIEW m", &["m"]),
        ("CREATE VIEW v AS SELECT * FROM a", &[]),
        ("EXPLAIN SELECT * FROM a", &[]),
        ("PREPARE p AS SELECT * FROM a", &[]),
        ("not sql at all (", &[]),
    ] {
        assert_eq!(reads(sql), expected, "{sql}");
    }
}

#[test]
fn understands_comparisons() {
    use Operator::*;
    let hour_ago = Datum::FromNow { ago: true, interval: Box::new(text("1 hour")) };
    for (filter, test, operands) in [
        ("c = $1::uuid", OneOf, vec![text("first")]),
        ("'it''s' = t.c", OneOf, vec![text("it's")]),
        ("c IN (1, -2)", OneOf, vec![text("1"), text("-2")]),
        ("c = ANY($2)", OneOf, vec![text("a"), text("b c")]),
        ("((c)::text = ANY ((ARRAY['a'::varchar, 'b'::varchar])::text[]))", OneOf, vec![text("a"), text("b")]),
        ("NOT c", OneOf, vec![text("false")]),
        ("c NOT IN ('x')", NoneOf, vec![text("x")]),
        ("now() - interval '1 hour' < c", Above { strictly: true }, vec![hour_ago]),
        ("c <= current_timestamp", Below { strictly: false }, vec![Datum::Now]),
        ("c IS NULL", IsNull, vec![Datum::Null]),
        ("lower(c) = $1", Other, vec![]),
        ("c LIKE 'a%'", Other, vec![]),
        ("$1 = ANY(c)", Other, vec![]),
        ("NOT (c = 1)", Other, vec![]),
    ] {
        assert_eq!(conditions(filter), [("c".into(), test, operands)], "{filter}");
    }
}

#[test]
fn a_condition_goes_to_the_relation_that_its_qualifier_names() {
    let analysis = Analysis::of("SELECT FROM a x, b WHERE x.p = 1 AND (b.q = 2 OR r = 3) AND doc->>'key' = $1");
    let columns = |read: &Read| {
        read.conditions.iter().map(|c| format!("{}{}", c.column, if c.required { "" } else { "?" })).collect::<Vec<_>>()
    };
    assert_eq!(columns(&analysis.reads[0]), ["p", "r?", "doc"]);
    assert_eq!(columns(&analysis.reads[1]), ["q?", "r?", "doc"]);
    assert_eq!(analysis.filter_words, ["key"]);
}

#[test]
fn an_insert_keeps_only_values_that_are_safe_to_replay() {
    let analysis = Analysis::of("INSERT INTO t (a, b, c, d) VALUES ($1, DEFAULT, launch_missiles(), now())");
    let WriteKind::Insert { columns, rows, .. } = &analysis.writes[0].kind else { panic!("{analysis:?}") };
    assert_eq!(columns, &["a", "b", "c", "d"]);
    assert_eq!(Operand::bind_all(&rows[0], &[text("x")]), [text("x"), Datum::Default, Datum::Unknown, Datum::Now]);
}

#[test]
fn reads_the_first_row_of_a_copy() {
    let binary = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0\0\x02\0\0\0\x01x\xff\xff\xff\xff";
    for (options, data, first) in [
        ("", &b"a\\tb\t\\N\nc\td\n"[..], text("a\tb")),
        ("(FORMAT csv, HEADER, DELIMITER ';')", b"h;i\n\"a;b\";\n", text("a;b")),
        ("BINARY", binary, Datum::Binary { type_oid: 0, bytes: b"x".into() }),
    ] {
        let analysis = Analysis::of(&format!("COPY t (a, b) FROM STDIN {options}"));
        let WriteKind::Copy { format, .. } = analysis.writes[0].kind else { panic!("{analysis:?}") };
        assert_eq!(format.first_row(data), Some(vec![first, Datum::Null]), "{options}");
    }
    let ends_empty = super::CopyFormat::Text { delimiter: b'\t' }.first_row(b"a \t\r\n");
    assert_eq!(ends_empty, Some(vec![text("a "), text("")]));
}

#[test]
fn notices_statements_that_need_special_care() {
    assert!(Analysis::of("START TRANSACTION ISOLATION LEVEL REPEATABLE READ").takes_snapshot);
    assert!(!Analysis::of("BEGIN").takes_snapshot);
    assert!(Analysis::of("SELECT pg_catalog.pg_try_advisory_xact_lock(1)").takes_advisory_lock());
    assert!(Analysis::of("CREATE DATABASE b TEMPLATE a").requires_withdrawal);
    assert!(!Analysis::of("CREATE INDEX ON t (a)").requires_withdrawal);
}

#[test]
fn deep_nesting_does_not_overflow_the_stack() {
    for level in ["(", "NOT ", "a = 1 OR "] {
        let nested = |levels| format!("SELECT FROM t WHERE {}b", level.repeat(levels));
        assert_eq!(reads(&nested(1000)), ["t"]);
        assert!(Analysis::of(&nested(20_000)).too_long);
    }
}

#[test]
fn of_a_very_long_statement_only_the_writes_are_kept() {
    let analysis = Analysis::of(&format!("INSERT INTO t VALUES {}(1)", "('é'),".repeat(100_000)));
    assert!(analysis.too_long);
    assert_eq!(analysis.writes[0].relation.name, "t");
}

#[test]
fn a_relation_gets_the_page_of_the_nearest_query_that_has_one() {
    for (sql, sort, size) in [
        ("SELECT * FROM t ORDER BY a DESC, lower(b), c LIMIT $1 OFFSET 5", "-a", &["20", "5"][..]),
        ("SELECT t.a AS x, b FROM t ORDER BY x, 2 DESC FETCH FIRST 3 ROWS ONLY", "+a-b", &["3"]),
        ("WITH w AS (SELECT * FROM t ORDER BY a) SELECT * FROM w LIMIT 7", "+a", &["7"]),
        ("UPDATE u SET x = 1 WHERE id = (SELECT id FROM t ORDER BY a LIMIT 1 FOR UPDATE SKIP LOCKED)", "+a", &["1"]),
        ("SELECT * FROM u JOIN t ON true ORDER BY u.a", "", &[]),
        ("SELECT * FROM u WHERE EXISTS (SELECT FROM t) ORDER BY a LIMIT 9", "", &[]),
    ] {
        let analysis = Analysis::of(sql);
        let page = &analysis.reads.iter().find(|read| read.relation.name == "t").unwrap().page;
        let keys: String =
            page.sort.iter().map(|key| format!("{}{}", if key.descending { '-' } else { '+' }, key.column)).collect();
        assert_eq!(keys, sort, "{sql}");
        assert_eq!(Operand::bind_all(&page.size, &[text("20")]), size.iter().map(|n| text(n)).collect::<Vec<_>>());
    }
}

#[test]
fn order_is_open_only_where_the_result_shows_it_to_be() {
    for (sql, keys) in [
        ("SELECT a, b FROM t", Some(vec![])),
        ("SELECT a, (SELECT 1 FROM u ORDER BY z LIMIT 1) FROM t GROUP BY a", Some(vec![])),
        ("SELECT a, lower(x) AS b FROM t ORDER BY lower(x), 1", Some(vec![1, 0])),
        ("SELECT b AS a, a AS b FROM t ORDER BY b", Some(vec![1])),
        ("SELECT * FROM t ORDER BY t.b DESC", Some(vec![1])),
        ("SELECT u.* FROM t, u ORDER BY t.b", None),
        ("SELECT a, x AS b FROM t ORDER BY t.b", None),
        ("SELECT a, b FROM t ORDER BY hidden", None),
        ("SELECT * FROM (SELECT a, b FROM t ORDER BY a) sorted", None),
        ("SELECT a, b::date FROM t ORDER BY t.b", None),
        ("SELECT a, row_number() OVER (ORDER BY a) FROM t", None),
        ("SELECT a, b FROM t UNION ALL SELECT a, b FROM u", None),
        ("INSERT INTO u SELECT * FROM t RETURNING a, b", None),
        ("SELECT a FROM t; SELECT b FROM t ORDER BY b", None),
    ] {
        let order = Analysis::of(sql).open_order;
        assert_eq!(order.and_then(|order| order.positions(&["a".into(), "b".into()])), keys, "{sql}");
    }
}

#[test]
fn joins_are_told_by_relation() {
    let joins = |sql| {
        Analysis::of(sql).joins.iter().map(|[a, b]| format!("{}.{}={}.{}", a.0, a.1, b.0, b.1)).collect::<Vec<_>>()
    };
    assert_eq!(joins("SELECT FROM a x WHERE NOT EXISTS (SELECT FROM b WHERE b.id = x.b_id)"), ["b.id=a.b_id"]);
    assert_eq!(joins("SELECT FROM a WHERE a.b_id IN (SELECT b.id FROM b)"), ["a.b_id=b.id"]);
    assert_eq!(joins("SELECT FROM a JOIN b USING (k)"), ["a.k=b.k", "b.k=a.k"]);
}

#[test]
fn a_column_given_as_default_is_not_given() {
    let given = |sql| Analysis::of(sql).writes[0].kind.given_columns().unwrap();
    assert_eq!(given("INSERT INTO t (id, a) VALUES (DEFAULT, 1)"), Some(vec!["a".into()]));
    assert_eq!(given("INSERT INTO t DEFAULT VALUES"), Some(vec![]));
    assert_eq!(given("INSERT INTO t VALUES (1, 2)"), None);
}

#[test]
fn a_delete_whose_filter_says_nothing_is_a_wipe() {
    let wipes = |filter: &str| Analysis::of(&format!("DELETE FROM a {filter}")).wipes.len();
    assert_eq!(["", "WHERE 1=1", "where (TRUE)", "WHERE 1=1 AND id = 2"].map(wipes), [1, 1, 1, 0]);
}

#[test]
fn an_explained_write_may_have_done_anything() {
    assert!(Analysis::of("EXPLAIN ANALYZE INSERT INTO a VALUES (1)").is_opaque);
    assert!(!Analysis::of("EXPLAIN ANALYZE SELECT * FROM a").is_opaque);
}

#[test]
fn locks_conflicts_and_sums_are_told_apart_from_what_looks_like_them() {
    for (sql, locks) in [("FOR UPDATE", true), ("FOR NO KEY UPDATE OF t", true), ("FOR KEY SHARE", false), ("", false)]
    {
        assert_eq!(Analysis::of(&format!("SELECT FROM t {sql}")).locks, locks, "{sql}");
    }
    for (value, accumulates) in
        [("t.x + $1", true), ("(coalesce(x, 0) - 1)", true), ("excluded.x + 1", false), ("greatest(x, 1)", false)]
    {
        let analysis = Analysis::of(&format!("INSERT INTO t VALUES (1) ON CONFLICT (id) DO UPDATE SET x = {value}"));
        assert_eq!((analysis.handles_conflicts, analysis.accumulates == ["x"]), (true, accumulates), "{value}");
    }
}

#[test]
fn words_in_values_are_no_clauses() {
    let clauses = |it: Analysis| [it.starts_with_cte, it.has_subquery, it.handles_conflicts, it.has_returning];
    assert_eq!(clauses(Analysis::of("INSERT INTO t VALUES ('with select on conflict returning')")), [false; 4]);
    let all = "/**/ WITH a AS (VALUES (1)) INSERT INTO t SELECT 1 ON\nCONFLICT DO NOTHING RETURNING id";
    assert_eq!(clauses(Analysis::of(all)), [true; 4]);
}

#[test]
fn a_binary_numeric_is_a_number() {
    let numeric =
        |words: &[i16]| Datum::Binary { type_oid: 1700, bytes: words.iter().flat_map(|it| it.to_be_bytes()).collect() };
    let numbers = [&[3, 1, 0x4000, 2, 1, 2345, 6700][..], &[1, -1, 0, 2, 500], &[0, 0, 0, 0], &[0, 0, -0x4000, 0]];
    assert_eq!(numbers.map(|words| numeric(words).number()), [Some(-12345.67), Some(0.05), Some(0.0), None]);
}
