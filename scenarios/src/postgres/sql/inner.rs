//! Conditions on what is inside a column: a JSON path, the members of an array, or a pattern.

use squawk_syntax::ast::{self, AstNode, BinOp};
use squawk_syntax::{SyntaxKind as K, SyntaxNode};

use super::comparison::{column, comparison, quantified};
use super::tree::{child, function_name, unwrapped};
use super::{Operand, Operator};

/// Functions that leave an ordinary first argument as it is, or only change its spelling.
const NORMALISERS: [&str; 6] = ["coalesce", "lower", "upper", "btrim", "unaccent", "to_jsonb"];

#[derive(Clone, Debug, PartialEq)]
pub struct InnerPredicate {
    /// The JSON keys that lead to what is tested. Empty for the column itself.
    pub path: Vec<Operand>,
    pub test: Operator,
    pub operands: Vec<Operand>,
}

impl InnerPredicate {
    /// `condition` names exactly one column.
    pub(super) fn of(condition: &SyntaxNode) -> Option<Self> {
        let (left, mut steps) = chain(condition)?;
        let (operator, right) = steps.pop()?;
        if let (BinOp::Eq(_), Some(array)) = (&operator, quantified(&right))
            && let Some(path) = path_to(&array)
        {
            return Some(Self { path, test: Operator::HasOneOf, operands: vec![value(&left)] });
        }
        let (mut path, other, flipped) = match path_to(&left) {
            Some(path) => ([path, keys_in(&steps)?].concat(), right, false),
            None => (path_to(&right).filter(|_| steps.is_empty())?, left, true),
        };
        let is_array = unwrapped(&other).kind() == K::ARRAY_EXPR;
        let (test, operands) = match (&operator, &*symbol(&operator), flipped) {
            (BinOp::Like(_) | BinOp::Ilike(_), _, false) => (Operator::Like, vec![value(&other)]),
            (_, "&&", _) => (Operator::HasOneOf, Operand::list(&other, true)),
            (_, "@>", false) | (_, "<@", true) if is_array => (Operator::HasOneOf, Operand::list(&other, true)),
            (_, "@>", false) | (_, "<@", true) => (Operator::Contains, vec![value(&other)]),
            (_, "?", false) => {
                path.push(value(&other));
                (Operator::NotNull, vec![])
            }
            _ => {
                let operands = match quantified(&other) {
                    Some(array) => Operand::list(&array, true),
                    None if unwrapped(&other).kind() == K::TUPLE_EXPR => Operand::list(&other, false),
                    None => vec![value(&other)],
                };
                (comparison(&operator, &operands, flipped)?, operands)
            }
        };
        Some(Self { path, test, operands })
    }
}

/// The first operand, and each operator with the operand after it. The parser groups a run of operators such as `->` from
/// the right, where Postgres groups them from the left, so the run is taken apart.
fn chain(node: &SyntaxNode) -> Option<(SyntaxNode, Vec<(BinOp, SyntaxNode)>)> {
    let expression = ast::BinExpr::cast(node.clone())?;
    let (first, operator, rest) =
        (expression.lhs()?.syntax().clone(), expression.op()?, expression.rhs()?.syntax().clone());
    let is_custom = |operator: &BinOp| matches!(operator, BinOp::CustomOp(_));
    let (second, mut steps) = match chain(&rest) {
        Some((second, steps)) if is_custom(&operator) && is_custom(&steps[0].0) => (second, steps),
        _ => (rest, vec![]),
    };
    steps.insert(0, (operator, second));
    Some((first, steps))
}

fn keys_in(steps: &[(BinOp, SyntaxNode)]) -> Option<Vec<Operand>> {
    let keys = steps.iter().map(|(operator, key)| match &*symbol(operator) {
        "->" | "->>" => Some(vec![Operand::of(key)]),
        "#>" | "#>>" => Some(Operand::list(key, true)),
        _ => None,
    });
    Some(keys.collect::<Option<Vec<_>>>()?.concat())
}

fn symbol(operator: &BinOp) -> String {
    if let BinOp::CustomOp(custom) = operator { custom.syntax().text().to_string() } else { String::new() }
}

fn arguments(call: &SyntaxNode) -> Vec<SyntaxNode> {
    child(call, K::ARG_LIST).into_iter().flat_map(|list| list.children()).collect()
}

/// The expression inside any casts and [`NORMALISERS`].
fn bare(node: &SyntaxNode) -> SyntaxNode {
    let mut node = unwrapped(node);
    while function_name(&node).is_some_and(|name| NORMALISERS.contains(&&*name))
        && let [argument, ..] = &arguments(&node)[..]
    {
        node = unwrapped(argument);
    }
    node
}

/// `None` unless `node` is a column, or a part of one.
fn path_to(node: &SyntaxNode) -> Option<Vec<Operand>> {
    let node = bare(node);
    if column(&node).is_some() {
        return Some(vec![]);
    }
    let (base, keys) = match chain(&node) {
        Some((base, steps)) => (base, keys_in(&steps)?),
        None if node.kind() == K::INDEX_EXPR => (node.first_child()?, vec![Operand::of(&node.last_child()?)]),
        None if function_name(&node)?.contains("_extract_path") => {
            let arguments = arguments(&node);
            let (base, keys) = arguments.split_first()?;
            (base.clone(), keys.iter().map(Operand::of).collect())
        }
        None => return None,
    };
    Some([path_to(&base)?, keys].concat())
}

/// Patterns are often put together on the server, as in `'%' || $1`.
fn value(node: &SyntaxNode) -> Operand {
    let node = bare(node);
    match chain(&node) {
        Some((first, steps)) if steps.iter().all(|(operator, _)| symbol(operator) == "||") => {
            Operand::Joined([&first].into_iter().chain(steps.iter().map(|(_, part)| part)).map(value).collect())
        }
        _ if function_name(&node).is_some_and(|name| name == "concat") => {
            Operand::Joined(arguments(&node).iter().map(value).collect())
        }
        _ => Operand::of(&node),
    }
}
