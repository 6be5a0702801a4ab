//! `UPDATE`, `DELETE` and `MERGE`, from queries that give the rows to change.
//!
//! The queries run first, once each. They write the new rows and the change data feed, and count
//! the old rows by file and value. Then those files are copied without them. Rows have no identity
//! but their values, so equal ones can stand in for each other, and a row that is claimed more
//! often than it occurs was matched twice.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, StringArray};
use datafusion::arrow::compute::{FilterBuilder, cast};
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use futures::TryStreamExt;
use object_store::path::Path;
use tarn_common::convert::check_fits;
use tarn_common::{Error, ErrorKind, Result};

use super::Delta;
use super::action::LogFile;
use super::claims::Claims;
use super::commit::{ReadScope, Transaction, commit_transaction};
use super::rules::Rules;
use super::scan::scan_files;
use super::stage::{Prepare, Stager, WriteLayout, close_all, layout_of, run};

/// The subfolder of a table that holds its change data files.
pub const FEED_FOLDER: &str = "_change_data";
/// The column of a change data file that says what happened to the row.
pub const CHANGE_TYPE: &str = "_change_type";

/// What becomes of some rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Edit {
    Insert,
    Update,
    Delete,
}

/// Rows to change.
#[derive(Debug)]
pub struct Clause {
    /// What becomes of them.
    pub edit: Edit,
    /// The old row, with all columns of [`editable_rows`], followed by a new value for each of the
    /// table's columns. An insert has no old row, and a delete has no new values.
    pub rows: LogicalPlan,
}

/// How many rows a statement changed.
#[derive(Debug, Default)]
#[expect(missing_docs, reason = "the names say it")]
pub struct EditCounts {
    pub inserted: u64,
    pub updated: u64,
    pub deleted: u64,
}

/// The values by which an old row is claimed. `columns` are the table's and then the row's file.
fn identity(layout: &WriteLayout, columns: &[ArrayRef]) -> Result<Vec<ArrayRef>> {
    Ok([&layout.convert(columns)?[..], &columns[columns.len() - 1..]].concat())
}

/// Adds the file names in `column` to `names`.
pub fn note_files(column: &ArrayRef, names: &mut HashSet<String>) -> Result<()> {
    let column = cast(column, &DataType::Utf8View)?;
    let mut last = "";
    for name in column.as_string_view().iter().flatten() {
        if std::mem::replace(&mut last, name) != name {
            names.insert(name.into());
        }
    }
    Ok(())
}

/// Writes rows to the change data feed, if there is one, with the change type `change`.
async fn record(feed: &mut Option<Stager>, columns: &[ArrayRef], change: &str) -> Result<()> {
    let Some(feed) = feed else { return Ok(()) };
    let change = Arc::new(StringArray::new_repeated(change, columns[0].len()));
    feed.write(&[columns, &[change]].concat()).await
}

/// Scans `delta`, giving its columns followed by [`FILE_COLUMN`](super::FILE_COLUMN).
pub async fn editable_rows(delta: &Delta) -> Result<LogicalPlan> {
    scan_files(delta, None, true).await
}

/// The files of `delta` that these values of [`FILE_COLUMN`](super::FILE_COLUMN) stand for.
pub(super) fn files_named(delta: &Delta, names: &HashSet<String>) -> Result<Vec<LogFile>> {
    let table = delta.table.table_url();
    let path = |name: &String| Path::from_url_path(table.join(name).ok()?.path()).ok();
    let paths: HashSet<Path> = names.iter().filter_map(path).collect();
    let mut files = delta.files()?;
    files.retain(|file| file.location(table).is_ok_and(|path| paths.contains(&path)));
    if files.len() == names.len() {
        Ok(files)
    } else {
        Err(Error::of_kind(
            ErrorKind::Internal,
            "the rows are in files that the table does not have",
        ))
    }
}

/// Applies all `clauses` to `delta` in one commit, which the history calls `statement`.
/// `reads_table` says that the clauses depend on rows of the table other than those that they
/// change.
pub async fn edit_rows(
    delta: &Delta,
    state: &SessionState,
    statement: &'static str,
    clauses: &[Clause],
    reads_table: bool,
) -> Result<EditCounts> {
    let layout = layout_of(delta)?;
    let rewrites = clauses.iter().any(|clause| clause.edit != Edit::Insert);
    // Rows that are only copied met the rules when they were written.
    let writes_values = clauses.iter().any(|clause| clause.edit != Edit::Delete);
    let rules = writes_values
        .then(|| Rules::compile(state, &delta.definition))
        .transpose()?;

    // Check the types of the new values, which are the last columns of a clause.
    let width = layout.given.fields().len();
    for clause in clauses.iter().filter(|clause| clause.edit != Edit::Delete) {
        let mut values = clause
            .rows
            .schema()
            .fields()
            .iter()
            .rev()
            .zip(layout.given.fields().iter().rev());
        values.try_for_each(|(value, column)| check_fits(value.data_type(), column))?;
    }

    // A commit that only inserts needs no change data: its added files say it all.
    let feed = layout.extended(FEED_FOLDER, &Field::new(CHANGE_TYPE, DataType::Utf8, true));
    let mut feed = (rewrites && delta.definition.properties().has_change_feed()?)
        .then(|| feed.stager(&state.task_ctx(), None));
    let mut data = layout.stager(&state.task_ctx(), None);
    let mut claims = Claims::new(statement, &state.task_ctx());
    let mut edited = EditCounts::default();

    // Run each clause: claim its old rows, and write its new ones.
    for clause in clauses {
        let (count, before, after) = match clause.edit {
            Edit::Insert => (&mut edited.inserted, None, Some("insert")),
            Edit::Update => (
                &mut edited.updated,
                Some("update_preimage"),
                Some("update_postimage"),
            ),
            Edit::Delete => (&mut edited.deleted, Some("delete"), None),
        };
        let mut batches = run(state, &clause.rows).await?;
        while let Some(batch) = batches.try_next().await? {
            *count += batch.num_rows() as u64;
            let (old, new) = batch
                .columns()
                .split_at(if before.is_some() { width + 1 } else { 0 });
            if let Some(change) = before {
                claims.add(&identity(&layout, old)?)?;
                record(&mut feed, &old[..width], change).await?;
            }
            if let (Some(change), Some(rules)) = (after, &rules) {
                let new = rules.apply(&layout.convert(new)?)?;
                data.write(&new).await?;
                record(&mut feed, &new, change).await?;
            }
        }
    }

    // Copy the files that have claimed rows, without those rows.
    let mut stagers = vec![data];
    for pass in claims.passes() {
        let open = Arc::new(claims.open(&pass)?);
        let rows = scan_files(delta, Some(&files_named(delta, &pass.files)?), true).await?;
        let claimed = Arc::clone(&open);
        let without_claimed: Prepare = Arc::new(move |layout, batch| {
            let columns = identity(layout, batch.columns())?;
            let unclaimed = FilterBuilder::new(&claimed.unclaimed(&columns)?)
                .optimize()
                .build();
            columns[..width]
                .iter()
                .map(|column| Ok(unclaimed.filter(column)?))
                .collect()
        });
        stagers = layout
            .write_all(state, &rows, stagers, None, without_claimed)
            .await?;

        // A claim that is left over means that a row was matched more than once.
        if open.any_left() {
            return Err(Error::new(format!(
                "{statement} would change one row of the table for several rows of its source"
            ))
            .with_help(["keep one source row for each key, with DISTINCT ON or row_number()"]));
        }
    }
    if edited.inserted + edited.updated + edited.deleted == 0 {
        return Ok(edited);
    }

    let written = close_all(stagers).await?;
    let feed = if let Some(feed) = feed {
        feed.close().await?
    } else {
        Vec::new()
    };
    let in_feed_folder = |file: LogFile| LogFile {
        path: format!("{FEED_FOLDER}/{}", file.path),
        partition_values: file.partition_values,
        size: file.size,
        ..LogFile::default()
    };
    let transaction = Transaction {
        operation: statement,
        metrics: vec![
            ("numInsertedRows", edited.inserted),
            ("numUpdatedRows", edited.updated),
            ("numDeletedRows", edited.deleted),
        ],
        reads: if reads_table {
            ReadScope::Everything
        } else {
            ReadScope::Rows
        },
        removed: files_named(delta, &claims.files())?,
        written,
        feed: feed.into_iter().map(in_feed_folder).collect(),
        ..Transaction::default()
    };
    commit_transaction(delta, transaction).await.map(|_| edited)
}
