//! Creating a table, and adding or replacing its rows.

use std::collections::HashSet;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Column;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use futures::TryStreamExt;
use tarn_common::Result;

use super::action::Counter;
use super::commit::{Reads, Transaction};
use super::definition::{Definition, Design};
use super::edit::{FILE_COLUMN, note_files};
use super::stage::{Ages, run};
use super::{Delta, table_at};
use crate::Location;

/// What a write does with the rows that are there.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Write {
    /// Keeps them.
    Append,
    /// Keeps them, and has worked the new ones out from them.
    Extend,
    /// Removes them.
    Overwrite,
}

fn mode(name: &str) -> Vec<(&'static str, String)> {
    vec![("mode", name.into())]
}

impl Delta {
    /// Creates a table for `user` in an empty `folder`, with `rows` in its version 0. Returns their
    /// number.
    pub async fn create(
        folder: &Location,
        design: &Design,
        user: &str,
        state: &SessionState,
        rows: Option<&LogicalPlan>,
        ages: Option<Ages>,
    ) -> Result<u64> {
        let definition = Definition::for_new_table(design)?;
        let table = Self::new(table_at(folder)?, folder, definition.clone()).by(user);
        let (written, count) = match rows {
            Some(rows) => table.stage_new(state, rows, ages).await?,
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
        table.commit(transaction).await.map(|_| count)
    }

    /// Commits `rows`, matched to the columns by position, and returns their number. A value that
    /// its column cannot hold fails the write.
    pub async fn write(
        &self,
        state: &SessionState,
        rows: LogicalPlan,
        write: Write,
    ) -> Result<u64> {
        let overwrites = write == Write::Overwrite;
        let (written, count) = self.stage_new(state, &rows, None).await?;
        let transaction = Transaction {
            operation: "WRITE",
            parameters: mode(if overwrites { "Overwrite" } else { "Append" }),
            metrics: vec![("numOutputRows", count)],
            reads: if write == Write::Append {
                Reads::Nothing
            } else {
                Reads::Everything
            },
            removed: if overwrites {
                self.files()?
            } else {
                Vec::new()
            },
            written,
            ..Transaction::default()
        };
        self.commit(transaction).await.map(|_| count)
    }

    /// Adds `batches` and sets `counters` in one commit, which fails if a concurrent one has set
    /// any of them.
    pub async fn append_counted(
        &self,
        batches: &[RecordBatch],
        counters: &[(String, i64)],
    ) -> Result<u64> {
        let mut stager = self.layout()?.stager(None);
        for batch in batches {
            stager.write(batch.columns()).await?;
        }
        let transaction = Transaction {
            operation: "STREAMING UPDATE",
            parameters: vec![
                ("outputMode", "Append".into()),
                ("queryId", self.id()),
                ("epochId", self.version().to_string()),
            ],
            metrics: vec![("numOutputRows", stager.rows)],
            reads: Reads::Nothing,
            written: stager.close().await?,
            counters: counters
                .iter()
                .cloned()
                .map(|(app_id, version)| Counter { app_id, version })
                .collect(),
            ..Transaction::default()
        };
        self.commit(transaction).await
    }

    /// Puts `rows` in the place of those that meet `condition`, or of all, and returns the new
    /// version. The table must keep no change data feed, and the condition is never NULL.
    pub async fn overwrite_where(
        &self,
        state: &SessionState,
        rows: &LogicalPlan,
        condition: Option<Expr>,
        ages: Ages,
    ) -> Result<u64> {
        let (mut written, count) = self.stage_new(state, rows, Some(ages)).await?;
        let mut removed = self.files()?;
        if let Some(condition) = condition {
            let touched = LogicalPlanBuilder::from(self.scan_files(None, true).await?)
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
            removed = self.files_named(&names)?;
            if !removed.is_empty() {
                let kept = LogicalPlanBuilder::from(self.scan_files(Some(&removed), false).await?)
                    .filter(!condition)?;
                written.extend(
                    self.stage_existing(state, &kept.build()?, Some(ages))
                        .await?,
                );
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
        self.commit(transaction).await
    }
}
