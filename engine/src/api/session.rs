//! One user's connection to an engine.

use chrono::{DateTime, Utc};
use tarn_common::Result;
use tarn_dialect::syntax::Parameters;

use super::batches::Batches;
use super::flows;
use super::lookup::Lookup;
use super::upload::{self, Rows};
use crate::warehouse::Connection;

/// Runs statements for one user. A session has its own `USE`, `SET`s, `TEMP` objects and prepared
/// statements, and its clones share them.
#[derive(Clone)]
pub struct Session(pub(super) Connection);

impl Session {
    /// Runs one statement; [`split`](crate::split) cuts a script into them.
    ///
    /// A statement that changes something has done so, on disk, when this returns. A query has only
    /// started, and runs as its batches are read. Dropping the future or the batches cancels it.
    pub async fn sql(&self, statement: &str) -> Result<Batches> {
        self.sql_with(statement, Parameters::default()).await
    }

    /// Like [`Self::sql`], with values for `?`, `$1` and `:name`. A value is never read as SQL.
    pub async fn sql_with(&self, statement: &str, parameters: Parameters) -> Result<Batches> {
        Batches::of_statement(&self.0, statement, parameters).await
    }

    /// Opens another session of the same user, without this one's `USE`, `SET`s and `TEMP` objects.
    pub fn fresh(&self) -> Self {
        Self(self.0.fresh())
    }

    /// Whether both sessions belong to the same user. A user who was dropped and created again
    /// under the same name is a different one.
    pub fn has_user_of(&self, other: &Self) -> bool {
        self.0.user_id == other.0.user_id
    }

    /// Whether the token that opened the session has expired since. A program that keeps such a
    /// session for later requests checks this for each.
    pub fn has_expired(&self) -> bool {
        self.0.token_expiry.is_some_and(|expiry| {
            DateTime::<Utc>::from((self.0.warehouse.clock)()).timestamp_micros() >= expiry
        })
    }

    /// The share of its input, from 0 to 1, that the latest statement has read. It is `None` if the
    /// share is unknown, or if the statement has read all of its input.
    pub fn progress(&self) -> Option<f64> {
        self.0.progress.share_read()
    }

    /// The names of the scalar, aggregate and window functions.
    pub fn function_names(&self) -> Vec<String> {
        let state = &self.0.warehouse.defaults;
        state
            .scalar_functions()
            .keys()
            .chain(state.aggregate_functions().keys())
            .chain(state.window_functions().keys())
            .chain(state.higher_order_functions().keys())
            .cloned()
            .collect()
    }

    /// The user whom statements run as.
    pub fn user(&self) -> &str {
        &self.0.user
    }

    /// The catalog and schema in which names are looked up, such as `main.default`.
    pub fn current_schema(&self) -> String {
        self.0.local().home.to_string()
    }

    /// Appends `rows` to a Delta table in one commit, and returns their number. Columns match by
    /// name, and one that is not given takes its default.
    pub async fn append(&self, table: &str, rows: Rows) -> Result<u64> {
        upload::start_append(&self.0, table, rows).await
    }

    /// Stores `rows` as a `TEMP` table, replacing any other of that name, and returns their number.
    /// The rows count against the memory limit until the table is dropped or the session ends.
    pub async fn upload(&self, name: &str, rows: Rows) -> Result<u64> {
        upload::start_upload(&self.0, name, rows).await
    }

    /// Prepares a look-up of online features, named as for `online_features`. The call blocks, and
    /// for streaming features it waits until their history is in memory.
    pub fn lookup(&self, features: &[&str]) -> Result<Lookup> {
        Lookup::of_features(&self.0, features)
    }

    /// Prepares the look-up of an endpoint. The user needs `EXECUTE` on the endpoint, and the
    /// look-up runs with its owner's rights. The call blocks.
    pub fn endpoint(&self, name: &str) -> Result<Lookup> {
        Lookup::of_endpoint(&self.0, name)
    }

    /// The names of the user's flows. Like the other calls about flows, it blocks.
    pub fn flows(&self) -> Result<Vec<String>> {
        flows::list(&self.0)
    }

    /// The text of a flow.
    pub fn flow(&self, name: &str) -> Result<String> {
        flows::read(&self.0, name)
    }

    /// Adds or replaces a flow, or with `None` removes it.
    pub fn save_flow(&self, name: &str, text: Option<&str>) -> Result<()> {
        flows::save(&self.0, name, text)
    }
}
