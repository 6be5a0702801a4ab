//! Rows as JSON objects, NULLs included.

use std::borrow::Cow;
use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray, MapArray, RecordBatch};
use datafusion::arrow::datatypes::{
    DataType, FieldRef, Float16Type, Float32Type, Float64Type, Schema,
};
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::json::writer::{
    Encoder, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder,
};
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use foldhash::{HashSet, HashSetExt};

use crate::Result;
use crate::convert::is_text;

/// Writes the items of a JSON array, with commas between them and no brackets.
#[derive(Debug)]
pub struct JsonRows {
    names: Vec<String>,
    /// What goes before each column's value, such as `,"name":`. If this is `None`, a row is
    /// written as the bare value of its one column.
    keys: Option<Vec<Vec<u8>>>,
    /// The number of rows written so far.
    rows: usize,
}

impl JsonRows {
    /// Writes each row as an object. A repeated column name gets a number, since a reader would
    /// keep only one of the members.
    pub fn objects(schema: &Schema) -> Self {
        let mut names = Vec::new();
        let mut keys = Vec::new();
        let mut taken = HashSet::with_capacity(schema.fields().len());
        for field in schema.fields() {
            // Take the first free one of `a`, `a_1`, `a_2`, ..., but not another column's name.
            let numbered = (1..)
                .map(|number| format!("{}_{number}", field.name()))
                .filter(|name| schema.index_of(name).is_err());
            let mut spellings =
                std::iter::once(Cow::from(field.name())).chain(numbered.map(Cow::from));
            let name = spellings
                .find(|name| taken.insert(name.clone()))
                .unwrap_or_default();

            // Encode the key once, for all rows.
            let mut key = Vec::with_capacity(name.len() + 4);
            if !keys.is_empty() {
                key.push(b',');
            }
            // Writing to memory cannot fail.
            let _ = serde_json::to_writer(&mut key, &*name);
            key.push(b':');
            keys.push(key);
            names.push(name.into_owned());
        }
        Self {
            keys: Some(keys),
            names,
            rows: 0,
        }
    }

    /// Writes each row as the bare value of its one column.
    pub fn values() -> Self {
        Self {
            names: Vec::new(),
            keys: None,
            rows: 0,
        }
    }

    /// The name that each column has in an object.
    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// Appends the rows of `batch`.
    pub fn write(&mut self, batch: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
        let options = EncoderOptions::default()
            .with_explicit_nulls(true)
            .with_encoder_factory(Arc::new(JsonOverrides));
        let columns = batch.schema_ref().fields().iter().zip(batch.columns());
        let encoders = columns.map(|(field, column)| {
            Ok((
                make_encoder(field, column, &options)?,
                column.logical_nulls(),
            ))
        });
        let mut encoders = encoders.collect::<Result<Vec<_>, ArrowError>>()?;
        for row in 0..batch.num_rows() {
            out.extend((self.rows > 0).then_some(b','));
            out.extend(self.keys.as_ref().map(|_| b'{'));
            for (index, (encoder, nulls)) in encoders.iter_mut().enumerate() {
                out.extend_from_slice(self.keys.as_ref().map_or(&[][..], |keys| &keys[index]));
                if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                    out.extend(b"null")
                } else {
                    encoder.encode(row, out)
                }
            }
            out.extend(self.keys.as_ref().map(|_| b'}'));
            self.rows += 1;
        }
        Ok(())
    }
}

/// The encoders for the types that Tarn writes differently from Arrow, which writes NaN as `null`
/// and leaves the zone off a timestamp in UTC.
#[derive(Debug)]
struct JsonOverrides;

/// A closure as an Arrow encoder.
struct FnEncoder<F>(F);

impl<F: FnMut(usize, &mut Vec<u8>)> Encoder for FnEncoder<F> {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        self.0(row, out);
    }
}

/// Writes floats in their shortest form, and NaN and the infinities as strings.
fn floats<'a, F: ryu::Float + Into<f64>>(value: impl Fn(usize) -> F + 'a) -> Box<dyn Encoder + 'a> {
    Box::new(FnEncoder(move |row, out: &mut Vec<u8>| {
        let value = value(row);
        match value.into() {
            f64::INFINITY => out.extend(b"\"Infinity\""),
            f64::NEG_INFINITY => out.extend(b"\"-Infinity\""),
            x if x.is_nan() => out.extend(b"\"NaN\""),
            _ => out.extend(ryu::Buffer::new().format_finite(value).as_bytes()),
        }
    }))
}

/// Writes timestamps with their zone, or in UTC if they have none. Formatting is slow and a column
/// often repeats one time, as `_as_of` does, so the last text is kept.
fn timestamps(array: &dyn Array) -> Result<Box<dyn Encoder + '_>, ArrowError> {
    const OPTIONS: FormatOptions =
        FormatOptions::new().with_timestamp_format(Some("%Y-%m-%dT%H:%M:%S%.fZ"));
    let formatter = ArrayFormatter::try_new(array, &OPTIONS)?;
    let data = array.to_data();
    let mut last = None;
    let mut text = String::new();
    Ok(Box::new(FnEncoder(move |row, out: &mut Vec<u8>| {
        let time = Some(data.buffer::<i64>(0)[row]);
        if time != last {
            last = time;
            text = format!("\"{}\"", formatter.value(row));
        }
        out.extend_from_slice(text.as_bytes());
    })))
}

/// The encoder for maps whose keys are not text, which Arrow refuses.
#[derive(Debug)]
pub struct AnyMapKeys;

impl EncoderFactory for AnyMapKeys {
    fn make_default_encoder<'a>(
        &self,
        field: &'a FieldRef,
        array: &'a dyn Array,
        options: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        let Some(maps) = array.as_map_opt().filter(|maps| !is_text(maps.key_type())) else {
            return Ok(None);
        };
        let encoder = with_text_keys(field, maps, options)?;
        Ok(Some(NullableEncoder::new(encoder, array.nulls().cloned())))
    }
}

/// Writes each map as an object, with the JSON text of each key as a member's name.
fn with_text_keys<'a>(
    field: &'a FieldRef,
    maps: &'a MapArray,
    options: &'a EncoderOptions,
) -> Result<Box<dyn Encoder + 'a>, ArrowError> {
    let mut keys = make_encoder(field, maps.keys(), options)?;
    let mut values = make_encoder(field, maps.values(), options)?;
    let nulls = maps.values().logical_nulls();
    Ok(Box::new(FnEncoder(move |row: usize, out: &mut Vec<u8>| {
        let offsets = maps.value_offsets();
        let entries = offsets[row] as usize..offsets[row + 1] as usize;
        out.push(b'{');
        for entry in entries.clone() {
            out.extend((entry > entries.start).then_some(b','));
            let mut key = Vec::new();
            keys.encode(entry, &mut key);
            if key.starts_with(b"\"") {
                out.extend(key);
            } else {
                // Writing to memory cannot fail.
                let _ = serde_json::to_writer(&mut *out, &String::from_utf8_lossy(&key));
            }
            out.push(b':');
            if nulls.as_ref().is_some_and(|nulls| nulls.is_null(entry)) {
                out.extend(b"null");
            } else {
                values.encode(entry, out);
            }
        }
        out.push(b'}');
    })))
}

impl EncoderFactory for JsonOverrides {
    fn make_default_encoder<'a>(
        &self,
        field: &'a FieldRef,
        array: &'a dyn Array,
        options: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        let encoder: Box<dyn Encoder> = match array.data_type() {
            DataType::Timestamp(..) => timestamps(array)?,
            DataType::Float16 => {
                floats(|row| array.as_primitive::<Float16Type>().value(row).to_f32())
            }
            DataType::Float32 => floats(|row| array.as_primitive::<Float32Type>().value(row)),
            DataType::Float64 => floats(|row| array.as_primitive::<Float64Type>().value(row)),
            _ => return AnyMapKeys.make_default_encoder(field, array, options),
        };
        Ok(Some(NullableEncoder::new(encoder, array.nulls().cloned())))
    }
}
