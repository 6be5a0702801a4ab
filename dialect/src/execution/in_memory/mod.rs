//! Faster ways to run DataFusion's sorts and windows, for rows that fit in memory.
//!
//! The operator stays in the plan. If its rows turn out not to fit, it gets those that were read and
//! the rest, and does the work itself.

mod frames;
mod replay;
mod shift;
mod sort;
mod window;
mod window_calls;

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use tarn_common::settings::Settings;

pub use self::frames::{NULL_PLACE, places};
use self::replay::OperatorRun;

/// Runs one partition of `operator`, or returns `None` if it has no faster way. What is done in
/// memory is counted in `metrics`.
pub fn execute(
    operator: &Arc<dyn ExecutionPlan>,
    partition: usize,
    context: &Arc<TaskContext>,
    metrics: &ExecutionPlanMetricsSet,
) -> Result<Option<SendableRecordBatchStream>> {
    if !Settings::of(context.session_config().options()).optimize {
        return Ok(None);
    }
    let start = || OperatorRun::start(operator, partition, context, metrics);
    // Both ways join batches into one, which a dictionary's keys may be too narrow for.
    let can_join = || {
        !operator
            .schema()
            .flattened_fields()
            .iter()
            .any(|field| matches!(field.data_type(), DataType::Dictionary(..)))
    };
    if let Some(keys) = sort::keys_of(&**operator)?.filter(|_| can_join()) {
        return Ok(Some(sort::sorted(start()?, keys)));
    }
    if let Some(window) = window::Window::of(&**operator).filter(|_| can_join()) {
        return Ok(Some(window.computed(start()?)));
    }
    Ok(None)
}
