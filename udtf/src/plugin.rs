//! Tarn's planner and operators in a DataFusion session.

use std::sync::Arc;

use datafusion::execution::SessionStateBuilder;
use tarn_dialect::Planners;

use crate::function::CallPlanner;

/// Prepares a session for Tarn's SQL and table functions. Call it after `with_default_features`.
///
/// A session has one query planner, which this sets; `planners` are for your own extension nodes.
pub fn install(builder: SessionStateBuilder, mut planners: Planners) -> SessionStateBuilder {
    planners.push(Arc::new(CallPlanner));
    tarn_dialect::install(builder, planners)
}
