//! Streams: a Kafka topic kept in a Delta table.
//!
//! `kafka` reads messages on a thread of its own, and `decode` makes rows of them. They wait in a
//! [`Feed`](crate::warehouse::Feed), which hands them to streaming features at once. The `job`
//! commits them about once a second, with the offsets to go on from. A message that does not fit is
//! a row of the same table, with its reason, so one commit covers both.

#[cfg(feature = "kafka")]
mod client;
#[cfg(feature = "kafka")]
mod decode;
#[cfg(feature = "kafka")]
mod job;
#[cfg(feature = "kafka")]
mod kafka;
mod layout;
#[cfg(feature = "kafka")]
mod position;
mod status;
#[cfg(feature = "kafka")]
mod survey;
#[cfg(not(feature = "kafka"))]
mod without_kafka;

#[cfg(feature = "kafka")]
pub use self::client::check_settings;
#[cfg(feature = "kafka")]
pub use self::job::run_stream;
pub use self::layout::{POSITION, REJECT, messages, rejects};
pub use self::status::describe_streams;
#[cfg(not(feature = "kafka"))]
pub use self::without_kafka::{check_settings, run_stream};
