//! The parts of a comparison: its column, its operator and its array.

use squawk_syntax::ast::BinOp;
use squawk_syntax::{SyntaxKind as K, SyntaxNode};

use super::tree::{child, identifier, unwrapped};
use super::{Datum, Operand, Operator};

#[derive(Clone)]
pub(super) struct Column {
    pub qualifier: Option<String>,
    pub name: String,
}

pub(super) fn column(node: &SyntaxNode) -> Option<Column> {
    let node = unwrapped(node);
    match node.kind() {
        K::NAME_REF if Operand::of(&node) != Operand::Value(Datum::Now) => {
            Some(Column { qualifier: None, name: identifier(&node) })
        }
        K::FIELD_EXPR => {
            let base = node.first_child()?;
            let qualifier = if base.kind() == K::FIELD_EXPR { base.last_child()? } else { base };
            Some(Column { qualifier: Some(identifier(&qualifier)), name: identifier(&node.last_child()?) })
        }
        _ => None,
    }
}

/// `flipped` says that the column is on the right.
pub(super) fn comparison(operator: &BinOp, operands: &[Operand], flipped: bool) -> Option<Operator> {
    let is_null = operands == [Operand::Value(Datum::Null)];
    let above = |upward: bool, strictly| {
        if upward != flipped { Operator::Above { strictly } } else { Operator::Below { strictly } }
    };
    Some(match operator {
        BinOp::Is(_) if is_null => Operator::IsNull,
        BinOp::IsNot(_) if is_null => Operator::NotNull,
        BinOp::Eq(_) | BinOp::In(_) | BinOp::Is(_) | BinOp::IsNotDistinctFrom(_) => Operator::OneOf,
        BinOp::Neq(_) | BinOp::Neqb(_) | BinOp::NotIn(_) | BinOp::IsNot(_) | BinOp::IsDistinctFrom(_) => {
            Operator::NoneOf
        }
        BinOp::RAngle(_) => above(true, true),
        BinOp::Gteq(_) => above(true, false),
        BinOp::LAngle(_) => above(false, true),
        BinOp::Lteq(_) => above(false, false),
        _ => return None,
    })
}

/// The array in `ANY (…)` or `ALL (…)`.
pub(super) fn quantified(node: &SyntaxNode) -> Option<SyntaxNode> {
    child(node, K::ANY_FN).or_else(|| child(node, K::ALL_FN))?.first_child()
}
