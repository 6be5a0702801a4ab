//! Delta tables.
//!
//! delta-rs reads them, and writes their Parquet files and checkpoints. Tarn reads and writes
//! the log itself, since delta-rs misreads what Spark writes there: `action`, `protocol` and
//! `properties` say how.
//!
//! A [`Delta`] is one version of a table, and the functions of this module read or change it.
//!
//! A write has two steps. `stage` writes data files that nothing names yet, by the table's `rules`,
//! and `commit` adds the entry to the log that names them. `write`, `edit`, `optimize` and
//! `redefine` are built from those two. `history` and `changes` read the log back.

mod action;
mod alter;
mod cache;
mod changes;
mod checkpoint;
mod claims;
mod columns;
mod commit;
mod deferred;
mod definition;
mod edit;
mod errors;
mod evolution;
mod guard;
mod history;
mod json;
mod length;
mod lengths;
mod nested;
mod optimize;
mod properties;
mod protocol;
mod provider;
mod redefine;
mod rules;
mod scan;
mod schema_string;
mod spark_numbers;
mod spark_sql;
mod stage;
mod table;
mod types;
mod vacuum;
mod write;

pub use self::alter::{Alteration, ColumnChange, ColumnPosition, NewColumn, alteration};
pub use self::cache::DeltaCache;
pub use self::changes::changes_since;
pub use self::columns::ColumnSpec;
pub use self::definition::TableDesign;
pub use self::edit::{Clause, Edit, EditCounts, edit_rows, editable_rows};
pub use self::guard::Guard;
pub use self::history::{Commit, read_history, was_changed_by_others};
pub use self::lengths::check_lengths;
pub use self::optimize::{TIDY_FILES, optimize, tidy};
pub use self::properties::{CHANGE_FEED, RETENTION};
pub use self::redefine::{
    Redefinition, replacement, restoration, with_properties, without_properties,
};
pub(crate) use self::scan::provider_of_files;
pub use self::scan::{FILE_COLUMN, scan_table, table_behind, table_provider};
pub use self::stage::Ages;
pub use self::table::{Delta, TableDetail};
pub use self::types::storable;
pub use self::vacuum::{check_files, vacuum};
pub use self::write::{
    Write, append_counted, create_table, delta_planner, overwrite_where, write_rows,
};
