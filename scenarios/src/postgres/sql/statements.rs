//! Walks a syntax tree for the relations that it reads and writes.

use std::sync::Arc;

use squawk_syntax::ast::{self, AstNode};
use squawk_syntax::{SyntaxKind as K, SyntaxNode};

use super::comparison::column;
use super::conditions::Filters;
use super::flows::Source;
use super::row_change::assignments;
use super::tree::{child, function_name, identifier, relation, unwrapped};
use super::{
    Analysis, CopyFormat, Datum, Flow, OpenOrder, Operand, Page, Read, Relation, Rollback, RowChange, Write, WriteKind,
    flows, reissue, routine,
};

const ROWS_PER_INSERT: usize = 16;
const MOST_JOINS: usize = 64;

pub(super) fn analyse(file: &SyntaxNode) -> Analysis {
    let mut analysis = Analysis::default();
    for command in file.children() {
        analysis.commands += 1;
        add_command(&mut analysis, &command);
    }
    if analysis.commands == 1 && analysis.writes.is_empty() && !analysis.reads.is_empty() {
        analysis.open_order = file.first_child().and_then(|query| OpenOrder::of(&query));
        analysis.may_be_reissued =
            file.first_child().is_some_and(|query| reissue::is_needed(&query, analysis.open_order.is_some()));
    }
    analysis
}

/// The bodies of the DO blocks in a text.
pub(super) fn blocks(file: &SyntaxNode) -> Vec<String> {
    let parts = file.children().filter(|command| command.kind() == K::DO).flat_map(|command| command.descendants());
    parts.filter_map(ast::Literal::cast).filter_map(|body| body.string_value()).collect()
}

fn add_command(analysis: &mut Analysis, command: &SyntaxNode) {
    match command.first_token().map(|word| word.kind()) {
        Some(K::CREATE_KW | K::ALTER_KW | K::DROP_KW) => analysis.changes_schema = true,
        Some(K::SAVEPOINT_KW) => analysis.sets_savepoint = true,
        Some(K::RELEASE_KW) => analysis.releases_savepoint = true,
        Some(K::WITH_KW) => analysis.starts_with_cte = true,
        Some(K::LOCK_KW) => analysis.locks = true,
        _ => {}
    }
    match command.kind() {
        K::SELECT | K::SELECT_INTO | K::COMPOUND_SELECT | K::PAREN_SELECT | K::TABLE => add_query(analysis, command),
        K::VALUES | K::DECLARE | K::CALL => add_query(analysis, command),
        K::INSERT | K::UPDATE | K::DELETE | K::MERGE | K::COPY => add_query(analysis, command),
        K::TRUNCATE | K::DROP_TABLE => {
            let tables = command.descendants().filter(|node| node.kind() == K::TABLE_NAME_REF);
            for relation in tables.filter_map(|table| relation(&table)) {
                analysis.wipes.push(relation.clone());
                if command.kind() == K::TRUNCATE {
                    analysis.writes.push(Write { relation, kind: WriteKind::Other });
                } else {
                    analysis.drops_tables.push(relation.name);
                }
            }
        }
        K::DROP_SCHEMA => {
            let schemas = command.children().filter(|node| node.kind() == K::SCHEMA_REF);
            analysis.drops_schemas.extend(schemas.map(|name| identifier(&name)));
        }
        K::ROLLBACK_TRANSACTION => analysis.rolls_back = Some(Rollback::Whole),
        K::ROLLBACK_TO_SAVEPOINT => analysis.rolls_back = Some(Rollback::Part),
        K::PREPARE => {
            if let (Some(name), Some(body)) = (child(command, K::PREPARED_STATEMENT), command.last_child()) {
                let mut prepared = Analysis { commands: 1, ..Analysis::default() };
                add_query(&mut prepared, &body);
                analysis.prepares.push((identifier(&name), Arc::new(prepared)));
            }
        }
        K::EXECUTE => {
            let arguments = child(command, K::ARG_LIST).into_iter().flat_map(|list| list.children());
            let arguments = arguments.map(|argument| Operand::of(&argument)).collect();
            analysis.executes = child(command, K::PREPARED_STATEMENT_REF).map(|name| (identifier(&name), arguments));
        }
        K::COMMIT_TRANSACTION => analysis.commits = true,
        K::LISTEN => analysis.listens = child(command, K::CHANNEL).map(|channel| identifier(&channel)),
        K::NOTIFY => analysis.calls.push("pg_notify".into()),
        K::SET | K::RESET | K::DISCARD => analysis.changes_settings = true,
        K::SET_TRANSACTION if child(command, K::SESSION_CHARACTERISTICS).is_some() => analysis.changes_settings = true,
        K::DO => {
            analysis.is_opaque = true;
            analysis.requires_withdrawal |= routine::has_phrase(&command.text().to_string(), ["alter", "table"]);
        }
        // With ANALYZE it runs its statement, and the reply does not say to what effect.
        K::EXPLAIN => {
            let writes = [K::INSERT, K::UPDATE, K::DELETE, K::MERGE, K::EXECUTE];
            analysis.is_opaque |= command.descendants().any(|node| writes.contains(&node.kind()));
        }
        K::CREATE_SCHEMA => analysis.creates_schema = true,
        K::CREATE_DATABASE => {
            analysis.creates_database = child(command, K::DATABASE).map(|name| identifier(&name));
            analysis.requires_withdrawal = true;
        }
        K::BEGIN | K::SET_TRANSACTION => {
            analysis.begins |= command.kind() == K::BEGIN;
            analysis.sets_transaction |= command.kind() == K::SET_TRANSACTION;
            analysis.takes_snapshot |=
                command.descendants().any(|mode| matches!(mode.kind(), K::REPEATABLE_READ | K::SERIALIZABLE));
        }
        K::CREATE_TABLE | K::CREATE_TABLE_AS | K::CREATE_MATERIALIZED_VIEW => {
            let is_temporary = child(command, K::TEMP).is_some();
            analysis.creates_table |= !is_temporary && command.kind() != K::CREATE_MATERIALIZED_VIEW;
            let name = child(command, K::TABLE_NAME).and_then(|name| name.descendants().last());
            if is_temporary && let Some(name) = name {
                analysis.temporary_tables.push(identifier(&name));
            } else if let Some(name) = name.filter(|_| command.kind() == K::CREATE_TABLE) {
                let schema = child(command, K::TABLE_NAME).and_then(|path| relation(&path)).map(|it| it.name);
                analysis.created_table = Some(Relation::new(schema, identifier(&name)));
            }
            command
                .children()
                .filter(|part| matches!(part.kind(), K::SELECT | K::COMPOUND_SELECT | K::PAREN_SELECT | K::TABLE))
                .for_each(|query| add_query(analysis, &query));
        }
        K::REFRESH => {
            if let Some(relation) = relation(command) {
                analysis.flows.push(Flow::unkeyed(&relation.name, [relation.name.clone()].into()));
                analysis.reads.push(Read { relation, conditions: vec![], page: Page::default() });
            }
        }
        K::CREATE_INDEX => {
            analysis.requires_withdrawal |= command.children_with_tokens().any(|word| word.kind() == K::UNIQUE_KW)
        }
        K::ALTER_TABLE
        | K::CREATE_TRIGGER
        | K::CREATE_RULE
        | K::CREATE_POLICY
        | K::ALTER_DATABASE
        | K::DROP_DATABASE => analysis.requires_withdrawal = true,
        _ => {}
    }
}

fn add_query(analysis: &mut Analysis, query: &SyntaxNode) {
    let with_names: Vec<_> =
        query.descendants().filter(|node| node.kind() == K::CTE_NAME).map(|name| identifier(&name)).collect();
    let mut sources = vec![];
    let earlier_writes = analysis.writes.len();
    let earlier_calls = analysis.calls.len();
    for node in query.descendants() {
        let (reads, kind) = match node.kind() {
            K::CALL_EXPR | K::PROCEDURE_NAME_REF => {
                analysis.calls.extend(function_name(&node));
                continue;
            }
            K::SELECT if node != *query => {
                analysis.has_subquery = true;
                continue;
            }
            K::RETURNING_CLAUSE => {
                analysis.has_returning = true;
                continue;
            }
            K::SKIP_LOCKED => {
                analysis.skips_locked = true;
                continue;
            }
            K::LOCKING_CLAUSE => {
                let words: Vec<_> = node.descendants_with_tokens().map(|word| word.kind()).collect();
                analysis.locks |= !(words.contains(&K::KEY_KW) && words.contains(&K::SHARE_KW));
                continue;
            }
            K::ON_CONFLICT_CLAUSE => {
                analysis.handles_conflicts = true;
                continue;
            }
            K::SET_SINGLE_COLUMN => {
                analysis.accumulates.extend(accumulated(&node));
                continue;
            }
            K::RELATION_FROM_ITEM | K::TABLE => (true, None),
            K::INSERT => (false, Some(insert(&node))),
            K::UPDATE | K::MERGE => (true, Some(update(&node))),
            K::DELETE => (true, Some(WriteKind::Other)),
            K::COPY if child(&node, K::COPY_FROM).is_some() => {
                let columns =
                    child(&node, K::COPY_TABLE).map(|table| columns(&table, K::COLUMN_REF_LIST)).unwrap_or_default();
                (false, Some(WriteKind::Copy { columns, format: CopyFormat::of(&node) }))
            }
            K::COPY => (true, None),
            _ => continue,
        };
        let names = [K::RELATION_NAME_REF, K::RELATION_NAME, K::TABLE_RELATION_NAME, K::COPY_TABLE];
        let Some(relation) = node.children().find(|name| names.contains(&name.kind())).and_then(|name| relation(&name))
        else {
            continue;
        };
        // `WITH orders AS (SELECT … FROM orders)` does read the table.
        let names_with_query = kind.is_none()
            && relation.schema.is_none()
            && with_names.contains(&relation.name)
            && !defines(&node, &relation.name);
        let is_wiped =
            node.kind() == K::DELETE && child(&node, K::WHERE_CLAUSE).is_none_or(|filter| is_always_true(&filter));
        if reads && !names_with_query {
            let alias = node
                .children()
                .filter(|part| part.kind() != K::RELATION_FROM_ITEM)
                .find_map(|part| child(&part, K::TABLE_ALIAS));
            let alias = alias.map_or_else(|| relation.name.clone(), |alias| identifier(&alias));
            sources.push(Source { alias, relation: relation.clone(), node: node.clone(), is_wiped });
        }
        analysis.is_opaque |= node.kind() == K::MERGE;
        if is_wiped {
            analysis.wipes.push(relation.clone());
        }
        if let Some(kind) = &kind {
            analysis.row_change = RowChange::of(&node, kind);
        }
        analysis.writes.extend(kind.map(|kind| Write { relation, kind }));
    }

    let writes = &analysis.writes[earlier_writes..];
    let creators = [K::SELECT_INTO, K::CREATE_TABLE_AS, K::CREATE_MATERIALIZED_VIEW];
    if !writes.is_empty() || query.ancestors().any(|node| creators.contains(&node.kind())) {
        analysis.flows.extend(flows::of(query, &sources, writes, &analysis.calls[earlier_calls..]));
    }

    let filters = Filters::of(query);
    let may_mean = |qualifier: &Option<String>, alias: &String| {
        qualifier
            .as_ref()
            .is_none_or(|qualifier| qualifier == alias || sources.iter().all(|other| other.alias != *qualifier))
    };
    for Source { alias, relation, node, .. } in &sources {
        let conditions = filters
            .conditions
            .iter()
            .filter(|(qualifier, _)| may_mean(qualifier, alias))
            .map(|(_, condition)| condition.clone());
        let page = Page::around(node, |qualifier| may_mean(qualifier, alias));
        let read = Read { relation: relation.clone(), conditions: conditions.collect(), page };
        if !analysis.reads.contains(&read) {
            analysis.reads.push(read);
        }
    }
    for pair in &filters.joins {
        let [left, right] = pair.each_ref().map(|column| {
            let owners = sources.iter().filter(|it| column.qualifier.as_ref().is_none_or(|own| *own == it.alias));
            owners.map(|it| (it.relation.name.clone(), column.name.clone())).collect::<Vec<_>>()
        });
        let pairs = left.iter().flat_map(|left| right.iter().map(|right| [left.clone(), right.clone()]));
        let room = MOST_JOINS.saturating_sub(analysis.joins.len());
        analysis.joins.extend(pairs.filter(|[left, right]| left.0 != right.0).take(room));
    }
    analysis.filter_words.extend(filters.words);
}

/// Whether the filter is `WHERE true` or `WHERE 1=1`, which query builders write when there are no conditions.
fn is_always_true(filter: &SyntaxNode) -> bool {
    let text = filter.text().to_string().to_lowercase().replace(|c: char| c.is_whitespace() || "()".contains(c), "");
    matches!(&*text, "wheretrue" | "where1=1")
}

/// Whether `node` is inside the non-recursive WITH query called `name`.
fn defines(node: &SyntaxNode, name: &str) -> bool {
    node.ancestors().filter(|with| child(with, K::CTE_NAME).is_some_and(|own| identifier(&own) == name)).any(|with| {
        with.parent().is_some_and(|clause| clause.children_with_tokens().all(|word| word.kind() != K::RECURSIVE_KW))
    })
}

fn insert(node: &SyntaxNode) -> WriteKind {
    let columns = columns(node, K::COLUMN_TARGET_LIST);
    let operands = |row: SyntaxNode| row.children().map(|value| Operand::of(&value)).collect::<Vec<_>>();
    // Some ORMs write `INSERT … SELECT … FROM (VALUES …)`.
    let source = node.children().find(|source| matches!(source.kind(), K::VALUES | K::SELECT));
    let find = |kind| source.as_ref().and_then(|source| source.descendants().find(|node| node.kind() == kind));
    let mut rows: Vec<_> = match find(K::ROW_LIST) {
        Some(rows) => rows.children().take(ROWS_PER_INSERT).map(operands).collect(),
        None if child(node, K::DEFAULT_VALUES).is_some() => vec![vec![]],
        None => find(K::TARGET_LIST).map(operands).into_iter().collect(),
    };
    if !columns.is_empty() {
        rows.iter_mut().for_each(|row| row.resize(columns.len(), Operand::Value(Datum::Unknown)));
    }
    let conflict =
        child(node, K::ON_CONFLICT_CLAUSE).filter(|clause| child(clause, K::CONFLICT_DO_UPDATE_SET).is_some());
    let upserts_on = conflict.map(|clause| {
        let names = child(&clause, K::CONFLICT_ON_INDEX).into_iter().flat_map(|index| index.descendants());
        names.filter(|name| name.kind() == K::NAME_REF).map(|name| identifier(&name)).collect()
    });
    WriteKind::Insert { columns, rows, upserts_on }
}

fn update(node: &SyntaxNode) -> WriteKind {
    let clauses = node.children().filter(|clause| matches!(clause.kind(), K::SET_CLAUSE | K::MERGE_WHEN_MATCHED));
    let sets = clauses.flat_map(|clause| assignments(&clause));
    WriteKind::Update { sets: sets.map(|(column, value)| (column, Operand::of(&value))).collect() }
}

/// The column of an assignment, if it is also a term of a sum, a difference or a product on the other side.
fn accumulated(assignment: &SyntaxNode) -> Option<String> {
    let name = identifier(&child(assignment, K::COLUMN_TARGET)?.first_child()?);
    let sum = ast::BinExpr::cast(unwrapped(&child(assignment, K::SET_EXPR)?))?;
    let is_own = |term: SyntaxNode| {
        let is_whole = term.parent().is_none_or(|parent| parent.kind() != K::FIELD_EXPR);
        is_whole && column(&term).is_some_and(|it| it.name == name && it.qualifier.as_deref() != Some("excluded"))
    };
    let is_arithmetic = matches!(sum.op()?, ast::BinOp::Plus(_) | ast::BinOp::Minus(_) | ast::BinOp::Star(_));
    (is_arithmetic && sum.syntax().descendants().any(is_own)).then_some(name)
}

fn columns(node: &SyntaxNode, list: K) -> Vec<String> {
    let names = child(node, list).into_iter().flat_map(|list| list.descendants());
    names.filter(|name| name.kind() == K::COLUMN_NAME_REF).map(|name| identifier(&name)).collect()
}
