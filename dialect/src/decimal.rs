//! The decimals that a statement may write.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, lit};
use tarn_common::Error;

/// The error for a decimal type with a negative scale, on which Arrow's arithmetic panics.
pub fn negative_scale() -> Error {
    Error::new("the scale of a DECIMAL cannot be negative")
        .with_help(["round(x, -2) rounds to hundreds"])
}

/// The decimal that `text` spells, unless it has more than `most_places`.
pub fn as_decimal(text: &str, most_places: usize) -> Option<Expr> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let places = fraction.len();
    let digits = whole.trim_start_matches('-').len() + places;
    if digits > 38 || places > most_places {
        return None;
    }
    let value = format!("{whole}{fraction}").parse().ok()?;
    Some(lit(ScalarValue::Decimal128(
        Some(value),
        digits as u8,
        places as i8,
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_literal_keeps_its_digits_within_the_limit_on_places() {
        let expected = lit(ScalarValue::Decimal128(Some(-1225), 4, 2));
        assert_eq!(as_decimal("-12.25", 2), Some(expected));
        assert_eq!(as_decimal("-12.25", 1), None);
        assert_eq!(as_decimal(&"1".repeat(39), 2), None);
    }
}
