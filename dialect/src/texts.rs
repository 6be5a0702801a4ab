//! Changes to the text arguments of a call.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, StringArray};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::ColumnarValue;

/// Applies `map` to each text, and keeps the type.
pub fn map_text(texts: &ColumnarValue, map: impl Fn(&str) -> String) -> Result<ColumnarValue> {
    try_map_text(texts, |text| Ok(map(text)))
}

/// Like [`map_text`], for a change that may fail.
pub fn try_map_text(
    texts: &ColumnarValue,
    map: impl Fn(&str) -> tarn_common::Result<String>,
) -> Result<ColumnarValue> {
    let map = |text: Option<&str>| text.map(&map).transpose();
    let mapped = match texts.cast_to(&DataType::Utf8, None)? {
        ColumnarValue::Scalar(text) => ScalarValue::Utf8(map(text.try_as_str().flatten())?).into(),
        ColumnarValue::Array(texts) => {
            let mapped: tarn_common::Result<StringArray> =
                texts.as_string::<i32>().iter().map(map).collect();
            ColumnarValue::Array(Arc::new(mapped?))
        }
    };
    mapped.cast_to(&texts.data_type(), None)
}
