//! Changes to the text arguments of a call.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, StringArray};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::ColumnarValue;

/// Applies `map` to each text, and keeps the type.
pub fn map_text(texts: &ColumnarValue, map: impl Fn(&str) -> String) -> Result<ColumnarValue> {
    let mapped = match texts.cast_to(&DataType::Utf8, None)? {
        ColumnarValue::Scalar(text) => {
            ScalarValue::Utf8(text.try_as_str().flatten().map(map)).into()
        }
        ColumnarValue::Array(texts) => {
            let texts = texts.as_string::<i32>().iter();
            ColumnarValue::Array(Arc::new(StringArray::from_iter(
                texts.map(|text| text.map(&map)),
            )))
        }
    };
    mapped.cast_to(&texts.data_type(), None)
}
