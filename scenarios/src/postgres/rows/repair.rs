//! Adjusts a row until its CHECK constraints and partition bounds accept it.
//!
//! Such an expression can be anything, so the server does the judging: each column gets a few
//! candidates, and one query finds the combination that passes with the least change.

use rand::Rng;

use super::builder::{Row, RowBuilder};
use super::candidates::candidates;
use super::cell::Cell;
use crate::postgres::client::server::{Connection, DbError, Parameters, quote};
use crate::postgres::client::table::{Check, Column, TextPredicate};

const MOST_COMBINATIONS: f64 = 20_000.0;
/// Changing a value that the read asked for is a last resort.
const COST_OF_FILTERED_COLUMN: usize = 100;

pub async fn repair(
    connection: &Connection,
    builder: &RowBuilder<'_>,
    row: &mut Row,
    rng: &mut impl Rng,
) -> Result<(), DbError> {
    let table = builder.roles.table;
    let outside = |predicate: &String| Check {
        expression: format!("({predicate}) IS NOT TRUE"),
        columns: TextPredicate::all_in(predicate).map(|(name, _)| name).collect(),
    };
    let avoided: Vec<_> = row.avoids.iter().map(outside).collect();
    let is_given = |name: &String| table.column(name).is_some_and(|column| !column.generated);
    let checks: Vec<_> =
        table.checks.iter().chain(&avoided).filter(|check| check.columns.iter().all(is_given)).collect();
    let columns: Vec<_> =
        table.columns.iter().filter(|column| checks.iter().any(|check| check.columns.contains(&column.name))).collect();

    let mut varied: Option<usize> = None;
    for _ in 0..=checks.len() {
        let check = varied.map(|at| checks[at]);
        let options: Vec<Vec<Cell>> = columns
            .iter()
            .map(|column| {
                let mut options = vec![row.cells.get(&column.name).cloned().unwrap_or(Cell::Default)];
                if let Some(check) = check.filter(|check| check.columns.contains(&column.name)) {
                    let share = MOST_COMBINATIONS.powf(1.0 / check.columns.len() as f64) as usize;
                    let others = candidates(builder, row, column, &check.expression, rng);
                    options.extend(others.into_iter().take(share.saturating_sub(1)));
                }
                options
            })
            .collect();
        let (chosen, passes) = choose(connection, builder, &checks, &columns, &options).await?;
        for ((column, mut options), at) in columns.iter().zip(options).zip(chosen).filter(|(_, at)| *at > 0) {
            row.marks.remove(&column.name);
            row.cells.insert(column.name.clone(), options.swap_remove(at));
        }
        // Move on to the next check that fails. Each is tried only once.
        varied = (varied.map_or(0, |at| at + 1)..checks.len()).find(|at| passes.get(*at) == Some(&false));
        if varied.is_none() {
            let is_inside = passes.iter().rev().take(avoided.len()).any(|passes| !passes);
            return if is_inside {
                Err(DbError::refused("no row stays out of its partial unique index"))
            } else {
                Ok(())
            };
        }
    }
    Ok(())
}

/// The option to take for each column, and whether each check then passes.
async fn choose(
    connection: &Connection,
    builder: &RowBuilder<'_>,
    checks: &[&Check],
    columns: &[&Column],
    options: &[Vec<Cell>],
) -> Result<(Vec<usize>, Vec<bool>), DbError> {
    let mut parameters = Parameters::default();
    let mut sources = vec![];
    let mut picks = vec![];
    let mut costs = vec!["0".to_string()];
    for (number, (column, options)) in columns.iter().zip(options).enumerate() {
        let value = |(at, cell): (usize, &Cell)| {
            format!("({at}, ({})::{})", cell.sql(column, &mut parameters), column.type_sql)
        };
        let values: Vec<_> = options.iter().enumerate().map(value).collect();
        let pick = format!("\"pick {number}\"");
        sources.push(format!("(VALUES {}) options{number}({pick}, {})", values.join(", "), quote(&column.name)));
        costs.push(format!(
            "{pick} * {}",
            if builder.predicates.contains_key(&column.name) { COST_OF_FILTERED_COLUMN } else { 1 }
        ));
        picks.push(pick);
    }
    if sources.is_empty() {
        return Ok((vec![], vec![]));
    }
    let passes: Vec<_> = checks.iter().map(|check| format!("(({}) IS NOT FALSE)::int", check.expression)).collect();
    let sql = format!(
        "SELECT json_build_array(ARRAY[{}], ARRAY[{}]::bool[])::text FROM {} ORDER BY {} DESC, {} LIMIT 1",
        picks.join(", "),
        passes.join(", "),
        sources.join(", "),
        passes.join(" + "),
        costs.join(" + "),
    );
    Ok(connection.document(&sql, &parameters.0).await?.unwrap_or_default())
}
