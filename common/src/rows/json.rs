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
use crate::types::type_name;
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

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de: 'a, 'a> Deserialize<'de> for Members<'a> {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Object;

        impl<'de> Visitor<'de> for Object {
            type Value = Members<'de>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                let mut members = Vec::with_capacity(8);
                while let Some((Text(name), value)) = map.next_entry()? {
                    members.push((name, value));
                }
                Ok(Members(members))
            }
        }
        deserializer.deserialize_map(Object)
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
            .filter(|(own, _)| same_name(own, name))
            .map(|(_, value)| *value);
        match (found.next(), found.next()) {
            (_, Some(_)) => Err(Error::new(format!("`{name}` is given twice"))),
            (first, None) => Ok(first),
        }
    }

    /// Appends a cell for each field. One that has no member is NULL.
    pub fn encode(&self, fields: &Fields, unknown: Unknown, row: &mut Vec<u8>) -> Result<()> {
        let is_known = |name: &str| fields.iter().any(|field| same_name(field.name(), name));
        if unknown == Unknown::Refuse
            && let Some((name, _)) = self.0.iter().find(|(name, _)| !is_known(name))
        {
            return Err(Error::new(format!("there is no column `{name}`"))
                .with_help(did_you_mean(name, fields.iter().map(|field| field.name()))));
        }
        fields.iter().try_for_each(|field| {
            encode_field(
                self.get(field.name())?.map_or("null", RawValue::get),
                field,
                unknown,
                row,
            )
        })
    }
}

fn encode_field(json: &str, field: &Field, unknown: Unknown, row: &mut Vec<u8>) -> Result<()> {
    encode(json, field.data_type(), unknown, row)
        .map_err(|error| error.within(format_args!("`{}`", field.name())))
}

/// Appends the cell of one value. `json` is valid, with no space around it, unless it is an object
/// or an array.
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
                let (mut cells, key_type) = (Vec::new(), pair[0].data_type());
                scalar(&key, !key_type.is_numeric(), key_type, &mut cells)
                    .ok_or_else(|| misfit(&key, key_type))?;
                encode(value.get(), pair[1].data_type(), unknown, &mut cells)?;
                push_cell(&mut payload, Some(&cells));
            }
        }
        (Some(b'"'), _) => {
            return scalar(&parse::<Text>(json)?.0, true, data_type, row)
                .ok_or_else(|| misfit(json, data_type));
        }
        _ => return scalar(json, false, data_type, row).ok_or_else(|| misfit(json, data_type)),
    }
    push_cell(row, Some(&payload));
    Ok(())
}

fn misfit(json: &str, data_type: &DataType) -> Error {
    let shown: String = json.chars().take(60).collect();
    let help = (data_type.is_temporal() && !json.starts_with('"'))
        .then_some("a time is text, such as \"2024-01-31T10:00:00Z\"; a number could count seconds or milliseconds");
    Error::new(format!("expected {}, not {shown}", type_name(data_type))).with_help(help)
}

fn scalar(text: &str, quoted: bool, data_type: &DataType, row: &mut Vec<u8>) -> Option<()> {
    use DataType as T;
    let mut push = |bytes: &[u8]| push_cell(row, Some(bytes));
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
            let (number, width) = (scaled(text, 0)?, data_type.primitive_width()?);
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
            let (micros, day) = (instant()?.timestamp_micros(), 86_400_000_000);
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
        // Hexadecimal, as results write it.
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

/// The number times 10^`scale`, if that is whole.
fn scaled(text: &str, scale: i8) -> Option<i128> {
    if scale == 0
        && let Ok(plain) = text.parse()
    {
        return Some(plain);
    }
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let fraction = fraction.trim_end_matches('0');
    let digits: i128 = format!("{whole}{fraction}")
        .parse()
        .ok()
        .filter(|_| !fraction.starts_with(['+', '-']))?;
    let shift = i64::from(exponent.parse::<i16>().ok()?) + i64::from(scale) - fraction.len() as i64;
    let power = 10_i128.checked_pow(shift.unsigned_abs().try_into().ok()?)?;
    if shift >= 0 {
        digits.checked_mul(power)
    } else {
        (digits % power == 0).then_some(digits / power)
    }
}
