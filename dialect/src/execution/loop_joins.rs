//! Keeps a nested loop join from spilling. When DataFusion's runs out of memory, it runs its left input
//! a second time and then loses or repeats rows. Without a disk it fails instead.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::NestedLoopJoinExec;

/// The context of the statement, kept inside a join's for the inputs of that join.
struct WithDisk(Arc<TaskContext>);

/// The context to run `operator` in, given the one that its parent runs in.
pub fn context_for(
    operator: &dyn ExecutionPlan,
    context: Arc<TaskContext>,
) -> Result<Arc<TaskContext>> {
    let outer = context.session_config().get_extension::<WithDisk>();
    let context = outer.map_or(context, |outer| Arc::clone(&outer.0));
    if !operator.is::<NestedLoopJoinExec>() {
        return Ok(context);
    }
    let no_disk = DiskManagerBuilder::default().with_mode(DiskManagerMode::Disabled);
    let runtime = RuntimeEnv {
        disk_manager: Arc::new(no_disk.build()?),
        ..RuntimeEnv::clone(&context.runtime_env())
    };
    let config = context
        .session_config()
        .clone()
        .with_extension(Arc::new(WithDisk(context)));

    // The join itself looks up no functions.
    Ok(Arc::new(TaskContext::new(
        None,
        String::new(),
        config,
        HashMap::new(),
        HashMap::new(),
        HashMap::new(),
        HashMap::new(),
        Arc::new(runtime),
    )))
}
