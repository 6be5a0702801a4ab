//! A grouped `array_agg` collects copies of its text, so that it can spill.
//!
//! A string view shares its buffers with the other rows of its batch. The groups would keep all of
//! those, and each spilled batch would be charged for them.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Projection, cast};

use crate::columns::columns_of;
use crate::rewrite::map_columns;

/// Casts the string views that an aggregate collects to plain text, and the arrays back.
pub fn collect_copies(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let input = match &plan {
        LogicalPlan::Aggregate(groups) if !groups.group_expr.is_empty() => {
            Arc::clone(groups.input.schema())
        }
        _ => return Ok(Transformed::no(plan)),
    };
    let original = Arc::clone(plan.schema());
    let copied = map_columns(plan, &mut |expr| {
        expr.transform_down(|mut part| {
            if let Expr::AggregateFunction(call) = &mut part
                && call.func.name() == "array_agg"
                && !call.params.distinct
                && let [text] = &mut call.params.args[..]
                && text.get_type(&input)? == DataType::Utf8View
            {
                *text = cast(std::mem::take(text), DataType::LargeUtf8);
                return Ok(Transformed::yes(part));
            }
            Ok(Transformed::no(part))
        })
    })?;
    if !copied.transformed {
        return Ok(copied);
    }

    let groups = copied.data.recompute_schema()?;
    let mut columns = Vec::new();
    for (column, (qualifier, field)) in columns_of(&groups).into_iter().zip(original.iter()) {
        let restored = column.cast_to(field.data_type(), groups.schema())?;
        columns.push(restored.alias_qualified(qualifier.cloned(), field.name()));
    }
    let projection = Projection::try_new(columns, Arc::new(groups))?;
    Ok(Transformed::yes(LogicalPlan::Projection(projection)))
}
