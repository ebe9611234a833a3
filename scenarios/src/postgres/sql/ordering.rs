//! What a query says about the order and the number of its rows.

use serde::{Deserialize, Serialize};
use squawk_syntax::{SyntaxKind as K, SyntaxNode};

use super::Operand;
use super::comparison::column;
use super::tree::{child, identifier};

/// The ORDER BY, LIMIT and OFFSET that apply to one relation.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Page {
    /// The leading keys, for as long as they are plain columns that may be its own.
    pub sort: Vec<Sort>,
    /// The LIMIT and any OFFSET. Their sum is how many rows come before those that are cut off.
    pub size: Vec<Operand>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sort {
    pub column: String,
    pub descending: bool,
}

/// Rows that agree in every key may come in any order. With no keys, all of them may.
#[derive(Clone, Debug, PartialEq)]
pub struct OpenOrder(Vec<Key>);

#[derive(Clone, Debug, PartialEq)]
enum Key {
    Position(usize),
    /// A column by name. Only the server's description of the result shows its position, if it is there at all.
    Name(String),
}

impl Page {
    /// From the nearest query around `source` that sorts or limits its rows.
    pub(super) fn around(source: &SyntaxNode, is_own: impl Fn(&Option<String>) -> bool) -> Self {
        let queries = source.ancestors().take_while(|node| !matches!(node.kind(), K::WHERE_CLAUSE | K::TARGET));
        let mut page = Self::default();
        for query in queries.filter(|node| matches!(node.kind(), K::SELECT | K::SELECT_INTO | K::COMPOUND_SELECT)) {
            if page.sort.is_empty() {
                let sort = |key: SyntaxNode| {
                    let column =
                        column(&meaning(&query, &key.first_child()?)).filter(|column| is_own(&column.qualifier))?;
                    Some(Sort { column: column.name, descending: child(&key, K::SORT_DESC).is_some() })
                };
                page.sort = sort_keys(&query).map_while(sort).collect();
            }
            let operand = |clause| Some(Operand::of(&child(&query, clause)?.first_child()?));
            if let Some(limit) = operand(K::LIMIT_CLAUSE).or_else(|| operand(K::FETCH_CLAUSE)) {
                page.size = [limit].into_iter().chain(operand(K::OFFSET_CLAUSE)).collect();
                break;
            }
        }
        page
    }
}

impl OpenOrder {
    /// `None` if anything but the query's own ORDER BY may give its rows an order, or if the result
    /// does not show which rows tie.
    pub(super) fn of(query: &SyntaxNode) -> Option<Self> {
        if !has_no_other_order(query) {
            return None;
        }
        sort_keys(query).map(|key| Key::of(query, &key.first_child()?)).collect::<Option<_>>().map(Self)
    }

    pub fn has_keys(&self) -> bool {
        !self.0.is_empty()
    }

    /// Where the keys are in a result with these columns.
    pub fn positions(&self, columns: &[String]) -> Option<Vec<usize>> {
        let position = |key: &Key| match key {
            Key::Position(at) => Some(*at),
            Key::Name(name) => {
                let mut named = (0..columns.len()).filter(|at| columns[*at] == *name);
                let first = named.next()?;
                named.next().is_none().then_some(first)
            }
        };
        self.0.iter().map(position).collect()
    }
}

impl Key {
    fn of(query: &SyntaxNode, key: &SyntaxNode) -> Option<Self> {
        if let Some(position) = position(key) {
            return Some(Self::Position(position));
        }
        let meant = meaning(query, key);
        let targets = targets(query);
        let is_meant = |target: &SyntaxNode| target.first_child().is_some_and(|value| value.text() == meant.text());
        if let Some(position) = targets.iter().take_while(|target| !is_star(target)).position(is_meant) {
            return Some(Self::Position(position));
        }
        // A bare name means the output column, if there is one. A qualified one may be another table's.
        let column = column(key)?;
        let is_alone = query.descendants().filter(|node| node.kind() == K::RELATION_FROM_ITEM).count() == 1;
        let is_shown = |qualifier: &String| {
            let has_own_star = targets.iter().any(|target| target.text() == *format!("{qualifier}.*"));
            let is_plain = |target: &SyntaxNode| is_star(target) || identifier(target) == column.name;
            ((is_alone && targets.iter().any(is_plain)) || has_own_star)
                && !targets.iter().any(|target| alias(target).as_ref() == Some(&column.name))
        };
        column.qualifier.as_ref().is_none_or(is_shown).then(|| Self::Name(column.name.clone()))
    }
}

/// Whether it is a plain query, and nothing but its own ORDER BY gives its rows an order. A sorted subquery, UNION,
/// VALUES, a window function or a function that returns a set gives one in practice, and sound code relies on that.
pub(super) fn has_no_other_order(query: &SyntaxNode) -> bool {
    let gives_order = |node: SyntaxNode| match node.kind() {
        K::FUNCTION_FROM_ITEM | K::VALUES | K::COMPOUND_SELECT | K::OVER_CLAUSE => true,
        K::ORDER_BY_CLAUSE => node.ancestors().any(|outer| matches!(outer.kind(), K::FROM_CLAUSE | K::WITH_CLAUSE)),
        _ => false,
    };
    query.kind() == K::SELECT && child(query, K::FROM_CLAUSE).is_some() && !query.descendants().any(gives_order)
}

pub(super) fn sort_keys(query: &SyntaxNode) -> impl Iterator<Item = SyntaxNode> + use<> {
    child(query, K::ORDER_BY_CLAUSE)
        .and_then(|clause| clause.first_child())
        .into_iter()
        .flat_map(|list| list.children())
}

pub(super) fn targets(query: &SyntaxNode) -> Vec<SyntaxNode> {
    let list = child(query, K::SELECT_CLAUSE).and_then(|clause| child(&clause, K::TARGET_LIST));
    list.into_iter().flat_map(|list| list.children()).collect()
}

pub(super) fn is_star(target: &SyntaxNode) -> bool {
    target.last_token().is_some_and(|token| token.kind() == K::STAR)
}

fn alias(target: &SyntaxNode) -> Option<String> {
    Some(identifier(&child(target, K::AS_NAME)?.last_child()?))
}

pub(super) fn position(key: &SyntaxNode) -> Option<usize> {
    (key.kind() == K::LITERAL).then(|| key.text().to_string().parse::<usize>().ok()?.checked_sub(1))?
}

/// The expression behind a sort key that is the number or the alias of an output column.
pub(super) fn meaning(query: &SyntaxNode, key: &SyntaxNode) -> SyntaxNode {
    let targets = targets(query);
    let named = || targets.iter().find(|target| key.kind() == K::NAME_REF && alias(target) == Some(identifier(key)));
    let target = position(key).and_then(|at| targets.get(at)).or_else(named);
    target.and_then(SyntaxNode::first_child).unwrap_or_else(|| key.clone())
}
