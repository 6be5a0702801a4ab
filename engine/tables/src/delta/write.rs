//! Creating a table, and adding or replacing its rows.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::physical_plan::collect;
use delta_kernel::table_features::TableFeature;
use deltalake::StructType;
use deltalake::kernel::engine::arrow_conversion::TryIntoKernel;
use deltalake::kernel::{Action, Add, Protocol, Transaction, contains_timestampntz, new_metadata};
use deltalake::operations::write::WriteBuilder;
use deltalake::protocol::{DeltaOperation, OutputMode, SaveMode};
use tarn_udtf::convert::{check_fits, exactly_expr};
use tarn_udtf::{Error, Result, column_index, distinct_names, same_name, type_name};

use super::edit::FILE_COLUMN;
use super::log::{Reads, removal};
use super::properties::{CHANGE_FEED, checked_properties};
use super::stage::{Ages, Layout, writer_properties};
use super::{Delta, failed};
use crate::Location;

/// What a new table is to be.
#[derive(Debug, Clone)]
#[expect(missing_docs, reason = "the names say it")]
pub struct Design {
    /// Of [`storable`](super::storable) types.
    pub schema: SchemaRef,
    pub partition_columns: Vec<String>,
    /// The change data feed is on unless these turn it off.
    pub properties: BTreeMap<String, String>,
    /// Whom the first commit names.
    pub user: String,
}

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

fn additions(files: Vec<Add>) -> impl Iterator<Item = Action> {
    files.into_iter().map(Action::Add)
}

impl Design {
    /// The partition columns as the schema spells them.
    fn partitions(&self) -> Result<Vec<String>> {
        distinct_names(&self.partition_columns)?;
        if self.partition_columns.len() >= self.schema.fields().len() {
            return Err(Error::new("a table needs a column that it is not partitioned by"));
        }
        let spelled = |name: &String| match self.schema.field(column_index(&self.schema, name)?) {
            field
                if field.data_type().is_integer()
                    || matches!(
                        field.data_type(),
                        DataType::Utf8 | DataType::Boolean | DataType::Date32 | DataType::Timestamp(..)
                    ) =>
            {
                Ok(field.name().clone())
            }
            field => Err(Error::new(format!(
                "a table cannot be partitioned by `{name}`, a {}",
                type_name(field.data_type())
            ))),
        };
        self.partition_columns.iter().map(spelled).collect()
    }
}

impl Delta {
    /// Creates a table in an empty `folder`, with `rows` in its version 0. Returns their number.
    pub async fn create(
        folder: &Location,
        design: &Design,
        state: &SessionState,
        rows: Option<&LogicalPlan>,
        ages: Option<Ages>,
    ) -> Result<u64> {
        let (table, partitions) = (Self::at(folder)?.by(&design.user), design.partitions()?);
        let mut properties = checked_properties(&design.properties)?;
        if properties.entry(CHANGE_FEED.into()).or_insert("true".into()) == "true" {
            check_feed_names(&design.schema)?;
        }
        let columns: StructType = design.schema.as_ref().try_into_kernel()?;
        let protocol = if contains_timestampntz(columns.fields()) {
            let zoneless = TableFeature::TimestampWithoutTimezone;
            let writers =
                [zoneless.clone(), TableFeature::AppendOnly, TableFeature::Invariants, TableFeature::ChangeDataFeed];
            serde_json::json!({"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": [zoneless], "writerFeatures": writers})
        } else {
            serde_json::json!({"minReaderVersion": 1, "minWriterVersion": 4})
        };
        let protocol: Protocol = serde_json::from_value(protocol).map_err(|error| Error::new(error.to_string()))?;
        let metadata = new_metadata(&columns, &partitions, properties).map_err(failed)?;

        let layout = Layout::new(&table, Schema::clone(&design.schema), partitions)?;
        let (files, count) =
            if let Some(rows) = rows { layout.stage(state, rows, ages).await? } else { (Vec::new(), 0) };
        let actions = [Action::Protocol(protocol.clone()), Action::Metadata(metadata.clone())]
            .into_iter()
            .chain(additions(files));
        let location = table.table.table_url().clone();
        let operation = DeltaOperation::Create { mode: SaveMode::ErrorIfExists, location, protocol, metadata };
        table.commit(actions.collect(), operation, Reads::Everything, &[("numOutputRows", count)]).await.map(|_| count)
    }

    /// Commits `rows`, matched to the columns by position, and returns their number. A value that its
    /// column cannot hold fails the write.
    pub async fn write(&self, state: &Arc<SessionState>, rows: LogicalPlan, write: Write) -> Result<u64> {
        deltalake::kernel::transaction::PROTOCOL.can_write_to(self.snapshot()?).map_err(failed)?;
        let mode = if write == Write::Overwrite { SaveMode::Overwrite } else { SaveMode::Append };
        if self.unusual_feature(true)?.is_some() {
            return self.write_by_its_rules(state, rows, mode).await;
        }
        let (files, count) = self.layout()?.stage(state, &rows, None).await?;
        let old = if write == Write::Overwrite { self.files()? } else { Vec::new() };
        let actions = old.into_iter().map(|file| removal(file, true)).chain(additions(files)).collect();
        let reads = if write == Write::Append { Reads::Nothing } else { Reads::Everything };
        let operation = DeltaOperation::Write { mode, partition_by: None, predicate: None };
        self.commit(actions, operation, reads, &[("numOutputRows", count)]).await.map(|_| count)
    }

    /// Through delta-rs, which checks constraints and maps columns.
    async fn write_by_its_rules(&self, state: &Arc<SessionState>, rows: LogicalPlan, mode: SaveMode) -> Result<u64> {
        let schema = self.schema()?;
        let columns = rows.schema().iter().zip(schema.fields()).map(|(given, field)| {
            check_fits(given.1.data_type(), field).map(|()| exactly_expr(Expr::from(given), field).alias(field.name()))
        });
        let columns = columns.collect::<Result<Vec<_>>>()?;
        let table = WriteBuilder::new(self.table.log_store(), Some(self.snapshot()?.snapshot().clone()))
            .with_input_plan(LogicalPlanBuilder::from(rows).project(columns)?.build()?)
            .with_session_state(Arc::clone(state) as _)
            .with_save_mode(mode)
            .with_writer_properties(writer_properties(&schema))
            .await
            .map_err(failed)?;
        // The rows are committed by now, so trouble with their count must not fail the statement.
        let commit = futures::TryStreamExt::try_next(&mut table.history(Some(1))).await.ok().flatten();
        Ok(commit.and_then(|commit| commit.info.get("operationMetrics")?.get("num_added_rows")?.as_u64()).unwrap_or(0))
    }

    /// Adds `batches` and sets `counters` in one commit, which fails if a rival has set any of them.
    pub async fn append_counted(&self, batches: &[RecordBatch], counters: &[(String, i64)]) -> Result<u64> {
        let mut stager = self.layout()?.stager(None);
        for batch in batches {
            stager.write(batch.columns()).await?;
        }
        let metrics = [("numOutputRows", stager.rows)];
        let counters = counters.iter().map(|(name, value)| Action::Txn(Transaction::new(name, *value)));
        let actions = additions(stager.close().await?).chain(counters).collect();
        let epoch_id = self.version().cast_signed();
        let operation =
            DeltaOperation::StreamingUpdate { output_mode: OutputMode::Append, query_id: self.id(), epoch_id };
        self.commit(actions, operation, Reads::Nothing, &metrics).await
    }

    /// Puts `rows` in the place of those that meet `condition`, or of all, and returns the new
    /// version. The table must keep no change data feed, and the condition is never NULL.
    pub async fn replace(
        &self,
        state: &SessionState,
        rows: &LogicalPlan,
        condition: Option<Expr>,
        ages: Ages,
    ) -> Result<u64> {
        let layout = self.layout()?;
        let (mut files, count) = layout.stage(state, rows, Some(ages)).await?;
        let mut old = self.files()?;
        if let Some(condition) = condition {
            let touched = LogicalPlanBuilder::from(self.scan_files(None, true).await?).filter(condition.clone())?;
            let touched = touched.project([Expr::Column(datafusion::common::Column::from_name(FILE_COLUMN))])?;
            let touched =
                collect(state.create_physical_plan(&touched.distinct()?.build()?).await?, state.task_ctx()).await?;
            let mut names = std::collections::HashSet::new();
            touched.iter().try_for_each(|batch| super::edit::note_files(batch.column(0), &mut names))?;
            old = self.files_named(&names)?;
            if !old.is_empty() {
                let kept =
                    LogicalPlanBuilder::from(self.scan_files(Some(old.clone()), false).await?).filter(!condition)?;
                files.extend(layout.stage(state, &kept.build()?, Some(ages)).await?.0);
            }
        }
        let actions = old.into_iter().map(|file| removal(file, true)).chain(additions(files)).collect();
        let operation = DeltaOperation::Write { mode: SaveMode::Overwrite, partition_by: None, predicate: None };
        self.commit(actions, operation, Reads::Everything, &[("numOutputRows", count)]).await
    }
}

/// Refuses the columns whose names the change data feed needs for its own.
pub fn check_feed_names(schema: &Schema) -> Result<()> {
    let is_reserved =
        |name: &str| ["_change_type", "_commit_version", "_commit_timestamp"].iter().any(|own| same_name(own, name));
    schema.fields().iter().find(|field| is_reserved(field.name())).map_or(Ok(()), |field| {
        Err(Error::new(format!("the change data feed needs the column name `{}` for itself", field.name()))
            .with_help([format!("rename the column, or write TBLPROPERTIES ('{CHANGE_FEED}' = 'false')")]))
    })
}
