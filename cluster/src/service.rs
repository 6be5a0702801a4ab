//! The scheduler's gRPC service. It is Ballista's, except that jobs start through `running`.

use std::sync::Arc;

use async_trait::async_trait;
use ballista_core::extension::SessionConfigExt;
use ballista_core::serde::protobuf as proto;
use ballista_core::serde::protobuf::execute_query_params::Query;
use ballista_core::serde::protobuf::scheduler_grpc_server::SchedulerGrpc;
use datafusion::prelude::SessionContext;
use datafusion_proto::bytes::physical_plan_from_bytes_with_extension_codec;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::mpsc;
use tonic::{Request, Response, Status};

use crate::network::ballista_config;
use crate::running::{Ballista, RunningJobs};
use crate::secret::Pass;
use crate::task::TaskCodec;

type Updates = BoxStream<'static, Result<proto::GetJobStatusResult, Status>>;

/// The handler of the scheduler's gRPC requests.
pub struct Service {
    pub ballista: Ballista,
    pub running: Arc<RunningJobs>,
    pub task_pass: Pass,
}

impl Service {
    /// Decodes and starts a job, and returns the stream that reports its end.
    async fn submit(&self, job: proto::ExecuteQueryParams) -> Result<Updates, Status> {
        let Some(Query::PhysicalPlan(plan)) = job.query else {
            return Err(Status::invalid_argument(
                "this scheduler takes only Tarn's jobs",
            ));
        };

        // Ballista sends a job's settings with each of its tasks.
        let config = ballista_config().with_ballista_job_name(self.task_pass.as_str());
        let session = Arc::new(SessionContext::new_with_config(config));
        let plan = physical_plan_from_bytes_with_extension_codec(
            &plan,
            &session.task_ctx(),
            &TaskCodec::new(None),
        );
        let plan = plan.map_err(|error| Status::invalid_argument(error.to_string()))?;
        let (caller, mut updates) = mpsc::unbounded_channel();
        Arc::clone(&self.running)
            .start(plan, session, caller)
            .await?;
        let updates = stream::poll_fn(move |context| updates.poll_recv(context));
        Ok(updates
            .map_ok(|status| proto::GetJobStatusResult {
                status: Some(status),
                flight_proxy: None,
            })
            .boxed())
    }
}

/// Implements the service, and forwards the listed methods to Ballista unchanged.
macro_rules! passing_on {
    ($($method:ident($request:ident) -> $response:ident;)*) => {
        #[async_trait]
        impl SchedulerGrpc for Service {
            type ExecuteQueryPushStream = Updates;

            async fn execute_query_push(
                &self,
                request: Request<proto::ExecuteQueryParams>,
            ) -> Result<Response<Self::ExecuteQueryPushStream>, Status> {
                self.submit(request.into_inner()).await.map(Response::new)
            }

            // These return Ballista's own future. An `async fn` would wrap it in another, and rustc
            // takes seconds to prove each of those `Send`.
            $(fn $method<'service: 'future, 'future>(
                &'service self,
                request: Request<proto::$request>,
            ) -> BoxFuture<'future, Result<Response<proto::$response>, Status>> {
                SchedulerGrpc::$method(&self.ballista, request)
            })*
        }
    };
}

passing_on! {
    poll_work(PollWorkParams) -> PollWorkResult;
    register_executor(RegisterExecutorParams) -> RegisterExecutorResult;
    heart_beat_from_executor(HeartBeatParams) -> HeartBeatResult;
    update_task_status(UpdateTaskStatusParams) -> UpdateTaskStatusResult;
    create_update_session(CreateUpdateSessionParams) -> CreateUpdateSessionResult;
    remove_session(RemoveSessionParams) -> RemoveSessionResult;
    execute_query(ExecuteQueryParams) -> ExecuteQueryResult;
    get_job_status(GetJobStatusParams) -> GetJobStatusResult;
    get_job_metrics(GetJobMetricsParams) -> GetJobMetricsResult;
    executor_stopped(ExecutorStoppedParams) -> ExecutorStoppedResult;
    cancel_job(CancelJobParams) -> CancelJobResult;
    clean_job_data(CleanJobDataParams) -> CleanJobDataResult;
}
