//! `CHAR(n)` and `VARCHAR(n)`. Delta stores both as strings, and Spark keeps the declared type in a
//! note on the column, as in `array<varchar(3)>`.

use datafusion::arrow::array::{ArrayRef, AsArray};
use tarn_common::convert::exactly;
use tarn_common::{Error, Result};

use super::columns::{ColumnSpec, LogColumn, Type};
use super::length::Length;
use super::nested::{parts_of, without_hidden_values};

const NOTE: &str = "__CHAR_VARCHAR_TYPE_STRING";

fn has_lengths(data_type: &Type) -> bool {
    data_type.any(&|part| matches!(part, Type::Text(_)))
}

/// Refuses any text in `values` that is longer than `data_type` allows. `values` must have the
/// Arrow type of `data_type`.
pub fn check(values: &ArrayRef, data_type: &Type) -> Result<()> {
    match data_type {
        Type::Text(length) => {
            // A text has at least as many bytes as characters, and those are quicker to count.
            let long = values
                .as_string::<i32>()
                .iter()
                .flatten()
                .filter(|text| text.len() > length.characters);
            match long
                .map(|text| text.chars().count())
                .find(|count| *count > length.characters)
            {
                Some(count) => Err(Error::new(format!(
                    "{} cannot hold a text of {count} characters",
                    data_type.to_sql()?
                ))),
                None => Ok(()),
            }
        }
        _ if has_lengths(data_type) => {
            let parts = parts_of(&without_hidden_values(values)?);
            parts
                .iter()
                .zip(data_type.parts())
                .try_for_each(|(part, (_, part_type))| check(part, part_type))
        }
        _ => Ok(()),
    }
}

/// Refuses a text in `values` that is longer than the column's type allows.
pub fn check_lengths(column: &ColumnSpec, values: &ArrayRef) -> Result<()> {
    let data_type = Type::declared(&column.data_type)?;
    check(&exactly(values, &data_type.to_arrow()?)?, &data_type)
}

/// Moves the lengths from the notes on a column and its fields into its type.
pub fn take_from_note(column: &mut LogColumn) -> Result<()> {
    column
        .data_type
        .fields_mut()
        .into_iter()
        .try_for_each(take_from_note)?;
    let Some(note) = column.metadata.remove(NOTE) else {
        return Ok(());
    };
    match note
        .as_str()
        .and_then(|text| read_note(&mut column.data_type, text))
    {
        Some("") => Ok(()),
        _ => Err(Error::new(format!(
            "column `{}` is declared as {note}, which is not its type",
            column.name
        ))),
    }
}

/// Reads the spelling of `data_type` off the start of `text`, and returns the rest. Field names are
/// not quoted there, so only the type can tell where each ends.
fn read_note<'a>(data_type: &mut Type, text: &'a str) -> Option<&'a str> {
    let names: Vec<String> = data_type
        .parts()
        .iter()
        .map(|(name, _)| format!("{name}:"))
        .collect();

    // A type without parts is one word, perhaps with arguments, as in `decimal(10,2)`.
    if names.is_empty() {
        let word = text.find(['(', ',', '>']).unwrap_or(text.len());
        let end = if text[word..].starts_with('(') {
            text.find(')')? + 1
        } else {
            word
        };
        if let Some(length) = Length::parse(&text[..end]) {
            *data_type = Type::Text(length);
        }
        return Some(&text[end..]);
    }

    // A nested type lists its parts between `<` and `>`.
    let is_struct = matches!(data_type, Type::Struct { .. });
    let (_, mut rest) = text.split_once('<')?;
    for (part, name) in data_type.parts_mut().into_iter().zip(names) {
        if is_struct {
            // Spark leaves the note as it is when it renames a field.
            rest = rest
                .strip_prefix(&name)
                .or_else(|| Some(rest.split_once(':')?.1))?;
        }
        rest = read_note(part, rest)?.strip_prefix([',', '>'])?;
    }
    Some(rest)
}

/// Moves the lengths from a column's type into a note on it.
pub fn move_to_note(column: &mut LogColumn) {
    fn erase(data_type: &mut Type) {
        match data_type {
            Type::Text(_) => *data_type = Type::Primitive("string".into()),
            other => other.parts_mut().into_iter().for_each(erase),
        }
    }
    if has_lengths(&column.data_type) {
        column.set_note(NOTE, Some(&spelling(&column.data_type)));
        erase(&mut column.data_type);
    }
}

/// Spells `data_type` as Spark does in the note.
fn spelling(data_type: &Type) -> String {
    match data_type {
        Type::Struct { fields } => {
            let fields = fields
                .iter()
                .map(|field| format!("{}:{}", field.name, spelling(&field.data_type)));
            format!("struct<{}>", fields.collect::<Vec<_>>().join(","))
        }
        Type::Array { element_type, .. } => format!("array<{}>", spelling(element_type)),
        Type::Map {
            key_type,
            value_type,
            ..
        } => format!("map<{},{}>", spelling(key_type), spelling(value_type)),
        Type::Text(length) => length.to_string(),
        Type::Primitive(name) => match name.as_str() {
            "byte" => "tinyint",
            "short" => "smallint",
            "integer" => "int",
            "long" => "bigint",
            other => other,
        }
        .into(),
    }
}
