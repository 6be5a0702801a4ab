//! What a column's values say about its type.

use std::path::Path;

use tarn_common::text_columns::TextColumn;
use tarn_common::{Error, Result};
use tarn_dialect::syntax::quoted;

use super::cells::{boolean, is_missing, looks_like_value, trimmed};
use super::dates::{DateOrder, ORDERS, Stamp};
use super::numbers::{Number, POINTS, could_be_address, could_be_code, number};
use super::options::TextOptions;
use super::reading::Reading;

/// Each pair of indices into [`ORDERS`].
const PAIRS: [[usize; 2]; 3] = [[0, 1], [0, 2], [1, 2]];

/// How many values of a chunk tell whether a text column is mostly numbers or dates.
const SAMPLE: usize = 32;

/// The most characters of a cell that a message quotes.
const MAX_QUOTED: usize = 60;

/// The file that values are in, and what the user said of it.
#[derive(Clone, Copy)]
pub struct CellSource<'a> {
    pub file: &'a Path,
    pub options: &'a TextOptions,
}

/// Finds the line of a cell, which takes a pass over its chunk.
pub type Line<'a> = &'a dyn Fn() -> usize;

/// What the files as a whole suggest, for a column whose values fit more than one reading.
pub struct Habits {
    /// The table function that reads the files, which an error suggests calling with an option.
    pub function: &'static str,
    /// Whether any of the files is delimited by semicolons.
    pub semicolons: bool,
    /// The decimal separator of all the columns that settle theirs.
    pub point: Option<u8>,
}

/// A value that the user may be asked about, and where it is.
#[derive(Debug, Clone)]
struct Doubt {
    file: String,
    line: usize,
    cell: String,
}

impl Doubt {
    fn new(cell: &str, source: CellSource, line: usize) -> Self {
        Self {
            file: source.file.display().to_string(),
            line,
            cell: cell.into(),
        }
    }
}

/// Which readings a column's values have ruled out. A flag is set as soon as one value calls for
/// it, so the evidence of two chunks merges by OR.
#[derive(Debug, Clone, Default)]
pub struct Evidence {
    not_boolean: bool,
    /// For each of [`POINTS`], whether some value is not a number.
    not_number: [bool; 2],
    /// For each of [`POINTS`], whether some value is a float.
    fraction: [bool; 2],
    /// Whether some value, such as `12E3`, could be a code as well as a float.
    code: bool,
    /// Whether some value is not an IP address, which could be a number with points as well.
    not_address: bool,
    /// For each of [`POINTS`], whether some value is an integer that a float would round.
    long: [bool; 2],
    /// For each of [`ORDERS`], whether some value is not a date.
    not_date: [bool; 3],
    /// For each of [`PAIRS`], whether the two orders read some value differently.
    orders_differ: [bool; 3],
    /// With a `date_format`: whether any value fits it.
    in_format: bool,
    time: bool,
    zone: bool,
    doubt: Option<Doubt>,
    /// The value that ruled out the last reading other than text.
    first_text: Option<Doubt>,
    /// How many of the first values were sampled, and how many of those are numbers or dates.
    sampled: usize,
    sampled_typed: usize,
}

impl Evidence {
    /// Takes in a CSV cell. `line` is asked only for one that a message may quote.
    #[inline]
    pub fn see(&mut self, cell: &str, source: CellSource, line: Line) {
        if self.sampled < SAMPLE || !self.is_text() && !self.is_nothing_new(cell, source.options) {
            self.examine(cell, source, line);
        }
    }

    fn examine(&mut self, cell: &str, source: CellSource, line: Line) {
        if self.sampled < SAMPLE && !is_missing(trimmed(cell)) {
            self.sampled += 1;
            self.sampled_typed += usize::from(looks_like_value(cell));
        }
        if self.is_text() {
            return;
        }
        let cell = trimmed(cell);
        if is_missing(cell) || source.options.null_values.iter().any(|null| null == cell) {
            return;
        }
        self.not_boolean = self.not_boolean || boolean(cell).is_none();
        self.not_address = self.not_address || !could_be_address(cell);
        // Both run, since each rules readings out.
        let is_doubtful =
            self.see_number(cell, source.options) | self.see_date(cell, source.options);
        let noted = match self.is_text() {
            true => &mut self.first_text,
            false if is_doubtful => &mut self.doubt,
            false => return,
        };
        noted.get_or_insert_with(|| Doubt::new(cell, source, line()));
    }

    /// If the column called `name` is text though most of its values are not, says why.
    pub fn why_text(&self, name: &str) -> Option<TextColumn> {
        let Doubt { file, line, cell } = self.first_text.clone()?;
        (2 * self.sampled_typed >= self.sampled).then(|| TextColumn {
            name: name.into(),
            cell: cell.chars().take(MAX_QUOTED).collect(),
            file,
            line,
        })
    }

    /// Whether `cell` is a plain time, or a short number, of a sort that the column has shown. Most
    /// cells are.
    #[inline]
    fn is_nothing_new(&self, cell: &str, options: &TextOptions) -> bool {
        let bytes = cell.as_bytes();
        if !self.not_boolean || !self.not_address {
            return false;
        }
        if self.time && self.not_number == [true; 2] && options.date_format.is_none() {
            return Stamp::plain(bytes).is_some_and(|stamp| self.zone || !stamp.has_zone);
        }
        if self.not_date != [true; 3] || !(1..=15).contains(&bytes.len()) {
            return false;
        }
        let bytes = bytes.strip_prefix(b"-").unwrap_or(bytes);
        let digits = bytes
            .iter()
            .take_while(|byte| byte.is_ascii_digit())
            .count();
        let is_shown = match &bytes[digits..] {
            [] => true,
            [b'.', fraction @ ..] => {
                self.fraction[0] && self.not_number[1] && fraction.iter().all(u8::is_ascii_digit)
            }
            _ => false,
        };
        is_shown && (digits == 1 || (digits > 1 && bytes[0] != b'0'))
    }

    /// Takes in a JSON string, which may be a date but is never a number.
    #[inline]
    pub fn see_quoted(&mut self, text: &str, source: CellSource, line: Line) {
        if self.sampled >= SAMPLE && self.first_text.is_some() {
            return;
        }
        if !is_missing(trimmed(text)) {
            self.see_json(text, source, line, |evidence| {
                (evidence.not_boolean, evidence.not_number) = (true, [true; 2]);
            });
        }
    }

    /// Takes in a JSON number or boolean.
    #[inline]
    pub fn see_bare(&mut self, word: &str, source: CellSource, line: Line) {
        self.see_json(word, source, line, |evidence| {
            (evidence.not_number[1], evidence.not_date) = (true, [true; 3]);
        });
        // Only a number is written without quotes.
        self.fraction[0] |= self.code;
    }

    /// Takes in a JSON value, after `rule_out` has dropped the readings that its form excludes.
    #[inline]
    fn see_json(
        &mut self,
        cell: &str,
        source: CellSource,
        line: Line,
        rule_out: impl Fn(&mut Self),
    ) {
        rule_out(self);
        if self.is_text() && self.first_text.is_none() {
            self.first_text = Some(Doubt::new(cell, source, line()));
        }
        self.see(cell, source, line);
    }

    /// Returns whether the readings that are left disagree on `cell`.
    fn see_number(&mut self, cell: &str, options: &TextOptions) -> bool {
        let mut readings = [None; 2];
        for (index, reading) in readings.iter_mut().enumerate() {
            if !self.not_number[index] {
                *reading = number(cell, POINTS[index]).filter(|_| {
                    options
                        .decimal_separator
                        .is_none_or(|point| point == POINTS[index])
                });
                match *reading {
                    Some(Number::Integer(integer)) => {
                        self.long[index] |= integer.unsigned_abs() > 1 << 53
                    }
                    Some(Number::Float(_)) if could_be_code(cell) => self.code = true,
                    Some(Number::Float(_)) => self.fraction[index] = true,
                    None => self.not_number[index] = true,
                }
            }
        }
        matches!(readings, [Some(a), Some(b)] if a != b && !a.to_f64().is_nan())
    }

    /// Returns whether the date orders that are left disagree on `cell`.
    fn see_date(&mut self, cell: &str, options: &TextOptions) -> bool {
        if self.not_date == [true; 3] {
            return false;
        }
        let formatted = options
            .date_format
            .as_ref()
            .and_then(|format| Stamp::in_format(cell, format));
        self.in_format |= formatted.is_some();
        let stamp = formatted.or_else(|| Stamp::parse(cell)).unwrap_or(Stamp {
            days: [None; 3],
            time: None,
            has_zone: false,
        });
        (self.time, self.zone) = (
            self.time || stamp.time.is_some(),
            self.zone || stamp.has_zone,
        );
        self.not_date
            .iter_mut()
            .zip(stamp.days)
            .for_each(|(not_date, day)| *not_date |= day.is_none());
        let mut disagree = false;
        for (pair, [a, b]) in PAIRS.into_iter().enumerate() {
            self.orders_differ[pair] |= stamp.days[a] != stamp.days[b];
            disagree |= stamp.days[a] != stamp.days[b] && !self.not_date[a] && !self.not_date[b];
        }
        disagree
    }

    fn is_text(&self) -> bool {
        self.not_boolean && self.not_number == [true; 2] && self.not_date == [true; 3]
    }

    pub fn merge(&mut self, other: Self) {
        fn or<const N: usize>(flags: &mut [bool; N], other: [bool; N]) {
            flags
                .iter_mut()
                .zip(other)
                .for_each(|(flag, other)| *flag |= other);
        }
        or(&mut self.not_number, other.not_number);
        or(&mut self.fraction, other.fraction);
        or(&mut self.long, other.long);
        or(&mut self.not_date, other.not_date);
        or(&mut self.orders_differ, other.orders_differ);
        self.code |= other.code;
        self.not_address |= other.not_address;
        self.sampled += other.sampled;
        self.sampled_typed += other.sampled_typed;
        self.first_text = self.first_text.take().or(other.first_text);
        self.not_boolean |= other.not_boolean;
        self.in_format |= other.in_format;
        self.time |= other.time;
        self.zone |= other.zone;
        self.doubt = self.doubt.take().or(other.doubt);
    }

    /// The decimal separator, if this column's numbers allow only one.
    pub fn settled_point(&self) -> Option<u8> {
        (self.not_address && self.not_number[0] != self.not_number[1])
            .then(|| POINTS[usize::from(self.not_number[0])])
    }

    pub fn fits_date_format(&self) -> bool {
        self.in_format
    }

    /// The one reading that fits every value. If two fit and differ, the error asks the user.
    pub fn reading(&self, column: &str, habits: &Habits) -> Result<Reading> {
        let ask = |what: &str, choices: &[String]| {
            let Doubt { file, line, cell } = self.doubt.clone().unwrap_or(Doubt {
                file: "file".into(),
                line: 1,
                cell: String::new(),
            });
            let calls = choices
                .iter()
                .map(|choice| format!("{}({}, {choice})", habits.function, quoted(&file)));
            Error::new(format!(
                "{file}: line {line}: column `{column}` does not settle {what} in '{cell}'"
            ))
            .with_help(["write one of".into()].into_iter().chain(calls))
        };
        // The column has no values, or only addresses.
        if !self.not_address {
            return Ok(Reading::Text);
        }
        if !self.not_boolean {
            return Ok(Reading::Boolean);
        }

        // Numbers come before dates. Floats stay text if one of the integers would be rounded, or
        // if all of them could be codes.
        if self.not_number != [true; 2] {
            let point = match (
                self.settled_point()
                    .or(habits.point.filter(|_| self.doubt.is_some())),
                &self.doubt,
            ) {
                (Some(point), _) => point,
                (_, None) => b'.',
                // Where the comma is the decimal separator, files are split by semicolons.
                (_, Some(doubt)) if !habits.semicolons && !doubt.cell.contains(',') => b'.',
                _ => {
                    return Err(ask(
                        "the decimal separator",
                        &POINTS
                            .map(|point| format!("decimal_separator => '{}'", char::from(point))),
                    ));
                }
            };
            let index = usize::from(point == b',');
            return Ok(match (self.fraction[index], self.long[index]) {
                (false, _) if self.code => Reading::Text,
                (false, _) => Reading::Integer(point),
                (true, false) => Reading::Float(point),
                (true, true) => Reading::Text,
            });
        }

        // Dates are ambiguous if two orders fit every value and disagree on one.
        let orders: Vec<DateOrder> = ORDERS
            .into_iter()
            .filter(|&order| !self.not_date[order as usize])
            .collect();
        if PAIRS
            .into_iter()
            .zip(self.orders_differ)
            .any(|([a, b], differ)| differ && !self.not_date[a] && !self.not_date[b])
        {
            let cell = self.doubt.as_ref().map_or("", |doubt| &doubt.cell);
            return Err(ask(
                "the order of day and month",
                &orders
                    .iter()
                    .map(|&order| format!("date_format => '{}'", date_format(cell, order)))
                    .collect::<Vec<_>>(),
            ));
        }
        Ok(match orders.first() {
            Some(&order) if self.time => Reading::Timestamp(order, self.zone),
            Some(&order) => Reading::Date(order),
            None => Reading::Text,
        })
    }
}

/// The format that reads the date at the start of `cell` in this order.
fn date_format(cell: &str, order: DateOrder) -> String {
    let separator = cell
        .chars()
        .find(|c| !c.is_ascii_digit())
        .unwrap_or('/')
        .to_string();
    let year = if cell
        .split(|c: char| !c.is_ascii_digit())
        .take(3)
        .any(|part| part.len() == 4)
    {
        "%Y"
    } else {
        "%y"
    };
    match order {
        DateOrder::Dmy => ["%d", "%m", year],
        DateOrder::Mdy => ["%m", "%d", year],
        DateOrder::Ymd => [year, "%m", "%d"],
    }
    .join(&separator)
}
