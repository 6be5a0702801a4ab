//! The rows that came and went between two versions.
//!
//! Tarn's commits are read from the files that they name: their change data, or the files that they
//! added. For any other commit, the versions before and after it are compared file by file. Rows
//! that were only copied then show as both removed and added, but no other writer's feed is
//! trusted.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::{Column, ScalarValue};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::table_schema::TableSchema;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, lit};
use object_store::ObjectMeta;
use tarn_common::{Error, Result};

use super::Delta;
use super::action::{Action, LogFile};
use super::edit::CHANGE_TYPE;
use super::scan::{scan, scan_files};
use crate::files::ParquetTable;
use crate::floats::NanSafe;

/// The most ranges of versions to compare file by file. Each comparison opens two versions.
const MAX_COMPARISONS: usize = 50;

/// Plans for the rows that were added to `delta` since `version`, and for those that were removed.
/// Each plan has the table's columns. An error says why the changes cannot be known. A plan that
/// needs a vacuumed file fails when it runs.
pub async fn changes_since(
    delta: &Delta,
    state: &SessionState,
    version: u64,
) -> Result<[Vec<LogicalPlan>; 2]> {
    if version > delta.version() {
        return Err(Error::new("the table is at an earlier version than before"));
    }

    // Sort the commits into appended files, change data files, and ranges of versions to compare.
    let mut appended = Vec::new();
    let mut feed = Vec::new();
    let mut ranges: Vec<(u64, u64)> = Vec::new();
    for version in version + 1..=delta.version() {
        let entry = delta.entry(version).await?;
        let (entry, _) = entry.ok_or_else(|| {
            Error::new(format!("the table's log no longer has version {version}"))
        })?;
        if entry.changes_definition() {
            let before = Delta::open(&delta.location, Some(version - 1)).await?;
            if !delta.definition.has_layout_of(&before.definition.metadata) {
                return Err(Error::new("the table's columns changed"));
            }
        }
        if !entry.changes_rows() {
            continue;
        }
        let has = |test: fn(&Action) -> bool| entry.0.iter().any(test);
        let has_feed = has(|action| matches!(action, Action::Cdc(_)));
        let removes = has(|action| matches!(action, Action::Remove(_)));

        // A restored file may be another program's, with a deletion vector or in another folder.
        let is_plain =
            entry.is_tarns() && !delta.definition.maps_columns() && !has(adds_foreign_file);
        if !is_plain || (removes && !has_feed) {
            // Consecutive commits share one comparison.
            match ranges.last_mut().filter(|(_, last)| last + 1 == version) {
                Some((_, last)) => *last = version,
                None => ranges.push((version - 1, version)),
            }
            continue;
        }
        for action in entry.0 {
            match action {
                Action::Cdc(file) => feed.push(file),
                Action::Add(file) if !has_feed => appended.push(file),
                _ => {}
            }
        }
    }
    if ranges.len() > MAX_COMPARISONS {
        return Err(Error::new("the table was rewritten too often to follow"));
    }

    let mut added = Vec::new();
    let mut removed = Vec::new();
    if !appended.is_empty() {
        added.push(read_directly(delta, state, &appended, &[])?);
    }
    if !feed.is_empty() {
        added.push(read_directly(
            delta,
            state,
            &feed,
            &["insert", "update_postimage"],
        )?);
        removed.push(read_directly(
            delta,
            state,
            &feed,
            &["delete", "update_preimage"],
        )?);
    }
    for (before, after) in ranges {
        let before = Delta::open(&delta.location, Some(before)).await?;
        let after = before.clone().advanced(Some(after)).await?;
        added.extend(rows_not_in(&after, &before).await?);
        removed.extend(rows_not_in(&before, &after).await?);
    }
    Ok([added, removed])
}

/// Whether `action` adds a file with a deletion vector or an absolute path.
fn adds_foreign_file(action: &Action) -> bool {
    matches!(action, Action::Add(file) if file.deletion_vector.is_some() || file.is_absolute())
}

/// The rows in the files that `delta` has and `other` lacks, or `None` if there is no such file.
async fn rows_not_in(delta: &Delta, other: &Delta) -> Result<Option<LogicalPlan>> {
    let other_keys: HashSet<_> = other.files()?.iter().map(LogFile::key).collect();
    let mut files = delta.files()?;
    files.retain(|file| !other_keys.contains(&file.key()));
    if files.is_empty() {
        Ok(None)
    } else {
        scan_files(delta, Some(&files), false).await.map(Some)
    }
}

/// Reads files that Tarn wrote as plain Parquet. If `changes` is not empty, the files are change
/// data, and only the rows with those change types are kept.
fn read_directly(
    delta: &Delta,
    state: &SessionState,
    files: &[LogFile],
    changes: &[&str],
) -> Result<LogicalPlan> {
    let schema = delta.schema()?;
    let partition_columns = &delta.definition.metadata.partition_columns;
    let (partitions, mut stored): (Vec<Field>, Vec<Field>) = schema
        .fields()
        .iter()
        .map(|field| Field::clone(field))
        .partition(|field| partition_columns.contains(field.name()));
    if !changes.is_empty() {
        stored.push(Field::new(CHANGE_TYPE, DataType::Utf8, true));
    }

    // Partition values come from the log, where an empty string means NULL.
    let files = files.iter().map(|file| {
        let location = file.location(delta.table.table_url())?;
        let size = file.bytes().cast_unsigned();
        let object = ObjectMeta {
            location,
            size,
            last_modified: Default::default(),
            e_tag: None,
            version: None,
        };
        let values = partitions.iter().map(|field| {
            let text = file
                .partition_values
                .as_ref()
                .and_then(|values| values.get(field.name())?.clone());
            ScalarValue::Utf8(text.filter(|text| !text.is_empty())).cast_to(field.data_type())
        });
        Ok(PartitionedFile::new_from_meta(object)
            .with_partition_values(values.collect::<Result<_, _>>()?))
    });
    let files = files.collect::<Result<_>>()?;
    let columns = TableSchema::builder(Arc::new(Schema::new(stored)))
        .with_table_partition_cols(partitions)
        .build();
    let table = Arc::new(ParquetTable::of(state, &delta.location, columns, files)?);

    let column = |name: &str| Expr::Column(Column::from_name(name));
    let mut rows =
        LogicalPlanBuilder::from(scan("changes", Arc::new(NanSafe { table, origin: () }))?);
    if !changes.is_empty() {
        rows = rows.filter(
            column(CHANGE_TYPE).in_list(changes.iter().map(|&change| lit(change)).collect(), false),
        )?;
    }
    Ok(rows
        .project(schema.fields().iter().map(|field| column(field.name())))?
        .build()?)
}
