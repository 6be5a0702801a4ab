//! Submits a job, waits for it and fetches its rows. If the cluster fails, it runs the job again.

use std::collections::HashSet;
use std::sync::Arc;

use ballista_core::serde::protobuf::execute_query_params::Query;
use ballista_core::serde::protobuf::job_status::Status;
use ballista_core::serde::protobuf::scheduler_grpc_client::SchedulerGrpcClient;
use ballista_core::serde::protobuf::{ExecuteQueryParams, GetJobStatusResult, PartitionLocation};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::SpillManager;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder, SpillMetrics};
use datafusion::physical_plan::spill::get_record_batch_memory_size;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use tarn_common::limits::memory_limit;
use tarn_common::{Error, ErrorKind, Result};
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Streaming};

use crate::connections::Connections;
use crate::failure::{cluster_fault, unpacked};
use crate::network::{HEARTBEAT, MAX_MESSAGE, SILENCE, SchedulerUrl};
use crate::secret::{Pass, Purpose};

/// How often a job is run before a fault of the cluster becomes the statement's error. One dead
/// executor can spoil two runs: that in which it dies, and that in which the scheduler notices.
const ATTEMPTS: usize = 5;
/// How many partitions are fetched at once.
const FETCHES: usize = 4;

/// The caller's connection to a scheduler.
pub struct Client {
    url: SchedulerUrl,
    scheduler: SchedulerGrpcClient<Channel>,
}

/// Why one attempt to run a job failed.
enum AttemptError {
    /// Another run would end the same way.
    Final(Error),
    /// The cluster is at fault, so another attempt may succeed.
    OfCluster(Error),
}

impl<E: Into<Error>> From<E> for AttemptError {
    fn from(error: E) -> Self {
        Self::Final(error.into())
    }
}

/// Classifies a failure that Ballista reports. It is final if a step packed an error into it.
fn classify(report: &str) -> AttemptError {
    unpacked(report).map_or_else(
        || AttemptError::OfCluster(Error::of_kind(ErrorKind::Storage, report)),
        AttemptError::Final,
    )
}

impl Client {
    pub async fn connect(url: &SchedulerUrl) -> Result<Self> {
        let endpoint = Endpoint::new(url.to_string()).map_err(cluster_fault)?;
        let endpoint = endpoint.user_agent(Pass::to(Purpose::Schedule)?.as_str());
        let channel = endpoint
            .map_err(cluster_fault)?
            .connect_timeout(SILENCE)
            .http2_keep_alive_interval(SILENCE)
            .connect()
            .await;
        let channel = channel.map_err(|error| {
            cluster_fault(error)
                .within(format_args!("cannot reach the scheduler at {url}"))
                .with_help(["`tarn scheduler` starts one"])
        })?;
        let scheduler = SchedulerGrpcClient::new(channel).max_decoding_message_size(MAX_MESSAGE);
        Ok(Self {
            url: url.clone(),
            scheduler,
        })
    }

    /// Runs `job` and returns its rows. All are fetched before the first is passed on, so that they
    /// come from a single attempt.
    pub async fn run(
        mut self,
        job: Vec<u8>,
        schema: &SchemaRef,
        context: &TaskContext,
        metrics: &ExecutionPlanMetricsSet,
    ) -> Result<SendableRecordBatchStream> {
        let count = |name: &'static str| MetricBuilder::new(metrics).global_counter(name);
        let attempts = count("attempts");
        loop {
            attempts.add(1);
            let attempt = async {
                // The job and its rows last as long as these updates are open.
                let mut updates = self.submit(job.clone()).await?;
                let partitions = result_of(&mut updates).await?;

                // Count the executors that hold a part of the result, for the metrics.
                let executors: HashSet<_> = partitions
                    .iter()
                    .flat_map(|location| &location.executor_meta)
                    .map(|executor| &executor.id)
                    .collect();
                let executors = executors.len();

                // Fetch the whole result.
                let connections = Connections::default();
                let batches = stream::iter(partitions)
                    .map(|location| Box::pin(fetch(location, &connections)))
                    .flatten_unordered(FETCHES);
                let rows = buffer_all(batches, schema, context, metrics).await?;
                count("executors").add(executors);
                Ok(rows)
            };
            match attempt.await {
                Ok(rows) => return Ok(rows),
                Err(AttemptError::OfCluster(_)) if attempts.value() < ATTEMPTS => {
                    tokio::time::sleep(HEARTBEAT / 2).await
                }
                Err(AttemptError::OfCluster(error)) => {
                    return Err(error.within(format_args!("the cluster at {}", self.url)));
                }
                Err(AttemptError::Final(error)) => return Err(error),
            }
        }
    }

    /// Starts `job`, and returns the stream of its status updates.
    async fn submit(
        &mut self,
        job: Vec<u8>,
    ) -> Result<Streaming<GetJobStatusResult>, AttemptError> {
        let request = ExecuteQueryParams {
            query: Some(Query::PhysicalPlan(job)),
            ..ExecuteQueryParams::default()
        };
        Ok(self
            .scheduler
            .execute_query_push(request)
            .await
            .map_err(|status| match status.code() {
                Code::Unauthenticated => Error::of_kind(ErrorKind::Denied, status.message()).into(),
                _ => classify(status.message()),
            })?
            .into_inner())
    }
}

/// Where the partitions of a job's result are, once it has ended.
async fn result_of(
    updates: &mut Streaming<GetJobStatusResult>,
) -> Result<Vec<PartitionLocation>, AttemptError> {
    while let Some(update) = updates
        .message()
        .await
        .map_err(|status| classify(status.message()))?
    {
        match update.status.and_then(|job| job.status) {
            Some(Status::Successful(job)) => return Ok(job.partition_location),
            Some(Status::Failed(job)) => return Err(classify(&job.error)),
            _ => {}
        }
    }
    Err(classify("the scheduler dropped the job"))
}

/// Streams one partition of a job's result from the executor that holds it.
fn fetch(
    partition: PartitionLocation,
    connections: &Connections,
) -> impl Stream<Item = Result<RecordBatch, AttemptError>> {
    let open = async move {
        let layout = partition.layout();
        let (Some(executor), Some(id)) = (partition.executor_meta, partition.partition_id) else {
            return Err(classify("the scheduler does not know where the result is"));
        };
        let lost = |error: String| {
            classify(&format!(
                "cannot fetch the result from an executor: {error}"
            ))
        };
        let mut client = connections
            .to(&executor.host, executor.port as u16)
            .await
            .map_err(|error| lost(error.to_string()))?;
        let batches = client
            .fetch_partition(&executor.id, &id.into(), partition.file_id, layout, false)
            .await;
        Ok(batches
            .map_err(|error| lost(error.to_string()))?
            .map_err(move |error| lost(error.to_string())))
    };
    stream::once(open).try_flatten()
}

/// Reads all of `batches`, and returns a stream that replays them. They are held in up to a quarter
/// of the memory limit, and spilled to disk past that.
async fn buffer_all(
    batches: impl Stream<Item = Result<RecordBatch, AttemptError>>,
    schema: &SchemaRef,
    context: &TaskContext,
    metrics: &ExecutionPlanMetricsSet,
) -> Result<SendableRecordBatchStream, AttemptError> {
    let memory = MemoryConsumer::new("rows from the cluster").register(context.memory_pool());
    let room = memory_limit(context) / 4;
    let disk = SpillManager::new(
        context.runtime_env(),
        SpillMetrics::new(metrics, 0),
        Arc::clone(schema),
    );

    // Whenever the batches in memory outgrow their room, spill them all to a new file.
    let mut batches = std::pin::pin!(batches);
    let mut held = Vec::new();
    let mut files = Vec::new();
    while let Some(batch) = batches.try_next().await? {
        let bytes = get_record_batch_memory_size(&batch);
        held.push(batch);
        if memory.size() + bytes > room || memory.try_grow(bytes).is_err() {
            files.extend(disk.spill_record_batch_and_finish(
                &std::mem::take(&mut held),
                "rows from the cluster",
            )?);
            memory.free();
        }
    }

    // The closure owns the reservation, so that the memory stays counted as long as the stream.
    let held = stream::iter(held).map(move |batch| {
        let _counted = &memory;
        Ok(batch)
    });
    let spilled = stream::iter(files)
        .map(move |file| disk.read_spill_as_stream(file, None))
        .try_flatten();
    Ok(Box::pin(RecordBatchStreamAdapter::new(
        Arc::clone(schema),
        held.chain(spilled),
    )))
}
