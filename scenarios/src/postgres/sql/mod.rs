//! What a piece of SQL reads and writes, as far as its text tells.

mod abridge;
mod cache;
mod cluster;
mod comparison;
mod conditions;
mod copy;
mod flows;
mod inner;
mod narrowing;
mod operand;
mod ordering;
mod redact;
mod reissue;
pub mod routine;
mod row_change;
mod statements;
#[cfg(test)]
mod tests;
mod tree;

use std::panic::UnwindSafe;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use squawk_syntax::{SourceFile, SyntaxNode};

use crate::run::Resource;
pub use abridge::abridged;
pub use cache::Analyses;
pub use cluster::{ClusterUse, possible_names};
pub use copy::CopyFormat;
pub use flows::{Flow, FlowKey};
pub use inner::InnerPredicate;
pub use narrowing::Narrowing;
pub use operand::{Datum, Leaf, Operand};
pub use ordering::{OpenOrder, Page, Sort};
pub use redact::{shape_of, texts_beside_parameters, without_values};
pub use reissue::{ClockTies, Reissue, Tiebreak};
pub use row_change::RowChange;

/// Past any of these limits only the start of a text is read, and only for what it writes.
const LONGEST_SQL: usize = 256 << 10;
const DEEPEST_PARENTHESES: usize = 200;
const MOST_CONNECTIVES: usize = 2000;
const START: usize = 4 << 10;
/// The parser recurses once per level of nesting, and a level can be a single character.
const STACK_PER_BYTE: usize = 4 << 10;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Analysis {
    pub commands: usize,
    pub reads: Vec<Read>,
    pub writes: Vec<Write>,
    pub flows: Vec<Flow>,
    /// Pairs of columns that it requires to be equal, each with the bare name of its relation.
    pub joins: Vec<[(String, String); 2]>,
    /// If it is one plain query, what it leaves open about the order of its rows.
    pub open_order: Option<OpenOrder>,
    /// It has to be asked again in other words to show another legal answer. See [`Reissue`].
    pub may_be_reissued: bool,
    pub skips_locked: bool,
    /// It starts with WITH, so the count in its reply may not be that of its write.
    pub starts_with_cte: bool,
    /// It has a SELECT below its top level, as INSERT … SELECT does.
    pub has_subquery: bool,
    pub has_returning: bool,
    /// It locks rows against writers, with FOR UPDATE or the like, or locks a table.
    pub locks: bool,
    /// It has ON CONFLICT, of either kind.
    pub handles_conflicts: bool,
    /// The columns that it sets to a sum or the like of their own value, as in `x = x + 1`.
    pub accumulates: Vec<String>,
    pub row_change: Option<RowChange>,
    pub sets_savepoint: bool,
    pub releases_savepoint: bool,
    /// The names of the functions and procedures called.
    pub calls: Vec<String>,
    /// String literals in filters that are not a plain comparison, such as JSON keys.
    pub filter_words: Vec<String>,
    pub prepares: Vec<(String, Arc<Analysis>)>,
    pub executes: Option<(String, Vec<Operand>)>,
    pub begins: bool,
    pub commits: bool,
    /// All of the transaction, or only back to a savepoint.
    pub rolls_back: Option<Rollback>,
    /// The tables that it empties or drops whole.
    pub wipes: Vec<Relation>,
    pub drops_schemas: Vec<String>,
    pub temporary_tables: Vec<String>,
    /// It can write any table, any number of times: a DO block, or a MERGE.
    pub is_opaque: bool,
    /// The channel of a LISTEN.
    pub listens: Option<String>,
    /// Asks for REPEATABLE READ or SERIALIZABLE.
    pub takes_snapshot: bool,
    pub sets_transaction: bool,
    /// It may change the connection's default isolation level.
    pub changes_settings: bool,
    pub creates_table: bool,
    pub created_table: Option<Relation>,
    /// The tables that it drops, which are among `wipes` too.
    pub drops_tables: Vec<String>,
    /// It creates, alters or drops something.
    pub changes_schema: bool,
    pub creates_schema: bool,
    pub creates_database: Option<String>,
    pub cluster: ClusterUse,
    /// The neighbour must remove its rows and disconnect first. Either they or its connection could make the statement
    /// fail, or the statement changes what it takes to remove them.
    pub requires_withdrawal: bool,
    pub too_long: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rollback {
    Whole,
    Part,
}

/// A table or view as the statement spells it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Relation {
    pub schema: Option<String>,
    pub name: String,
    /// It is one of the server's catalogs. Until [`Analyses`] has looked, that is a guess from the name.
    is_system: bool,
}

/// A relation whose rows decide the statement's result. UPDATE and DELETE read their target.
#[derive(Clone, Debug, PartialEq)]
pub struct Read {
    pub relation: Relation,
    /// An unqualified column is listed under every relation, since only the catalog knows its owner.
    pub conditions: Vec<Predicate>,
    pub page: Page,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Predicate {
    pub column: String,
    pub test: Operator,
    pub operands: Vec<Operand>,
    /// Not under an OR.
    pub required: bool,
    /// For [`Operator::Other`], what it asks of the column, if a row can be made to meet that.
    pub inner: Option<InnerPredicate>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Operator {
    /// Equals one of the operands.
    OneOf,
    NoneOf,
    Above {
        strictly: bool,
    },
    Below {
        strictly: bool,
    },
    IsNull,
    NotNull,
    /// Equals another column.
    Joins,
    /// Takes part in the filter in some other way, such as LIKE or a function call.
    Other,
    /// Matches a pattern. This and the following are only ever the test of an [`InnerPredicate`].
    Like,
    /// Is an array with one of the operands among its members.
    HasOneOf,
    /// Is an array or a document that has all that the operand has.
    Contains,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Write {
    pub relation: Relation,
    pub kind: WriteKind,
}

#[derive(Clone, Debug, PartialEq)]
pub enum WriteKind {
    /// No `columns` means the table's own order. `rows` holds the first few.
    Insert {
        columns: Vec<String>,
        rows: Vec<Vec<Operand>>,
        /// With `ON CONFLICT … DO UPDATE`, the columns of the conflict.
        upserts_on: Option<Vec<String>>,
    },
    Copy {
        columns: Vec<String>,
        format: CopyFormat,
    },
    /// Also MERGE.
    Update {
        sets: Vec<(String, Operand)>,
    },
    /// DELETE, or TRUNCATE, which reads nothing.
    Other,
}

impl Relation {
    pub fn is_system(&self) -> bool {
        self.is_system
    }

    pub fn as_written(&self) -> Resource {
        Resource::table(
            &self.schema.as_ref().map_or_else(|| self.name.clone(), |schema| format!("{schema}.{}", self.name)),
        )
    }

    /// Its name for `to_regclass`.
    pub fn as_quoted(&self) -> String {
        let quoted = |name: &String| format!("\"{}\"", name.replace('"', "\"\""));
        Vec::from_iter(self.schema.iter().chain([&self.name]).map(quoted)).join(".")
    }

    fn new(schema: Option<String>, name: String) -> Self {
        let is_system = name.starts_with("pg_") || schema.as_deref() == Some("information_schema");
        Self { schema, name, is_system }
    }
}

impl WriteKind {
    /// Of an INSERT or COPY, the columns that are given a value. `None` stands for all of them.
    pub fn given_columns(&self) -> Option<Option<Vec<String>>> {
        let is_default = |value: &Operand| *value == Operand::Value(Datum::Default);
        Some(match self {
            Self::Insert { columns, rows, .. } if let Some(row) = rows.first() => {
                let given = columns.iter().zip(row).filter(|(_, value)| !is_default(value));
                (!columns.is_empty() || row.first().is_none_or(is_default))
                    .then(|| given.map(|(name, _)| name.clone()).collect())
            }
            Self::Insert { columns, .. } | Self::Copy { columns, .. } => (!columns.is_empty()).then(|| columns.clone()),
            Self::Update { .. } | Self::Other => return None,
        })
    }
}

impl Write {
    pub fn is_copy(&self) -> bool {
        matches!(self.kind, WriteKind::Copy { .. })
    }

    pub fn is_upsert(&self) -> bool {
        matches!(self.kind, WriteKind::Insert { upserts_on: Some(_), .. })
    }
}

impl Operator {
    /// Whether the two bound a range from opposite sides.
    pub fn faces(self, other: Self) -> bool {
        matches!((self, other), (Self::Above { .. }, Self::Below { .. }) | (Self::Below { .. }, Self::Above { .. }))
    }
}

impl Analysis {
    /// Never fails: SQL that cannot be parsed reads and writes nothing.
    pub fn of(sql: &str) -> Self {
        let (mut analysis, blocks) = Self::parse(sql);
        analysis.flows.extend(blocks.iter().flat_map(|body| routine::flows_in(body)));
        analysis.cluster = ClusterUse::of(sql);
        analysis
    }

    /// Analyses everything but DO blocks, and returns their bodies separately.
    fn parse(sql: &str) -> (Self, Vec<String>) {
        let start = if is_within_limits(sql) { sql } else { &sql[..sql.floor_char_boundary(START)] };
        let (mut analysis, blocks) =
            with_tree(start, |file| (statements::analyse(file), statements::blocks(file))).unwrap_or_default();
        if start.len() < sql.len() {
            analysis.reads = vec![];
            analysis.open_order = None;
            analysis.may_be_reissued = false;
            analysis.too_long = true;
        }
        (analysis, blocks)
    }

    /// The conditions of a boolean expression, such as a CHECK constraint.
    pub fn conditions_of(expression: &str) -> Vec<Predicate> {
        Self::of(&format!("SELECT FROM t WHERE {expression}"))
            .reads
            .pop()
            .map(|read| read.conditions)
            .unwrap_or_default()
    }

    /// Whether, having affected `rows` rows, it changed data other than by seeding. A script that
    /// creates tables seeds them, and so may an upsert: only the server's statistics tell.
    pub fn changes_data(&self, rows: u64) -> bool {
        let truncates = self.reads.is_empty() && self.writes.iter().all(|write| write.kind == WriteKind::Other);
        !self.writes.iter().all(Write::is_upsert) && !self.creates_table && (rows > 0 || truncates)
    }

    pub fn relations(&self) -> impl Iterator<Item = &Relation> {
        self.reads.iter().map(|read| &read.relation).chain(self.writes.iter().map(|write| &write.relation))
    }

    /// Whether it works with more than the catalogs, and the databases and roles of the server.
    pub fn touches_user_objects(&self) -> bool {
        self.cluster.acts_within_database
            || self.too_long
            || self.relations().chain(&self.wipes).any(|relation| !relation.is_system())
    }

    /// Whether another query may go ahead of it on its connection. That would take the transaction's snapshot, and some
    /// settings must come before that.
    pub fn allows_a_question_first(&self) -> bool {
        self.commands == 1 || !(self.takes_snapshot || self.sets_transaction || self.changes_settings)
    }

    /// The relations that it names without a schema.
    pub fn unqualified(&mut self) -> impl Iterator<Item = &mut Relation> {
        self.relations_mut().filter(|relation| relation.schema.is_none())
    }

    fn relations_mut(&mut self) -> impl Iterator<Item = &mut Relation> {
        let read = self.reads.iter_mut().map(|read| &mut read.relation);
        let written = self.writes.iter_mut().map(|write| &mut write.relation);
        read.chain(written).chain(&mut self.wipes)
    }

    pub fn looks_at_sessions(&self) -> bool {
        self.reads.iter().any(|read| read.relation.name == "pg_stat_activity")
    }

    pub fn lists_tables(&self) -> bool {
        let is_list = |it: &Relation| it.is_system && matches!(&*it.name, "pg_class" | "pg_tables" | "tables");
        self.reads.iter().any(|read| is_list(&read.relation))
    }

    pub fn notifies(&self) -> bool {
        self.calls.iter().any(|name| name == "pg_notify")
    }

    pub fn takes_advisory_lock(&self) -> bool {
        self.calls.iter().any(|name| name.starts_with("pg_") && name.contains("advisory"))
    }
}

/// The first relation that `pick` finds in a command of the text, and the commands ahead of that one.
pub fn up_to(sql: &str, pick: impl Fn(&Analysis) -> Option<&Relation>) -> (&str, Option<Relation>) {
    let ranges = |file: &SyntaxNode| Vec::from_iter(file.children().map(|command| command.text_range()));
    let commands = is_within_limits(sql).then(|| with_tree(sql, ranges)).flatten().unwrap_or_default();
    let found = commands.into_iter().find_map(|range| {
        let relation = pick(&Analysis::of(&sql[range]))?.clone();
        Some((&sql[..range.start().into()], Some(relation)))
    });
    found.unwrap_or(("", None))
}

/// Parses a text that [`is_within_limits`]. `None` if the parser panics.
fn with_tree<T>(sql: &str, read: impl FnOnce(&SyntaxNode) -> T + UnwindSafe) -> Option<T> {
    let stack = (sql.len() + 64) * STACK_PER_BYTE;
    let parse = || read(&SourceFile::parse(sql).syntax_node());
    stacker::maybe_grow(stack, stack, || std::panic::catch_unwind(parse)).ok()
}

/// Whether a text is small and shallow enough to parse whole. Building a syntax tree takes time in the square of its
/// depth.
fn is_within_limits(sql: &str) -> bool {
    let mut depths = sql.bytes().scan(0usize, |depth, byte| {
        *depth = (*depth + usize::from(byte == b'(')).saturating_sub(usize::from(byte == b')'));
        Some(*depth)
    });
    let is_connective =
        |word: &&str| ["and", "or", "not", "union"].iter().any(|known| word.eq_ignore_ascii_case(known));
    sql.len() <= START
        || (sql.len() <= LONGEST_SQL
            && depths.all(|depth| depth <= DEEPEST_PARENTHESES)
            && sql.split_ascii_whitespace().filter(is_connective).count() <= MOST_CONNECTIVES)
}
