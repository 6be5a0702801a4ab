//! Reading a topic. Partitions are assigned and offsets chosen here, never by a consumer group.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{ClientConfig, Message as _, Offset, TopicPartitionList};
use tarn_common::threads::locked;
use tarn_common::{Error, ErrorKind, Result};

use super::decode::{Decoder, Message};
use super::position::{Mark, Position};
use super::{Feed, LOST, MESSAGES, REJECTS, Stream};
use crate::stores::from_environment;

/// Reading pauses while this much waits for its commit.
const MAX_WAITING_BYTES: usize = 128 << 20;

/// What the stream's options may override. The stock values stall a backlog and a reconnection for seconds.
const DEFAULTS: [(&str, &str); 6] = [
    ("client.id", "tarn"),
    ("fetch.wait.max.ms", "100"),
    ("fetch.queue.backoff.ms", "10"),
    ("fetch.error.backoff.ms", "100"),
    ("reconnect.backoff.max.ms", "1000"),
    // The OpenSSL that is built in does not know where this system keeps its certificates.
    ("ssl.ca.location", "probe"),
];
const FIXED: [(&str, &str); 3] =
    [("auto.offset.reset", "error"), ("enable.auto.commit", "false"), ("isolation.level", "read_committed")];

pub fn failed(error: KafkaError) -> Error {
    match error {
        // Its text would repeat the value, which may be a secret.
        KafkaError::ClientConfig(_, why, key, value) if value.len() > 3 => {
            Error::new(format!("option '{key}': {}", why.trim().replace(&value, "...")))
        }
        KafkaError::ClientConfig(_, why, key, _) => Error::new(format!("option '{key}': {}", why.trim())),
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
    FIXED.into_iter().fold(&mut config, |config, (key, value)| config.set(key, value));
    config.create_native_config().map_err(failed).map(|_| config)
}

/// What the reading thread and the committing task tell each other.
#[derive(Default)]
pub struct Shared {
    /// Partitions to start: each with its position, and how many offsets before that were deleted unread.
    pub starts: Vec<(i32, Position, i64)>,
    /// The next offset of each partition.
    pub reached: BTreeMap<i32, i64>,
    /// Whether the broker has said that the topic is not as it was, so that every position needs a new look.
    pub is_unsettled: bool,
    /// The last trouble in reading that time will not mend.
    pub trouble: Option<String>,
}

pub struct Reader {
    pub stream: Stream,
    pub decoder: Decoder,
    pub feed: Arc<Feed>,
    pub shared: Arc<Mutex<Shared>>,
    /// Messages, rejects and lost offsets so far.
    pub counts: [i64; 3],
}

impl Reader {
    /// Reads until the feed is closed or the topic is unsettled. Blocks.
    pub fn run(mut self) -> Result<()> {
        let consumer: BaseConsumer = settings(&self.stream)?.create().map_err(failed)?;
        let mut positions: BTreeMap<i32, Position> = BTreeMap::new();
        while self.feed.is_open() && !locked(&self.shared).is_unsettled {
            if self.feed.waiting_bytes() > MAX_WAITING_BYTES {
                std::thread::sleep(Duration::from_millis(5));
                continue;
            }
            let (before, starts) = (positions.clone(), std::mem::take(&mut locked(&self.shared).starts));
            self.start(&consumer, starts, &mut positions)?;
            self.poll(&consumer, &mut positions)?;
            let rows = self.decoder.finish()?;
            // Markers of transactions and aborted messages take offsets too.
            for reached in (rows.num_rows() == 0)
                .then(|| consumer.position())
                .transpose()
                .map_err(failed)?
                .iter()
                .flat_map(TopicPartitionList::elements)
            {
                positions
                    .entry(reached.partition())
                    .and_modify(|own| own.next = reached.offset().to_raw().unwrap_or(0).max(own.next));
            }
            if positions != before {
                let moved = positions.iter().filter(|(partition, own)| before.get(partition) != Some(own));
                let counts = [MESSAGES, REJECTS, LOST].map(String::from).into_iter().zip(self.counts);
                self.feed.push(rows, moved.flat_map(|(&partition, own)| own.counters(partition)).chain(counts));
                locked(&self.shared).reached =
                    positions.iter().map(|(&partition, own)| (partition, own.next)).collect();
            }
        }
        Ok(())
    }

    /// Waits a moment for one message, and takes those that are there with it.
    fn poll(&mut self, consumer: &BaseConsumer, positions: &mut BTreeMap<i32, Position>) -> Result<()> {
        use RDKafkaErrorCode as Code;
        let mut wait = Duration::from_millis(50);
        while !self.decoder.is_full()
            && let Some(polled) = consumer.poll(std::mem::take(&mut wait))
        {
            let polled = match polled {
                Ok(polled) => polled,
                Err(error @ KafkaError::MessageConsumptionFatal(_)) => return Err(failed(error)),
                Err(error) => {
                    let mut shared = locked(&self.shared);
                    match error.rdkafka_error_code() {
                        Some(
                            Code::AutoOffsetReset
                            | Code::UnknownTopicOrPartition
                            | Code::UnknownPartition
                            | Code::UnknownTopic,
                        ) => shared.is_unsettled = true,
                        Some(
                            Code::TopicAuthorizationFailed
                            | Code::BadCompression
                            | Code::BadMessage
                            | Code::NotImplemented
                            | Code::MessageSizeTooLarge,
                        ) => {
                            shared.trouble = Some(failed(error).message().into());
                        }
                        // The client reconnects by itself, and the survey reports what lasts.
                        _ => {}
                    }
                    return Ok(());
                }
            };
            let (partition, offset, time) = (polled.partition(), polled.offset(), polled.timestamp().to_millis());
            let message = Message { partition, offset, time, key: polled.key(), value: polled.payload() };
            if let Some(position) = positions.get_mut(&partition)
                && position.advance(partition, Mark::of(&message))?
            {
                self.counts[usize::from(!self.decoder.add(&message, None))] += 1;
            }
        }
        Ok(())
    }

    fn start(
        &mut self,
        consumer: &BaseConsumer,
        starts: Vec<(i32, Position, i64)>,
        positions: &mut BTreeMap<i32, Position>,
    ) -> Result<()> {
        let mut assignment = TopicPartitionList::new();
        for (partition, position, lost) in starts {
            if lost > 0 {
                let offset = position.next - lost;
                let reason =
                    format!("the broker deleted offsets {offset} to {} before they were read", position.next - 1);
                self.decoder.add(&Message { partition, offset, time: None, key: None, value: None }, Some(reason));
                self.counts[2] += lost;
            }
            positions.insert(partition, position);
            assignment
                .add_partition_offset(&self.stream.topic, partition, Offset::Offset(position.resume_at()))
                .map_err(failed)?;
        }
        if assignment.count() > 0 { consumer.incremental_assign(&assignment).map_err(failed) } else { Ok(()) }
    }
}
