//! `tarn scheduler` and `tarn executor`

use tarn_cluster::{Listen, Reach};
use tarn_engine::EngineBuilder;

use crate::report::to_stderr;
use crate::stop::{EarlyExit, signal};

#[derive(clap::Args)]
pub struct SchedulerCommand {
    /// Where to listen; port 0 is any that is free
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:50050")]
    listen: String,
    #[command(flatten)]
    network: Network,
}

#[derive(clap::Args)]
pub struct ExecutorCommand {
    /// The scheduler to work for
    #[arg(long, value_name = "URL", default_value = "http://127.0.0.1:50050")]
    scheduler: String,
    /// Where to listen: on this port and the next, or with port 0 on any two
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:0")]
    listen: String,
    /// The host by which other machines reach this one [default: that of --listen]
    #[arg(long, value_name = "HOST")]
    advertise: Option<String>,
    #[command(flatten)]
    network: Network,
}

#[derive(clap::Args)]
struct Network {
    /// Allow an address other than loopback. Whoever can read its traffic can run any code as this user
    #[arg(long)]
    trusted_network: bool,
}

impl Network {
    fn reach(&self) -> Reach {
        if self.trusted_network {
            Reach::TrustedNetwork
        } else {
            Reach::Loopback
        }
    }
}

impl SchedulerCommand {
    /// Runs a scheduler until SIGTERM or Ctrl-C.
    pub async fn run(&self) -> Result<(), EarlyExit> {
        let scheduler =
            tarn_cluster::Scheduler::bind(Listen::on(&self.listen, self.network.reach()).await?)?;
        let stop = signal()?;
        to_stderr(&format!(
            "The scheduler is listening on {}",
            scheduler.url()?
        ));
        tokio::select! {
            ended = scheduler.run() => Ok(ended?),
            () = stop => Ok(()),
        }
    }
}

impl ExecutorCommand {
    /// Runs an executor, with a throwaway warehouse, until SIGTERM or Ctrl-C.
    pub async fn run(&self, engine: EngineBuilder) -> Result<(), EarlyExit> {
        let listen = Listen::on(&self.listen, self.network.reach()).await?;
        let executor = tarn_cluster::Executor {
            scheduler: self.scheduler.clone(),
            listen,
            advertise: self.advertise.clone(),
        };
        let joined = || to_stderr(&format!("The executor has joined {}", self.scheduler));
        Ok(executor
            .run(engine.temporary().open().await?, joined)
            .await?)
    }
}
