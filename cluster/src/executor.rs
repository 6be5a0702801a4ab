//! Ballista's executor, with an engine that runs the steps.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use arrow_flight::flight_service_server::FlightServiceServer;
use ballista_core::extension::{EndpointOverrideFn, SessionConfigExt};
use ballista_core::utils::{GrpcClientConfig, create_grpc_client_endpoint, create_grpc_server};
use ballista_executor::ArrowFlightServerProvider;
use ballista_executor::executor_process::{ExecutorProcessConfig, start_executor_process};
use ballista_executor::flight_service::BallistaFlightService;
use tarn_common::{Error, Result};
use tarn_engine::Engine;
use tonic::service::interceptor::InterceptedService;

use crate::Listen;
use crate::cancel::Cancellable;
use crate::failure::cluster_fault;
use crate::network::{HEARTBEAT, MAX_MESSAGE, SchedulerUrl, ballista_config};
use crate::secret::{Pass, Purpose};
use crate::task::TaskCodec;

/// A node that runs the tasks that a scheduler gives it.
#[derive(Debug)]
pub struct Executor {
    /// The URL of the scheduler to join.
    pub scheduler: String,
    /// Where to listen. The executor serves rows on this port and takes tasks on the next. With
    /// port 0, it uses any two free ports.
    pub listen: Listen,
    /// The host by which other nodes reach this one, if not that of `listen`.
    pub advertise: Option<String>,
}

impl Executor {
    /// Runs a task on each of the engine's threads, with its functions and within its memory limit,
    /// until SIGTERM or Ctrl-C. The engine's warehouse is not used. Calls `joined` once the
    /// scheduler has answered.
    pub async fn run(self, engine: Engine, joined: impl FnOnce()) -> Result<()> {
        let scheduler = SchedulerUrl::parse(&self.scheduler)?;
        let address = self.listen.0;
        let host = if address.is_ipv6() {
            format!("[{}]", address.ip())
        } else {
            address.ip().to_string()
        };
        if address.ip().is_unspecified() && self.advertise.is_none() {
            return Err(
                Error::new(format!("the other nodes cannot connect to {host}"))
                    .with_help(["--advertise names the host by which they reach this one"]),
            );
        }

        // Ballista deletes all that is in its folder, so it gets a new one, which other users
        // cannot read.
        let mut folder = tempfile::Builder::new();
        #[cfg(unix)]
        folder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
        let folder = folder.prefix("tarn-shuffle-").tempdir()?;

        let [port, grpc_port] = self.ports()?;
        let state = engine.workplace().state;
        let runtime = Arc::clone(state.runtime_env());
        let config = ExecutorProcessConfig {
            external_host: Some(self.advertise.unwrap_or_else(|| host.clone())),
            bind_host: host,
            port,
            grpc_port,
            scheduler_host: scheduler.host.clone(),
            scheduler_port: scheduler.port,
            vcores: state.config().target_partitions(),
            work_dir: Some(folder.path().display().to_string()),
            grpc_max_decoding_message_size: MAX_MESSAGE as u32,
            grpc_max_encoding_message_size: MAX_MESSAGE as u32,
            executor_heartbeat_interval_seconds: HEARTBEAT.as_secs(),
            // For the rows of jobs whose scheduler died.
            job_data_clean_up_interval_seconds: 3600,
            job_data_ttl_seconds: 24 * 3600,
            // Has Ballista keep the engine's pool, and add none of its own.
            memory_pool_size: Some(0),
            override_runtime_producer: Some(Arc::new(move |_| Ok(Arc::clone(&runtime)))),
            override_execution_engine: Some(Arc::new(Cancellable::new())),
            override_config_producer: Some(Arc::new(ballista_config)),
            override_physical_codec: Some(Arc::new(TaskCodec::new(Some(engine.clone())))),
            override_create_grpc_client_endpoint: Some(only_to(&scheduler)?),
            override_arrow_flight_service: Some(rows_service()?),
            ..ExecutorProcessConfig::default()
        };

        // Call `joined` as soon as Ballista reports that it is ready.
        let health = config.health.clone();
        let announce = async {
            while !health.is_ready() {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            joined();
            std::future::pending().await
        };
        tokio::select! {
            ended = start_executor_process(Arc::new(config)) => {
                ended.map_err(|error| {
                    cluster_fault(error).within(format_args!("cannot work for {scheduler}"))
                })
            }
            never = announce => never,
        }
    }

    /// Two ports that are free at the moment. Ballista binds its ports itself, and does not report
    /// which it got for port 0.
    fn ports(&self) -> Result<[u16; 2]> {
        let address = self.listen.0;
        let first = self.listen.bind()?;
        let next = if address.port() == 0 {
            0
        } else {
            address.port().wrapping_add(1)
        };
        let second = Listen(SocketAddr::new(address.ip(), next)).bind()?;
        Ok([first.local_addr()?.port(), second.local_addr()?.port()])
    }
}

/// Sends every report to `scheduler`, with the pass. Ballista would report on a task to whatever
/// address came with the task.
fn only_to(scheduler: &SchedulerUrl) -> Result<EndpointOverrideFn> {
    let config = GrpcClientConfig::from(&ballista_config().ballista_config());
    let endpoint = create_grpc_client_endpoint(scheduler.to_string(), Some(&config));
    let endpoint = endpoint.map_err(cluster_fault)?;
    let with_pass = Pass::to(Purpose::Schedule)?.sender();
    Ok(Arc::new(move |_| with_pass(endpoint.clone())))
}

/// Ballista's service of a task's rows, for those who have the pass.
fn rows_service() -> Result<Arc<ArrowFlightServerProvider>> {
    let pass = Pass::to(Purpose::FetchRows)?;
    Ok(Arc::new(move |folder, address, mut shutdown, config| {
        let service = FlightServiceServer::new(BallistaFlightService::new(folder))
            .max_decoding_message_size(MAX_MESSAGE)
            .max_encoding_message_size(MAX_MESSAGE);
        let service = InterceptedService::new(service, pass.clone().interceptor());
        tokio::spawn(async move {
            let server = create_grpc_server(&config).add_service(service);
            Ok(server.serve_with_shutdown(address, shutdown.recv()).await?)
        })
    }))
}
