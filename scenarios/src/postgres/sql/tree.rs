//! Small questions about a syntax tree.

use squawk_syntax::ast::{self, AstNode};
use squawk_syntax::{SyntaxKind as K, SyntaxNode};

use super::Relation;

pub(super) fn relation(node: &SyntaxNode) -> Option<Relation> {
    let path = node.descendants().find(|node| node.kind() == K::PATH_REF)?;
    let last = |path: &SyntaxNode| child(path, K::PATH_SEGMENT_REF).map(|segment| identifier(&segment));
    Some(Relation::new(child(&path, K::PATH_REF).and_then(|schema| last(&schema)), last(&path)?))
}

pub(super) fn function_name(call: &SyntaxNode) -> Option<String> {
    match (call.kind(), call.first_child()?) {
        (K::PROCEDURE_NAME_REF, _) => relation(call).map(|procedure| procedure.name),
        (K::CALL_EXPR, name) if name.kind() == K::NAME_REF => Some(identifier(&name)),
        (K::CALL_EXPR, name) if name.kind() == K::FIELD_EXPR => name.last_child().map(|name| identifier(&name)),
        _ => None,
    }
}

pub(super) fn child(node: &SyntaxNode, kind: K) -> Option<SyntaxNode> {
    node.children().find(|child| child.kind() == kind)
}

/// A name as the catalog holds it.
pub(super) fn identifier(node: &SyntaxNode) -> String {
    let text = node.text().to_string();
    match text.strip_prefix('"').and_then(|quoted| quoted.strip_suffix('"')) {
        Some(quoted) => quoted.replace("\"\"", "\""),
        None => text.to_ascii_lowercase(),
    }
}

/// The expression inside any parentheses and casts.
pub(super) fn unwrapped(node: &SyntaxNode) -> SyntaxNode {
    let mut node = node.clone();
    while matches!(node.kind(), K::PAREN_EXPR | K::CAST_EXPR | K::ARG | K::TARGET | K::SET_EXPR)
        && let Some(inner) = node.children().find(|inner| ast::Expr::can_cast(inner.kind()))
    {
        node = inner;
    }
    node
}
