//! Stops a task's steps when the task is cancelled, since Ballista leaves its writers running.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use ballista_core::JobId;
use ballista_core::config::BALLISTA_JOB_NAME;
use ballista_core::extension::SessionConfigExt;
use ballista_core::serde::protobuf::ShuffleWritePartition;
use ballista_executor::execution_engine::{
    DefaultExecutionEngine, ExecutionEngine, QueryStageExecutor,
};
use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::prelude::SessionConfig;
use tokio::sync::watch;

use crate::connections::Connections;
use crate::secret::{Pass, Purpose};

/// An extension of a task's settings. Its sender is dropped when the task ends or is cancelled.
struct CancelSignal(watch::Receiver<()>);

/// Waits until the task that `context` belongs to has been cancelled.
pub async fn task_cancelled(context: &TaskContext) {
    match context.session_config().get_extension::<CancelSignal>() {
        Some(signal) => drop(signal.0.clone().changed().await),
        None => std::future::pending().await,
    }
}

/// Ballista's default execution engine, with tasks that support [`task_cancelled`]. It runs only a
/// task that has the scheduler's pass, since Ballista takes tasks from whoever connects.
pub struct Cancellable(DefaultExecutionEngine);

impl Cancellable {
    pub fn new() -> Self {
        Self(DefaultExecutionEngine::with_client_pool(Arc::new(
            Connections::default(),
        )))
    }
}

impl ExecutionEngine for Cancellable {
    fn create_query_stage_exec(
        &self,
        job: JobId,
        stage: usize,
        task: usize,
        partitions: Vec<usize>,
        plan: Arc<dyn ExecutionPlan>,
        folder: &str,
        config: &SessionConfig,
    ) -> Result<Arc<dyn QueryStageExecutor>> {
        let settings = config.ballista_config();
        let given = settings.settings().get(BALLISTA_JOB_NAME);
        Pass::to(Purpose::RunTask)?.check(given.map_or("", String::as_str))?;
        Ok(Arc::new(CancellableTask(self.0.create_query_stage_exec(
            job, stage, task, partitions, plan, folder, config,
        )?)))
    }
}

/// A Ballista task that tells its steps when it is dropped.
#[derive(Debug)]
struct CancellableTask(Arc<dyn QueryStageExecutor>);

impl fmt::Display for CancellableTask {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}

#[async_trait]
impl QueryStageExecutor for CancellableTask {
    async fn execute_query_stage(
        &self,
        task: usize,
        context: Arc<TaskContext>,
    ) -> Result<Vec<ShuffleWritePartition>> {
        // Ballista cancels a task by dropping this future, which closes the channel.
        let (_until_dropped, signal) = watch::channel(());
        let config = context
            .session_config()
            .clone()
            .with_extension(Arc::new(CancelSignal(signal)));
        let context = TaskContext::default()
            .with_session_config(config)
            .with_runtime(context.runtime_env());
        self.0.execute_query_stage(task, Arc::new(context)).await
    }

    fn collect_plan_metrics(&self) -> Vec<MetricsSet> {
        self.0.collect_plan_metrics()
    }
}
