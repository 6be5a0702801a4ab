//! What is stored, and the transactions that change it. Nothing here knows SQL or privileges.
//!
//! - A [`Warehouse`] is the folder, opened once for the process.
//! - A [`Connection`] is one user's session, and a [`Context`] is one statement's snapshot.
//! - `stored` and `stored_models` have the definitions that the catalog keeps.
//! - `change` and `removal` write to the catalog. `guards` orders those writes against the commits
//!   in a table's log, and `folders` deletes the data that no object refers to.
//! - `tables` opens Delta tables, and `stores` connects to shared online stores.
//! - `feeds` buffers the uncommitted rows of streams, and `held_runs` tracks the runs of
//!   materializations that queries are reading.

mod change;
mod context;
mod errors;
#[cfg_attr(not(feature = "kafka"), expect(dead_code))]
mod feeds;
mod folders;
mod guards;
pub mod held_runs;
mod instance;
mod removal;
mod session;
mod stored;
mod stored_models;
mod stores;
mod tables;
mod unrecorded_sets;
mod user;

pub use self::change::{Change, check_tables_unchanged, save};
pub use self::context::{Context, levels, owners_context};
pub use self::errors::{Abort, already_exists, catalog_error, conflict, no_user};
pub use self::feeds::{Feed, Feeds};
pub use self::folders::{DROPPED_TABLE_RETENTION, Folders};
pub use self::guards::{CompactionGuard, RedefinitionGuard, check_no_other_dependants};
pub use self::instance::{Clock, Followers, Warehouse};
pub use self::removal::{DropScope, remove_objects};
pub use self::session::{Connection, TEMPORARY};
pub use self::stored::{
    FunctionDefinition, Language, SchemaDefinition, Storage, StreamDefinition, TableDefinition,
    ViewDefinition, definition, full_name, kind_and_name, schema_of, to_feature, to_json,
};
pub use self::stored_models::{Endpoint, Method, Model, ModelVersion};
#[cfg(feature = "kafka")]
pub use self::stores::from_environment;
pub use self::stores::{SharedStores, Store};
pub use self::tables::{
    appendable_delta, open_delta, refuse_managed_folder, rewritable_delta, table_location,
    version_of, writable_delta,
};
pub use self::unrecorded_sets::{UnrecordedSets, sweep_unrecorded_sets};
pub use self::user::User;
