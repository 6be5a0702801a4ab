//! Ends a task's steps with the task. When Ballista cancels one, it leaves its writers running.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use ballista_core::JobId;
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

/// In a task's settings. Its sender goes when the task does.
struct Wanted(watch::Receiver<()>);

/// Waits until the task that `context` belongs to has been cancelled.
pub async fn unwanted(context: &TaskContext) {
    match context.session_config().get_extension::<Wanted>() {
        Some(wanted) => drop(wanted.0.clone().changed().await),
        None => std::future::pending().await,
    }
}

/// Ballista's way to run a task, with [`unwanted`].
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
        Ok(Arc::new(Task(self.0.create_query_stage_exec(
            job, stage, task, partitions, plan, folder, config,
        )?)))
    }
}

#[derive(Debug)]
struct Task(Arc<dyn QueryStageExecutor>);

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}

#[async_trait]
impl QueryStageExecutor for Task {
    async fn execute_query_stage(
        &self,
        task: usize,
        context: Arc<TaskContext>,
    ) -> Result<Vec<ShuffleWritePartition>> {
        let (_until_dropped, wanted) = watch::channel(());
        let config = context
            .session_config()
            .clone()
            .with_extension(Arc::new(Wanted(wanted)));
        let context = TaskContext::default()
            .with_session_config(config)
            .with_runtime(context.runtime_env());
        self.0.execute_query_stage(task, Arc::new(context)).await
    }

    fn collect_plan_metrics(&self) -> Vec<MetricsSet> {
        self.0.collect_plan_metrics()
    }
}
