//! Background jobs: triggers and streams. Any number of processes may run jobs on one warehouse; a
//! lease gives each job to one of them at a time.

mod supervisor;
mod triggers;

pub use self::supervisor::Jobs;
pub use self::triggers::run_due_triggers;
