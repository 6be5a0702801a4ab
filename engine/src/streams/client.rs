//! The Kafka client's settings and errors.

use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;
use tarn_common::{Error, ErrorKind, Result};

use crate::warehouse::{StreamDefinition, from_environment};

/// Settings that a stream's options may override. With the client's own defaults, a backlog or a
/// reconnection stalls for seconds.
const DEFAULTS: [(&str, &str); 6] = [
    ("client.id", "tarn"),
    ("fetch.wait.max.ms", "100"),
    ("fetch.queue.backoff.ms", "10"),
    ("fetch.error.backoff.ms", "100"),
    ("reconnect.backoff.max.ms", "1000"),
    // The OpenSSL that is built in does not know where this system keeps its certificates.
    ("ssl.ca.location", "probe"),
];

/// Settings that no option overrides, because keeping each message exactly once depends on them.
const FIXED: [(&str, &str); 3] = [
    ("auto.offset.reset", "error"),
    ("enable.auto.commit", "false"),
    ("isolation.level", "read_committed"),
];

/// Converts an error of the Kafka client.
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

/// Builds the client's settings, and checks that it accepts them, without connecting.
pub fn settings(stream: &StreamDefinition) -> Result<ClientConfig> {
    let mut config = ClientConfig::new();
    for (key, value) in DEFAULTS {
        config.set(key, value);
    }
    config.set("group.id", format!("tarn-{}", stream.uid));
    for (key, value) in &stream.options {
        config.set(key, from_environment(value)?);
    }
    for (key, value) in FIXED {
        config.set(key, value);
    }

    config.create_native_config().map_err(failed)?;
    Ok(config)
}

/// Refuses options that the client does not accept.
pub fn check_settings(stream: &StreamDefinition) -> Result<()> {
    settings(stream).map(drop)
}
