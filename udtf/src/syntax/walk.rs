//! Walks over the syntax tree.
//!
//! The parser's own helpers are generic, and compile the walk of all its hundreds of node types
//! again for every closure. These share one copy.

use std::convert::Infallible;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{Expr, ObjectName, Query, Select, VisitMut, VisitorMut};

enum Walk<'a> {
    Exprs(&'a mut dyn FnMut(&mut Expr)),
    /// With the number of subqueries that the walk is inside.
    OwnExprs(&'a mut dyn FnMut(&mut Expr), usize),
    Relations(&'a mut dyn FnMut(&ObjectName)),
}

impl VisitorMut for Walk<'_> {
    type Break = Infallible;

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Infallible> {
        if let Self::Exprs(found) | Self::OwnExprs(found, 0) = self {
            found(expr);
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_query(&mut self, _: &mut Query) -> ControlFlow<Infallible> {
        if let Self::OwnExprs(_, depth) = self {
            *depth += 1;
        }
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<Infallible> {
        if let Self::OwnExprs(_, depth) = self {
            *depth -= 1;
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_relation(&mut self, relation: &mut ObjectName) -> ControlFlow<Infallible> {
        if let Self::Relations(found) = self {
            found(relation);
        }
        ControlFlow::Continue(())
    }
}

/// Calls `found` with `expr` and every expression inside it, the innermost first.
pub fn each_expr(expr: &mut Expr, found: &mut dyn FnMut(&mut Expr)) {
    let ControlFlow::Continue(()) = expr.visit(&mut Walk::Exprs(found));
}

/// Like [`each_expr`], without those of subqueries.
pub fn each_expr_of(expr: &mut Expr, found: &mut dyn FnMut(&mut Expr)) {
    let ControlFlow::Continue(()) = expr.visit(&mut Walk::OwnExprs(found, 0));
}

/// Calls `found` with every expression of `select`, without those of subqueries.
pub fn each_own_expr(select: &mut Select, found: &mut dyn FnMut(&mut Expr)) {
    let ControlFlow::Continue(()) = select.visit(&mut Walk::OwnExprs(found, 0));
}

/// Calls `found` with the name of every table and table function in `query`.
pub fn each_relation(query: &mut Query, found: &mut dyn FnMut(&ObjectName)) {
    let ControlFlow::Continue(()) = query.visit(&mut Walk::Relations(found));
}
