//! Reading a topic. Partitions are assigned and offsets chosen here, never by a consumer group.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{Message as _, Offset, TopicPartitionList};
use tarn_common::Result;
use tarn_common::threads::locked;

use super::client::{failed, settings};
use super::decode::{Decoder, Message};
use super::layout::{LOST, MESSAGES, REJECTS};
use super::position::{Fingerprint, PartitionPosition};
use crate::warehouse::{Feed, StreamDefinition};

/// Reading pauses while this much waits for its commit.
const MAX_WAITING_BYTES: usize = 128 << 20;

/// What the reading thread and the committing task tell each other.
#[derive(Default)]
pub struct ReaderState {
    /// Partitions to start: each with its position, and how many offsets before that were deleted
    /// unread.
    pub starts: Vec<(i32, PartitionPosition, i64)>,
    /// The next offset of each partition.
    pub reached: BTreeMap<i32, i64>,
    /// Whether the broker has reported an offset out of range, or an unknown topic or partition.
    /// Every position must then be checked against the topic again.
    pub is_unsettled: bool,
    /// The last read error of a kind that retrying does not fix.
    pub trouble: Option<String>,
}

/// Reads a topic on a thread of its own, and pushes its messages to the feed as rows.
pub struct TopicReader {
    pub stream: StreamDefinition,
    pub decoder: Decoder,
    pub feed: Arc<Feed>,
    pub shared: Arc<Mutex<ReaderState>>,
    /// Messages, rejects and lost offsets so far.
    pub counts: [i64; 3],
}

impl TopicReader {
    /// Reads until the feed is closed or the topic is unsettled. Blocks.
    pub fn run(mut self) -> Result<()> {
        let consumer: BaseConsumer = settings(&self.stream)?.create().map_err(failed)?;
        let mut positions: BTreeMap<i32, PartitionPosition> = BTreeMap::new();
        while self.feed.is_open() && !locked(&self.shared).is_unsettled {
            if self.feed.waiting_bytes() > MAX_WAITING_BYTES {
                std::thread::sleep(Duration::from_millis(5));
                continue;
            }

            // Take on the partitions that the job has handed over, and read one batch.
            let before = positions.clone();
            let starts = std::mem::take(&mut locked(&self.shared).starts);
            self.start(&consumer, starts, &mut positions)?;
            self.poll(&consumer, &mut positions)?;
            let rows = self.decoder.finish()?;

            // Transaction markers and aborted messages take up offsets, but are never delivered.
            // When no row came, move past them to the consumer's own position.
            if rows.num_rows() == 0 {
                let consumed = consumer.position().map_err(failed)?;
                for reached in consumed.elements() {
                    if let Some(position) = positions.get_mut(&reached.partition()) {
                        let offset = reached.offset().to_raw().unwrap_or(0);
                        position.next = offset.max(position.next);
                    }
                }
            }

            // Push the rows with the counters that must be committed along with them.
            if positions != before {
                let moved = positions
                    .iter()
                    .filter(|(partition, position)| before.get(partition) != Some(position));
                let counts = [MESSAGES, REJECTS, LOST]
                    .map(String::from)
                    .into_iter()
                    .zip(self.counts);
                self.feed.push(
                    rows,
                    moved
                        .flat_map(|(&partition, position)| position.counters(partition))
                        .chain(counts),
                );
                locked(&self.shared).reached = positions
                    .iter()
                    .map(|(&partition, position)| (partition, position.next))
                    .collect();
            }
        }
        Ok(())
    }

    /// Waits briefly for one message, and then decodes those that are ready, up to a full batch.
    fn poll(
        &mut self,
        consumer: &BaseConsumer,
        positions: &mut BTreeMap<i32, PartitionPosition>,
    ) -> Result<()> {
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
            let partition = polled.partition();
            let offset = polled.offset();
            let time = polled.timestamp().to_millis();
            let message = Message {
                partition,
                offset,
                time,
                key: polled.key(),
                value: polled.payload(),
            };
            if let Some(position) = positions.get_mut(&partition)
                && position.advance(partition, Fingerprint::of(&message))?
            {
                // Count it at index 0 if it fits, and at index 1 if it is a reject.
                self.counts[usize::from(!self.decoder.add(&message, None))] += 1;
            }
        }
        Ok(())
    }

    /// Assigns partitions to the consumer. Offsets that the broker deleted before they were read
    /// are recorded as one reject for each partition.
    fn start(
        &mut self,
        consumer: &BaseConsumer,
        starts: Vec<(i32, PartitionPosition, i64)>,
        positions: &mut BTreeMap<i32, PartitionPosition>,
    ) -> Result<()> {
        let mut assignment = TopicPartitionList::new();
        for (partition, position, lost) in starts {
            if lost > 0 {
                let offset = position.next - lost;
                let reason = format!(
                    "the broker deleted offsets {offset} to {} before they were read",
                    position.next - 1
                );
                self.decoder.add(
                    &Message {
                        partition,
                        offset,
                        time: None,
                        key: None,
                        value: None,
                    },
                    Some(reason),
                );
                self.counts[2] += lost;
            }
            positions.insert(partition, position);
            assignment
                .add_partition_offset(
                    &self.stream.topic,
                    partition,
                    Offset::Offset(position.resume_at()),
                )
                .map_err(failed)?;
        }
        if assignment.count() > 0 {
            consumer.incremental_assign(&assignment).map_err(failed)
        } else {
            Ok(())
        }
    }
}
