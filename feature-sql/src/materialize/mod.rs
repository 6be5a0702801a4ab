//! Materializations: feature values computed ahead, into the offline and online stores.
//!
//! `MATERIALIZE` (in `create`) and `REFRESH` each make a `run`. A run first writes all its data
//! where no reader looks (`offline`, `online`), and then commits by replacing one
//! [`Materialization`](crate::Materialization) record. Readers follow that record. It also has the
//! versions of the tables that the run read, so that the next run computes only what has changed.

mod as_of;
mod check;
mod create;
mod follow;
mod offline;
mod online;
mod pause;
mod pending;
mod refresh;
mod report;
mod request;
mod run;
mod trigger;

pub use self::check::Check;
pub use self::create::Materialize;
pub use self::follow::{follow, may_keep_following};
pub use self::pause::Pause;
pub use self::refresh::{Refresh, run_if_due};
pub use self::report::{ShowMaterializations, describe_materializations};
pub use self::trigger::check_trigger;
