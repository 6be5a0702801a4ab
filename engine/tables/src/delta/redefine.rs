//! Commits that change what a table is: replacing it, restoring it, and changing its columns or
//! properties.
//!
//! Each is planned first, so that the caller can try what depends on the table against a preview.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use chrono::Utc;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, ident};
use futures::TryStreamExt;
use tarn_common::{Error, ErrorKind, Result};

use super::Delta;
use super::action::{FileKey, LogFile};
use super::commit::{
    LONGEST_WRITE, ReadScope, Transaction, abandon, commit_transaction, conflict, try_commit,
};
use super::definition::{DeltaDefinition, TableDesign};
use super::guard::Guard;
use super::properties::{MAX_COLUMN_ID, PROTECTED_BEFORE};
use super::scan::scan_files;
use super::stage::{run, stage_existing, stage_new};
use super::vacuum::check_present;

/// How often a rewrite takes in the files that were appended meanwhile, before it gives way.
const MAX_CATCH_UPS: usize = 50;

/// A change to a table's definition that is planned, and not yet committed.
pub struct Redefinition {
    pub(super) table: Delta,
    pub(super) after: DeltaDefinition,
    pub(super) operation: &'static str,
    pub(super) parameters: Vec<(&'static str, String)>,
    pub(super) rows: RowHandling,
}

/// What becomes of a table's rows.
pub(super) enum RowHandling {
    /// Their files stay.
    Kept,
    /// Their files stay, if none has a NULL in this column.
    KeptUnlessNull(String),
    /// They are copied into files with the new columns.
    Rewritten,
    /// Those of a query take their place, or none.
    Replaced(Option<Box<LogicalPlan>>),
    /// Those of an earlier version take their place.
    Restored(Box<Delta>),
}

/// Plans `CREATE OR REPLACE TABLE` on `delta`. `rows` are matched to the design's columns by
/// position.
pub fn replacement(
    delta: &Delta,
    design: &TableDesign,
    rows: Option<LogicalPlan>,
) -> Result<Redefinition> {
    delta.definition.properties().check_removable()?;
    Ok(Redefinition {
        table: delta.clone(),
        after: delta
            .definition
            .replaced(design, delta.declared_in_log(design.columns()?))?,
        operation: if rows.is_some() {
            "CREATE OR REPLACE TABLE AS SELECT"
        } else {
            "REPLACE TABLE"
        },
        parameters: Vec::new(),
        rows: RowHandling::Replaced(rows.map(Box::new)),
    })
}

/// Plans `RESTORE TABLE`: `delta` gets back the rows, columns and properties of `earlier`, another
/// version of the same table.
pub fn restoration(delta: &Delta, earlier: Delta) -> Result<Redefinition> {
    let mut after = DeltaDefinition::clone(&earlier.definition);
    // A protocol never goes back, and no column's id is given out twice.
    after.protocol = delta
        .definition
        .protocol
        .with(&earlier.definition.protocol.features());
    after.protocol.check_writable()?;
    let properties = &delta.definition.properties().0;
    let kept = [MAX_COLUMN_ID, PROTECTED_BEFORE]
        .into_iter()
        .filter_map(|key| properties.get_key_value(key));
    after
        .metadata
        .configuration
        .0
        .extend(kept.map(|(key, value)| (key.clone(), value.clone())));
    Ok(Redefinition {
        table: delta.clone(),
        after,
        operation: "RESTORE",
        parameters: vec![("version", earlier.version().to_string())],
        rows: RowHandling::Restored(Box::new(earlier)),
    })
}

/// Plans `ALTER TABLE ... SET TBLPROPERTIES` on `delta`.
pub fn with_properties(
    delta: &Delta,
    properties: &BTreeMap<String, String>,
) -> Result<Redefinition> {
    let mut after = DeltaDefinition::clone(&delta.definition);
    after.metadata.configuration.set(properties)?;
    let parameters = vec![("properties", serde_json::json!(properties).to_string())];
    let operation = "SET TBLPROPERTIES";
    Ok(Redefinition {
        table: delta.clone(),
        after: after.settled()?,
        operation,
        parameters,
        rows: RowHandling::Kept,
    })
}

/// Plans `ALTER TABLE ... UNSET TBLPROPERTIES` on `delta`.
pub fn without_properties(
    delta: &Delta,
    keys: &[String],
    if_present: bool,
) -> Result<Redefinition> {
    let mut after = DeltaDefinition::clone(&delta.definition);
    keys.iter()
        .try_for_each(|key| after.metadata.configuration.unset(key, if_present))?;
    let parameters = vec![("properties", serde_json::json!(keys).to_string())];
    Ok(Redefinition {
        table: delta.clone(),
        after,
        operation: "UNSET TBLPROPERTIES",
        parameters,
        rows: RowHandling::Kept,
    })
}

impl Redefinition {
    /// The table as it is.
    pub fn before(&self) -> &Delta {
        &self.table
    }

    /// The table as it will be, without its rows.
    pub fn preview(&self) -> Delta {
        Delta {
            definition: Arc::new(self.after.clone()),
            is_preview: true,
            ..self.table.clone()
        }
    }

    /// Whether the table's protocol, columns or properties change, and not only its rows.
    pub fn changes_definition(&self) -> bool {
        self.after != *self.table.definition
    }

    /// Whether the table's rows stay, in whatever shape.
    pub fn keeps_rows(&self) -> bool {
        !matches!(
            self.rows,
            RowHandling::Replaced(_) | RowHandling::Restored(_)
        )
    }

    /// Makes the change in one commit, if `guard` allows it. Returns the number of rows that a
    /// query gave.
    pub async fn commit(self, state: &SessionState, guard: impl Guard + 'static) -> Result<u64> {
        let preview = self.preview();
        let table = self.table.clone().guarded(guard);
        let mut transaction = Transaction {
            operation: self.operation,
            parameters: self.parameters.clone(),
            // A replacement always commits a definition, so that concurrent appends conflict.
            definition: (self.changes_definition()
                || !matches!(self.rows, RowHandling::Restored(_)))
            .then_some(self.after),
            ..Transaction::default()
        };
        let mut count = 0;
        match self.rows {
            RowHandling::Kept => transaction.reads = ReadScope::Nothing,
            RowHandling::KeptUnlessNull(column) => check_no_nulls(&table, state, &column).await?,
            RowHandling::Rewritten => {
                return rewrite(table, &preview, state, transaction)
                    .await
                    .map(|()| 0);
            }
            RowHandling::Replaced(rows) => {
                if let Some(rows) = rows {
                    (transaction.written, count) = stage_new(&preview, state, &rows, None).await?;
                }
                transaction.removed = table.files()?;
                transaction.metrics = vec![("numOutputRows", count)];
            }
            RowHandling::Restored(earlier) => {
                restore(&table, &earlier, state, &mut transaction).await?
            }
        }
        commit_transaction(&table, transaction).await.map(|_| count)
    }
}

async fn check_no_nulls(table: &Delta, state: &SessionState, column: &str) -> Result<()> {
    let nulls = LogicalPlanBuilder::from(scan_files(table, None, false).await?)
        .filter(ident(column).is_null())?;
    let mut batches = run(state, &nulls.limit(0, Some(1))?.build()?).await?;
    while let Some(batch) = batches.try_next().await? {
        if batch.num_rows() > 0 {
            return Err(Error::new(format!(
                "column `{column}` holds a NULL, so it cannot be NOT NULL"
            )));
        }
    }
    Ok(())
}

fn keys_of(files: &[LogFile]) -> HashSet<FileKey> {
    files.iter().map(LogFile::key).collect()
}

/// Copies every file into the columns of `preview`, and commits. On a table that is appended to all
/// the time, starting again would never end. So after a conflict only the new files are copied.
async fn rewrite(
    mut table: Delta,
    preview: &Delta,
    state: &SessionState,
    mut transaction: Transaction,
) -> Result<()> {
    table.definition.properties().check_removable()?;
    let definition = Arc::clone(&table.definition);
    let result = async {
        for _ in 0..MAX_CATCH_UPS {
            // The copies are useless if a concurrent commit redefined the table, or removed a file
            // that was copied.
            let copied = keys_of(&transaction.removed);
            let mut files = table.files()?;
            if table.definition != definition || !copied.is_subset(&keys_of(&files)) {
                break;
            }
            files.retain(|file| !copied.contains(&file.key()));
            if !files.is_empty() {
                let rows = scan_files(&table, Some(&files), false).await?;
                transaction
                    .written
                    .extend(stage_existing(preview, state, &rows, None).await?);
                transaction.removed.extend(files);
            }
            transaction.metrics = vec![("numRewrittenFiles", transaction.removed.len() as u64)];
            match try_commit(&table, &transaction).await {
                Err(error) if error.kind() == ErrorKind::Conflict && !table.is_latest().await => {
                    table = table.clone().advanced(None).await?;
                }
                result => return result.map(drop),
            }
        }
        Err(conflict())
    };
    let result = result.await;
    if let Err(error) = &result {
        abandon(&table, &transaction, error).await;
    }
    result
}

/// Makes `transaction` remove the files that `earlier` lacks, and bring back those that only
/// `earlier` has.
async fn restore(
    table: &Delta,
    earlier: &Delta,
    state: &SessionState,
    transaction: &mut Transaction,
) -> Result<()> {
    let present = table.files()?;
    let wanted = earlier.files()?;
    let present_keys = keys_of(&present);
    let wanted_keys = keys_of(&wanted);
    transaction.removed = present
        .into_iter()
        .filter(|file| !wanted_keys.contains(&file.key()))
        .collect();
    let missing: Vec<LogFile> = wanted
        .into_iter()
        .filter(|file| !present_keys.contains(&file.key()))
        .collect();
    transaction.metrics = vec![
        ("numRemovedFiles", transaction.removed.len() as u64),
        ("numRestoredFiles", missing.len() as u64),
    ];
    if missing.is_empty() {
        return Ok(());
    }
    check_present(earlier, &missing).await.map_err(|error| {
        error
            .within(format_args!(
                "version {} cannot be restored",
                earlier.version()
            ))
            .with_help([
                "VACUUM deletes the files of the versions that are past the table's retention",
            ])
    })?;

    // A VACUUM that is running may already have picked files that are near the end of their
    // retention, and would delete them from under the restored table. Their rows are copied
    // instead.
    let superseded = table
        .entry(earlier.version() + 1)
        .await?
        .map(|(_, time)| time);
    let retention = table
        .definition
        .properties()
        .file_retention()
        .unwrap_or_default();
    let safe_since = (Utc::now() - retention + LONGEST_WRITE).timestamp_millis();
    if superseded.is_some_and(|time| time > safe_since) {
        transaction.reinstated = missing;
    } else {
        transaction.written = stage_existing(
            earlier,
            state,
            &scan_files(earlier, Some(&missing), false).await?,
            None,
        )
        .await?;
    }
    Ok(())
}
