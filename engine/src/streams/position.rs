//! How far a stream has read a partition, as the counters of its table keep it.
//!
//! An offset alone would also fit a topic that was deleted and made anew. So reading goes on from
//! the last message itself, which has to be the same again.

use tarn_common::{Error, Result};
use tarn_tables::Delta;

use super::decode::Message;
use super::survey::Extent;

/// What tells a message from another at its offset.
#[derive(Clone, Copy, PartialEq)]
pub struct Mark {
    offset: i64,
    hash: i64,
}

#[derive(Clone, Copy, PartialEq)]
pub struct PartitionPosition {
    pub next: i64,
    last: Option<Mark>,
}

impl Mark {
    /// FNV-1a of its time, its length and its first bytes. It is part of the warehouse format.
    pub fn of(message: &Message) -> Self {
        let value = message.value.unwrap_or_default();
        let bytes = [message.time.unwrap_or(0), value.len() as i64]
            .into_iter()
            .flat_map(i64::to_le_bytes)
            .chain(value.iter().copied().take(48));
        let hash = bytes.fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| {
            (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
        });
        // Other readers of the log may keep a counter in a float.
        Self {
            offset: message.offset,
            hash: (hash >> 12).cast_signed(),
        }
    }
}

fn names(partition: i32) -> [String; 3] {
    ["offset", "last", "hash"].map(|part| format!("tarn.{part}.{partition}"))
}

fn made_anew(why: String) -> Error {
    Error::new(format!("{why}: the topic was made anew or cut short"))
        .with_help(["create another stream for the new messages"])
}

impl PartitionPosition {
    /// Where to go on in a partition, and how many offsets before that were deleted unread. One
    /// that has appeared since the stream's `first_start` is read from 0.
    pub async fn stored(
        table: &Delta,
        partition: i32,
        (first, end): Extent,
        first_start: bool,
    ) -> Result<(Self, i64)> {
        let [next, last, hash] = names(partition);
        let next = table
            .counter(&next)
            .await?
            .unwrap_or(if first_start { first } else { 0 });
        if next > end {
            return Err(made_anew(format!(
                "partition {partition} ends at offset {end}, but the stream has read up to {next}"
            )));
        }
        let last = table
            .counter(&last)
            .await?
            .zip(table.counter(&hash).await?)
            .map(|(offset, hash)| Mark { offset, hash });
        Ok((
            Self {
                next: next.max(first),
                last: last.filter(|last| last.offset >= first),
            },
            (first - next).max(0),
        ))
    }

    pub fn resume_at(self) -> i64 {
        self.last.map_or(self.next, |last| last.offset)
    }

    /// Moves past a message, and returns whether that is new.
    pub fn advance(&mut self, partition: i32, message: Mark) -> Result<bool> {
        if self
            .last
            .is_some_and(|last| last.offset == message.offset && last != message)
        {
            return Err(made_anew(format!(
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

    pub fn counters(self, partition: i32) -> impl Iterator<Item = (String, i64)> {
        names(partition).into_iter().zip(
            [self.next].into_iter().chain(
                self.last
                    .into_iter()
                    .flat_map(|last| [last.offset, last.hash]),
            ),
        )
    }
}
