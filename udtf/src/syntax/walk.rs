//! Walks over the syntax tree.
//!
//! The parser's own helpers are generic, and compile the walk of all its hundreds of node types
//! again for every closure. These share one copy.

use std::convert::Infallible;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{Expr, ObjectName, Query, VisitMut, VisitorMut};

enum Walk<'a> {
    Exprs(&'a mut dyn FnMut(&mut Expr)),
    Relations(&'a mut dyn FnMut(&ObjectName)),
}

impl VisitorMut for Walk<'_> {
    type Break = Infallible;

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Infallible> {
        if let Self::Exprs(found) = self {
            found(expr);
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

/// Calls `found` with the name of every table and table function in `query`.
pub fn each_relation(query: &mut Query, found: &mut dyn FnMut(&ObjectName)) {
    let ControlFlow::Continue(()) = query.visit(&mut Walk::Relations(found));
}
