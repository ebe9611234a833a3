//! The ways to change a row by its key other than a plain UPDATE: an upsert, and an ORM's update of many rows at once.

use squawk_syntax::ast::{self, AstNode, BinOp};
use squawk_syntax::{SyntaxKind as K, SyntaxNode};

use super::comparison::column;
use super::tree::{child, identifier, unwrapped};
use super::{Operand, WriteKind};

/// What a statement does to the first of its rows.
#[derive(Clone, Debug, PartialEq)]
pub struct RowChange {
    pub key: Vec<(String, Operand)>,
    pub sets: Vec<(String, Operand)>,
}

impl RowChange {
    pub(super) fn of(node: &SyntaxNode, kind: &WriteKind) -> Option<Self> {
        match kind {
            WriteKind::Insert { columns, rows, upserts_on: Some(key) } => {
                let inserted = |name: &str| rows.first()?.get(columns.iter().position(|it| it == name)?).cloned();
                // One with a condition may be checking a version.
                let update = child(&child(node, K::ON_CONFLICT_CLAUSE)?, K::CONFLICT_DO_UPDATE_SET)
                    .filter(|update| child(update, K::WHERE_CLAUSE).is_none())?;
                let value = |expression: &SyntaxNode| match column(expression) {
                    Some(it) if it.qualifier.as_deref() == Some("excluded") => inserted(&it.name),
                    _ => Some(Operand::of(expression)),
                };
                Some(Self {
                    key: key.iter().map(|name| Some((name.clone(), inserted(name)?))).collect::<Option<_>>()?,
                    sets: assignments(&update).filter_map(|(name, it)| Some((name, value(&it)?))).collect(),
                })
            }
            WriteKind::Update { .. } => {
                let cases = assignments(&child(node, K::SET_CLAUSE)?).map(|(name, it)| Some((name, first_case(&it)?)));
                let cases: Vec<_> = cases.collect::<Option<_>>()?;
                let (_, (key, _)) = cases.first()?;
                let sets = cases.iter().filter(|(_, (own, _))| own.0 == key.0);
                let sets = sets.map(|(name, (_, value))| (name.clone(), value.clone())).collect();
                Some(Self { key: vec![key.clone()], sets })
            }
            _ => None,
        }
    }
}

/// Each column that is set, with its expression.
pub(super) fn assignments(clause: &SyntaxNode) -> impl Iterator<Item = (String, SyntaxNode)> + use<> {
    clause.descendants().filter(|node| node.kind() == K::SET_SINGLE_COLUMN).filter_map(|assignment| {
        let column = child(&assignment, K::COLUMN_TARGET)?.first_child()?;
        Some((identifier(&column), unwrapped(&child(&assignment, K::SET_EXPR)?)))
    })
}

/// The key and the value in `CASE WHEN id = 1 THEN 7 … END`.
fn first_case(expression: &SyntaxNode) -> Option<((String, Operand), Operand)> {
    let when = child(expression, K::WHEN_CLAUSE_LIST)?.first_child()?;
    let condition = ast::BinExpr::cast(unwrapped(&when.first_child()?))?;
    matches!(condition.op()?, BinOp::Eq(_)).then_some(())?;
    let key = (column(condition.lhs()?.syntax())?.name, Operand::of(condition.rhs()?.syntax()));
    Some((key, Operand::of(&when.last_child()?)))
}
