//! Features and materializations as a host stores them. Nothing here reads a table or calls the
//! host.

mod feature;
mod materialization;
mod run_report;
mod schedule;
mod trigger;
mod window;

pub use self::feature::{
    Definition, DefinitionKind, Feature, Source, Windowed, WindowedFeatures, column_of,
    comma_separated, references, windowed_features,
};
pub use self::materialization::{
    Materialization, OfflineTable, OnlineSet, SEMANTICS, SourceState, TableVersion, WINDOW_END,
};
pub use self::run_report::RunReport;
pub use self::schedule::{SECOND, Schedule};
pub use self::trigger::Trigger;
pub use self::window::{Duration, WindowSpec};
