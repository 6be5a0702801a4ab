//! Ballista's scheduler, with Tarn's codec. It reads no data and runs no step.

use std::sync::Arc;

use ballista_core::serde::protobuf::scheduler_grpc_server::SchedulerGrpcServer;
use ballista_scheduler::cluster::BallistaCluster;
use ballista_scheduler::config::{SchedulerConfig, TaskDistributionPolicy};
use ballista_scheduler::scheduler_process::create_scheduler;
use tarn_common::Result;
use tokio::net::TcpListener;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;

use crate::Listen;
use crate::failure::cluster_fault;
use crate::network::{MAX_MESSAGE, SILENCE, ballista_config};
use crate::running::RunningJobs;
use crate::secret::{Pass, Purpose};
use crate::service::Service;
use crate::task::TaskCodec;

/// The node that callers send jobs to, and that executors join.
#[derive(Debug)]
pub struct Scheduler(TcpListener);

impl Scheduler {
    /// Binds the address. Connections wait until [`Self::run`].
    pub fn bind(listen: Listen) -> Result<Self> {
        // Report a secret that cannot be used before the node says that it listens.
        Pass::to(Purpose::Schedule)?;
        let listener = listen.bind()?;
        listener.set_nonblocking(true)?;
        Ok(Self(TcpListener::from_std(listener)?))
    }

    /// The URL that callers and executors connect to.
    pub fn url(&self) -> Result<String> {
        Ok(format!("http://{}", self.0.local_addr()?))
    }

    /// Schedules jobs until it is dropped.
    pub async fn run(self) -> Result<()> {
        let address = self.0.local_addr()?;
        let config = SchedulerConfig {
            external_host: address.ip().to_string(),
            bind_port: address.port(),
            task_distribution: TaskDistributionPolicy::RoundRobin,
            // No timer: a job's rows are deleted when its caller disconnects, however long it takes
            // to fetch them.
            finished_job_data_clean_up_interval_seconds: 0,
            finished_job_state_clean_up_interval_seconds: 60,
            grpc_server_max_decoding_message_size: MAX_MESSAGE as u32,
            grpc_server_max_encoding_message_size: MAX_MESSAGE as u32,
            grpc_client_max_message_size: MAX_MESSAGE as u32,
            executor_timeout_seconds: SILENCE.as_secs(),
            no_executors_grace_period_seconds: SILENCE.as_secs(),
            expire_dead_executor_interval_seconds: 1,
            override_config_producer: Some(Arc::new(ballista_config)),
            override_physical_codec: Some(Arc::new(TaskCodec::new(None))),
            ..SchedulerConfig::default()
        };

        // Wrap Ballista's list of executors, so that losing one cancels the running jobs.
        let cluster = BallistaCluster::new_from_config(&config)
            .await
            .map_err(cluster_fault)?;
        let running = Arc::new(RunningJobs::new(cluster.cluster_state()));
        let cluster = BallistaCluster::new(Arc::clone(&running) as _, cluster.job_state());
        let ballista = create_scheduler(cluster, Arc::new(config))
            .await
            .map_err(cluster_fault)?;
        running.ballista.get_or_init(|| ballista.clone());
        let service = SchedulerGrpcServer::new(Service {
            ballista,
            running,
            task_pass: Pass::to(Purpose::RunTask)?,
        })
        .max_decoding_message_size(MAX_MESSAGE)
        .max_encoding_message_size(MAX_MESSAGE);
        let service = InterceptedService::new(service, Pass::to(Purpose::Schedule)?.interceptor());

        // Serve only HTTP/2. Ballista's own server also takes HTTP/1, by which a web page could
        // reach a node on loopback.
        let connections = TcpIncoming::from(self.0)
            .with_nodelay(Some(true))
            .with_keepalive(Some(SILENCE));
        Server::builder()
            .serve_with_incoming(service, connections)
            .await
            .map_err(cluster_fault)
    }
}
