//! The table functions that the golden files call, beside the built-in ones.

use std::sync::Arc;

use tarn_engine::arrow::array::{ArrayRef, StringArray};
use tarn_engine::arrow::datatypes::{DataType, Field};
use tarn_engine::arrow::util::display::array_value_to_string;
use tarn_engine::{Arguments, Binding, Result, Signature, TableFunction};

/// Returns one row for each partition: the names of its columns, and its last column's values in
/// order. The separator `'panic'` makes the function panic.
pub struct Seen;

impl TableFunction for Seen {
    fn signature(&self) -> Signature {
        Signature::new("seen")
            .table("input")
            .optional("separator", DataType::Utf8, ",")
    }

    fn bind(&self, arguments: &Arguments) -> Result<Binding> {
        let separator = arguments.text("separator")?.to_owned();
        Ok(Binding::new(
            ["columns", "rows"].map(|name| Field::new(name, DataType::Utf8, false)),
            move |partition| {
                assert_ne!(separator, "panic", "the separator is cursed");
                let rows = partition.collect()?;
                let last = rows.column(rows.num_columns() - 1);
                let values = (0..rows.num_rows())
                    .map(|row| array_value_to_string(last, row))
                    .collect::<Result<Vec<_>, _>>()?;

                let names: Vec<&str> = rows
                    .schema_ref()
                    .fields()
                    .iter()
                    .map(|field| field.name().as_str())
                    .collect();

                partition.emit(
                    [names.join(","), values.join(&separator)]
                        .map(|text| Arc::new(StringArray::from(vec![text])) as ArrayRef)
                        .into(),
                )
            },
        ))
    }
}
