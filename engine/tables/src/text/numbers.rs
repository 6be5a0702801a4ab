//! Numbers as people write them.

/// The possible decimal separators.
pub const POINTS: [u8; 2] = *b".,";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Number {
    Integer(i64),
    Float(f64),
}

impl Number {
    pub fn to_f64(self) -> f64 {
        match self {
            Self::Integer(integer) => integer as f64,
            Self::Float(float) => float,
        }
    }
}

/// Reads `cell` with `point` before its fraction, and the other of `.` and `,`, a space or an
/// apostrophe between its thousands.
///
/// Returns `None` if a number would lose part of the text: leading zeros, the `+` of a phone
/// number, or digits past its precision.
#[inline]
pub fn number(cell: &str, point: u8) -> Option<Number> {
    short_number(cell.as_bytes(), point).or_else(|| any_number(cell, point))
}

/// Reads up to 15 characters that are digits and a point. Such digits and their power of ten are
/// both exact as floats, so the one division rounds correctly.
#[inline]
fn short_number(cell: &[u8], point: u8) -> Option<Number> {
    const POWERS: [f64; 15] = [
        1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14,
    ];
    if cell.len() > 15 || !matches!(cell, [b'1'..=b'9', ..] | [b'0'] | [b'0', b'.', ..]) {
        return None;
    }
    let mut digits = 0;
    let mut places = None;
    for (index, &byte) in cell.iter().enumerate() {
        match byte {
            b'0'..=b'9' => digits = digits * 10 + i64::from(byte - b'0'),
            b'.' if point == b'.' && places.is_none() => places = Some(cell.len() - index - 1),
            _ => return None,
        }
    }
    Some(places.map_or(Number::Integer(digits), |places| {
        Number::Float(digits as f64 / POWERS[places])
    }))
}

fn any_number(cell: &str, point: u8) -> Option<Number> {
    // Accountants' negatives. Without a fraction, `(212)` or `5-` is more likely a code.
    if let Some(amount) = cell
        .strip_suffix('-')
        .or_else(|| cell.strip_suffix(')')?.strip_prefix('('))
    {
        let is_plain = amount.starts_with(|c: char| c.is_ascii_digit())
            && amount.ends_with(|c: char| c.is_ascii_digit());
        return if let Some(Some(Number::Float(amount))) = is_plain.then(|| number(amount, point)) {
            Some(Number::Float(-amount))
        } else {
            None
        };
    }
    let unsigned = cell.strip_prefix(['-', '+', '\u{2212}']).unwrap_or(cell);
    let bytes = unsigned.as_bytes();
    let digits = bytes
        .iter()
        .take_while(|byte| byte.is_ascii_digit())
        .count();
    if (digits > 1 && bytes[0] == b'0')
        || (digits > 6 && cell.starts_with('+') && digits == bytes.len())
    {
        return None;
    }
    let is_ascii_sign = cell.len() - unsigned.len() <= 1;
    match bytes.get(digits) {
        None if is_ascii_sign => cell.parse().ok().map(Number::Integer),
        Some(b'.') if point == b'.' && is_ascii_sign => float(cell, digits),
        Some(b'e' | b'E') if is_ascii_sign => float(cell, 0),
        Some(b'a'..=b'z' | b'A'..=b'Z') if digits == 0 => cell.parse().ok().map(Number::Float),
        _ => respelled(
            cell.len() > unsigned.len() && !cell.starts_with('+'),
            unsigned,
            digits,
            point,
        ),
    }
}

/// Whether a float is only digits around an `E`, as product codes and hexadecimal ids can be.
pub fn could_be_code(float: &str) -> bool {
    float.starts_with(|c: char| c.is_ascii_digit())
        && float.bytes().all(|byte| byte.is_ascii_alphanumeric())
}

/// Whether a number with points between its thousands is also an IP address.
pub fn could_be_address(number: &str) -> bool {
    number.parse::<std::net::Ipv4Addr>().is_ok()
}

fn float(text: &str, whole_digits: usize) -> Option<Number> {
    let float: f64 = text.parse().ok()?;
    // From about this size on, a float may round an amount's cents.
    let keeps_digits = whole_digits < 14
        || match text.split_once('.') {
            Some((_, fraction)) if !fraction.is_empty() && !fraction.contains(['e', 'E']) => {
                let places = fraction.len().min(u16::MAX.into());
                format!("{float:.places$}") == text.trim_start_matches('+')
            }
            _ => true,
        };
    (float.is_finite() && whole_digits <= 17 && keeps_digits).then_some(Number::Float(float))
}

/// Parses a number that has separators or a typographic minus, by rewriting it the plain way.
/// `leading` is the number of digits that `unsigned` starts with.
fn respelled(negative: bool, unsigned: &str, leading: usize, point: u8) -> Option<Number> {
    let (whole, fraction) = unsigned
        .split_once(char::from(point))
        .map_or((unsigned, None), |(whole, fraction)| {
            (whole, Some(fraction))
        });
    let mut plain = String::from(if negative { "-" } else { "" });
    plain += whole.get(..leading)?;
    if let Some(separator) = whole[leading..].chars().next() {
        let groups: Vec<&str> = whole[leading..].split(separator).skip(1).collect();
        // Indian numbers have pairs before the last three.
        let is_group = |(index, group): (usize, &&str)| {
            group.bytes().all(|byte| byte.is_ascii_digit())
                && (group.len() == 3
                    || (group.len() == 2 && separator == ',' && index + 1 < groups.len()))
        };
        // Spaces also group phone and card numbers, so they count only in a number with a fraction.
        let is_separator = ".,'\u{2019}\u{a0}\u{202f}".contains(separator)
            || (separator == ' ' && fraction.is_some());
        if !is_separator
            || !(1..=3).contains(&leading)
            || whole.starts_with('0')
            || !groups.iter().enumerate().all(is_group)
        {
            return None;
        }
        plain.extend(groups);
    }
    match fraction {
        None => plain.parse().ok().map(Number::Integer),
        Some(fraction) => float(
            &format!("{plain}.{fraction}"),
            plain.len() - usize::from(negative),
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_decimal_separator_decides_what_a_comma_means() {
        assert_eq!(number("1,250", b'.'), Some(Number::Integer(1250)));
        assert_eq!(number("1,250", b','), Some(Number::Float(1.25)));
    }

    #[test]
    fn a_short_number_is_read_as_any_other_is() {
        for seed in 0..20_000_u64 {
            let digits = (seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (seed % 50 + 14)).to_string();
            let (whole, fraction) = digits.split_at(seed as usize % (digits.len() + 1));
            for cell in [
                digits.clone(),
                format!("{whole}.{fraction}"),
                format!("0.{digits}"),
            ] {
                for point in POINTS {
                    assert_eq!(number(&cell, point), any_number(&cell, point), "{cell}");
                }
            }
        }
    }

    #[test]
    fn codes_and_phone_numbers_are_not_numbers() {
        for cell in ["007", "+4712345678", "(212)", "555 123 456"] {
            assert_eq!(number(cell, b'.'), None, "{cell}");
        }
    }
}
