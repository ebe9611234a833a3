//! Turns the filters of a query into conditions on single columns.

use squawk_syntax::ast::{self, AstNode, BinOp};
use squawk_syntax::{SyntaxKind as K, SyntaxNode};

use super::comparison::{Column, column, comparison, quantified};
use super::tree::{child, identifier, unwrapped};
use super::{Datum, InnerPredicate, Operand, Operator, Predicate};

const FILTERS: [K; 4] = [K::WHERE_CLAUSE, K::ON_CLAUSE, K::HAVING_CLAUSE, K::FILTER_CLAUSE];

#[derive(Default)]
pub(super) struct Filters {
    /// Each with the qualifier that its column was written with.
    pub conditions: Vec<(Option<String>, Predicate)>,
    pub joins: Vec<[Column; 2]>,
    pub words: Vec<String>,
}

impl Filters {
    pub fn of(query: &SyntaxNode) -> Self {
        let mut filters = Self::of_clauses(query.descendants().filter(|node| FILTERS.contains(&node.kind())));
        for clause in query.descendants().filter(|node| node.kind() == K::JOIN_USING_CLAUSE) {
            for name in clause.descendants().filter(|node| node.kind() == K::COLUMN_NAME_REF) {
                let column = Column { qualifier: None, name: identifier(&name) };
                filters.join([column.clone(), column], true);
            }
        }
        filters
    }

    pub fn of_clauses(clauses: impl Iterator<Item = SyntaxNode>) -> Self {
        let mut filters = Self::default();
        for clause in clauses {
            for expression in clause.children() {
                filters.add(&expression, clause.kind() != K::FILTER_CLAUSE);
            }
        }
        filters
    }

    fn join(&mut self, pair: [Column; 2], required: bool) {
        pair.iter().for_each(|column| self.push(column.clone(), Operator::Joins, vec![], required));
        self.joins.push(pair);
    }

    fn add(&mut self, node: &SyntaxNode, required: bool) {
        let node = unwrapped(node);
        let understood = match node.kind() {
            K::BIN_EXPR => self.add_binary(&node, required),
            K::BETWEEN_EXPR => self.add_between(&node, required),
            K::PREFIX_EXPR if node.first_token().is_some_and(|token| token.kind() == K::NOT_KW) => {
                node.first_child().and_then(|flag| self.add_flag(&flag, false, required))
            }
            _ => self.add_flag(&node, true, required),
        };
        if understood.is_none() {
            let earlier = self.conditions.len();
            self.add_opaque(&node, required);
            if let [(_, only)] = &mut self.conditions[earlier..] {
                only.inner = InnerPredicate::of(&node);
            }
        }
    }

    fn push(&mut self, column: Column, test: Operator, operands: Vec<Operand>, required: bool) {
        self.conditions
            .push((column.qualifier, Predicate { column: column.name, test, operands, required, inner: None }));
    }

    fn add_flag(&mut self, node: &SyntaxNode, value: bool, required: bool) -> Option<()> {
        self.push(column(node)?, Operator::OneOf, vec![Operand::Value(Datum::Text(value.to_string()))], required);
        Some(())
    }

    fn add_between(&mut self, node: &SyntaxNode, required: bool) -> Option<()> {
        let between = ast::BetweenExpr::cast(node.clone()).filter(|between| between.not_token().is_none())?;
        let bounds = [
            (Operator::Above { strictly: false }, between.start()?),
            (Operator::Below { strictly: false }, between.end()?),
        ];
        for (test, bound) in bounds {
            self.push(column(between.target()?.syntax())?, test, vec![Operand::of(bound.syntax())], required);
        }
        Some(())
    }

    fn add_binary(&mut self, node: &SyntaxNode, required: bool) -> Option<()> {
        let expression = ast::BinExpr::cast(node.clone())?;
        let (left, operator, right) =
            (expression.lhs()?.syntax().clone(), expression.op()?, expression.rhs()?.syntax().clone());
        if let BinOp::And(_) | BinOp::Or(_) = operator {
            let required = required && matches!(operator, BinOp::And(_));
            self.add(&left, required);
            self.add(&right, required);
            return Some(());
        }
        let (column, other, flipped) = match (column(&left), column(&right)) {
            (Some(left), Some(right)) => {
                if let BinOp::Eq(_) = operator {
                    self.join([left, right], required);
                }
                return Some(());
            }
            (Some(column), None) => (column, right, false),
            (None, Some(column)) => (column, left, true),
            (None, None) => return None,
        };
        let array = quantified(&other);
        let value = unwrapped(array.as_ref().unwrap_or(&other));
        let subquery = value.descendants().take(3).find(|node| node.kind() == K::SELECT);
        if let Some(subquery) = subquery
            && matches!(operator, BinOp::Eq(_) | BinOp::In(_) | BinOp::NotIn(_))
        {
            let target = subquery.descendants().find(|node| node.kind() == K::TARGET);
            match target.and_then(|target| self::column(&target)) {
                Some(selected) => self.join([column, selected], required),
                None => self.push(column, Operator::Joins, vec![], required),
            }
            return Some(());
        }
        let operands = Operand::list(array.as_ref().unwrap_or(&other), array.is_some());
        let test = comparison(&operator, &operands, flipped)?;
        self.push(column, test, operands, required);
        // As in `$1 = ANY(tags)`, where the other side holds a column too.
        self.add_opaque(&other, required);
        Some(())
    }

    /// Marks every column in `node` as tested in some way. Subqueries have filters of their own.
    fn add_opaque(&mut self, node: &SyntaxNode, required: bool) {
        if let Some(column) = column(node) {
            return self.push(column, Operator::Other, vec![], required);
        }
        match node.kind() {
            K::SELECT => {}
            K::LITERAL => {
                let operation = node.parent().filter(|parent| parent.kind() == K::BIN_EXPR);
                let in_operator = operation.is_some_and(|operation| child(&operation, K::CUSTOM_OP).is_some());
                if in_operator {
                    self.words.extend(ast::Literal::cast(node.clone()).and_then(|word| word.string_value()));
                }
            }
            kind => {
                let is_function_name =
                    |part: &SyntaxNode| kind == K::CALL_EXPR && matches!(part.kind(), K::NAME_REF | K::FIELD_EXPR);
                node.children()
                    .filter(|part| !is_function_name(part))
                    .for_each(|part| self.add_opaque(&part, required));
            }
        }
    }
}
