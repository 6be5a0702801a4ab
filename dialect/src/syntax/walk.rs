//! Walks over the syntax tree.
//!
//! The parser's own helpers are generic, and compile the walk of all its hundreds of node types
//! again for every closure. These share one copy.

use std::convert::Infallible;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Expr, Ident, ObjectName, Query, Select, SelectItem, TableFactor, VisitMut, VisitorMut,
};

enum Walk<'a> {
    Exprs(&'a mut dyn FnMut(&mut Expr)),
    /// With the number of subqueries that the walk is inside, and the parameters of each such
    /// lambda.
    OwnExprs(&'a mut dyn FnMut(&mut Expr), usize, Vec<Vec<Ident>>),
    Relations(&'a mut dyn FnMut(&ObjectName, bool)),
}

impl VisitorMut for Walk<'_> {
    type Break = Infallible;

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Infallible> {
        match (self, &*expr) {
            (Self::OwnExprs(.., lambdas), Expr::Lambda(_)) => drop(lambdas.pop()),
            (Self::OwnExprs(.., lambdas), Expr::Identifier(name))
                if lambdas.iter().flatten().any(|own| own.value == name.value) => {}
            (Self::Exprs(found) | Self::OwnExprs(found, 0, _), _) => found(expr),
            _ => {}
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Infallible> {
        if let (Self::OwnExprs(.., lambdas), Expr::Lambda(lambda)) = (self, expr) {
            lambdas.push(
                lambda
                    .params
                    .iter()
                    .map(|parameter| parameter.name.clone())
                    .collect(),
            );
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_query(&mut self, _: &mut Query) -> ControlFlow<Infallible> {
        if let Self::OwnExprs(_, depth, _) = self {
            *depth += 1;
        }
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<Infallible> {
        if let Self::OwnExprs(_, depth, _) = self {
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

/// Like [`each_expr`], without those of subqueries or the parameters of lambdas.
pub fn each_expr_of(expr: &mut Expr, found: &mut dyn FnMut(&mut Expr)) {
    let ControlFlow::Continue(()) = expr.visit(&mut Walk::OwnExprs(found, 0, Vec::new()));
}

/// Calls `found` with every expression of `select`, without those of subqueries or the parameters
/// of lambdas.
pub fn each_own_expr(select: &mut Select, found: &mut dyn FnMut(&mut Expr)) {
    let ControlFlow::Continue(()) = select.visit(&mut Walk::OwnExprs(found, 0, Vec::new()));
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
