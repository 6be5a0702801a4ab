//! A timestamp with a zone that gets one type with a date. Coercion drops the zone.
//!
//! ```text
//! SELECT arrow_typeof(CASE WHEN true THEN now() AT TIME ZONE 'Asia/Tokyo' ELSE current_date() END)
//! LIKE '%Tokyo%'
//! DataFusion: false
//! Tarn: true
//! ```

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan};

use super::mixed_numbers::{alternatives, coerced_value, recast, recast_union};

/// The type that `expr` had, if coercion has taken its zone.
fn zoned_type(expr: &Expr, schema: &DFSchema) -> Option<DataType> {
    let before = coerced_value(expr)?.get_type(schema).ok()?;
    let after = expr.get_type(schema).ok()?;
    let is_lost = matches!(
        (&before, after),
        (
            DataType::Timestamp(_, Some(_)),
            DataType::Timestamp(_, None)
        )
    );
    is_lost.then_some(before)
}

/// Gives the zone back to all results of a `CASE`, a `coalesce` or the like.
pub fn keep_zone(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let values = alternatives(&mut expr);
    let Some(zoned) = values.iter().find_map(|value| zoned_type(value, schema)) else {
        return Ok(Transformed::no(expr));
    };
    for value in values {
        *value = recast(value, &zoned);
    }
    Ok(Transformed::yes(expr))
}

/// Does the same for the columns of a union.
pub fn keep_zone_in_union(mut plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let changed = match &mut plan {
        LogicalPlan::Union(union) => recast_union(union, zoned_type)?,
        _ => false,
    };
    Ok(Transformed::new_transformed(plan, changed))
}
