//! Every name that a statement or a stored definition uses is looked up here. Nothing here writes.
//!
//! A [`Resolver`] finds the object that a name stands for, and checks the user's privileges on it.
//! It also answers the planner (`planner_names`) and the features (`feature_host`), for which it
//! turns tables, views and files (`relations`) and table functions (`calls`) into plans.

mod calls;
mod dropped;
mod feature_host;
mod file_functions;
mod information_schema;
mod parameters;
mod planner_names;
mod relations;
mod resolver;
mod score_batch;
mod versions;

pub use self::calls::{built_in_signatures, signature_of};
pub use self::dropped::{describe_dropped, dropped_tables};
pub use self::feature_host::{catalog_kind, known_object};
pub use self::information_schema::{INFORMATION_SCHEMA, table_type};
pub use self::relations::{object_rows, table_rows};
pub use self::resolver::{Need, Resolver};
pub use self::score_batch::{call_on, features_named};
