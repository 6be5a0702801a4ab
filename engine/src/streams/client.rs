//! The Kafka client's settings and errors.

use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;
use tarn_common::{Error, ErrorKind, Result};

use crate::warehouse::{Stream, from_environment};

/// What the stream's options may override. The stock values stall a backlog and a reconnection for
/// seconds.
const DEFAULTS: [(&str, &str); 6] = [
    ("client.id", "tarn"),
    ("fetch.wait.max.ms", "100"),
    ("fetch.queue.backoff.ms", "10"),
    ("fetch.error.backoff.ms", "100"),
    ("reconnect.backoff.max.ms", "1000"),
    // The OpenSSL that is built in does not know where this system keeps its certificates.
    ("ssl.ca.location", "probe"),
];

const FIXED: [(&str, &str); 3] = [
    ("auto.offset.reset", "error"),
    ("enable.auto.commit", "false"),
    ("isolation.level", "read_committed"),
];

pub fn failed(error: KafkaError) -> Error {
    match error {
        // Its text would repeat the value, which may be a secret.
        KafkaError::ClientConfig(_, why, key, value) if value.len() > 3 => Error::new(format!(
            "option '{key}': {}",
            why.trim().replace(&value, "...")
        )),
        KafkaError::ClientConfig(_, why, key, _) => {
            Error::new(format!("option '{key}': {}", why.trim()))
        }
        other => Error::of_kind(ErrorKind::Storage, format!("Kafka: {other}")),
    }
}

/// The client's settings, if it accepts them. Nothing is connected to.
pub fn settings(stream: &Stream) -> Result<ClientConfig> {
    let mut config = ClientConfig::new();
    DEFAULTS
        .into_iter()
        .fold(&mut config, |config, (key, value)| config.set(key, value))
        .set("group.id", format!("tarn-{}", stream.uid));
    for (key, value) in &stream.options {
        config.set(key, from_environment(value)?);
    }
    FIXED
        .into_iter()
        .fold(&mut config, |config, (key, value)| config.set(key, value));
    config
        .create_native_config()
        .map_err(failed)
        .map(|_| config)
}

/// Refuses options that the client does not accept.
pub fn check_settings(stream: &Stream) -> Result<()> {
    settings(stream).map(drop)
}
