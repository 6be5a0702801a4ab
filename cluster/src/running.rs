//! The scheduler's jobs. Each lasts as long as its caller's connection, and fails with any
//! executor.
//!
//! Ballista 55 would retry a job that loses an executor. But it keeps the output of tasks that it
//! then runs again, so rows come twice, and it never frees their threads. So the job is cancelled
//! before Ballista hears of the loss, and its caller starts it anew.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use ballista_core::JobId;
use ballista_core::error::BallistaError;
use ballista_core::serde::protobuf::scheduler_grpc_server::SchedulerGrpc;
use ballista_core::serde::protobuf::{
    CleanJobDataParams, ExecutorHeartbeat, JobStatus, job_status,
};
use ballista_core::serde::scheduler::{ExecutorData, ExecutorMetadata};
use ballista_scheduler::cluster::{BoundTask, ClusterState, ClusterStateEventStream, ExecutorSlot};
use ballista_scheduler::config::TaskDistributionPolicy;
use ballista_scheduler::scheduler_server::SchedulerServer;
use ballista_scheduler::state::task_manager::JobInfoCache;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::SessionContext;
use datafusion_proto::protobuf::{LogicalPlanNode, PhysicalPlanNode};
use tokio::sync::{Mutex, mpsc};
use tonic::{Request, Status};

type Result<T, E = BallistaError> = std::result::Result<T, E>;

/// Ballista's scheduler.
pub type Ballista = SchedulerServer<LogicalPlanNode, PhysicalPlanNode>;

/// The channel that tells a job's caller how the job ended. It closes when the caller disconnects.
pub type StatusSender = mpsc::UnboundedSender<Result<JobStatus, Status>>;

/// Wraps Ballista's list of executors, to cancel the running jobs when an executor is lost.
pub struct RunningJobs {
    executors: Arc<dyn ClusterState>,
    /// The scheduler. It is set late, because it is built from this list.
    pub ballista: OnceLock<Ballista>,
    jobs: Mutex<HashMap<JobId, StatusSender>>,
}

impl RunningJobs {
    pub fn new(executors: Arc<dyn ClusterState>) -> Self {
        Self {
            executors,
            ballista: OnceLock::new(),
            jobs: Mutex::default(),
        }
    }

    /// Submits a job, and follows it in the background. Fails at once if there is no executor.
    pub async fn start(
        self: Arc<Self>,
        plan: Arc<dyn ExecutionPlan>,
        session: Arc<SessionContext>,
        caller: StatusSender,
    ) -> Result<(), Status> {
        let mut jobs = self.jobs.lock().await;
        let ballista = match self.ballista.get() {
            Some(ballista) if !self.executor_heartbeats().is_empty() => ballista.clone(),
            _ => return Err(Status::unavailable("it has no executor")),
        };
        let (subscriber, updates) = mpsc::channel(16);
        let job = ballista
            .submit_physical_plan("", session, plan, Some(subscriber))
            .await;
        let job = job.map_err(|error| Status::internal(error.to_string()))?;
        jobs.insert(job.clone(), caller.clone());
        tokio::spawn(Arc::clone(&self).follow(ballista, job, updates, caller));
        Ok(())
    }

    /// Reports the job's end to its caller, and deletes its data when the caller disconnects.
    async fn follow(
        self: Arc<Self>,
        ballista: Ballista,
        job: JobId,
        mut updates: mpsc::Receiver<JobStatus>,
        caller: StatusSender,
    ) {
        let end = async {
            while let Some(update) = updates.recv().await {
                if matches!(
                    update.status,
                    Some(job_status::Status::Successful(_) | job_status::Status::Failed(_))
                ) {
                    return Ok(update);
                }
            }
            Err(Status::internal("the scheduler dropped the job"))
        };

        // Cancel the job if the caller disconnects first. A job that is still being planned misses
        // the cancellation, so repeat it until the job ends.
        let cancel = async {
            caller.closed().await;
            loop {
                if let Err(error) = ballista.cancel_job(job.clone()).await {
                    tracing::warn!(%error, "could not cancel a job");
                }
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
        };
        let end = tokio::select! { end = end => end, never = cancel => never };
        self.jobs.lock().await.remove(&job);
        // This fails only if the caller has disconnected.
        let _ = caller.send(end);

        // The caller stays connected until it has fetched the rows.
        caller.closed().await;
        let request = Request::new(CleanJobDataParams {
            job_id: job.into(),
            ..Default::default()
        });
        if let Err(error) = ballista.clean_job_data(request).await {
            tracing::warn!(%error, "could not delete the data of a job");
        }
    }
}

#[async_trait]
impl ClusterState for RunningJobs {
    async fn remove_executor(&self, executor: &str) -> Result<()> {
        // The lock is held to the end, so that no new job is given the executor.
        let jobs = self.jobs.lock().await;
        if let Some(ballista) = self.ballista.get()
            && self.get_executor_heartbeat(executor).is_some()
        {
            for (job, caller) in jobs.iter() {
                let _ = caller.send(Err(Status::aborted("it has lost an executor")));
                ballista.cancel_job(job.clone()).await?;
            }
        }
        self.executors.remove_executor(executor).await
    }

    async fn bind_schedulable_tasks(
        &self,
        distribution: TaskDistributionPolicy,
        jobs: Arc<HashMap<JobId, JobInfoCache>>,
        executors: Option<HashSet<String>>,
    ) -> Result<Vec<BoundTask>> {
        self.executors
            .bind_schedulable_tasks(distribution, jobs, executors)
            .await
    }

    async fn unbind_tasks(&self, slots: Vec<ExecutorSlot>) -> Result<()> {
        self.executors.unbind_tasks(slots).await
    }

    async fn register_executor(
        &self,
        executor: ExecutorMetadata,
        threads: ExecutorData,
    ) -> Result<()> {
        self.executors.register_executor(executor, threads).await
    }

    async fn save_executor_metadata(&self, executor: ExecutorMetadata) -> Result<()> {
        self.executors.save_executor_metadata(executor).await
    }

    async fn get_executor_metadata(&self, executor: &str) -> Result<ExecutorMetadata> {
        self.executors.get_executor_metadata(executor).await
    }

    async fn registered_executor_metadata(&self) -> Vec<ExecutorMetadata> {
        self.executors.registered_executor_metadata().await
    }

    async fn save_executor_heartbeat(&self, heartbeat: ExecutorHeartbeat) -> Result<()> {
        self.executors.save_executor_heartbeat(heartbeat).await
    }

    fn executor_heartbeats(&self) -> HashMap<String, ExecutorHeartbeat> {
        self.executors.executor_heartbeats()
    }

    fn get_executor_heartbeat(&self, executor: &str) -> Option<ExecutorHeartbeat> {
        self.executors.get_executor_heartbeat(executor)
    }

    async fn cluster_state_events(&self) -> Result<ClusterStateEventStream> {
        self.executors.cluster_state_events().await
    }
}
