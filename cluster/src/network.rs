//! Where nodes listen, and the limits that all ends of a connection share.

use std::fmt;
use std::net::SocketAddr;
use std::time::Duration;

use ballista_core::config::{
    BALLISTA_CLIENT_GRPC_MAX_MESSAGE_SIZE, BALLISTA_CLIENT_IO_RETRY_WAIT_TIME_MS,
};
use ballista_core::utils::default_config_producer;
use datafusion::prelude::SessionConfig;
use tarn_common::{Error, Result};
use url::Url;

/// The largest job, and so the largest message.
pub const MAX_MESSAGE: usize = 1 << 30;

/// How often an executor reports to the scheduler.
pub const HEARTBEAT: Duration = Duration::from_secs(2);
/// How long a node may be silent before it is taken for dead.
pub const SILENCE: Duration = Duration::from_secs(10);

/// Who may connect to a node. It runs code for whoever has the secret, and encrypts nothing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// Programs on this machine. Any other address is refused.
    Loopback,
    /// Whoever can reach the address.
    TrustedNetwork,
}

/// An address that a node may listen on.
#[derive(Debug, Clone, Copy)]
pub struct Listen(pub(crate) SocketAddr);

impl Listen {
    /// Resolves `address` and checks it against `reach`. It is `HOST:PORT`, where port 0 is any
    /// that is free.
    pub async fn on(address: &str, reach: Reach) -> Result<Self> {
        let found = tokio::net::lookup_host(address)
            .await
            .ok()
            .and_then(|mut found| found.next());
        let found = found.ok_or_else(|| {
            Error::new(format!("cannot listen on '{address}'"))
                .with_help(["write HOST:PORT, such as 127.0.0.1:50050"])
        })?;
        if reach == Reach::Loopback && !found.ip().is_loopback() {
            let message =
                format!("{address} is open to other machines, and a node encrypts nothing");
            return Err(Error::new(message)
                .with_help(["if only trusted machines can reach it, add --trusted-network"]));
        }
        Ok(Self(found))
    }

    pub(crate) fn bind(self) -> Result<std::net::TcpListener> {
        std::net::TcpListener::bind(self.0)
            .map_err(|error| Error::from(error).within(format_args!("cannot listen on {}", self.0)))
    }
}

/// Where a scheduler is.
#[derive(Debug, Clone)]
pub struct SchedulerUrl {
    pub host: String,
    pub port: u16,
}

impl SchedulerUrl {
    /// Accepts only `http://HOST:PORT`: no path, query or credentials. The port defaults to 80.
    pub fn parse(text: &str) -> Result<Self> {
        let is_plain = |url: &Url| {
            url.scheme() == "http" && url.as_str() == url.origin().ascii_serialization() + "/"
        };
        let url = Url::parse(text).ok().filter(is_plain);
        let parts = url.and_then(|url| {
            Some(Self {
                host: url.host_str()?.into(),
                port: url.port_or_known_default()?,
            })
        });
        // The text is not repeated, since it may hold a password.
        parts.ok_or_else(|| {
            Error::new("a scheduler's URL is http://HOST:PORT, such as http://127.0.0.1:50050")
        })
    }
}

impl fmt::Display for SchedulerUrl {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "http://{}:{}", self.host, self.port)
    }
}

/// Ballista's settings on every node.
pub fn ballista_config() -> SessionConfig {
    // With the stock wait, each task would try a dead executor for nine seconds.
    default_config_producer()
        .set_usize(BALLISTA_CLIENT_GRPC_MAX_MESSAGE_SIZE, MAX_MESSAGE)
        .set_usize(BALLISTA_CLIENT_IO_RETRY_WAIT_TIME_MS, 200)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scheduler_url_is_only_a_host_and_a_port() {
        let url = SchedulerUrl::parse("http://127.0.0.1:50050/").unwrap();
        assert_eq!(url.to_string(), "http://127.0.0.1:50050");
        for text in [
            "https://localhost:1",
            "http://localhost:1/path",
            "localhost:1",
        ] {
            assert!(SchedulerUrl::parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_refused_url_is_not_quoted() {
        let error = SchedulerUrl::parse("http://ann:hunter2@localhost:1").unwrap_err();
        assert!(!error.message().contains("hunter2"));
    }
}
