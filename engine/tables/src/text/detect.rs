//! How a CSV file is laid out: its delimiter, and which line is its header.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::io::Read;

use csv_nose::{Quote, SampleSize, Sniffer};
use tarn_common::{Error, Result, same_name};

use super::cells::{is_missing, looks_like_value};
use super::chunk::{Chunk, decoded, to_chunk};
use super::csv::{self, is_blank};
use super::dialect::Dialect;
use super::options::TextOptions;
use super::shape::TextColumn;
use crate::files::DataFile;

const SAMPLE_BYTES: u64 = 1 << 20;
const SAMPLE_ROWS: usize = 100;
const DELIMITERS: &[u8] = b",;\t|";

/// A record near the top of the file.
struct Line<'a> {
    cells: Vec<Cow<'a, str>>,
    span: std::ops::Range<usize>,
}

impl Line<'_> {
    fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !is_blank(cell)).count()
    }

    /// The number of cells up to the last that holds something.
    fn reach(&self) -> usize {
        self.cells
            .iter()
            .rposition(|cell| !is_blank(cell))
            .map_or(0, |last| last + 1)
    }
}

/// Works out a CSV file's dialect from its first MiB. Returns `None` if the file holds nothing.
pub fn detect_dialect(file: &DataFile, options: &TextOptions) -> Result<Option<Dialect>> {
    let mut bytes = Vec::new();
    if decoded(file, options)?
        .take(SAMPLE_BYTES)
        .read_to_end(&mut bytes)? as u64
        == SAMPLE_BYTES
    {
        let whole = memchr::memrchr2(b'\n', b'\r', &bytes)
            .ok_or_else(|| Error::new("the first line is past the limit of 1 MiB"))?;
        bytes.truncate(whole + 1);
    }
    let sample = to_chunk(bytes, 1)?;

    // Pass over the lines that the user said to skip.
    let mut start = sample
        .text
        .split_inclusive('\n')
        .take(options.skip.unwrap_or(0))
        .map(str::len)
        .sum::<usize>();

    // Excel names the delimiter in a first line such as `sep=;`.
    let hint = sample.text[start..]
        .split(['\r', '\n'])
        .next()
        .and_then(|line| {
            Some((
                line.len(),
                line.trim_matches('"')
                    .strip_prefix("sep=")?
                    .bytes()
                    .next()?,
            ))
        });
    start += hint.map_or(0, |(length, _)| length);

    let quote = options.quote.unwrap_or(b'"');
    let delimiter = options
        .delimiter
        .or(hint.map(|(_, delimiter)| delimiter))
        .filter(u8::is_ascii)
        .unwrap_or_else(|| sniff(&sample.text[start..]));
    let mut dialect = Dialect {
        delimiter,
        quote,
        null_padding: options.null_padding,
        total_row: options.total_row,
        ..Dialect::default()
    };
    let lines = sample_lines(&dialect, &sample, start)?;

    // Find the header or the first row, below any title.
    let first_index = if options.skip.is_some() {
        0
    } else {
        title_lines(&lines)
    };
    let Some(first) = lines.get(first_index) else {
        return Ok(None);
    };
    let is_guessed = options.delimiter.is_none() && hint.is_none();
    let are_bare = lines[..first_index]
        .iter()
        .all(|line| line.cells.len() == 1);
    if (is_guessed || !are_bare) && could_be_rows(&lines, first_index) {
        let line = sample.line_at(first.span.start);
        let skip = line - 1;
        let (other, option) = match are_bare {
            true => (
                "a row of a file with one column",
                "delimiter => '\\t') reads one column, if the file has no tab",
            ),
            false => ("a row below the header", "skip => 0) reads every line"),
        };
        let message = format!("line {line} could be a header below a title, or {other}");
        return Err(Error::new(message).with_help([
            format!("read_csv('file', skip => {skip}) takes it for the header"),
            format!("read_csv('file', {option}"),
        ]));
    }

    // A mark that only ends some values of a single column is a part of them.
    let is_one_column = first.cells.len() == 1 && lines.iter().all(|line| line.reach() == 1);
    if is_guessed && is_one_column && matches!(delimiter, b';' | b'|') {
        dialect.delimiter = b',';
    }

    // Columns at the end that are blank in every sampled line do not count.
    let below = lines
        .iter()
        .filter(|line| line.span.start > first.span.start);
    let width = below
        .map(Line::reach)
        .fold(first.reach(), usize::max)
        .min(first.cells.len());
    if options.header == Some(false) {
        dialect.names = distinct_names(std::iter::repeat_n("", first.cells.len()));
        dialect.data_offset = first.span.start;
    } else {
        dialect.padded = width > 1
            && (first.cells[1..width]
                .iter()
                .all(|cell| cell.starts_with(' '))
                || first.cells[..width - 1]
                    .iter()
                    .all(|cell| cell.ends_with(' ')));
        dialect.header = first.cells[..width]
            .iter()
            .map(|cell| {
                if dialect.padded {
                    cell.trim_matches(' ')
                } else {
                    cell
                }
                .into()
            })
            .collect();
        dialect.names = distinct_names(dialect.header.iter().map(String::as_str));
        dialect.drops_repeated_header = options.repeated_header.unwrap_or(width > 1);
        dialect.data_offset = first.span.end;
    }
    dialect.data_line = sample.line_at(dialect.data_offset);
    Ok(Some(dialect))
}

/// The first records that hold something. A fault after the first is left for the reading to
/// report.
fn sample_lines<'a>(
    dialect: &Dialect,
    sample: &'a Chunk,
    mut offset: usize,
) -> Result<Vec<Line<'a>>> {
    let mut lines = Vec::new();
    while offset < sample.text.len() && lines.len() < SAMPLE_ROWS {
        let mut cells = Vec::new();
        let end = match csv::record(sample, offset, dialect, &mut cells) {
            Err(_) if !lines.is_empty() => break,
            end => end?,
        };
        let line = Line {
            cells,
            span: offset..end,
        };
        if line.filled() > 0 {
            lines.push(line);
        }
        offset = end;
    }
    Ok(lines)
}

/// Refuses a header that could just as well be the first row.
pub fn check_header(
    dialect: &Dialect,
    columns: &[TextColumn],
    options: &TextOptions,
    repeated_on: Option<usize>,
) -> Result<()> {
    let typed = dialect
        .names
        .iter()
        .zip(&dialect.header)
        .filter_map(|(name, cell)| {
            columns
                .iter()
                .find(|column| same_name(&column.name, name))?
                .could_hold(cell, options)
        });
    let fits: Vec<bool> = typed.collect();
    if fits.contains(&false) {
        return Ok(());
    }
    if options.header.is_none() && !fits.is_empty() {
        return Err(Error::new(format!(
            "line {} could be a header or a row of data: {}",
            dialect.data_line.saturating_sub(1).max(1),
            dialect.header.join(", ")
        ))
        .with_help(["say which, with read_csv('file', header => true) or header => false"]));
    }
    if let (Some(line), None) = (repeated_on, options.repeated_header) {
        let message = format!("line {line} could be the header again, or a row of data");
        return Err(Error::new(message).with_help([
            "read_csv('file', repeated_header => true) leaves out such lines, \
             and repeated_header => false keeps them",
        ]));
    }
    Ok(())
}

/// Guesses the delimiter. The sniffer is asked only if several candidates occur in the text.
fn sniff(text: &str) -> u8 {
    let sample = &text.as_bytes()[..text.len().min(1 << 16)];
    let mut present = DELIMITERS
        .iter()
        .filter(|delimiter| sample.contains(delimiter));
    match (present.next(), present.next()) {
        (Some(&only), None) => only,
        (Some(_), Some(_)) => {
            let sniffed = Sniffer::new()
                .sample_size(SampleSize::Records(SAMPLE_ROWS))
                .quote(Quote::Some(b'"'))
                .sniff_bytes(sample);
            sniffed
                .map(|found| found.dialect.delimiter)
                .ok()
                .filter(|delimiter| DELIMITERS.contains(delimiter))
                .unwrap_or(b',')
        }
        _ => b',',
    }
}

/// How many lines stand above the header. They are narrower than the table, and the header is the
/// first line that is as wide and holds no number or date.
fn title_lines(lines: &[Line]) -> usize {
    // The table's width comes from the lines that have the most common number of cells.
    let mut counts: HashMap<usize, usize> = HashMap::new();
    for line in lines {
        *counts.entry(line.cells.len()).or_default() += 1;
    }
    let usual = counts
        .into_iter()
        .max_by_key(|&(width, count)| (count, width))
        .map_or(0, |(width, _)| width);
    let width = lines
        .iter()
        .filter(|line| line.cells.len() == usual)
        .map(Line::reach)
        .max()
        .unwrap_or(0);

    // A header may leave the name of an index column empty.
    let is_wide = |line: &Line| line.filled() + usize::from(is_blank(&line.cells[0])) >= width;
    let is_title = |line: &Line| {
        line.filled() * 2 <= width || (line.cells.len() != usual && line.cells[0].starts_with('#'))
    };
    let narrow = lines
        .iter()
        .take_while(|line| !is_wide(line) || (line.cells.len() > usual && is_title(line)))
        .count();
    let has_values = |line: &Line| line.cells.iter().any(|cell| looks_like_value(cell));
    match lines.get(narrow) {
        Some(line)
            if !has_values(line)
                && (lines[..narrow].iter().all(is_title)
                    || lines[narrow..].iter().any(has_values)) =>
        {
            narrow
        }
        _ => lines
            .iter()
            .take(narrow)
            .take_while(|line| is_title(line))
            .count()
            .min(lines.len().saturating_sub(1)),
    }
}

/// Whether the first `titles` lines could as well be the header and first rows: of one column, some
/// of whose values hold the delimiter, or of a table whose last cells they leave empty.
fn could_be_rows(lines: &[Line], titles: usize) -> bool {
    let is_comment = |line: &Line| line.cells[0].starts_with('#');
    let has_gap = lines[..=titles]
        .windows(2)
        .any(|pair| pair[0].span.end != pair[1].span.start);
    if titles == 0 || has_gap || lines[..titles].iter().any(is_comment) {
        return false;
    }

    // A name above nothing but numbers or dates shows a header.
    let (header, rows) = (&lines[titles], &lines[titles + 1..]);
    let heads_values = |(index, name): (usize, &Cow<str>)| {
        let cells = rows.iter().filter_map(|row| row.cells.get(index));
        let mut cells = cells.filter(|cell| !is_missing(cell.trim())).peekable();
        !looks_like_value(name) && cells.peek().is_some() && cells.all(|c| looks_like_value(c))
    };
    !header.cells.iter().enumerate().any(heads_values)
}

/// Makes column names of a header's cells. A blank one becomes `column_N`, and a repeated one gets
/// a number.
fn distinct_names<'a>(cells: impl Iterator<Item = &'a str>) -> Vec<String> {
    let mut names: Vec<String> = Vec::new();
    let mut taken = HashSet::new();
    for (index, cell) in cells.enumerate() {
        let name =
            cell.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}'));
        let name = if name.is_empty() {
            format!("column_{}", index + 1)
        } else {
            name.into()
        };
        let numbered = (1..).map(|number| format!("{name}_{number}"));
        names.extend(
            std::iter::once(name.clone())
                .chain(numbered)
                .find(|name| taken.insert(name.to_lowercase())),
        );
    }
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blank_and_repeated_names_are_numbered() {
        let names = distinct_names(["id", " ", "ID"].into_iter());
        assert_eq!(names, ["id", "column_2", "ID_1"]);
    }
}
