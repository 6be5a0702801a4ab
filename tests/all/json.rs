//! Property tests of reading JSON values, as found in messages and requests, into declared types.

use std::sync::Arc;

use proptest::prelude::*;
use tarn_common::rows::decode_rows;
use tarn_common::rows::json::{Members, RawValue, Unknown, encode, parse};
use tarn_engine::JsonRows;
use tarn_engine::arrow::array::{
    ArrayRef, Decimal128Array, Float64Array, Int16Array, RecordBatch, StringArray,
    TimestampMicrosecondArray,
};
use tarn_engine::arrow::datatypes::{DataType, Field};

use crate::seeded;

crate::trials! { what_is_written_is_read_back_exactly, any_text_gives_a_whole_cell_or_an_error }

async fn what_is_written_is_read_back_exactly() {
    let digits = 1 - 10_i128.pow(38)..10_i128.pow(38);
    let values = (
        any::<Option<i16>>(),
        any::<f64>(),
        digits,
        ".*",
        -62_135_596_800_000_000..253_402_300_800_000_000_i64,
    );
    let checked = seeded(500).run(&values, |(small, float, decimal, text, time)| {
        let columns: [(_, ArrayRef, _); 5] = [
            ("a", Arc::new(Int16Array::from(vec![small])), true),
            ("b", Arc::new(Float64Array::from(vec![float])), true),
            (
                "c",
                Arc::new(
                    Decimal128Array::from(vec![decimal])
                        .with_precision_and_scale(38, 9)
                        .unwrap(),
                ),
                true,
            ),
            ("d\"", Arc::new(StringArray::from(vec![text])), true),
            (
                "e",
                Arc::new(TimestampMicrosecondArray::from(vec![time])),
                true,
            ),
        ];
        let batch = RecordBatch::try_from_iter_with_nullable(columns).unwrap();

        // Write the batch as JSON, encode the JSON as a row, and decode the row into columns.
        let mut json = Vec::new();
        JsonRows::objects(batch.schema_ref())
            .write(&batch, &mut json)
            .unwrap();
        let fields = batch.schema_ref().fields();
        let mut row = Vec::new();
        parse::<Members>(std::str::from_utf8(&json).unwrap())
            .unwrap()
            .encode(fields, Unknown::Refuse, &mut row)
            .unwrap();
        prop_assert_eq!(
            decode_rows([&row[..]].into_iter(), fields, &[0, 1, 2, 3, 4]).unwrap(),
            batch.columns()
        );
        Ok(())
    });
    checked.unwrap();
}

async fn any_text_gives_a_whole_cell_or_an_error() {
    let list = DataType::new_list(DataType::Decimal128(5, 2), true);
    let record = DataType::Struct(vec![Field::new("a", list.clone(), true)].into());
    let types = [
        DataType::Int8,
        DataType::UInt64,
        DataType::Float32,
        DataType::Date32,
        DataType::Binary,
        list,
        record,
    ];
    let value = r#"-?[0-9]{1,42}(\.[0-9]{1,3})?(e-?[0-9]{1,6})?|"[0-9a-fé+:T.-]{0,12}"|null|true"#;
    let checked = seeded(1000).run(&(value, 0..3_usize), |(value, depth)| {
        let text = match depth {
            0 => value,
            1 => format!("[{value}]"),
            _ => format!("{{\"a\":[{value}]}}"),
        };
        // The pattern also yields text that is not JSON, such as a number with a leading zero.
        if parse::<&RawValue>(&text).is_err() {
            return Ok(());
        }

        for data_type in &types {
            let mut row = Vec::new();
            let field = Arc::new(Field::new("x", data_type.clone(), true));
            if encode(&text, data_type, Unknown::Ignore, &mut row).is_ok() {
                prop_assert!(decode_rows([&row[..]].into_iter(), &[field], &[0]).is_ok());
            }
        }
        Ok(())
    });
    checked.unwrap();
}
