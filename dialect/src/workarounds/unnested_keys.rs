//! Columns that are unique before an `unnest`, which DataFusion takes to be unique after it.
//!
//! ```text
//! SELECT DISTINCT k FROM (SELECT k, unnest(xs) FROM (
//! SELECT k, array_agg(x) AS xs FROM (VALUES (1, 1), (1, 2)) AS t(k, x) GROUP BY k))
//! DataFusion: 1; 1
//! Tarn: 1
//! ```
//!
//! Upstream: <https://github.com/apache/datafusion/issues/24787>

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::{LogicalPlan, Projection};

use crate::columns::columns_of;
use crate::helper::Helper;

/// Hides the keys of an `unnest`'s input. The schemas from there up have to be recomputed.
pub fn forget_unnested_keys(mut plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Unnest(unnest) = &mut plan else {
        return Ok(Transformed::no(plan));
    };
    let schema = unnest.input.schema();
    if schema.functional_dependencies().is_empty() {
        return Ok(Transformed::no(plan));
    }
    let dependencies = schema.functional_dependencies().iter();
    let keys = Vec::from_iter(dependencies.flat_map(|dependency| &dependency.source_indices));
    let mut columns = columns_of(&unnest.input);
    for (index, column) in columns.iter_mut().enumerate() {
        if keys.contains(&&index) {
            let (qualifier, field) = schema.qualified_field(index);
            let hidden = Helper::Opaque.call([std::mem::take(column)]);
            *column = hidden.alias_qualified(qualifier.cloned(), field.name());
        }
    }
    let projection = Projection::try_new(columns, Arc::clone(&unnest.input))?;
    unnest.input = Arc::new(LogicalPlan::Projection(projection));
    Ok(Transformed::yes(plan))
}
