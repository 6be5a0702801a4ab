//! Tarn's operators on many machines, with Apache Ballista.
//!
//! The engine parses, authorizes and optimizes a statement as always. Then:
//!
//! 1. `place` finds each point-in-time join and table function, and `cut` cuts it and what it reads
//!    into steps. A step is a logical plan that is right for any share of a table's files, or for
//!    any set of whole keys. What fits no step stays with the caller.
//! 2. `job` makes the steps a Ballista job, with a shuffle by `route` wherever the key changes.
//!    The caller's `operator` submits it through `client`.
//! 3. Ballista's [`Scheduler`] hands tasks to each [`Executor`]. There `task` plans its step with
//!    an engine of its own, so Tarn's rules are the same as on the caller.
//! 4. The caller fetches the rows, and goes on with the statement: it alone commits.
//!
//! ```no_run
//! use tarn_cluster::Cluster;
//! use tarn_engine::Engine;
//!
//! # async fn example() -> tarn_engine::Result<()> {
//! let engine = Engine::builder().placement(Cluster::at("http://127.0.0.1:50050")?).open().await?;
//! # Ok(()) }
//! ```

mod cancel;
mod client;
mod codec;
mod connections;
mod cut;
mod executor;
mod failure;
mod job;
mod json;
mod network;
mod node;
mod operator;
mod place;
mod route;
mod running;
mod scheduler;
mod secret;
mod service;
mod slot;
mod step;
mod task;

pub use executor::Executor;
pub use network::{Listen, Reach};
pub use place::Cluster;
pub use scheduler::Scheduler;
