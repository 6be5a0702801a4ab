//! What a user can say about a text file, where the file does not say it itself.

use datafusion::arrow::datatypes::DataType;
use encoding_rs::Encoding;
use serde::{Deserialize, Serialize};
use tarn_common::{Error, Result, did_you_mean};
use tarn_dialect::syntax::quoted;

use crate::Format;

/// Each option, whether JSON has it too, and its type.
fn table() -> [(&'static str, bool, DataType); 13] {
    let texts = || DataType::new_list(DataType::Utf8, true);
    [
        ("header", false, DataType::Boolean),
        ("delimiter", false, DataType::Utf8),
        ("quote", false, DataType::Utf8),
        ("skip", false, DataType::Int32),
        ("null_padding", false, DataType::Boolean),
        ("total_row", false, DataType::Boolean),
        ("repeated_header", false, DataType::Boolean),
        ("null_values", false, texts()),
        ("decimal_separator", false, DataType::Utf8),
        ("date_format", true, DataType::Utf8),
        ("encoding", true, DataType::Utf8),
        ("text_columns", true, texts()),
        ("all_text", true, DataType::Boolean),
    ]
}

/// The options of `read_csv`, `read_json` and external tables. Unset ones are worked out from the
/// file.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TextOptions {
    pub(super) header: Option<bool>,
    pub(super) delimiter: Option<u8>,
    /// The byte 0 means that nothing is quoted.
    pub(super) quote: Option<u8>,
    pub(super) skip: Option<usize>,
    pub(super) null_padding: bool,
    pub(super) total_row: Option<bool>,
    pub(super) repeated_header: Option<bool>,
    pub(super) null_values: Vec<String>,
    pub(super) decimal_separator: Option<u8>,
    pub(super) date_format: Option<String>,
    pub(super) encoding: Option<String>,
    pub(super) text_columns: Vec<String>,
    pub(super) all_text: bool,
}

impl TextOptions {
    /// The name and the type of each option that files of `format` have.
    pub fn declared(format: Format) -> impl Iterator<Item = (&'static str, DataType)> {
        let options = table()
            .into_iter()
            .filter(move |(_, in_json, _)| *in_json || format == Format::Csv);
        options.map(|(name, _, data_type)| (name, data_type))
    }

    /// The `OPTIONS` clause that sets these, with a space before it; nothing if none is set.
    pub fn to_sql(&self) -> String {
        let character = |byte: Option<u8>| {
            byte.map(|byte| {
                if byte == 0 {
                    String::new()
                } else {
                    char::from(byte).to_string()
                }
            })
        };
        let single = [
            ("header", self.header.map(|header| header.to_string())),
            ("delimiter", character(self.delimiter)),
            ("quote", character(self.quote)),
            ("skip", self.skip.map(|skip| skip.to_string())),
            ("null_padding", self.null_padding.then(|| "true".into())),
            ("total_row", self.total_row.map(|flag| flag.to_string())),
            (
                "repeated_header",
                self.repeated_header.map(|flag| flag.to_string()),
            ),
            ("decimal_separator", character(self.decimal_separator)),
            ("date_format", self.date_format.clone()),
            ("encoding", self.encoding.clone()),
            ("all_text", self.all_text.then(|| "true".into())),
        ];
        let lists = [
            ("null_values", &self.null_values),
            ("text_columns", &self.text_columns),
        ];
        let listed = lists
            .into_iter()
            .flat_map(|(name, values)| values.iter().map(move |value| (name, Some(value.clone()))));
        let pairs: Vec<String> = single
            .into_iter()
            .chain(listed)
            .filter_map(|(name, value)| Some(format!("{name} {}", quoted(&value?))))
            .collect();
        if pairs.is_empty() {
            String::new()
        } else {
            format!(" OPTIONS ({})", pairs.join(", "))
        }
    }

    /// Sets an option from text, or adds to one that is a list. DataFusion's names work too.
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let expected = |what: &str| Error::new(format!("expected {what}, not '{value}'"));
        let flag = || {
            value
                .to_lowercase()
                .parse::<bool>()
                .map_err(|_| expected("true or false"))
        };
        let character = || match value.as_bytes() {
            br"\t" => Ok(b'\t'),
            &[byte] if !matches!(byte, b'\r' | b'\n' | 0) => Ok(byte),
            _ => Err(expected("one ASCII character")),
        };
        match name.to_lowercase().trim_start_matches("format.") {
            "header" | "has_header" => self.header = Some(flag()?),
            "delimiter" => self.delimiter = Some(character()?),
            "quote" => self.quote = Some(if value.is_empty() { 0 } else { character()? }),
            "skip" => self.skip = Some(value.parse().map_err(|_| expected("a number of lines"))?),
            "null_padding" | "truncated_rows" => self.null_padding = flag()?,
            "total_row" => self.total_row = Some(flag()?),
            "repeated_header" => self.repeated_header = Some(flag()?),
            "null_values" | "null_value" => self.null_values.push(value.into()),
            "decimal_separator" => {
                self.decimal_separator = Some(
                    character()
                        .ok()
                        .filter(|c| b".,".contains(c))
                        .ok_or_else(|| expected("'.' or ','"))?,
                )
            }
            "date_format" => {
                chrono::format::StrftimeItems::new(value)
                    .parse()
                    .map_err(|_| expected("a format such as '%d/%m/%Y'"))?;
                self.date_format = Some(value.into());
            }
            "encoding" => {
                let known = Encoding::for_label_no_replacement(
                    value.to_lowercase().replace("latin-1", "latin1").as_bytes(),
                );
                self.encoding = Some(
                    known
                        .ok_or_else(|| expected("an encoding such as 'windows-1252'"))?
                        .name()
                        .into(),
                );
            }
            "text_columns" => self.text_columns.push(value.into()),
            "all_text" => self.all_text = flag()?,
            // Line breaks in values are always read, and a file's name gives its compression.
            "newlines_in_values" | "compression" => {}
            other => {
                let names = table().map(|(name, ..)| name);
                let help = did_you_mean(other, names)
                    .unwrap_or_else(|| format!("the options are {}", names.join(", ")));
                return Err(Error::new("there is no such option").with_help([help]));
            }
        }
        Ok(())
    }
}
