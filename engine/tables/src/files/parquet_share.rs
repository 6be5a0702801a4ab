//! Byte ranges of a [`ParquetTable`]'s files, with the columns that all its files have together.

use chrono::DateTime;
use datafusion::common::ScalarValue;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileGroup, FileGroupPartitioner};
use datafusion::datasource::table_schema::TableSchema;
use datafusion::execution::SessionState;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStoreExt};
use serde::{Deserialize, Serialize};
use tarn_common::batch::with_columns;
use tarn_common::wire::SerializedColumns;
use tarn_common::{Error, ErrorKind, Result};

use super::ParquetTable;
use crate::Location;
use crate::remote::store_error;

/// A part of a [`ParquetTable`], in a form that can be sent to another process.
#[derive(Debug, Serialize, Deserialize)]
pub struct ParquetShare {
    location: Location,
    columns: SerializedColumns,
    files: Vec<FileRange>,
    /// A row for each file.
    partition_values: SerializedColumns,
}

/// A byte range of one file, and what a reader needs to check that it has the same file.
#[derive(Debug, Serialize, Deserialize)]
struct FileRange {
    path: String,
    size: u64,
    /// Microseconds since 1970; 0 for a file of a Delta table, which never changes.
    modified: i64,
    /// The ETag, which tells the versions of an object apart.
    tag: Option<String>,
    /// The row groups that start in this byte range are read.
    range: (u64, u64),
}

/// The total size of the table's files.
pub fn parquet_bytes(parquet: &ParquetTable) -> u64 {
    parquet.files.iter().map(|file| file.object_meta.size).sum()
}

/// Cuts the table into at most `max_shares` shares of about equal size.
pub fn parquet_shares(parquet: &ParquetTable, max_shares: usize) -> Result<Vec<ParquetShare>> {
    let whole = vec![FileGroup::new(parquet.files.clone())];
    let cutter = FileGroupPartitioner::new()
        .with_target_partitions(max_shares)
        .with_repartition_file_min_size(0);
    cutter
        .repartition_file_groups(&whole)
        .unwrap_or(whole)
        .iter()
        .map(|group| parquet_share(parquet, group.files()))
        .collect()
}

/// The share of `parquet` that reads `files`.
fn parquet_share(parquet: &ParquetTable, files: &[PartitionedFile]) -> Result<ParquetShare> {
    let partition_columns =
        SerializedColumns::of_fields(parquet.schema.table_partition_cols().clone())
            .0
            .schema();
    let values = (0..partition_columns.fields().len()).map(|column| {
        ScalarValue::iter_to_array(
            files
                .iter()
                .map(|file| file.partition_values[column].clone()),
        )
    });
    let values = values.collect::<Result<_, _>>()?;
    let describe = |file: &PartitionedFile| FileRange {
        path: file.object_meta.location.to_string(),
        size: file.object_meta.size,
        modified: file.object_meta.last_modified.timestamp_micros(),
        tag: tag_of(&file.object_meta),
        range: file.range(),
    };
    Ok(ParquetShare {
        location: parquet.location.clone(),
        columns: SerializedColumns::of_fields(parquet.schema.file_schema().fields().clone()),
        files: files.iter().map(describe).collect(),
        partition_values: SerializedColumns(with_columns(partition_columns, values, files.len())?),
    })
}

impl ParquetShare {
    /// Opens the share as a table. Fails if a file differs from the one that the sender saw.
    pub async fn open(self, state: &SessionState) -> Result<ParquetTable> {
        let (store, _) = self.location.open()?;
        let mut files = Vec::new();
        for (row, file) in self.files.iter().enumerate() {
            let object = file.object()?;
            // The file may have been replaced, or its folder not be the shared one.
            if file.modified != 0 {
                let found = store.head(&object.location).await.map_err(store_error)?;
                let is_same = match self.location {
                    // A local tag holds the inode, and some network file systems round the time.
                    Location::Local(_) => {
                        found.last_modified.timestamp() == object.last_modified.timestamp()
                    }
                    Location::Remote { .. } => file.tag.is_none() || tag_of(&found) == file.tag,
                };
                if !is_same || found.size != object.size {
                    let message = format!("/{} is not the file that the caller saw", file.path);
                    return Err(Error::of_kind(ErrorKind::Storage, message));
                }
            }
            let values = self
                .partition_values
                .0
                .columns()
                .iter()
                .map(|column| ScalarValue::try_from_array(column, row));
            let whole = PartitionedFile::new_from_meta(object)
                .with_partition_values(values.collect::<Result<_, _>>()?);
            files.push(whole.with_range(file.range.0.cast_signed(), file.range.1.cast_signed()));
        }
        let schema = TableSchema::builder(self.columns.0.schema())
            .with_table_partition_cols(self.partition_values.fields().clone())
            .build();
        ParquetTable::of(state, &self.location, schema, files)
    }
}

/// An object's ETag without quotes. Some stores quote it in one response and not in another.
fn tag_of(object: &ObjectMeta) -> Option<String> {
    object
        .e_tag
        .as_ref()
        .map(|tag| tag.trim_matches('"').into())
}

impl FileRange {
    fn object(&self) -> Result<ObjectMeta> {
        Ok(ObjectMeta {
            location: Path::parse(&self.path).map_err(store_error)?,
            last_modified: DateTime::from_timestamp_micros(self.modified).unwrap_or_default(),
            size: self.size,
            e_tag: None,
            version: None,
        })
    }
}
