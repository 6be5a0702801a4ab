//! Decodes Kafka messages into rows of a stream's table.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, FieldRef, SchemaRef};
use tarn_common::rows::json::{self, RawValue, Unknown};
use tarn_common::rows::{decode_rows, push_cell};
use tarn_common::{Error, Result};

use super::layout::{POSITION, REJECT};

/// A Kafka message, whose bytes are borrowed from the client.
pub struct Message<'a> {
    pub partition: i32,
    pub offset: i64,
    /// Milliseconds since 1970.
    pub time: Option<i64>,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
}

/// Gathers messages as encoded rows, until [`Self::finish`] turns them into a batch.
pub struct Decoder {
    schema: SchemaRef,
    /// The cells of all rows, back to back.
    bytes: Vec<u8>,
    /// Where each row ends in `bytes`.
    ends: Vec<usize>,
}

/// Appends the JSON value in `bytes` to `row`, as a cell of the type of `field`.
fn from_json(bytes: &[u8], field: &FieldRef, row: &mut Vec<u8>) -> Result<()> {
    let text = std::str::from_utf8(bytes)
        .map_err(|_| Error::new("it is not UTF-8 text"))?
        .trim_start_matches('\u{feff}')
        .trim();
    let text = if text.starts_with('{') && matches!(field.data_type(), DataType::Struct(_)) {
        text
    } else {
        json::parse::<&RawValue>(text)?.get()
    };
    json::encode(text, field.data_type(), Unknown::Ignore, row)
}

/// Appends a message's key to `row`. Producers write a string key as plain text more often than as
/// JSON, so both are accepted.
fn key(bytes: Option<&[u8]>, field: &FieldRef, row: &mut Vec<u8>) -> Result<()> {
    let is_plain_text = |bytes: &[u8]| {
        std::str::from_utf8(bytes)
            .is_ok_and(|text| !text.starts_with('"') || json::parse::<String>(text).is_err())
    };
    match (bytes, field.data_type()) {
        (Some(bytes), DataType::Utf8) if is_plain_text(bytes) => push_cell(row, Some(bytes)),
        (None, _) | (_, DataType::Binary) => push_cell(row, bytes),
        (Some(bytes), _) => {
            from_json(bytes, field, row).map_err(|error| error.within("the key"))?
        }
    }
    Ok(())
}

impl Decoder {
    pub fn new(schema: SchemaRef) -> Self {
        Self {
            schema,
            bytes: Vec::new(),
            ends: Vec::new(),
        }
    }

    /// Whether it has enough for a batch.
    pub fn is_full(&self) -> bool {
        self.ends.len() >= 4096 || self.bytes.len() >= 8 << 20
    }

    /// Adds a message, and returns whether it fits the declared columns. One that does not fit, or
    /// that comes with a `reason`, is added as a reject.
    pub fn add(&mut self, message: &Message, reason: Option<String>) -> bool {
        let row = &mut self.bytes;
        let fields = self.schema.fields();

        // The position columns come first. A time before 1970 or after the year 9999 becomes NULL.
        push_cell(row, Some(&message.partition.to_le_bytes()));
        push_cell(row, Some(&message.offset.to_le_bytes()));
        let time = message
            .time
            .filter(|time| (0..253_402_300_800_000).contains(time))
            .map(|time| (time * 1000).to_le_bytes());
        push_cell(row, time.as_ref().map(|bytes| &bytes[..]));

        // The declared columns follow: the key, if there is one, and then the value.
        let declared = &fields[POSITION.len()..fields.len() - REJECT.len()];
        let start = row.len();
        let mut decode = || {
            declared[..declared.len() - 1]
                .iter()
                .try_for_each(|field| key(message.key, field, row))?;
            let value = message
                .value
                .ok_or_else(|| Error::new("the message has no value"))?;
            from_json(value, &declared[declared.len() - 1], row)
                .map_err(|error| error.within("the value"))
        };
        let reason = reason.or_else(|| {
            decode()
                .err()
                .map(|error: Error| error.message().to_owned())
        });

        // The reject columns are last. A reject has NULL in place of whatever was decoded of it.
        match &reason {
            None => REJECT.iter().for_each(|_| push_cell(row, None)),
            Some(reason) => {
                row.truncate(start);
                declared
                    .iter()
                    .map(|_| None)
                    .chain([Some(reason.as_bytes()), message.key, message.value])
                    .for_each(|cell| push_cell(row, cell));
            }
        }
        self.ends.push(row.len());
        reason.is_none()
    }

    /// Takes the rows that were added since the last call.
    pub fn finish(&mut self) -> Result<RecordBatch> {
        let rows = [0]
            .iter()
            .chain(&self.ends)
            .zip(&self.ends)
            .map(|(&start, &end)| &self.bytes[start..end]);
        let columns = decode_rows(
            rows,
            self.schema.fields(),
            &Vec::from_iter(0..self.schema.fields().len()),
        )?;
        self.bytes.clear();
        self.ends.clear();
        Ok(RecordBatch::try_new(Arc::clone(&self.schema), columns)?)
    }
}
