//! `read_csv` and `read_json`, whose arguments are the options of a text file.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use tarn_common::Result;
use tarn_tables::Format;
use tarn_tables::TextOptions;
use tarn_udtf::Arguments;
use tarn_udtf::Signature;

/// The signature of each function, with the format that it reads.
pub fn text_signatures() -> [(Signature, Format); 2] {
    [Format::Csv, Format::Json].map(|format| {
        let mut signature =
            Signature::new(format!("read_{}", format.as_str())).required("path", DataType::Utf8);
        for (name, data_type) in TextOptions::declared(format) {
            signature = signature.optional(name, data_type, ScalarValue::Null);
        }
        (signature, format)
    })
}

/// The options that a call sets. One that is NULL is left to be worked out from the file.
pub fn text_options(arguments: &Arguments, format: Format) -> Result<TextOptions> {
    let mut options = TextOptions::default();
    for (name, data_type) in TextOptions::declared(format) {
        let values = match arguments.scalar(name)? {
            value if value.is_null() => Vec::new(),
            _ if data_type.is_nested() => arguments.texts(name)?,
            value => vec![value.to_string()],
        };
        for value in values {
            options
                .set(name, &value)
                .map_err(|error| arguments.invalid(name, error))?;
        }
    }
    Ok(options)
}
