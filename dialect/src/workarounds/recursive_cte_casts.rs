//! A recursive CTE keeps the types of its first branch, and DataFusion casts the second to them. So
//! `n / 2` after a first branch of integers would lose its fraction.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan};
use tarn_common::convert::exactly_expr;

/// Makes those casts fail on a value that they would cut short.
pub fn lossless(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::RecursiveQuery(mut query) = plan else {
        return Ok(Transformed::no(plan));
    };
    if let LogicalPlan::Projection(projection) = query.recursive_term.as_ref() {
        let (mut projection, names) = (projection.clone(), NamePreserver::new_for_projection());
        for (expr, column) in projection
            .expr
            .iter_mut()
            .zip(query.static_term.schema().fields())
        {
            if let Some(exact) = exact(expr, column, projection.input.schema())? {
                *expr = names.save(expr).restore(exact);
            }
        }
        query.recursive_term = Arc::new(LogicalPlan::Projection(projection));
    }
    Ok(Transformed::yes(LogicalPlan::RecursiveQuery(query)))
}

fn exact(expr: &Expr, column: &Field, input: &DFSchema) -> Result<Option<Expr>> {
    let Expr::Cast(cast) = expr.clone().unalias() else {
        return Ok(None);
    };
    let cuts = match (cast.expr.get_type(input)?, column.data_type()) {
        (DataType::Timestamp(..), DataType::Date32) => true,
        (from, to) => from.is_numeric() && !from.is_integer() && to.is_integer(),
    };
    Ok(cuts.then(|| exactly_expr(*cast.expr, &column.clone().with_nullable(true))))
}
