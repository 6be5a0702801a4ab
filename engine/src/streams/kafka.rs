//! Reading a topic. Partitions are assigned and offsets chosen here, never by a consumer group.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{ClientConfig, ClientContext, Message as _, Offset, TopicPartitionList};
use tarn_udtf::{Error, ErrorKind, Result};

use super::decode::{Decoder, Message};
use super::{Feed, LOST, MESSAGES, REJECTS, Stream};
use crate::session::locked;
use crate::stores::from_environment;

/// Reading pauses while this much waits for its commit.
const MAX_WAITING_BYTES: usize = 128 << 20;
const PATIENCE: Duration = Duration::from_secs(2);

/// What the stream's options may override. The stock values stall a backlog and a reconnection for seconds.
const DEFAULTS: [(&str, &str); 5] = [
    ("client.id", "tarn"),
    ("fetch.wait.max.ms", "100"),
    ("fetch.queue.backoff.ms", "10"),
    ("fetch.error.backoff.ms", "100"),
    ("reconnect.backoff.max.ms", "1000"),
];
const FIXED: [(&str, &str); 3] =
    [("auto.offset.reset", "error"), ("enable.auto.commit", "false"), ("isolation.level", "read_committed")];

fn failed(error: KafkaError) -> Error {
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

/// Keeps the last thing that the client complained of, which says more than a call's timeout does.
#[derive(Default)]
struct Complaints(Mutex<Option<String>>);

impl ClientContext for Complaints {
    fn error(&self, error: KafkaError, reason: &str) {
        if error.rdkafka_error_code() != Some(RDKafkaErrorCode::AllBrokersDown) {
            *locked(&self.0) = Some(reason.into());
        }
    }
}

impl ConsumerContext for Complaints {}

/// The first offset that a partition still has, and the first after its committed messages.
pub type Extent = (i64, i64);

/// Asks about a topic, on connections that no fetch is waiting on.
pub struct Surveyor(BaseConsumer<Complaints>, String);

impl Surveyor {
    pub fn new(stream: &Stream) -> Result<Self> {
        Ok(Self(settings(stream)?.create_with_context(Complaints::default()).map_err(failed)?, stream.topic.clone()))
    }

    /// The extent of each partition. Blocks.
    pub fn survey(&self) -> Result<BTreeMap<i32, Extent>> {
        let Self(client, topic) = self;
        let survey = || {
            let metadata = client.fetch_metadata(Some(topic), PATIENCE).map_err(failed)?;
            if let Some(code) = metadata.topics().iter().find_map(|topic| topic.error()) {
                return Err(Error::of_kind(
                    ErrorKind::Storage,
                    format!("topic {topic}: {}", RDKafkaErrorCode::from(code)),
                ));
            }
            let ends = |end: Offset| {
                let mut asked = TopicPartitionList::new();
                let mut partitions = metadata
                    .topics()
                    .iter()
                    .flat_map(|topic| topic.partitions())
                    .filter(|partition| partition.leader() >= 0);
                partitions.try_for_each(|partition| asked.add_partition_offset(topic, partition.id(), end))?;
                let found = client.offsets_for_times(asked, PATIENCE)?;
                let known = found
                    .elements()
                    .into_iter()
                    .filter(|end| end.error().is_ok())
                    .map(|end| (end.partition(), end.offset()));
                Ok(known
                    .filter_map(|(partition, end)| Some((partition, end.to_raw().filter(|end| *end >= 0)?)))
                    .collect::<BTreeMap<_, _>>())
            };
            let (firsts, lasts) = (ends(Offset::Beginning).map_err(failed)?, ends(Offset::End).map_err(failed)?);
            Ok(firsts
                .into_iter()
                .filter_map(|(partition, first)| Some((partition, (first, *lasts.get(&partition)?))))
                .collect())
        };
        let surveyed = survey();
        (0..100).map_while(|_| client.poll(Duration::ZERO)).for_each(drop);
        let complaint = locked(&client.context().0).take();
        surveyed.map_err(|error| {
            complaint.map_or(error, |complaint| Error::of_kind(ErrorKind::Storage, format!("Kafka: {complaint}")))
        })
    }
}

/// What the reading thread and the committing task tell each other.
#[derive(Default)]
pub struct Shared {
    /// Partitions to start: each with its next offset, and how many before it were deleted unread.
    pub moves: Vec<(i32, i64, i64)>,
    /// The next offset of each partition.
    pub positions: BTreeMap<i32, i64>,
    /// Whether the broker has refused an offset.
    pub is_out_of_range: bool,
    /// The last trouble in reading, until a message arrives.
    pub trouble: Option<String>,
}

pub fn offset_counter(partition: i32) -> String {
    format!("tarn.offset.{partition}")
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
    /// Reads until the feed is closed. Blocks.
    pub fn run(mut self) -> Result<()> {
        let consumer: BaseConsumer = settings(&self.stream)?.create().map_err(failed)?;
        let mut positions: BTreeMap<i32, i64> = BTreeMap::new();
        while self.feed.is_open() {
            if self.feed.waiting_bytes() > MAX_WAITING_BYTES {
                std::thread::sleep(Duration::from_millis(5));
                continue;
            }
            let (before, moves) = (positions.clone(), std::mem::take(&mut locked(&self.shared).moves));
            self.assign(&consumer, moves, &mut positions)?;
            let mut wait = Duration::from_millis(50);
            while !self.decoder.is_full()
                && let Some(polled) = consumer.poll(std::mem::take(&mut wait))
            {
                match polled {
                    // After a reconnection the client may repeat itself.
                    Ok(message) if positions.get(&message.partition()).is_none_or(|next| message.offset() < *next) => {}
                    Ok(message) => {
                        let (partition, offset, time) =
                            (message.partition(), message.offset(), message.timestamp().to_millis());
                        let fits = self.decoder.add(
                            &Message { partition, offset, time, key: message.key(), value: message.payload() },
                            None,
                        );
                        self.counts[usize::from(!fits)] += 1;
                        positions.insert(partition, offset + 1);
                    }
                    Err(error) if error.rdkafka_error_code() == Some(RDKafkaErrorCode::AutoOffsetReset) => {
                        locked(&self.shared).is_out_of_range = true
                    }
                    Err(error @ KafkaError::MessageConsumptionFatal(_)) => return Err(failed(error)),
                    Err(error) => {
                        locked(&self.shared).trouble = is_lasting(&error).then(|| failed(error).message().into())
                    }
                }
            }
            let rows = self.decoder.finish()?;
            if rows.num_rows() > 0 {
                locked(&self.shared).trouble = None;
            } else {
                // Markers of transactions and aborted messages take offsets too.
                for reached in consumer.position().map_err(failed)?.elements() {
                    positions
                        .entry(reached.partition())
                        .and_modify(|next| *next = reached.offset().to_raw().unwrap_or(0).max(*next));
                }
            }
            if positions != before {
                let moved = positions.iter().filter(|(partition, next)| before.get(partition) != Some(next));
                let counts = [MESSAGES, REJECTS, LOST].map(String::from).into_iter().zip(self.counts);
                self.feed.push(rows, moved.map(|(&partition, &next)| (offset_counter(partition), next)).chain(counts));
                locked(&self.shared).positions.clone_from(&positions);
            }
        }
        Ok(())
    }

    fn assign(
        &mut self,
        consumer: &BaseConsumer,
        moves: Vec<(i32, i64, i64)>,
        positions: &mut BTreeMap<i32, i64>,
    ) -> Result<()> {
        let mut assignment = TopicPartitionList::new();
        for (partition, offset, lost) in moves {
            if positions.contains_key(&partition) {
                continue;
            }
            if lost > 0 {
                let reason =
                    format!("the broker deleted offsets {} to {} before they were read", offset - lost, offset - 1);
                self.decoder.add(
                    &Message { partition, offset: offset - lost, time: None, key: None, value: None },
                    Some(reason),
                );
                self.counts[2] += lost;
            }
            positions.insert(partition, offset);
            assignment.add_partition_offset(&self.stream.topic, partition, Offset::Offset(offset)).map_err(failed)?;
        }
        if assignment.count() > 0 { consumer.incremental_assign(&assignment).map_err(failed) } else { Ok(()) }
    }
}

/// Whether an error is one that the survey would not show, and that time will not mend.
fn is_lasting(error: &KafkaError) -> bool {
    use RDKafkaErrorCode as Code;
    matches!(
        error.rdkafka_error_code(),
        Some(
            Code::TopicAuthorizationFailed
                | Code::BadCompression
                | Code::BadMessage
                | Code::NotImplemented
                | Code::MessageSizeTooLarge
        )
    )
}
