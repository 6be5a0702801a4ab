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
use datafusion::sql::sqlparser::ast::{self, BinaryOperator, Select};
use tarn_common::Error;

use crate::syntax::{each_expr_in_scope, has_join, marked};

const BARE_NAME: &str = "is a bare name";

/// Marks each name without a table that the `WHERE` of a subquery with a join compares.
pub fn mark_bare_names(subquery: &mut Select) {
    let is_joined = has_join(subquery);
    let Some(condition) = subquery.selection.as_mut().filter(|_| is_joined) else {
        return;
    };
    each_expr_in_scope(condition, &mut |part| {
        let operands = match part {
            ast::Expr::BinaryOp { left, right, .. } => vec![left, right],
            ast::Expr::InList { expr, .. }
            | ast::Expr::InSubquery { expr, .. }
            | ast::Expr::Between { expr, .. }
            | ast::Expr::Like { expr, .. }
            | ast::Expr::IsNull(expr)
            | ast::Expr::IsNotNull(expr) => vec![expr],
            _ => return,
        };
        for operand in operands {
            if matches!(**operand, ast::Expr::Identifier(_)) {
                **operand = marked((**operand).clone(), BARE_NAME);
            }
        }
    });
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
