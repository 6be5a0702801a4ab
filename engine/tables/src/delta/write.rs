//! Creating a table, and adding or replacing its rows.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Column;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::physical_planner::ExtensionPlanner;
use deltalake::delta_datafusion::planner::DeltaExtensionPlanner;
use futures::TryStreamExt;
use tarn_common::Result;

use super::Delta;
use super::action::Counter;
use super::commit::{ReadScope, Transaction, commit_transaction};
use super::definition::{DeltaDefinition, TableDesign};
use super::edit::{files_named, note_files};
use super::scan::{FILE_COLUMN, scan_files};
use super::stage::{Ages, layout_of, run, stage_existing, stage_new};
use super::table::table_at;
use crate::Location;

/// What a write does with the rows that are there.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Write {
    /// Keeps them.
    Append,
    /// Keeps them, but the new rows were computed from them, so a concurrent change conflicts.
    Extend,
    /// Removes them.
    Overwrite,
}

fn mode(name: &str) -> Vec<(&'static str, String)> {
    vec![("mode", name.into())]
}

/// Creates a table for `user` in an empty `folder`, with `rows` in its version 0. Returns their
/// number.
pub async fn create_table(
    folder: &Location,
    design: &TableDesign,
    user: &str,
    state: &SessionState,
    rows: Option<&LogicalPlan>,
    ages: Option<Ages>,
) -> Result<u64> {
    let definition = DeltaDefinition::for_new_table(design)?;
    let table = Delta::new(table_at(folder)?, folder, definition.clone()).by(user);
    let (written, count) = match rows {
        Some(rows) => stage_new(&table, state, rows, ages).await?,
        None => (Vec::new(), 0),
    };
    let transaction = Transaction {
        operation: "CREATE TABLE",
        parameters: mode("ErrorIfExists"),
        metrics: vec![("numOutputRows", count)],
        definition: Some(definition),
        written,
        ..Transaction::default()
    };
    commit_transaction(&table, transaction).await.map(|_| count)
}

/// Commits `rows` to `delta`, matched to its columns by position, and returns their number. A value
/// that its column cannot hold fails the write.
pub async fn write_rows(
    delta: &Delta,
    state: &SessionState,
    rows: LogicalPlan,
    write: Write,
) -> Result<u64> {
    let overwrites = write == Write::Overwrite;
    let (written, count) = stage_new(delta, state, &rows, None).await?;
    let transaction = Transaction {
        operation: "WRITE",
        parameters: mode(if overwrites { "Overwrite" } else { "Append" }),
        metrics: vec![("numOutputRows", count)],
        reads: if write == Write::Append {
            ReadScope::Nothing
        } else {
            ReadScope::Everything
        },
        removed: if overwrites {
            delta.files()?
        } else {
            Vec::new()
        },
        written,
        ..Transaction::default()
    };
    commit_transaction(delta, transaction).await.map(|_| count)
}

/// Appends `batches` to `delta` and sets `counters` in one commit, and returns the new version.
/// Fails if a concurrent commit has set any of the counters.
pub async fn append_counted(
    delta: &Delta,
    state: &SessionState,
    batches: &[RecordBatch],
    counters: &[(String, i64)],
) -> Result<u64> {
    let mut stager = layout_of(delta)?.stager(&state.task_ctx(), None);
    for batch in batches {
        stager.write(batch.columns()).await?;
    }
    let transaction = Transaction {
        operation: "STREAMING UPDATE",
        parameters: vec![
            ("outputMode", "Append".into()),
            ("queryId", delta.id()),
            ("epochId", delta.version().to_string()),
        ],
        metrics: vec![("numOutputRows", stager.rows)],
        reads: ReadScope::Nothing,
        written: stager.close().await?,
        counters: counters
            .iter()
            .cloned()
            .map(|(app_id, version)| Counter { app_id, version })
            .collect(),
        ..Transaction::default()
    };
    commit_transaction(delta, transaction).await
}

/// Replaces the rows of `delta` that meet `condition`, or else all, with `rows`. Returns the new
/// version. The table must keep no change data feed, and the condition must never be NULL.
pub async fn overwrite_where(
    delta: &Delta,
    state: &SessionState,
    rows: &LogicalPlan,
    condition: Option<Expr>,
    ages: Ages,
) -> Result<u64> {
    let (mut written, count) = stage_new(delta, state, rows, Some(ages)).await?;
    let mut removed = delta.files()?;
    if let Some(condition) = condition {
        // Find the files that have a matching row.
        let touched = LogicalPlanBuilder::from(scan_files(delta, None, true).await?)
            .filter(condition.clone())?;
        let touched = touched
            .project([Expr::Column(Column::from_name(FILE_COLUMN))])?
            .distinct()?
            .build()?;
        let mut batches = run(state, &touched).await?;
        let mut names = HashSet::new();
        while let Some(batch) = batches.try_next().await? {
            note_files(batch.column(0), &mut names)?;
        }

        // Remove only those files, and copy their other rows into new ones.
        removed = files_named(delta, &names)?;
        if !removed.is_empty() {
            let kept = LogicalPlanBuilder::from(scan_files(delta, Some(&removed), false).await?)
                .filter(!condition)?;
            written.extend(stage_existing(delta, state, &kept.build()?, Some(ages)).await?);
        }
    }
    let transaction = Transaction {
        operation: "WRITE",
        parameters: mode("Overwrite"),
        metrics: vec![("numOutputRows", count)],
        removed,
        written,
        ..Transaction::default()
    };
    commit_transaction(delta, transaction).await
}

/// The planner for the operators that Delta's writes use. A session that writes must have it.
pub fn delta_planner() -> Arc<dyn ExtensionPlanner + Send + Sync> {
    DeltaExtensionPlanner::new()
}
