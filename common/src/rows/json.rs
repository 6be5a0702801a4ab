//! JSON values as cells of a declared type. A value that would have to change to fit is an error.
//!
//! Numbers are read from their own digits, so none passes through a float on its way.

use std::borrow::Cow;
use std::fmt;

use datafusion::arrow::compute::kernels::cast_utils::string_to_datetime;
use datafusion::arrow::datatypes::{DataType, Field, Fields, TimeUnit};
use serde::Deserialize;
use serde::de::{MapAccess, Visitor};
pub use serde_json::value::RawValue;

use super::codec::push_cell;
use crate::convert::is_text;
use crate::name::same_name;
use crate::suggest::did_you_mean;
use crate::type_name::type_name;
use crate::{Error, Result};

/// What to do with a member that no field is declared for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Unknown {
    Ignore,
    Refuse,
}

/// The members of a JSON object, in order, with their values unread.
#[derive(Debug)]
pub struct Members<'a>(pub Vec<(Cow<'a, str>, &'a RawValue)>);

/// A JSON string, which borrows from the input unless it has escapes.
#[derive(Deserialize)]
struct JsonString<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de: 'a, 'a> Deserialize<'de> for Members<'a> {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct ObjectVisitor;

        impl<'de> Visitor<'de> for ObjectVisitor {
            type Value = Members<'de>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                let mut members = Vec::with_capacity(8);
                while let Some((JsonString(name), value)) = map.next_entry()? {
                    members.push((name, value));
                }
                Ok(Members(members))
            }
        }
        deserializer.deserialize_map(ObjectVisitor)
    }
}

/// Reads `text` as JSON.
pub fn parse<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T> {
    serde_json::from_str(text)
        .map_err(|error| Error::new(format!("the JSON cannot be read: {error}")))
}

impl<'a> Members<'a> {
    /// The value of the member called `name`, in any letter case.
    pub fn get(&self, name: &str) -> Result<Option<&'a RawValue>> {
        let mut found = self
            .0
            .iter()
            .filter(|(member, _)| same_name(member, name))
            .map(|(_, value)| *value);
        match (found.next(), found.next()) {
            (_, Some(_)) => Err(Error::new(format!("`{name}` is given twice"))),
            (first, None) => Ok(first),
        }
    }

    /// Appends a cell for each of `fields`. A field that has no member is NULL.
    pub fn encode(&self, fields: &Fields, unknown: Unknown, row: &mut Vec<u8>) -> Result<()> {
        let is_known = |name: &str| fields.iter().any(|field| same_name(field.name(), name));
        if unknown == Unknown::Refuse
            && let Some((name, _)) = self.0.iter().find(|(name, _)| !is_known(name))
        {
            return Err(Error::new(format!("there is no column `{name}`"))
                .with_help(did_you_mean(name, fields.iter().map(|field| field.name()))));
        }
        for field in fields {
            let json = self.get(field.name())?.map_or("null", RawValue::get);
            encode_field(json, field, unknown, row)?;
        }
        Ok(())
    }
}

/// Calls [`encode`], and names the field in any error.
fn encode_field(json: &str, field: &Field, unknown: Unknown, row: &mut Vec<u8>) -> Result<()> {
    encode(json, field.data_type(), unknown, row)
        .map_err(|error| error.within(format_args!("`{}`", field.name())))
}

/// Appends the cell of one value. Unless `json` is an object or an array, which are parsed here, it
/// must be valid JSON with no space around it.
pub fn encode(json: &str, data_type: &DataType, unknown: Unknown, row: &mut Vec<u8>) -> Result<()> {
    let mut payload = Vec::new();
    match (json.as_bytes().first(), data_type) {
        _ if json == "null" => {
            push_cell(row, None);
            return Ok(());
        }
        (Some(b'{'), DataType::Struct(fields)) => {
            parse::<Members>(json)?.encode(fields, unknown, &mut payload)?
        }
        (Some(b'['), DataType::List(item) | DataType::LargeList(item)) => {
            for value in parse::<Vec<&RawValue>>(json)? {
                encode(value.get(), item.data_type(), unknown, &mut payload)?;
            }
        }
        (Some(b'{'), DataType::Map(entry, _)) if let DataType::Struct(pair) = entry.data_type() => {
            for (key, value) in parse::<Members>(json)?.0 {
                // An entry is a struct of key and value. JSON quotes every key, so a numeric one is
                // read as if it had no quotes.
                let mut cells = Vec::new();
                let key_type = pair[0].data_type();
                scalar(&key, !key_type.is_numeric(), key_type, &mut cells)
                    .ok_or_else(|| misfit(&key, key_type))?;
                encode(value.get(), pair[1].data_type(), unknown, &mut cells)?;
                push_cell(&mut payload, Some(&cells));
            }
        }
        (Some(b'"'), _) => {
            return scalar(&parse::<JsonString>(json)?.0, true, data_type, row)
                .ok_or_else(|| misfit(json, data_type));
        }
        _ => return scalar(json, false, data_type, row).ok_or_else(|| misfit(json, data_type)),
    }
    push_cell(row, Some(&payload));
    Ok(())
}

/// The error for a value that `data_type` cannot hold. It quotes the start of the value.
fn misfit(json: &str, data_type: &DataType) -> Error {
    let shown: String = json.chars().take(60).collect();
    let advice = "a time is text, such as \"2024-01-31T10:00:00Z\"; \
                  a number could count seconds or milliseconds";
    let help = (data_type.is_temporal() && !json.starts_with('"')).then_some(advice);
    Error::new(format!("expected {}, not {shown}", type_name(data_type))).with_help(help)
}

/// Appends the cell of a value that is not nested, or returns `None` if it does not fit
/// `data_type`. `quoted` says that the value was a JSON string, whose contents are `text`.
fn scalar(text: &str, quoted: bool, data_type: &DataType, row: &mut Vec<u8>) -> Option<()> {
    use DataType as T;
    let mut push = |bytes: &[u8]| push_cell(row, Some(bytes));

    // JSON has no numbers for NaN and the infinities, so only those may come as strings.
    let float = || match (quoted, text) {
        (true, "NaN" | "Infinity" | "-Infinity") => text.parse::<f64>().ok(),
        _ => text
            .parse::<f64>()
            .ok()
            .filter(|x| !quoted && x.is_finite()),
    };
    let instant = || {
        string_to_datetime(&chrono::Utc, text)
            .ok()
            .filter(|_| quoted)
    };
    match data_type {
        _ if quoted && is_text(data_type) => push(text.as_bytes()),
        T::Boolean if !quoted => push(&[text.parse::<bool>().ok()?.into()]),
        T::Float64 => push(&float()?.to_le_bytes()),
        T::Float32 => push(
            &float()
                .filter(|&x| x.is_finite() == (x as f32).is_finite())
                .map(|x| x as f32)?
                .to_le_bytes(),
        ),
        _ if data_type.is_integer() && !quoted => {
            let number = scaled(text, 0)?;
            let width = data_type.primitive_width()?;

            // The type holds the 2^bits numbers from `least` on.
            let least = if data_type.is_signed_integer() {
                -1 << (8 * width - 1)
            } else {
                0
            };
            (least..least + (1 << (8 * width)))
                .contains(&number)
                .then(|| push(&number.to_le_bytes()[..width]))?;
        }
        T::Decimal128(digits, scale) => {
            let number = scaled(text, *scale)
                .filter(|number| number.unsigned_abs() < 10_u128.pow((*digits).into()));
            push(&number?.to_le_bytes());
        }
        T::Date32 => {
            // A time of day other than midnight would be lost.
            let micros = instant()?.timestamp_micros();
            let day = 86_400_000_000;
            (micros % day == 0).then(|| push(&((micros / day) as i32).to_le_bytes()))?;
        }
        T::Timestamp(unit, _) => push(
            &match unit {
                TimeUnit::Second => instant()?.timestamp(),
                TimeUnit::Millisecond => instant()?.timestamp_millis(),
                TimeUnit::Microsecond => instant()?.timestamp_micros(),
                TimeUnit::Nanosecond => instant()?.timestamp_nanos_opt()?,
            }
            .to_le_bytes(),
        ),
        // Binary values are hexadecimal, as they are in results.
        T::Binary | T::LargeBinary | T::BinaryView
            if quoted && text.bytes().all(|digit| digit.is_ascii_hexdigit()) =>
        {
            let bytes = (0..text.len())
                .step_by(2)
                .map(|at| u8::from_str_radix(text.get(at..at + 2)?, 16).ok());
            push(&bytes.collect::<Option<Vec<u8>>>()?);
        }
        _ => return None,
    }
    Some(())
}

/// The number in `text` times 10^`scale`, or `None` unless that is a whole number that fits.
fn scaled(text: &str, scale: i8) -> Option<i128> {
    if scale == 0
        && let Ok(plain) = text.parse()
    {
        return Some(plain);
    }

    // Read the digits as one integer, without the decimal point.
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let fraction = fraction.trim_end_matches('0');
    let digits: i128 = format!("{whole}{fraction}")
        .parse()
        .ok()
        .filter(|_| !fraction.starts_with(['+', '-']))?;

    if digits == 0 {
        return exponent.parse::<i16>().ok().map(|_| 0);
    }

    // Then move the point by the exponent and the scale. Only zeros may be divided away.
    let shift = i64::from(exponent.parse::<i16>().ok()?) + i64::from(scale) - fraction.len() as i64;
    let power = 10_i128.checked_pow(shift.unsigned_abs().try_into().ok()?)?;
    if shift >= 0 {
        digits.checked_mul(power)
    } else {
        (digits % power == 0).then_some(digits / power)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_is_scaled_only_if_no_digit_is_lost() {
        assert_eq!(scaled("1.50", 1), Some(15));
        assert_eq!(scaled("-2e3", 0), Some(-2000));
        assert_eq!(scaled("120e-1", 0), Some(12));
        assert_eq!(scaled("1.25", 1), None);
    }
}
