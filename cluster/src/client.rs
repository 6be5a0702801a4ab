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
use tonic::Streaming;
use tonic::transport::{Channel, Endpoint};

use crate::connections::Connections;
use crate::failure::{trouble, unpacked};
use crate::network::{HEARTBEAT, MAX_MESSAGE, SILENCE, SchedulerUrl};

/// How often a job is run before a fault of the cluster becomes the statement's error. One dead
/// executor can spoil two runs: that in which it dies, and that in which the scheduler notices.
const ATTEMPTS: usize = 5;
/// How many partitions are fetched at once.
const FETCHES: usize = 4;

pub struct Client {
    url: SchedulerUrl,
    scheduler: SchedulerGrpcClient<Channel>,
}

enum Failure {
    /// Another run would end the same way.
    Final(Error),
    OfCluster(Error),
}

impl<E: Into<Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::Final(error.into())
    }
}

fn failed(report: &str) -> Failure {
    unpacked(report).map_or_else(
        || Failure::OfCluster(Error::of_kind(ErrorKind::Storage, report)),
        Failure::Final,
    )
}

impl Client {
    pub async fn connect(url: &SchedulerUrl) -> Result<Self> {
        let endpoint = Endpoint::new(url.to_string()).map_err(trouble)?;
        let channel = endpoint
            .connect_timeout(SILENCE)
            .http2_keep_alive_interval(SILENCE)
            .connect()
            .await;
        let channel = channel.map_err(|error| {
            trouble(error)
                .within(format_args!("cannot reach the scheduler at {url}"))
                .with_help(["`tarn scheduler` starts one"])
        })?;
        let scheduler = SchedulerGrpcClient::new(channel).max_decoding_message_size(MAX_MESSAGE);
        Ok(Self {
            url: url.clone(),
            scheduler,
        })
    }

    /// The rows of `job`. All are fetched before the first is passed on, so they come from one run.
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
                let executors: HashSet<_> = partitions
                    .iter()
                    .flat_map(|own| &own.executor_meta)
                    .map(|own| &own.id)
                    .collect();
                let executors = executors.len();
                let connections = Connections::default();
                let batches = stream::iter(partitions)
                    .map(|own| Box::pin(fetch(own, &connections)))
                    .flatten_unordered(FETCHES);
                let rows = kept(batches, schema, context, metrics).await?;
                count("executors").add(executors);
                Ok(rows)
            };
            match attempt.await {
                Ok(rows) => return Ok(rows),
                Err(Failure::OfCluster(_)) if attempts.value() < ATTEMPTS => {
                    tokio::time::sleep(HEARTBEAT / 2).await
                }
                Err(Failure::OfCluster(error)) => {
                    return Err(error.within(format_args!("the cluster at {}", self.url)));
                }
                Err(Failure::Final(error)) => return Err(error),
            }
        }
    }

    async fn submit(&mut self, job: Vec<u8>) -> Result<Streaming<GetJobStatusResult>, Failure> {
        let request = ExecuteQueryParams {
            query: Some(Query::PhysicalPlan(job)),
            ..ExecuteQueryParams::default()
        };
        Ok(self
            .scheduler
            .execute_query_push(request)
            .await
            .map_err(|status| failed(status.message()))?
            .into_inner())
    }
}

/// Where the partitions of a job's result are, once it has ended.
async fn result_of(
    updates: &mut Streaming<GetJobStatusResult>,
) -> Result<Vec<PartitionLocation>, Failure> {
    while let Some(update) = updates
        .message()
        .await
        .map_err(|status| failed(status.message()))?
    {
        match update.status.and_then(|job| job.status) {
            Some(Status::Successful(job)) => return Ok(job.partition_location),
            Some(Status::Failed(job)) => return Err(failed(&job.error)),
            _ => {}
        }
    }
    Err(failed("the scheduler dropped the job"))
}

fn fetch(
    partition: PartitionLocation,
    connections: &Connections,
) -> impl Stream<Item = Result<RecordBatch, Failure>> {
    let open = async move {
        let layout = partition.layout();
        let (Some(executor), Some(id)) = (partition.executor_meta, partition.partition_id) else {
            return Err(failed("the scheduler does not know where the result is"));
        };
        let lost = |error: String| {
            failed(&format!(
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

/// All of `batches`: in up to a quarter of the memory, and past that on disk.
async fn kept(
    batches: impl Stream<Item = Result<RecordBatch, Failure>>,
    schema: &SchemaRef,
    context: &TaskContext,
    metrics: &ExecutionPlanMetricsSet,
) -> Result<SendableRecordBatchStream, Failure> {
    let memory = MemoryConsumer::new("rows from the cluster").register(context.memory_pool());
    let room = memory_limit(context) / 4;
    let disk = SpillManager::new(
        context.runtime_env(),
        SpillMetrics::new(metrics, 0),
        Arc::clone(schema),
    );
    let (mut batches, mut held, mut files) = (std::pin::pin!(batches), Vec::new(), Vec::new());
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
