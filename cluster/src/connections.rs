//! One connection to each executor that rows are fetched from. A shuffle has a file for each pair
//! of partitions, and a connection for each of those would use up the ports.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use ballista_core::client::BallistaClient;
use ballista_core::client_pool::{BallistaClientPool, PooledClient};
use ballista_core::error::Result;
use ballista_core::extension::BallistaConfigGrpcEndpoint;
use ballista_core::utils::GrpcClientConfig;
use datafusion::common::DataFusionError;
use tokio::sync::Mutex;

use crate::network::MAX_MESSAGE;
use crate::secret::{Pass, Purpose};

/// How many bytes HTTP/2 may have in flight on one connection.
const CONNECTION_WINDOW: u32 = 64 << 20;
/// How many bytes HTTP/2 may have in flight for one file.
const STREAM_WINDOW: u32 = 16 << 20;
const IO_RETRIES: u8 = 2;
const IO_RETRY_WAIT_MS: u64 = 100;

/// A pool of connections by host and port. One that breaks reconnects at its next use.
#[derive(Default)]
pub struct Connections(Mutex<HashMap<(String, u16), BallistaClient>>);

impl Connections {
    /// The connection to the executor at `host` and `port`, opened at its first use.
    pub async fn to(&self, host: &str, port: u16) -> Result<BallistaClient> {
        let key = (host.to_owned(), port);
        if let Some(client) = self.0.lock().await.get(&key) {
            return Ok(client.clone());
        }

        let pass = Pass::to(Purpose::FetchRows).map_err(DataFusionError::from)?;

        // Connect without holding the lock. If two tasks race, both use the first to be stored.
        let client = BallistaClient::try_new(
            host,
            port,
            MAX_MESSAGE,
            false,
            Some(Arc::new(BallistaConfigGrpcEndpoint::new(pass.sender()))),
            IO_RETRIES,
            IO_RETRY_WAIT_MS,
            CONNECTION_WINDOW,
            STREAM_WINDOW,
        )
        .await?;
        Ok(self.0.lock().await.entry(key).or_insert(client).clone())
    }
}

impl fmt::Debug for Connections {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Connections")
    }
}

#[async_trait]
impl BallistaClientPool for Connections {
    async fn acquire(
        &self,
        host: &str,
        port: u16,
        _: &GrpcClientConfig,
        _: Option<Arc<BallistaConfigGrpcEndpoint>>,
    ) -> Result<PooledClient> {
        Ok(PooledClient::new(
            self.to(host, port).await?,
            Box::new(drop),
        ))
    }

    async fn evict_idle(&self) {
        self.0.lock().await.clear();
    }
}
