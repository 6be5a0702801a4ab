//! Background jobs: triggers, streams and compaction. Any number of processes may run jobs on one
//! warehouse; a lease gives each trigger and stream to one of them at a time.

mod compaction;
mod supervisor;
mod triggers;

pub use self::supervisor::Jobs;
pub use self::triggers::run_due_triggers;
