//! How far a stream has read a partition. The position is stored in the counters of the stream's
//! table.
//!
//! An offset alone cannot tell that a topic was deleted and created again. So reading resumes at
//! the last message that was read, and checks that it is still the same message.

use tarn_common::{Error, Result};
use tarn_tables::Delta;

use super::decode::Message;
use super::survey::Extent;

/// A message's offset, and a hash that tells it from another message at that offset.
#[derive(Clone, Copy, PartialEq)]
pub struct Fingerprint {
    offset: i64,
    hash: i64,
}

/// How far one partition has been read.
#[derive(Clone, Copy, PartialEq)]
pub struct PartitionPosition {
    /// The first offset that has not been read.
    pub next: i64,
    /// The last message that was read, unless the broker no longer had it at the start.
    last: Option<Fingerprint>,
}

impl Fingerprint {
    /// Hashes the message's time, and the length and the first 48 bytes of its value, with FNV-1a.
    /// The hash is part of the warehouse format.
    pub fn of(message: &Message) -> Self {
        let value = message.value.unwrap_or_default();
        let bytes = [message.time.unwrap_or(0), value.len() as i64]
            .into_iter()
            .flat_map(i64::to_le_bytes)
            .chain(value.iter().copied().take(48));
        let hash = bytes.fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| {
            (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
        });

        // Keep 52 bits, since other readers of the log may hold a counter in a float.
        Self {
            offset: message.offset,
            hash: (hash >> 12).cast_signed(),
        }
    }
}

/// The names of a partition's counters: its next offset, and its last message's offset and hash.
fn counter_names(partition: i32) -> [String; 3] {
    ["offset", "last", "hash"].map(|part| format!("tarn.{part}.{partition}"))
}

/// The error for a topic that no longer holds the messages that were read from it.
fn topic_recreated(why: String) -> Error {
    Error::new(format!("{why}: the topic was made anew or cut short"))
        .with_help(["create another stream for the new messages"])
}

impl PartitionPosition {
    /// Loads a partition's committed position. Also returns how many offsets the broker deleted
    /// before they were read.
    ///
    /// At the stream's `first_start`, a partition is read from the first offset that it still has.
    /// A partition that appears later is read from 0.
    pub async fn stored(
        table: &Delta,
        partition: i32,
        (first, end): Extent,
        first_start: bool,
    ) -> Result<(Self, i64)> {
        let [next, last, hash] = counter_names(partition);
        let next = table
            .counter(&next)
            .await?
            .unwrap_or(if first_start { first } else { 0 });
        if next > end {
            return Err(topic_recreated(format!(
                "partition {partition} ends at offset {end}, but the stream has read up to {next}"
            )));
        }
        let last = table
            .counter(&last)
            .await?
            .zip(table.counter(&hash).await?)
            .map(|(offset, hash)| Fingerprint { offset, hash });
        Ok((
            Self {
                next: next.max(first),
                last: last.filter(|last| last.offset >= first),
            },
            (first - next).max(0),
        ))
    }

    /// The offset to fetch from. The last message is fetched again, so that it can be checked.
    pub fn resume_at(self) -> i64 {
        self.last.map_or(self.next, |last| last.offset)
    }

    /// Moves past a message, and returns whether the message is new. Fails if the last message
    /// comes back with other contents.
    pub fn advance(&mut self, partition: i32, message: Fingerprint) -> Result<bool> {
        if self
            .last
            .is_some_and(|last| last.offset == message.offset && last != message)
        {
            return Err(topic_recreated(format!(
                "offset {} of partition {partition} holds another message than before",
                message.offset
            )));
        }
        let is_new = message.offset >= self.next;
        if is_new {
            *self = Self {
                next: message.offset + 1,
                last: Some(message),
            };
        }
        Ok(is_new)
    }

    /// The counters to commit for this position.
    pub fn counters(self, partition: i32) -> impl Iterator<Item = (String, i64)> {
        counter_names(partition).into_iter().zip(
            [self.next].into_iter().chain(
                self.last
                    .into_iter()
                    .flat_map(|last| [last.offset, last.hash]),
            ),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn message(offset: i64, hash: i64) -> Fingerprint {
        Fingerprint { offset, hash }
    }

    fn after_offset_4() -> PartitionPosition {
        PartitionPosition {
            next: 5,
            last: Some(message(4, 7)),
        }
    }

    #[test]
    fn the_last_message_is_fetched_again_but_is_not_new() {
        let mut position = after_offset_4();
        assert_eq!(position.resume_at(), 4);
        assert!(!position.advance(0, message(4, 7)).unwrap());
        assert_eq!(position.next, 5);

        // Offsets may have gaps.
        assert!(position.advance(0, message(8, 1)).unwrap());
        assert_eq!(position.next, 9);
    }

    #[test]
    fn another_message_at_the_last_offset_is_an_error() {
        assert!(after_offset_4().advance(0, message(4, 8)).is_err());
    }

    #[test]
    fn a_position_without_a_last_message_stores_only_its_offset() {
        let position = PartitionPosition {
            next: 5,
            last: None,
        };
        let counters: Vec<(String, i64)> = position.counters(2).collect();
        assert_eq!(counters, [("tarn.offset.2".to_owned(), 5_i64)]);
    }
}
