//! Files in Arrow's IPC format as one table.

use std::io::{BufRead, BufReader, Read};
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::catalog::TableProvider;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchReceiverStream;
use datafusion::physical_plan::streaming::PartitionStream;
use tarn_common::batch::with_columns;
use tarn_common::{Error, Result};

use super::{DataFile, Listing};

/// What comes before the stream in Arrow's file format. Zeros then pad it.
const FILE_MAGIC: &[u8] = b"ARROW1";

/// Opens the listed files, which must all have the same columns.
pub async fn arrow_table(listing: Listing) -> Result<Arc<dyn TableProvider>> {
    let first = listing.files[0].clone();
    let stored = tokio::task::spawn_blocking(move || {
        let reader = open(&first).map_err(|error| in_file(error, &first))?;
        Ok::<_, Error>(reader.schema())
    });
    let stored = Schema::new(nullable_fields(&*stored.await??));
    let is_kept = |&index: &usize| !listing.is_partition_column(stored.field(index).name());
    let kept = Vec::from_iter((0..stored.fields().len()).filter(is_kept));
    let fields = nullable_fields(&stored.project(&kept)?)
        .into_iter()
        .chain(listing.partition_columns);
    let schema = Arc::new(Schema::new(Vec::from_iter(fields)));
    let scan = ArrowScan {
        files: listing.files,
        stored,
        kept,
        schema: Arc::clone(&schema),
    };
    Ok(Arc::new(StreamingTable::try_new(
        schema,
        vec![Arc::new(scan)],
    )?))
}

fn nullable_fields(schema: &Schema) -> Vec<Field> {
    let fields = schema.fields().iter();
    fields
        .map(|field| Field::new(field.name(), field.data_type().clone(), true))
        .collect()
}

fn in_file(error: Error, file: &DataFile) -> Error {
    error.within(format_args!("cannot read {} as Arrow", file.path.display()))
}

/// Reads a file from its start, whether it is in the file format or is only a stream. Blocks.
fn open(file: &DataFile) -> Result<StreamReader<impl Read + use<>>> {
    let mut bytes = BufReader::new(file.open()?);
    let start = bytes.fill_buf()?;
    if let Some(rest) = start.strip_prefix(FILE_MAGIC) {
        let padding = rest.iter().take_while(|&&byte| byte == 0).count();
        bytes.consume(FILE_MAGIC.len() + padding);
    }
    Ok(StreamReader::try_new(bytes, None)?)
}

/// The single partition of a scan, which reads the files in order.
#[derive(Debug, Clone)]
struct ArrowScan {
    files: Vec<DataFile>,
    /// The columns of the files.
    stored: Schema,
    /// The positions of those that are read.
    kept: Vec<usize>,
    /// The columns that are read, and then those of the partition folders.
    schema: SchemaRef,
}

impl ArrowScan {
    /// Passes each batch of `file` to `send`, until that returns false.
    fn read(&self, file: &DataFile, send: impl Fn(RecordBatch) -> bool) -> Result<()> {
        let reader = open(file)?;
        if Schema::new(nullable_fields(&reader.schema())) != self.stored {
            let first = self.files[0].path.display();
            return Err(Error::new(format!(
                "its columns differ from those of {first}"
            )));
        }
        for batch in reader {
            let (_, mut columns, rows) = batch?.project(&self.kept)?.into_parts();
            for value in &file.partition_values {
                columns.push(value.to_array_of_size(rows)?);
            }
            if !send(with_columns(Arc::clone(&self.schema), columns, rows)?) {
                return Err(tarn_common::threads::cancelled());
            }
        }
        Ok(())
    }
}

impl PartitionStream for ArrowScan {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let mut output = RecordBatchReceiverStream::builder(Arc::clone(&self.schema), 2);
        let sender = output.tx();
        let scan = self.clone();
        output.spawn_blocking(move || {
            for file in &scan.files {
                let send = |batch| sender.blocking_send(Ok(batch)).is_ok();
                scan.read(file, send)
                    .map_err(|error| in_file(error, file))?;
            }
            Ok(())
        });
        output.build()
    }
}
