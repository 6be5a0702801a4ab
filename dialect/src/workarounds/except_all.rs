//! `EXCEPT ALL` and `INTERSECT ALL`.
//!
//! ```text
//! SELECT x FROM (VALUES (1), (1)) AS t(x) EXCEPT ALL SELECT 1
//! DataFusion: (no rows)
//! Tarn: 1
//! ```
//!
//! Upstream: <https://github.com/apache/datafusion/issues/12956>
//!
//! ```text
//! SELECT x FROM (VALUES (1), (1)) AS t(x) INTERSECT ALL SELECT 1
//! DataFusion: 1; 1
//! Tarn: 1
//! ```
//!
//! Upstream: <https://github.com/apache/datafusion/issues/12955>

use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::{ExprFunctionExt, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::SetOperator;
use tarn_common::{Error, Result};

use crate::columns::columns_of;

/// Plans `left EXCEPT ALL right` or `left INTERSECT ALL right`.
///
/// DataFusion keeps or drops all duplicates of a row together. Here the duplicates on each side are
/// numbered first, so that each matches at most one row of the other side.
pub fn plan_set_operation_all(
    operator: SetOperator,
    left: LogicalPlan,
    right: LogicalPlan,
) -> Result<LogicalPlan> {
    let left_columns = columns_of(&left);
    let right_columns = columns_of(&right);
    if left_columns.len() != right_columns.len() {
        return Err(Error::new(format!(
            "the sides of {operator} ALL have {} and {} columns",
            left_columns.len(),
            right_columns.len()
        )));
    }

    // Number the duplicates. The right side gets new names, which cannot clash with the left's.
    let numbered = |plan: LogicalPlan, name: &str| {
        let copy = row_number()
            .partition_by(columns_of(&plan))
            .build()?
            .alias(name);
        LogicalPlanBuilder::from(plan).window([copy])?.build()
    };
    let right_columns = right_columns
        .into_iter()
        .enumerate()
        .map(|(index, column)| column.alias(format!("#other{index}")));
    let left = numbered(left, "#copy")?;
    let right = LogicalPlanBuilder::from(right)
        .project(right_columns)?
        .build()?;
    let right = numbered(right, "#other")?;

    // Match the rows together with their numbers, and then drop the numbers.
    let rows = match operator {
        SetOperator::Intersect => LogicalPlanBuilder::intersect(left, right, true)?,
        _ => LogicalPlanBuilder::except(left, right, true)?,
    };
    Ok(LogicalPlanBuilder::from(rows)
        .project(left_columns)?
        .build()?)
}
