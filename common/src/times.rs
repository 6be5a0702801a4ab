//! Dates and timestamps: the text that is read as one, and the range that can be shown.

use std::borrow::Cow;

use chrono::{NaiveDate, NaiveTime};
use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, StringArray, make_array};
use datafusion::arrow::compute::{CastOptions, cast, cast_with_options, max, min, nullif};
use datafusion::arrow::datatypes::{DataType, Int64Type, TimeUnit};

use crate::type_name::type_name;
use crate::{Error, Result};

/// Values lie within this many years of the year 0. Arrow shows a little more, which leaves room
/// for a zone's offset.
const MAX_YEARS: i32 = 262_000;

/// Casts text to the date or timestamp type `to`. Text that is no time is an error, unless
/// `or_null` is set.
pub fn parse_times(texts: &ArrayRef, to: &DataType, or_null: bool) -> Result<ArrayRef> {
    // Most text is in a form that Arrow reads.
    let parsed = cast(texts, to)?;
    if parsed.null_count() == texts.logical_null_count() {
        return Ok(parsed);
    }

    let texts = cast(texts, &DataType::Utf8View)?;
    let texts = texts.as_string_view();
    let padded: StringArray = texts.iter().map(|text| text.map(in_full)).collect();
    let parsed = cast_with_options(&padded, to, &CastOptions::default())?;
    let failed = (0..texts.len()).find(|&row| texts.is_valid(row) && parsed.is_null(row));
    match failed {
        Some(row) if !or_null => {
            let message = format!("cannot read '{}' as a {}", texts.value(row), type_name(to));
            Err(Error::new(message).with_help(["write it as in 2024-01-31 or 2024-01-31 10:00:00"]))
        }
        _ => Ok(parsed),
    }
}

/// Writes a time such as ` 2024-1-31 9:05` with two digits for each field, and with seconds. Any
/// other text is only trimmed.
fn in_full(text: &str) -> Cow<'_, str> {
    let text = text.trim();
    let expand = || {
        let (date, rest) = text.split_once([' ', 'T', 't']).unwrap_or((text, ""));
        let (year, month_and_day) = date.split_once('-')?;
        let (month, day) = month_and_day.split_once('-')?;
        let date = format!("{year}-{month:0>2}-{day:0>2}");
        if rest.is_empty() {
            return Some(date);
        }

        // A fraction or a zone may follow the digits and colons of the clock.
        let rest = rest.trim_start();
        let end = rest.find(|c: char| !c.is_ascii_digit() && c != ':');
        let (clock, suffix) = rest.split_at(end.unwrap_or(rest.len()));
        let fields: Vec<&str> = clock.split(':').collect();
        let (hour, minute, second) = match fields[..] {
            _ if fields.contains(&"") => return None,
            [hour, minute] if !suffix.starts_with('.') => (hour, minute, "00"),
            [hour, minute, second] => (hour, minute, second),
            _ => return None,
        };
        Some(format!(
            "{date} {hour:0>2}:{minute:0>2}:{second:0>2}{suffix}"
        ))
    };
    expand().map_or(Cow::Borrowed(text), Cow::Owned)
}

/// Whether [`check_range`] has anything to check in values of this type.
pub fn holds_times(data_type: &DataType) -> bool {
    match data_type {
        DataType::Date32 | DataType::Date64 | DataType::Timestamp(..) => true,
        DataType::List(item)
        | DataType::LargeList(item)
        | DataType::FixedSizeList(item, _)
        | DataType::Map(item, _) => holds_times(item.data_type()),
        DataType::Struct(fields) => fields.iter().any(|field| holds_times(field.data_type())),
        DataType::Dictionary(_, values) => holds_times(values),
        _ => false,
    }
}

/// Fails if `values` hold a date or a timestamp that no calendar can show.
pub fn check_range(values: &ArrayRef) -> Result<()> {
    let Some(range) = range_of(values.data_type()) else {
        if holds_times(values.data_type()) {
            for child in values.to_data().child_data() {
                check_range(&make_array(child.clone()))?;
            }
        }
        return Ok(());
    };
    let ticks = cast(values, &DataType::Int64)?;
    let ticks = ticks.as_primitive::<Int64Type>();
    let mut extremes = min(ticks).into_iter().chain(max(ticks));
    if extremes.all(|tick| range.contains(&tick)) {
        return Ok(());
    }
    let name = type_name(values.data_type());
    let error = Error::new(format!(
        "a {name} is out of range, more than {MAX_YEARS} years away"
    ));
    Err(error.with_help([
        "a number cast to DATE counts days since 1970, and one cast to TIMESTAMP counts seconds",
    ]))
}

/// Replaces the values that [`check_range`] would refuse with NULL.
pub fn null_out_of_range(values: ArrayRef) -> Result<ArrayRef> {
    let Some(range) = range_of(values.data_type()) else {
        return Ok(values);
    };
    let ticks = cast(&values, &DataType::Int64)?;
    let ticks = ticks.as_primitive::<Int64Type>();
    let outside = BooleanArray::from_unary(ticks, |tick| !range.contains(&tick));
    Ok(nullif(&values, &outside)?)
}

/// The numbers that a date or timestamp type may hold.
fn range_of(data_type: &DataType) -> Option<std::ops::RangeInclusive<i64>> {
    let per_day: i64 = match data_type {
        DataType::Date32 => 1,
        DataType::Timestamp(TimeUnit::Second, _) => 86_400,
        DataType::Date64 | DataType::Timestamp(TimeUnit::Millisecond, _) => 86_400_000,
        DataType::Timestamp(TimeUnit::Microsecond, _) => 86_400_000_000,
        _ => return None,
    };
    let start_of = |year| {
        let midnight = NaiveDate::from_yo_opt(year, 1)?.and_time(NaiveTime::MIN);
        Some(midnight.and_utc().timestamp() / 86_400 * per_day)
    };
    Some(start_of(-MAX_YEARS)?..=start_of(MAX_YEARS)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_fields_are_padded_and_other_text_is_left() {
        assert_eq!(in_full(" 2024-1-5 9:05 "), "2024-01-05 09:05:00");
        assert_eq!(
            in_full("2024-01-31T10:00+02:00"),
            "2024-01-31 10:00:00+02:00"
        );
        assert_eq!(in_full("2024-01-31 1:2:3.5Z"), "2024-01-31 01:02:03.5Z");
        for text in [
            "2024-01-31 10",
            "2024-01-31 10:",
            "2024-01-31 10:00.5",
            "soon",
        ] {
            assert_eq!(in_full(text), text);
        }
    }
}
