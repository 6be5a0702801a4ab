//! The rows that came and went between two versions.
//!
//! Tarn's own commits are read from the files that they name: their change data, or what they
//! added. For any other, the versions before and after it are compared file by file. That also
//! gives the rows that were only copied, as gone and come again, but it trusts no writer's feed.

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
use super::action::{Action, DataFile};
use super::edit::CHANGE_TYPE;
use super::scan::{scan, scan_files};
use crate::files::ParquetTable;
use crate::floats::NanSafe;

/// Each comparison opens two versions.
const MAX_COMPARISONS: usize = 50;

/// The rows that were added since `version`, and those that were removed. Each plan has the
/// table's columns. An error says why they cannot be known; one that needs a vacuumed file
/// fails when it runs.
pub async fn changes_since(
    delta: &Delta,
    state: &SessionState,
    version: u64,
) -> Result<[Vec<LogicalPlan>; 2]> {
    if version > delta.version() {
        return Err(Error::new("the table is at an earlier version than before"));
    }
    let (mut appended, mut feed, mut others) = (Vec::new(), Vec::new(), Vec::<(u64, u64)>::new());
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
        let (has_feed, removes) = (
            has(|action| matches!(action, Action::Cdc(_))),
            has(|action| matches!(action, Action::Remove(_))),
        );
        // A restored file may be another program's, with a deletion vector or in another
        // folder.
        let is_plain = entry.is_tarns()
            && !delta.definition.maps_columns()
            && !has(
                |action| matches!(action, Action::Add(file) if file.deletion_vector.is_some() || file.is_absolute()),
            );
        if !is_plain || (removes && !has_feed) {
            match others.last_mut().filter(|(_, last)| last + 1 == version) {
                Some((_, last)) => *last = version,
                None => others.push((version - 1, version)),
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
    if others.len() > MAX_COMPARISONS {
        return Err(Error::new("the table was rewritten too often to follow"));
    }

    let (mut added, mut removed) = (Vec::new(), Vec::new());
    if !appended.is_empty() {
        added.push(read_directly(&delta, state, &appended, &[])?);
    }
    if !feed.is_empty() {
        added.push(read_directly(
            &delta,
            state,
            &feed,
            &["insert", "update_postimage"],
        )?);
        removed.push(read_directly(
            &delta,
            state,
            &feed,
            &["delete", "update_preimage"],
        )?);
    }
    for (before, after) in others {
        let before = Delta::open(&delta.location, Some(before)).await?;
        let after = before.clone().advanced(Some(after)).await?;
        added.extend(rows_not_in(&after, &before).await?);
        removed.extend(rows_not_in(&before, &after).await?);
    }
    Ok([added, removed])
}

async fn rows_not_in(delta: &Delta, other: &Delta) -> Result<Option<LogicalPlan>> {
    let theirs: HashSet<_> = other.files()?.iter().map(DataFile::key).collect();
    let mut files = delta.files()?;
    files.retain(|file| !theirs.contains(&file.key()));
    if files.is_empty() {
        Ok(None)
    } else {
        scan_files(&delta, Some(&files), false).await.map(Some)
    }
}

/// The rows of files that Tarn wrote; of change data, those of the given kinds.
fn read_directly(
    delta: &Delta,
    state: &SessionState,
    files: &[DataFile],
    changes: &[&str],
) -> Result<LogicalPlan> {
    let schema = delta.schema()?;
    let partition_columns = &delta.definition.metadata.partition_columns;
    let (partitions, mut own): (Vec<Field>, Vec<Field>) = schema
        .fields()
        .iter()
        .map(|field| Field::clone(field))
        .partition(|field| partition_columns.contains(field.name()));
    own.extend((!changes.is_empty()).then(|| Field::new(CHANGE_TYPE, DataType::Utf8, true)));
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
    let columns = TableSchema::builder(Arc::new(Schema::new(own)))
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
