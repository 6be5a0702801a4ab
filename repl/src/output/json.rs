//! JSON: a result is one line, an array of objects.

use std::collections::HashSet;
use std::io::{self, Write};
use std::sync::Arc;

use tarn_engine::arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use tarn_engine::arrow::compute::cast;
use tarn_engine::arrow::datatypes::{DataType, FieldRef, Float64Type, Schema};
use tarn_engine::arrow::error::ArrowError;
use tarn_engine::arrow::json::writer::{Encoder, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder};
use tarn_engine::arrow::util::display::{ArrayFormatter, FormatOptions};

use super::Printer;

pub struct Json<W> {
    out: W,
    /// Each column's name, as JSON. A repeated one has a number, since a reader would keep only one.
    keys: Vec<String>,
    rows: usize,
}

impl<W: Write> Json<W> {
    pub fn new(schema: &Schema, out: W) -> Self {
        let mut taken: HashSet<String> = HashSet::new();
        let keys = schema.fields().iter().filter_map(|field| {
            let numbered =
                (1..).map(|number| format!("{}_{number}", field.name())).filter(|name| schema.index_of(name).is_err());
            std::iter::once(field.name().clone()).chain(numbered).find(|name| taken.insert(name.clone()))
        });
        Self { out, keys: keys.map(|key| serde_json::Value::from(key).to_string()).collect(), rows: 0 }
    }
}

impl<W: Write> Printer for Json<W> {
    fn rows(&mut self, batch: &RecordBatch) -> io::Result<()> {
        let options = EncoderOptions::default().with_explicit_nulls(true).with_encoder_factory(Arc::new(Spellings));
        let columns = batch.schema_ref().fields().iter().zip(batch.columns());
        let encoders =
            columns.map(|(field, column)| Ok((make_encoder(field, column, &options)?, column.logical_nulls())));
        let mut encoders = encoders.collect::<Result<Vec<_>, ArrowError>>().map_err(io::Error::other)?;
        let mut line = Vec::new();
        for row in 0..batch.num_rows() {
            line.extend(if self.rows == 0 { b"[{" } else { b",{" });
            for (index, (key, (encoder, nulls))) in self.keys.iter().zip(&mut encoders).enumerate() {
                write!(line, "{}{key}:", if index == 0 { "" } else { "," })?;
                if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                    line.extend(b"null")
                } else {
                    encoder.encode(row, &mut line)
                }
            }
            line.push(b'}');
            self.rows += 1;
        }
        self.out.write_all(&line)
    }

    fn finish(&mut self) -> io::Result<()> {
        writeln!(self.out, "{}]", if self.rows == 0 { "[" } else { "" })?;
        self.out.flush()
    }
}

/// Where the contract differs from Arrow, which writes NaN as `null` and leaves the zone off a
/// timestamp in UTC.
#[derive(Debug)]
struct Spellings;

struct With<F>(F);

impl<F: FnMut(usize, &mut Vec<u8>)> Encoder for With<F> {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        self.0(row, out);
    }
}

impl EncoderFactory for Spellings {
    fn make_default_encoder<'a>(
        &self,
        _: &'a FieldRef,
        array: &'a dyn Array,
        _: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        const OPTIONS: FormatOptions = FormatOptions::new().with_timestamp_format(Some("%Y-%m-%dT%H:%M:%S%.fZ"));
        let text = || ArrayFormatter::try_new(array, &OPTIONS);
        let encoder: Box<dyn Encoder> = match array.data_type() {
            DataType::Timestamp(_, None) => {
                let text = text()?;
                Box::new(With(move |row, out: &mut Vec<u8>| out.extend(format!("\"{}\"", text.value(row)).bytes())))
            }
            float if float.is_floating() => {
                let (text, wide): (_, ArrayRef) = (text()?, cast(array, &DataType::Float64)?);
                Box::new(With(move |row, out: &mut Vec<u8>| match wide.as_primitive::<Float64Type>().value(row) {
                    f64::INFINITY => out.extend(b"\"Infinity\""),
                    f64::NEG_INFINITY => out.extend(b"\"-Infinity\""),
                    x if x.is_nan() => out.extend(b"\"NaN\""),
                    _ => out.extend(text.value(row).to_string().bytes()),
                }))
            }
            _ => return Ok(None),
        };
        Ok(Some(NullableEncoder::new(encoder, array.nulls().cloned())))
    }
}
