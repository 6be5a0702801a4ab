//! A recursive CTE whose second branch has values that the types of the first cannot hold.
//!
//! ```text
//! WITH RECURSIVE t AS (SELECT 3 AS n UNION ALL SELECT n * 5e-1 FROM t WHERE n > 1)
//! SELECT n FROM t ORDER BY n
//! DataFusion: 1; 3
//! Tarn: error: BIGINT cannot hold 1.5
//! ```
//!
//! A recursive CTE keeps the types of its first branch, and DataFusion casts the second branch to
//! them. So after a first branch of integers, 1.5 would silently become 1.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan};
use tarn_common::convert::exactly_expr;

use crate::operands::DECLARED;

/// Makes the casts on the second branch of a recursive CTE fail on a value that they would
/// truncate.
pub fn check_recursive_casts(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::RecursiveQuery(mut query) = plan else {
        return Ok(Transformed::no(plan));
    };
    if let LogicalPlan::Projection(projection) = query.recursive_term.as_ref() {
        let mut projection = projection.clone();
        let names = NamePreserver::new_for_projection();
        for (expr, column) in projection
            .expr
            .iter_mut()
            .zip(query.static_term.schema().fields())
        {
            if let Some(checked) = checked_cast(expr, column, projection.input.schema())? {
                *expr = names.save(expr).restore(checked);
            }
        }
        query.recursive_term = Arc::new(LogicalPlan::Projection(projection));
    }
    Ok(Transformed::yes(LogicalPlan::RecursiveQuery(query)))
}

/// The replacement for `expr`, if it is a cast to `column` that can drop a fraction or a time of
/// day, also inside an array or a struct.
fn checked_cast(expr: &Expr, column: &Field, input: &DFSchema) -> Result<Option<Expr>> {
    let Expr::Cast(cast) = expr.clone().unalias() else {
        return Ok(None);
    };
    let truncates = match (cast.expr.get_type(input)?, column.data_type()) {
        (DataType::Timestamp(..), DataType::Date32) => true,
        (from, _) if from.is_nested() => cast.field.name() != DECLARED,
        (from, to) => from.is_numeric() && !from.is_integer() && to.is_integer(),
    };
    Ok(truncates.then(|| exactly_expr(*cast.expr, &column.clone().with_nullable(true))))
}

/// Lets each column of a recursive CTE hold NULL. DataFusion fails if an operator is less sure
/// than the plan that one cannot.
pub fn allow_recursive_nulls(mut plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::RecursiveQuery(query) = &mut plan else {
        return Ok(Transformed::no(plan));
    };
    let fields = query.schema.iter().map(|(qualifier, field)| {
        let nullable = Field::clone(field).with_nullable(true);
        (qualifier.cloned(), Arc::new(nullable))
    });
    let metadata = query.schema.metadata().clone();
    query.schema = Arc::new(DFSchema::new_with_metadata(fields.collect(), metadata)?);
    Ok(Transformed::yes(plan))
}
