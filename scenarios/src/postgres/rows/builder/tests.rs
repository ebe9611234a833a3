use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::*;
use crate::mint::outsiders::{outsiders, text_with_a_contact};
use crate::postgres::client::table::Table;
use crate::postgres::model::DatabaseModel;
use crate::postgres::model::filter::ReadFilter;
use crate::postgres::sql::{Analysis, Datum};
use crate::run::Rules;

fn column(name: &str, type_name: &str) -> Column {
    let type_category = match type_name {
        "text" => 'S',
        "bool" => 'B',
        "_text" => 'A',
        _ => 'U',
    };
    Column { name: name.into(), type_name: type_name.into(), type_category, modifier: -1, ..Column::default() }
}

fn serial() -> Column {
    Column { serial: true, has_default: true, ..column("id", "int8") }
}

/// A foreign row for `t`, meant for a test's read with `filter`. In the rehearsal another test ran `history`.
fn build(table: &Table, history: &str, template: &[(&str, &str)], filter: &str) -> Result<Row, String> {
    build_with(table, history, template, filter, Deviation::Full, &mut ChaCha8Rng::seed_from_u64(1))
}

fn build_with(
    table: &Table,
    history: &str,
    template: &[(&str, &str)],
    filter: &str,
    deviation: Deviation,
    rng: &mut ChaCha8Rng,
) -> Result<Row, String> {
    let mut model = DatabaseModel::default();
    let read = Analysis::of(&format!("SELECT FROM t WHERE {filter}"));
    for (analysis, test) in [(&Analysis::of(history), "other"), (&read, "own")] {
        model.record(analysis, &[], &[], 1, &[test.into()]);
        model.record_constants(analysis, &[], &[test.into()]);
        let mut writers = crate::postgres::model::constants::Writers::default();
        writers.record(analysis, &[], &[test.into()]);
        model.record_commit(writers);
    }
    let usage = &model.usage["t"];
    let roles =
        Roles { table, model: &model, usage, rules: &Rules::default(), is_written: true, shares_constants: true };
    let texts = |values: Vec<Datum>| values.iter().filter_map(Datum::as_text).map(String::from).collect();
    let predicates = ReadFilter::of(&read.reads[0], &[]).predicates;
    let (inner, whole): (Vec<_>, Vec<_>) =
        predicates.iter().filter_map(|it| roles.shared_part(it)).partition(BoundPredicate::is_inner);
    let predicate = |it: BoundPredicate| (it.column, vec![TextPredicate { test: it.test, values: texts(it.values) }]);
    RowBuilder {
        roles,
        template: &template.iter().map(|(name, value)| (name.to_string(), Some(value.to_string()))).collect(),
        predicates: &whole.into_iter().map(predicate).collect(),
        inner: &inner,
        written: &usage
            .columns
            .iter()
            .map(|(name, column)| (name.clone(), texts(column.written.iter().cloned().collect())))
            .collect(),
        real: &BTreeMap::new(),
        links: &BTreeMap::new(),
        sort: &[],
        deviation,
        is_repaired: false,
        needs_lasting_mark: true,
    }
    .build(rng)
}

fn table(columns: Vec<Column>) -> Table {
    Table { columns, ..Table::default() }
}

fn text(value: &str) -> Cell {
    Cell::Text(value.into())
}

#[test]
fn what_a_read_selects_on_is_minted_and_the_rest_is_replayed() {
    let table = table(vec![serial(), column("region", "text"), column("colour", "text")]);
    let row = build(&table, "SELECT FROM t WHERE region = 'north'", &[("region", "north"), ("colour", "red")], "true")
        .unwrap();
    assert_eq!((&row.cells["id"], &row.cells["colour"]), (&Cell::Default, &text("red")));
    assert_ne!(row.cells["region"], text("north"));
    assert_eq!(row.marks, ["region".to_string()].into());
}

#[test]
fn a_status_follows_the_read_only_to_a_value_that_a_neighbour_could_write() {
    let table = table(vec![serial(), column("status", "text")]);
    for (filter, expected) in [
        ("status = 'boxed'", "boxed"),
        ("status IN ('nonsense', 'failed')", "failed"),
        ("status = 'nonsense'", "picked"),
        ("status <> 'picked'", "boxed"),
    ] {
        let row = build(&table, "UPDATE t SET status = 'boxed'", &[("status", "picked")], filter).unwrap();
        assert_eq!(row.cells["status"], text(expected), "{filter}");
    }
}

#[test]
fn a_constant_is_used_only_if_another_test_uses_it_too_whatever_its_column_is_called() {
    for name in ["type", "queue", "name"] {
        let row = |history: &str| {
            let table = table(vec![column(name, "text")]);
            build(&table, history, &[(name, "mine")], &format!("{name} = 'mine'")).unwrap().cells[name].clone()
        };
        assert_eq!(row("INSERT INTO t VALUES ('mine')"), text("mine"));
        assert_ne!(row("INSERT INTO t VALUES ('theirs')"), text("mine"));
        assert_ne!(row(&format!("SELECT FROM t WHERE {name} = 'mine'")), text("mine"), "nobody writes it");
    }
}

#[test]
fn a_number_that_a_sequence_may_have_given_is_not_shared() {
    let table = table(vec![column("order_id", "int4"), column("lane", "int4")]);
    let history = "INSERT INTO t (order_id, lane) VALUES (1, 1)";
    let row = build(&table, history, &[("order_id", "1"), ("lane", "1")], "order_id = 1 OR lane = 1").unwrap();
    assert_eq!((row.cells["order_id"] == text("1"), row.cells["lane"] == text("1")), (false, true));
}

#[test]
fn the_inside_of_a_column_is_met_if_it_is_shared() {
    let table = table(vec![column("doc", "jsonb"), column("tags", "_text"), column("path", "text")]);
    let history =
        r#"INSERT INTO t (doc, tags, path) VALUES ('{"a": {"b": "x"}, "n": 5, "l": ["p"]}', '{red}', '/in/1')"#;
    let template = [("doc", r#"{"n": 1}"#), ("tags", "{}"), ("path", "/out")];
    for (filter, name, expected) in [
        ("doc -> 'a' ->> 'b' = 'x'", "doc", Some(r#""a":{"b":"x"}"#)),
        ("doc #> '{a,b}' = '\"x\"'", "doc", Some(r#""a":{"b":"x"}"#)),
        ("doc['a'] ->> 'b' IN ('x', 'y')", "doc", Some(r#""a":{"b":"x"}"#)),
        (r#"doc @> '{"n": 5, "l": ["p"]}'"#, "doc", Some(r#"{"n":5,"l":["p"]}"#)),
        ("(doc ->> 'n')::int > 70", "doc", Some(r#""n":71"#)),
        (r#"doc -> 'a' @> '{"b": "x"}'"#, "doc", Some(r#""a":{"b":"x"}"#)),
        ("doc ? 'l'", "doc", Some(r#""l":"#)),
        ("doc -> 'a' ->> 'b' = 'mine'", "doc", None),
        ("'red' = ANY(tags)", "tags", Some("red")),
        ("tags @> ARRAY['red']", "tags", Some("red")),
        ("tags && '{red,mine}'", "tags", Some(r#"{"red"}"#)),
        ("tags @> '{mine}'", "tags", None),
        ("path LIKE '/in/%'", "path", Some("/in/")),
        ("upper(path) LIKE upper('/in/' || '%')", "path", Some("/in/")),
        ("lower(path) = '/in/1'", "path", Some("/in/1")),
        ("path LIKE 'mine%'", "path", None),
        ("coalesce(path, '') = '/in/1'", "path", Some("/in/1")),
    ] {
        let Cell::Text(value) = &build(&table, history, &template, filter).unwrap().cells[name] else {
            panic!("{filter}")
        };
        assert!(expected.map_or(!value.contains("mine"), |part| value.contains(part)), "{filter}: {value}");
    }
}

#[test]
fn a_pattern_is_shared_only_if_it_really_matches_another_tests_value() {
    for (pattern, is_shared) in [("in_%", true), (r"in\_%", false), ("IN%", false)] {
        let filter = format!("path LIKE '{pattern}'");
        let row = build(&table(vec![column("path", "text")]), "INSERT INTO t VALUES ('inbox')", &[], &filter).unwrap();
        let Cell::Text(path) = &row.cells["path"] else { panic!("{row:?}") };
        assert_eq!(path.starts_with("in_") || path.starts_with("IN"), is_shared, "{pattern}: {path}");
    }
}

#[test]
fn a_check_list_makes_a_category() {
    let size = Column { checks: vec!["(size = ANY (ARRAY['s'::text, 'l'::text]))".into()], ..column("size", "text") };
    assert_eq!(build(&table(vec![size]), "", &[("size", "s")], "size = 'l'").unwrap().cells["size"], text("l"));
}

#[test]
fn a_range_is_passed_on_for_the_server_to_meet() {
    let row = build(&table(vec![column("total", "int4")]), "", &[("total", "5")], "total > 100").unwrap();
    let above = TextPredicate { test: Operator::Above { strictly: true }, values: vec!["100".into()] };
    assert_eq!(row.cells["total"], Cell::Within("5".into(), vec![above]));
}

#[test]
fn the_sequence_is_left_alone_when_the_suite_picks_its_own_ids() {
    let row = build(&table(vec![serial()]), "INSERT INTO t VALUES (1)", &[("id", "1")], "true").unwrap();
    assert!(matches!(&row.cells["id"], Cell::Text(id) if id.len() == 9));
}

#[test]
fn a_unique_value_is_never_one_that_the_suite_may_need() {
    let unique = |column: Column| Table {
        uniques: vec![Unique { columns: vec![column.name.clone()], ..Unique::default() }],
        ..table(vec![column])
    };
    assert_ne!(
        build(&unique(column("position", "int4")), "", &[("position", "1")], "true").unwrap().cells["position"],
        text("1")
    );
    assert!(build(&unique(column("singleton", "bool")), "", &[], "true").unwrap_err().contains("singleton"));
}

#[test]
fn a_row_that_may_be_updated_always_carries_a_mark() {
    let table = table(vec![serial(), column("hits", "int4")]);
    assert!(build(&table, "", &[("hits", "0")], "true").unwrap().marks.is_empty());
    assert_eq!(
        build(&table, "UPDATE t SET hits = hits + 1", &[("hits", "0")], "true").unwrap().marks,
        ["id".to_string()].into()
    );
}

#[test]
fn no_row_names_an_outside_party() {
    let mut minted_some = 0;
    for seed in 0..300 {
        let rng = &mut ChaCha8Rng::seed_from_u64(seed);
        let written: Vec<_> = (0..4).map(|_| text_with_a_contact(rng, "3fa9c2d1")).collect();
        let document = serde_json::json!({"id": written[1], "to": [written[2]], "port": 8080}).to_string();
        let list = format!("{{\"{}\"}}", written[3]);
        let template =
            [("target", &*written[0]), ("payload", &document), ("cc", &list), ("ip", "10.1.2.3"), ("port", "8080")];
        let room = [-1, 4 + written[0].len() as i32][rng.random_range(0..2)];
        let target = Column { modifier: room, ..column("target", "text") };
        let others = [("payload", "jsonb"), ("cc", "_text"), ("ip", "inet"), ("port", "int2")];
        let table = table([target].into_iter().chain(others.map(|(name, kind)| column(name, kind))).collect());
        let filter = [
            "true",
            "target = 'own' AND ip = '10.1.2.3' AND port = 8080 AND payload->>'to' = 'own' AND cc = '{}'",
            "target LIKE 'own%' AND payload->>'port' = '1'",
            "target LIKE '%@acme.com'",
            "target LIKE 'https://%.acme.io/'",
        ][rng.random_range(0..5)];
        // What another test asks for too is shared, and the row is made to meet it.
        let history = format!("SELECT FROM t WHERE {}", if filter.contains("acme") { filter } else { "true" });
        let deviation = [Deviation::Full, Deviation::Gentle][rng.random_range(0..2)];
        let row = build_with(&table, &history, &template, filter, deviation, rng).unwrap();
        let written = [&written[..], &["10.1.2.3".into()]].concat();
        for (name, cell) in &row.cells {
            let Cell::Text(value) = cell else { continue };
            let texts = if name == "payload" || name == "cc" { value.split('"').collect() } else { vec![&**value] };
            for text in texts {
                assert_eq!(outsiders(text, &written), [""; 0], "seed {seed}: {value} from {written:?}");
            }
        }
        assert_eq!(row.cells["port"], text("8080"));
        assert!(matches!(&row.cells["payload"], Cell::Text(document) if document.contains("8080")), "seed {seed}");
        minted_some += usize::from(row.cells["target"] != text(&written[0]));
    }
    assert!(minted_some > 150, "{minted_some}");
}
