//! A name that two tables of a subquery have. DataFusion takes it for the outer query's column.
//!
//! ```text
//! SELECT count(*) FROM (VALUES (0)) AS o(n)
//! WHERE EXISTS (SELECT 1 FROM (VALUES (1)) AS a(n), (VALUES (2)) AS b(n) WHERE n = 0)
//! DataFusion: 1
//! Tarn: error: more than one table
//! ```

use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::sql::sqlparser::ast::{
    self, AccessExpr, BinaryOperator, JoinConstraint, SelectItem, SetExpr,
};
use tarn_common::Error;

use super::{has_using_join, join_constraint};
use crate::syntax::{each_expr_in_scope, has_join, marked};

const BARE_NAME: &str = "is a bare name";

/// Marks the names without a table in each `SELECT` of a subquery that has a join. It must be the last
/// rewrite of those, since the others look for names.
pub fn mark_bare_names(body: &mut SetExpr) {
    let select = match body {
        SetExpr::Select(select) if has_join(select) => &mut **select,
        SetExpr::SetOperation { left, right, .. } => {
            mark_bare_names(left);
            return mark_bare_names(right);
        }
        _ => return,
    };
    let has_using = select.from.iter_mut().any(has_using_join);
    let items = select.projection.iter_mut().filter_map(|item| match item {
        SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => Some(expr),
        _ => None,
    });
    let joins = select.from.iter_mut().flat_map(|from| &mut from.joins);
    let conditions = joins.filter_map(|join| match join_constraint(&mut join.join_operator)? {
        JoinConstraint::On(condition) => Some(condition),
        _ => None,
    });
    let others = items.chain(conditions).filter(|_| !has_using);
    for expr in others.chain(&mut select.selection) {
        each_expr_in_scope(expr, &mut |part| match part {
            ast::Expr::Identifier(_) => *part = marked(part.clone(), BARE_NAME),
            // DataFusion takes only names and literals as members.
            ast::Expr::Tuple(members) => members.iter_mut().for_each(unmark),
            // The parts of a path are not columns.
            ast::Expr::CompoundFieldAccess { root, access_chain } => {
                let fields = access_chain.iter_mut().filter_map(|access| match access {
                    AccessExpr::Dot(field) => Some(field),
                    AccessExpr::Subscript(_) => None,
                });
                fields.chain([&mut **root]).for_each(unmark);
            }
            _ => {}
        });
    }
}

fn unmark(expr: &mut ast::Expr) {
    if let ast::Expr::BinaryOp {
        left,
        op: BinaryOperator::Custom(mark),
        ..
    } = expr
        && mark == BARE_NAME
    {
        *expr = (**left).clone();
    }
}

/// Refuses a marked name that has become an outer column, though the subquery's own tables have it.
#[derive(Debug)]
pub struct BareNames;

impl ExprPlanner for BareNames {
    fn plan_binary_op(
        &self,
        expr: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        if !matches!(&expr.op, BinaryOperator::Custom(mark) if mark == BARE_NAME) {
            return Ok(PlannerResult::Original(expr));
        }
        if let Expr::OuterReferenceColumn(_, column) = &expr.left
            && schema.has_column_with_unqualified_name(&column.name)
        {
            let error = Error::new(format!(
                "more than one table of the subquery has a column `{}`",
                column.name
            ));
            return Err(error.with_help(["write the table's name before it"]).into());
        }
        Ok(PlannerResult::Planned(expr.left))
    }
}
