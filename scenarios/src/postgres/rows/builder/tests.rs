use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use super::*;
use crate::pass::Rules;
use crate::postgres::client::table::Table;
use crate::postgres::model::DatabaseModel;
use crate::postgres::sql::{Analysis, Datum};

fn column(name: &str, type_name: &str) -> Column {
    let type_category = match type_name {
        "text" => 'S',
        "bool" => 'B',
        _ => 'U',
    };
    Column { name: name.into(), type_name: type_name.into(), type_category, modifier: -1, ..Column::default() }
}

fn serial() -> Column {
    Column { serial: true, has_default: true, ..column("id", "int8") }
}

/// A foreign row for `t`, after a rehearsal that ran `history`, meant for a read with `filter`.
fn build(table: &Table, history: &str, template: &[(&str, &str)], filter: &str) -> Result<Row, String> {
    let mut model = DatabaseModel::default();
    model.record(&Analysis::of(&format!("{history}; SELECT FROM t WHERE {filter}")), &[], &[], 1, &[]);
    let usage = &model.usage["t"];
    let texts = |values: Vec<Datum>| values.iter().filter_map(Datum::as_text).map(String::from).collect();
    let predicate = |c: crate::postgres::sql::Predicate| {
        (
            c.column,
            vec![TextPredicate { test: c.test, values: texts(c.operands.iter().map(|o| o.bind(&[])).collect()) }],
        )
    };
    RowBuilder {
        roles: Roles { table, usage, rules: &Rules::default(), is_written: true },
        template: &template.iter().map(|(name, value)| (name.to_string(), Some(value.to_string()))).collect(),
        predicates: &Analysis::conditions_of(filter).into_iter().map(predicate).collect(),
        written: &usage
            .columns
            .iter()
            .map(|(name, column)| (name.clone(), texts(column.written.iter().cloned().collect())))
            .collect(),
        real: &BTreeMap::new(),
        links: &BTreeMap::new(),
        sort: &[],
        deviation: Deviation::Full,
        is_repaired: false,
        needs_lasting_mark: true,
    }
    .build(&mut ChaCha8Rng::seed_from_u64(1))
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
fn a_type_that_a_test_made_up_for_itself_is_no_category() {
    let row = build(
        &table(vec![column("type", "text")]),
        "INSERT INTO t (type) VALUES ('test_a')",
        &[("type", "test_a")],
        "type = 'test_a'",
    )
    .unwrap();
    assert_ne!(row.cells["type"], text("test_a"));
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
