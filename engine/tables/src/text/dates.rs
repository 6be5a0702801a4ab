//! Dates and times as people write them.

use chrono::{Datelike, NaiveDate, NaiveDateTime};

const MICROS_PER_DAY: i64 = 86_400_000_000;
const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];

/// How to take three numbers of which the first is not a four-digit year.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DateOrder {
    Dmy,
    Mdy,
    Ymd,
}

pub const ORDERS: [DateOrder; 3] = [DateOrder::Dmy, DateOrder::Mdy, DateOrder::Ymd];

/// A cell that is a date, perhaps with a time.
#[derive(Debug, Clone, Copy)]
pub struct Stamp {
    /// The day since 1970 in each of [`ORDERS`], where it is one.
    pub days: [Option<i32>; 3],
    /// Microseconds from midnight UTC of that day.
    pub time: Option<i64>,
    pub has_zone: bool,
}

impl Stamp {
    pub fn micros(&self, order: DateOrder) -> Option<i64> {
        Some(i64::from(self.days[order as usize]?) * MICROS_PER_DAY + self.time.unwrap_or(0))
    }

    /// Reads `cell` in `format`, which may leave a usual time of day for the rest.
    pub fn in_format(cell: &str, format: &str) -> Option<Self> {
        let whole =
            chrono::DateTime::parse_from_str(cell, format).map(|zoned| (zoned.naive_utc(), true));
        if let Ok((moment, has_zone)) = whole
            .or_else(|_| NaiveDateTime::parse_from_str(cell, format).map(|moment| (moment, false)))
        {
            return Some(Self {
                days: [Some(moment.date().to_epoch_days()); 3],
                time: Some(
                    moment
                        .and_utc()
                        .timestamp_micros()
                        .rem_euclid(MICROS_PER_DAY),
                ),
                has_zone,
            });
        }
        // `%Y` would take 24 for the year 24.
        let (date, rest) = NaiveDate::parse_and_remainder(cell, format)
            .ok()
            .filter(|(date, _)| date.year() >= 100 || cell.contains("00"))?;
        Scanner(rest.as_bytes()).time([Some(date.to_epoch_days()); 3])
    }

    /// The commonest form without the scanner: `2024-01-31 23:59:59`, and perhaps microseconds and UTC.
    #[inline]
    pub fn plain(cell: &[u8]) -> Option<Self> {
        let (cell, rest) = cell.split_first_chunk::<19>()?;
        if [cell[4], cell[7], cell[13], cell[16]] != *b"--::" || !matches!(cell[10], b' ' | b'T') {
            return None;
        }
        let (micros, zone) = match rest {
            [b'.', rest @ ..] => {
                let mut micros = 0;
                let mut length = 0;
                while let (Some(digit @ b'0'..=b'9'), ..9) = (rest.get(length), length) {
                    micros += [100_000, 10_000, 1000, 100, 10, 1, 0, 0, 0][length]
                        * i64::from(digit - b'0');
                    length += 1;
                }
                (length > 0).then_some((micros, &rest[length..]))?
            }
            _ => (0, rest),
        };
        if !matches!(zone, b"" | b"Z" | b"+00" | b"+0000" | b"+00:00") {
            return None;
        }
        let pair = |at: usize, limit: u32| {
            let [tens, units] = [at, at + 1].map(|at| u32::from(cell[at].wrapping_sub(b'0')));
            (units < 10 && tens * 10 + units < limit).then_some(tens * 10 + units)
        };
        let day = day(
            (pair(0, 100)? * 100 + pair(2, 100)?, 4),
            (pair(5, 13)?, 2),
            (pair(8, 32)?, 2),
        )?;
        let seconds = (pair(11, 24)? * 60 + pair(14, 60)?) * 60 + pair(17, 60)?;
        Some(Self {
            days: [Some(day); 3],
            time: Some(i64::from(seconds) * 1_000_000 + micros),
            has_zone: !zone.is_empty(),
        })
    }

    pub fn parse(cell: &str) -> Option<Self> {
        if let Some(plain) = Self::plain(cell.as_bytes()) {
            return Some(plain);
        }
        let mut scanner = Scanner(cell.as_bytes());
        let days = scanner.date()?;
        scanner
            .time(days)
            .filter(|_| days.iter().any(Option::is_some))
    }
}

/// A number and how many digits it was written with.
type Digits = (u32, usize);

/// The day since 1970, if the date exists. A two-digit year is taken to be from 1969 to 2068.
#[inline]
fn day(year: Digits, month: Digits, day: Digits) -> Option<i32> {
    let year = match year {
        (year, 4) => year,
        (year @ 69.., 2) => 1900 + year,
        (year, 2) => 2000 + year,
        _ => return None,
    };
    NaiveDate::from_ymd_opt(year.cast_signed(), month.0, day.0)
        .filter(|_| month.1 <= 2 && day.1 <= 2)
        .map(|date| date.to_epoch_days())
}

/// The part of a cell that has not been read yet.
struct Scanner<'a>(&'a [u8]);

impl Scanner<'_> {
    fn one_of(&mut self, bytes: &[u8]) -> Option<u8> {
        let (&first, rest) = self
            .0
            .split_first()
            .filter(|(first, _)| bytes.contains(first))?;
        self.0 = rest;
        Some(first)
    }

    fn word(&mut self, word: &str) -> bool {
        let rest = self
            .0
            .split_at_checked(word.len())
            .filter(|(start, _)| start.eq_ignore_ascii_case(word.as_bytes()));
        rest.map(|(_, rest)| self.0 = rest).is_some()
    }

    fn digits(&mut self) -> Option<Digits> {
        let (digits, rest) = self.0.split_at(
            self.0
                .iter()
                .take(9)
                .take_while(|byte| byte.is_ascii_digit())
                .count(),
        );
        self.0 = rest;
        (!digits.is_empty()).then(|| {
            (
                digits
                    .iter()
                    .fold(0, |number, digit| number * 10 + u32::from(digit - b'0')),
                digits.len(),
            )
        })
    }

    fn month_name(&mut self) -> Option<Digits> {
        self.0.first().filter(|first| first.is_ascii_alphabetic())?;
        (1..)
            .zip(MONTHS)
            .find(|(_, name)| self.word(name) || self.word(&name[..3]))
            .map(|(month, _)| (month, 2))
    }

    /// Reads a date, and returns its day since 1970 in each of [`ORDERS`].
    fn date(&mut self) -> Option<[Option<i32>; 3]> {
        if let Some(month) = self.month_name() {
            let of_month = self.one_of(b" -").and_then(|_| self.digits())?;
            self.one_of(b",");
            return Some(
                [day(
                    self.one_of(b" -").and_then(|_| self.digits())?,
                    month,
                    of_month,
                ); 3],
            );
        }
        let a = self.digits()?;
        let separator = self.one_of(b"-/. ")?;
        let named = self.month_name();
        let b = named.or_else(|| self.digits().filter(|_| separator != b' '))?;
        let c = self.one_of(&[separator]).and_then(|_| self.digits())?;
        Some(match (a.1, c.1) {
            (4, _) => [day(a, b, c); 3],
            _ if named.is_some() => [day(c, b, a); 3],
            // 1.2.10 is more often a version.
            (_, 2) if separator == b'.' && (a.1, b.1) != (2, 2) => return None,
            (_, 2) => [
                day(c, b, a),
                day(c, a, b),
                day(a, b, c).filter(|_| b.1 == 2),
            ],
            _ => [day(c, b, a), day(c, a, b), None],
        })
    }

    /// The rest of the cell: nothing, or a time of day and perhaps a zone.
    fn time(&mut self, days: [Option<i32>; 3]) -> Option<Stamp> {
        if self.0.is_empty() {
            return Some(Stamp {
                days,
                time: None,
                has_zone: false,
            });
        }
        self.one_of(b",");
        let (mut hour, _) = self
            .one_of(b" Tt")
            .and_then(|_| self.digits())
            .filter(|(hour, _)| *hour < 24)?;
        let sixtieths = |scanner: &mut Self| {
            scanner
                .digits()
                .filter(|&(count, digits)| count < 60 && digits == 2)
                .map(|(count, _)| count)
        };
        let minute = self.one_of(b":").and_then(|_| sixtieths(self))?;
        let second = if self.one_of(b":").is_some() {
            sixtieths(self)?
        } else {
            0
        };
        let (fraction, digits) = if self.one_of(b".,").is_some() {
            self.digits()?
        } else {
            (0, 0)
        };
        self.word(" ");
        if let Some(noon) = [("AM", 0), ("PM", 12)]
            .into_iter()
            .find_map(|(word, noon)| self.word(word).then_some(noon))
        {
            hour = (1..=12).contains(&hour).then_some(hour % 12 + noon)?;
            self.word(" ");
        }

        // A zone is a name for UTC, an offset, or both.
        let is_utc = self.word("Z") || self.word("UTC") || self.word("GMT");
        let offset = match self.one_of(b"+-") {
            Some(sign) => {
                let (hours, minutes) = match self.digits()? {
                    (both, 4) => (both / 100, both % 100),
                    (hours, ..=2) => (
                        hours,
                        if self.one_of(b":").is_some() {
                            sixtieths(self)?
                        } else {
                            0
                        },
                    ),
                    _ => return None,
                };
                Some(i64::from(hours * 60 + minutes) * if sign == b'-' { -60 } else { 60 })
                    .filter(|_| hours < 24 && minutes < 60)
                    .map(Some)?
            }
            None => None,
        };
        let seconds = i64::from((hour * 60 + minute) * 60 + second) - offset.unwrap_or(0);
        let micros =
            seconds * 1_000_000 + i64::from(fraction) * 1_000_000 / 10_i64.pow(digits as u32);
        self.0.is_empty().then_some(Stamp {
            days,
            time: Some(micros),
            has_zone: is_utc || offset.is_some(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_plain_form_is_read_as_the_scanner_reads_it() {
        for start in [
            "2024-02-29 23:59:59",
            "0001-01-01T00:00:00",
            "2023-02-29 10:00:00",
        ] {
            for fraction in ["", ".", ".5", ".123456", ".123456789", ".1234567891"] {
                for zone in ["", "Z", "+00", "+0000", "+00:00"] {
                    let cell = format!("{start}{fraction}{zone}");
                    let mut scanner = Scanner(cell.as_bytes());
                    let scanned = scanner.date().and_then(|days| scanner.time(days));
                    let parts =
                        |stamp: Stamp| Some((stamp.micros(DateOrder::Ymd)?, stamp.has_zone));
                    assert_eq!(
                        Stamp::plain(cell.as_bytes()).and_then(parts),
                        scanned.and_then(parts),
                        "{cell}"
                    );
                }
            }
        }
    }

    #[test]
    fn a_two_digit_year_is_from_1969_to_2068() {
        assert_eq!(day((69, 2), (12, 2), (31, 2)), Some(-1));
        assert_eq!(day((68, 2), (1, 1), (1, 1)), day((2068, 4), (1, 1), (1, 1)));
    }
}
