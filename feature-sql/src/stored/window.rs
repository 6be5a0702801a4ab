//! Windows as SQL writes them.

use std::fmt;

use datafusion::sql::sqlparser::tokenizer::Token;
use serde::{Deserialize, Serialize};
use tarn_common::{Error, Result};
use tarn_dialect::syntax::Parser;
use tarn_windows::{Grid, Micros, Window};

const DAY: Micros = 86_400_000_000;
/// Each unit's keyword, its suffix in generated names, and its length; longest first.
const UNITS: [(&str, &str, Micros); 5] = [
    ("DAY", "d", DAY),
    ("HOUR", "h", 3_600_000_000),
    ("MINUTE", "m", 60_000_000),
    ("SECOND", "s", 1_000_000),
    ("MILLISECOND", "ms", 1000),
];
/// Longer than all the time that a timestamp covers.
const MAX_DAYS: Micros = 3_700_000;

/// A length of time, which SQL writes as a whole number and a unit.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Serialize, Deserialize)]
pub struct Duration(pub Micros);

impl Duration {
    fn parse(parser: &mut Parser) -> Result<Self> {
        let position = parser.position();
        let count = match parser.peek(0) {
            Token::Number(digits, false) if digits.bytes().all(|digit| digit.is_ascii_digit()) => {
                digits.parse().unwrap_or(Micros::MAX)
            }
            _ => return Err(parser.expected("a whole number and a unit, such as 7 DAYS")),
        };
        parser.sql().advance_token();

        // Weeks are accepted but never displayed, so they are not among `UNITS`.
        let mut units = UNITS.into_iter().chain([("WEEK", "", 7 * DAY)]);
        let Some((.., unit)) =
            units.find(|(word, ..)| parser.take(word) || parser.take(&format!("{word}S")))
        else {
            return Err(parser.expected("MILLISECONDS, SECONDS, MINUTES, HOURS, DAYS or WEEKS"));
        };
        let micros = count
            .checked_mul(unit)
            .filter(|&micros| micros <= MAX_DAYS * DAY);
        micros.map(Self).ok_or_else(|| {
            Error::new(format!("the duration is past the limit of {MAX_DAYS} days")).at(position)
        })
    }

    /// Parses `word` and a duration. If `word` is not next, the duration is zero.
    fn parse_after(parser: &mut Parser, word: &str) -> Result<Self> {
        if parser.take(word) {
            Self::parse(parser)
        } else {
            Ok(Self(0))
        }
    }

    /// The count, keyword and suffix of its largest whole unit.
    fn in_units(self) -> (Micros, &'static str, &'static str) {
        let (word, suffix, length) = UNITS
            .into_iter()
            .find(|(.., length)| self.0 % length == 0)
            .unwrap_or(UNITS[4]);
        (self.0 / length, word, suffix)
    }

    /// The duration as it appears in a generated name, such as `7d`.
    fn short(self) -> String {
        let (count, _, suffix) = self.in_units();
        format!("{count}{suffix}")
    }
}

impl fmt::Display for Duration {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (count, word, _) = self.in_units();
        write!(f, "{count} {word}{}", if count == 1 { "" } else { "S" })
    }
}

/// A window and its delay. It is rolling without a period, and tumbling if that equals the
/// duration.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct WindowSpec {
    pub duration: Option<Duration>,
    pub period: Option<Duration>,
    pub offset: Duration,
    pub delay: Duration,
}

impl WindowSpec {
    /// Reads what follows `OVER`.
    pub fn parse(parser: &mut Parser) -> Result<Self> {
        let position = parser.position();
        let Some(kind) = ["ROLLING", "TUMBLING", "SLIDING"]
            .into_iter()
            .find(|kind| parser.take(kind))
        else {
            return Err(parser.expected("ROLLING, TUMBLING or SLIDING"));
        };
        let mut window = parser.parenthesized(|parser| {
            if kind == "ROLLING" {
                let duration = if parser.take("UNBOUNDED") {
                    None
                } else {
                    Some(Duration::parse(parser)?)
                };
                return Ok(Self {
                    duration,
                    ..Self::default()
                });
            }
            let duration = Duration::parse(parser)?;
            let period = if kind == "SLIDING" {
                parser.expect("EVERY")?;
                Duration::parse(parser)?
            } else {
                duration
            };
            Ok(Self {
                duration: Some(duration),
                period: Some(period),
                offset: Duration::parse_after(parser, "OFFSET")?,
                delay: Duration(0),
            })
        })?;
        window.delay = Duration::parse_after(parser, "DELAY")?;

        // Refuse lengths that parse but make no sensible window.
        let refusal = match (window.duration, window.period) {
            (Some(Duration(0)), _) => Error::new("the window has no length: its duration is zero"),
            (_, Some(Duration(0))) => Error::new("EVERY has no length: its duration is zero"),
            (Some(duration), Some(period)) if kind == "SLIDING" && period >= duration => {
                Error::new(format!(
                    "EVERY {period} is not shorter than the window's duration of {duration}"
                ))
                .with_help([format!(
                    "for windows that do not overlap, write TUMBLING ({duration})"
                )])
            }
            (_, Some(period)) if window.offset >= period => Error::new(format!(
                "OFFSET {} is not shorter than the window's period of {period}",
                window.offset
            )),
            _ => return Ok(window),
        };
        Err(refusal.at(position))
    }

    /// Its keyword.
    pub fn kind(self) -> &'static str {
        match self.period {
            None => "ROLLING",
            period if period == self.duration => "TUMBLING",
            _ => "SLIDING",
        }
    }

    /// The period, where it is written as `EVERY`.
    fn every(self) -> Option<Duration> {
        self.period.filter(|_| self.period != self.duration)
    }

    /// Its part of a generated name, such as `sliding_7d_1d`.
    pub fn short(self) -> String {
        let mut parts = vec![
            self.kind().to_lowercase(),
            self.duration.map_or("unbounded".into(), Duration::short),
        ];
        if let Some(period) = self.every() {
            parts.push(period.short());
        }
        if self.delay.0 > 0 {
            parts.push(self.delay.short());
        }
        parts.join("_")
    }

    /// The same window in the form that the window kernel takes.
    pub fn to_window(self) -> Window {
        let grid = self.period.map(|period| Grid {
            period: period.0,
            offset: self.offset.0,
        });
        Window {
            duration: self.duration.map(|duration| duration.0),
            grid,
            delay: self.delay.0,
        }
    }
}

impl fmt::Display for WindowSpec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let clause = |word: &str, length: Option<Duration>| {
            length
                .filter(|length| length.0 > 0)
                .map_or(String::new(), |length| format!(" {word} {length}"))
        };
        let duration = self
            .duration
            .map_or("UNBOUNDED".into(), |duration| duration.to_string());
        let every = clause("EVERY", self.every());
        let offset = clause("OFFSET", Some(self.offset));
        let delay = clause("DELAY", Some(self.delay));
        write!(f, "{} ({duration}{every}{offset}){delay}", self.kind())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_displays_in_its_largest_whole_unit() {
        assert_eq!(Duration(DAY).to_string(), "1 DAY");
        assert_eq!(Duration(14 * DAY).to_string(), "14 DAYS");
        assert_eq!(Duration(DAY + DAY / 2).to_string(), "36 HOURS");
    }

    #[test]
    fn a_generated_name_has_the_period_only_of_a_sliding_window() {
        let week_every = |days: Micros| WindowSpec {
            duration: Some(Duration(7 * DAY)),
            period: Some(Duration(days * DAY)),
            ..WindowSpec::default()
        };
        assert_eq!(week_every(1).short(), "sliding_7d_1d");
        assert_eq!(week_every(7).short(), "tumbling_7d");
        assert_eq!(WindowSpec::default().short(), "rolling_unbounded");
    }
}
