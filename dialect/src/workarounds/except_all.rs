//! `EXCEPT ALL` and `INTERSECT ALL`.

use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::{ExprFunctionExt, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::SetOperator;
use tarn_common::{Error, Result};

use crate::columns::columns_of;

/// DataFusion keeps or drops all copies of a row together. Numbered, each copy matches only one.
pub fn with_copies(
    operator: SetOperator,
    left: LogicalPlan,
    right: LogicalPlan,
) -> Result<LogicalPlan> {
    let (result, other) = (columns_of(&left), columns_of(&right));
    if result.len() != other.len() {
        return Err(Error::new(format!(
            "the sides of {operator} ALL have {} and {} columns",
            result.len(),
            other.len()
        )));
    }
    let numbered = |plan: LogicalPlan, name: &str| {
        let copy = row_number()
            .partition_by(columns_of(&plan))
            .build()?
            .alias(name);
        LogicalPlanBuilder::from(plan).window([copy])?.build()
    };
    let other = other
        .into_iter()
        .enumerate()
        .map(|(place, column)| column.alias(format!("#other{place}")));
    let (left, right) = (
        numbered(left, "#copy")?,
        numbered(
            LogicalPlanBuilder::from(right).project(other)?.build()?,
            "#other",
        )?,
    );
    let rows = match operator {
        SetOperator::Intersect => LogicalPlanBuilder::intersect(left, right, true)?,
        _ => LogicalPlanBuilder::except(left, right, true)?,
    };
    Ok(LogicalPlanBuilder::from(rows).project(result)?.build()?)
}
