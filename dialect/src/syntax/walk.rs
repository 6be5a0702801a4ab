//! Walks over the syntax tree.
//!
//! The parser's own helpers are generic, and compile the walk of all its hundreds of node types
//! again for every closure. These share one copy.

use std::collections::HashSet;
use std::convert::Infallible;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Expr, GroupByExpr, Ident, ObjectName, Query, Select, SelectItem, TableFactor, UnaryOperator,
    Value, VisitMut, VisitorMut,
};

use super::function_name;

/// What a walk reports to its callback.
enum Walk<'a> {
    /// Every expression.
    Exprs(&'a mut dyn FnMut(&mut Expr)),
    /// The expressions outside subqueries, less the parameters of lambdas. The other fields are the
    /// number of subqueries that the walk is inside, and the parameters of each enclosing lambda.
    ExprsInScope(&'a mut dyn FnMut(&mut Expr), usize, Vec<Vec<Ident>>),
    /// The expressions outside subqueries and lambdas, each before its parts. The other field is the
    /// number of those that the walk is inside.
    FromOutside(&'a mut dyn FnMut(&mut Expr), usize),
    /// Every query.
    Queries(&'a mut dyn FnMut(&mut Query)),
    /// The name of every table and table function.
    Relations(&'a mut dyn FnMut(&ObjectName, bool)),
}

impl VisitorMut for Walk<'_> {
    type Break = Infallible;

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Infallible> {
        match (self, &*expr) {
            (Self::ExprsInScope(.., lambdas), Expr::Lambda(_)) => drop(lambdas.pop()),
            (Self::FromOutside(_, depth), Expr::Lambda(_)) => *depth -= 1,
            (Self::ExprsInScope(.., lambdas), Expr::Identifier(name))
                if lambdas
                    .iter()
                    .flatten()
                    .any(|parameter| parameter.value == name.value) => {}
            (Self::Exprs(found) | Self::ExprsInScope(found, 0, _), _) => found(expr),
            _ => {}
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Infallible> {
        match (self, &*expr) {
            (Self::ExprsInScope(.., lambdas), Expr::Lambda(lambda)) => {
                let names = lambda.params.iter().map(|parameter| parameter.name.clone());
                lambdas.push(names.collect());
            }
            (Self::FromOutside(_, depth), Expr::Lambda(_)) => *depth += 1,
            (Self::FromOutside(found, 0), _) => found(expr),
            _ => {}
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Infallible> {
        match self {
            Self::ExprsInScope(_, depth, _) | Self::FromOutside(_, depth) => *depth += 1,
            Self::Queries(found) => found(query),
            _ => {}
        }
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<Infallible> {
        if let Self::ExprsInScope(_, depth, _) | Self::FromOutside(_, depth) = self {
            *depth -= 1;
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, relation: &mut TableFactor) -> ControlFlow<Infallible> {
        if let (
            Self::Relations(found),
            TableFactor::Table {
                name,
                alias,
                version,
                ..
            },
        ) = (self, relation)
        {
            found(name, alias.is_none() && version.is_none());
        }
        ControlFlow::Continue(())
    }
}

/// Calls `found` with `expr` and every expression inside it, the innermost first.
pub fn each_expr(expr: &mut Expr, found: &mut dyn FnMut(&mut Expr)) {
    let ControlFlow::Continue(()) = expr.visit(&mut Walk::Exprs(found));
}

/// Like [`each_expr`], for every expression of `query`.
pub fn each_query_expr(query: &mut Query, found: &mut dyn FnMut(&mut Expr)) {
    let ControlFlow::Continue(()) = query.visit(&mut Walk::Exprs(found));
}

/// Calls `found` with `query` and every query inside it.
pub fn each_query(query: &mut Query, found: &mut dyn FnMut(&mut Query)) {
    let ControlFlow::Continue(()) = query.visit(&mut Walk::Queries(found));
}

/// Like [`each_expr`], but skips subqueries and the parameters of lambdas.
pub fn each_expr_in_scope(expr: &mut Expr, found: &mut dyn FnMut(&mut Expr)) {
    let ControlFlow::Continue(()) = expr.visit(&mut Walk::ExprsInScope(found, 0, Vec::new()));
}

/// Calls `found` with `expr`, and then with the parts of what it leaves there. Skips subqueries and
/// lambdas.
pub fn each_expr_from_outside(expr: &mut Expr, found: &mut dyn FnMut(&mut Expr)) {
    let ControlFlow::Continue(()) = expr.visit(&mut Walk::FromOutside(found, 0));
}

/// Like [`each_expr_in_scope`], for every expression of `select`.
pub fn each_select_expr(select: &mut Select, found: &mut dyn FnMut(&mut Expr)) {
    let ControlFlow::Continue(()) = select.visit(&mut Walk::ExprsInScope(found, 0, Vec::new()));
}

/// Calls `found` with the name of every table and table function in `query`, and whether an alias
/// could follow it.
pub fn each_relation(query: &mut Query, found: &mut dyn FnMut(&ObjectName, bool)) {
    let ControlFlow::Continue(()) = query.visit(&mut Walk::Relations(found));
}

/// Whether an item of the select list has the alias `name`.
pub fn has_alias(select: &Select, name: &str) -> bool {
    select
        .projection
        .iter()
        .any(|item| matches!(item, SelectItem::ExprWithAlias { alias, .. } if alias.value == name))
}

/// Whether `expr` calls one of the `aggregates`, and not as a window function.
pub fn is_aggregate(expr: &Expr, aggregates: &HashSet<String>) -> bool {
    matches!(expr, Expr::Function(call) if call.over.is_none() && aggregates.contains(&function_name(call)))
}

/// Whether `value` or a part of it [`is_aggregate`].
pub fn has_aggregate(value: &mut Expr, aggregates: &HashSet<String>) -> bool {
    let mut found = false;
    each_expr_in_scope(value, &mut |part| found |= is_aggregate(part, aggregates));
    found
}

/// Whether `select` has a `GROUP BY`.
pub fn has_group_by(select: &Select) -> bool {
    !matches!(&select.group_by, GroupByExpr::Expressions(keys, _) if keys.is_empty())
}

/// Whether `select` reads more than one table.
pub fn has_join(select: &Select) -> bool {
    select.from.len() > 1
        || select.from.iter().any(|from| {
            !from.joins.is_empty() || matches!(from.relation, TableFactor::NestedJoin { .. })
        })
}

/// The items of a select list that have a position, which those after a `*` do not.
pub fn numbered_items(items: &[SelectItem]) -> impl Iterator<Item = &Expr> + Clone {
    items.iter().map_while(|item| match item {
        SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => Some(expr),
        _ => None,
    })
}

/// The digits of `expr` without their sign, if it is a number that may be too long for a float.
pub fn long_number(expr: &Expr) -> Option<&str> {
    let unsigned = match expr {
        Expr::UnaryOp {
            op: UnaryOperator::Minus,
            expr,
        } => expr,
        other => other,
    };
    let Expr::Value(literal) = unsigned else {
        return None;
    };
    match &literal.value {
        Value::Number(digits, _) if digits.len() > 15 && !digits.contains(['e', 'E', '_']) => {
            Some(digits)
        }
        _ => None,
    }
}

/// The path in `FROM 'path'`.
pub fn path(name: &ObjectName) -> Option<&str> {
    match name.0.as_slice() {
        [part] => part
            .as_ident()
            .filter(|ident| ident.quote_style == Some('\''))
            .map(|ident| ident.value.as_str()),
        _ => None,
    }
}
