//! Decodes the JSON lines of an append in the types of its table.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::execution::memory_pool::MemoryReservation;
use tarn_common::batch::with_columns;
use tarn_common::rows::decode_rows;
use tarn_common::rows::json::{self, Members, Unknown};
use tarn_common::{Error, Result};
use tarn_tables::ColumnSpec;

/// How many lines are decoded at once.
const BATCH_ROWS: usize = 4096;

/// The lines that leave the same columns to their defaults.
struct Group {
    /// The other columns.
    schema: SchemaRef,
    batches: Vec<RecordBatch>,
    /// The rows that are in no batch yet, each in the row codec.
    encoded: Vec<Vec<u8>>,
}

impl Group {
    fn without(absent: &[&str], columns: &Schema) -> Self {
        let fields = columns.fields().iter();
        let given = fields.filter(|field| !absent.contains(&field.name().as_str()));
        let given = given.map(|field| Field::clone(field).with_nullable(true));
        Self {
            schema: Arc::new(Schema::new(Vec::from_iter(given))),
            batches: Vec::new(),
            encoded: Vec::new(),
        }
    }

    fn end_batch(&mut self, memory: &MemoryReservation) -> Result<()> {
        let rows = std::mem::take(&mut self.encoded);
        let fields = self.schema.fields();
        let all = Vec::from_iter(0..fields.len());
        let columns = decode_rows(rows.iter().map(Vec::as_slice), fields, &all)?;
        let batch = with_columns(Arc::clone(&self.schema), columns, rows.len())?;
        memory.try_grow(batch.get_array_memory_size())?;
        self.batches.push(batch);
        Ok(())
    }
}

/// Returns the schema and the batches of each group of lines, and grows `memory` by their size.
pub fn json_lines(
    bytes: &[u8],
    columns: &Schema,
    declared: &[ColumnSpec],
    memory: &MemoryReservation,
) -> Result<Vec<(SchemaRef, Vec<RecordBatch>)>> {
    let text = std::str::from_utf8(bytes)
        .map_err(|error| Error::new(format!("the JSON is not UTF-8: {error}")))?;
    let defaulted = declared.iter().filter(|column| column.default.is_some());
    let defaulted: Vec<&str> = defaulted.map(|column| column.name.as_str()).collect();

    // A group's key is the defaulted columns that it lacks.
    let mut groups: BTreeMap<Vec<&str>, Group> = BTreeMap::new();
    let lines = text.trim_start_matches('\u{feff}').lines().zip(1..);
    for (line, number) in lines.filter(|(line, _)| !line.trim().is_empty()) {
        let in_line = |error: Error| error.within(format_args!("line {number}"));
        let members: Members = json::parse(line).map_err(in_line)?;
        let absent = defaulted.iter().copied();
        let absent = absent.filter(|name| matches!(members.get(name), Ok(None)));
        let group = groups.entry(absent.collect());
        let group = group.or_insert_with_key(|absent| Group::without(absent, columns));

        let mut row = Vec::new();
        members
            .encode(group.schema.fields(), Unknown::Refuse, &mut row)
            .map_err(in_line)?;
        group.encoded.push(row);
        if group.encoded.len() == BATCH_ROWS {
            group.end_batch(memory)?;
        }
    }

    let finished = groups.into_values().map(|mut group| {
        group.end_batch(memory)?;
        Ok((group.schema, group.batches))
    });
    finished.collect()
}
