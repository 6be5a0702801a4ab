//! The patterns of `to_char` and `date_format`: Java's, as Spark has them, or else strftime's.

use datafusion::arrow::datatypes::DataType;
use datafusion::functions::datetime;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF};
use tarn_common::{Error, Result};

use crate::texts::try_map_text;
use crate::wrapped::{spread_first_argument, wrapped};

/// The function that replaces DataFusion's `to_char` and `date_format`.
pub fn function() -> ScalarUDF {
    wrapped(datetime::to_char(), to_char)
}

/// Calls DataFusion's `to_char`, which knows only strftime and would print `yyyy-MM` as it is.
fn to_char(
    stock: &ScalarUDF,
    mut call: ScalarFunctionArgs,
) -> datafusion::common::Result<ColumnarValue> {
    // A duration has no pattern, only the name of a style.
    if !matches!(call.args[0].data_type(), DataType::Duration(_)) {
        call.args[1] = try_map_text(&call.args[1], |pattern| match pattern.contains('%') {
            true => Ok(pattern.into()),
            false => java_pattern_as_strftime(pattern),
        })?;
    }
    spread_first_argument(&mut call)?;
    stock.invoke_with_args(call)
}

/// Translates a pattern of Java's, in which a run of one letter is a field and other text is quoted.
pub fn java_pattern_as_strftime(pattern: &str) -> Result<String> {
    let refuse = |what: String| {
        Error::new(format!("the date pattern '{pattern}' {what}")).with_help([
            "write fields such as yyyy-MM-dd HH:mm:ss, with other letters in single quotes",
            "or write a strftime pattern, such as '%Y-%m-%d'",
        ])
    };
    let characters: Vec<char> = pattern.chars().collect();
    let mut strftime = String::new();
    let mut is_quoted = false;
    for run in characters.chunk_by(|a, b| a == b) {
        match run[0] {
            // Two quotes stand for one, and one left over opens or closes a text.
            '\'' => {
                strftime.extend(&run[..run.len() / 2]);
                is_quoted ^= run.len() % 2 == 1;
            }
            '%' => strftime += &"%%".repeat(run.len()),
            letter if !is_quoted && (letter.is_ascii_alphabetic() || "[]{}#".contains(letter)) => {
                let unknown = || format!("has `{}`, which is no field", String::from_iter(run));
                strftime += field(letter, run.len()).ok_or_else(|| refuse(unknown()))?;
            }
            _ => strftime.extend(run),
        }
    }
    if is_quoted {
        return Err(refuse("has a quote that is not closed".into()));
    }
    Ok(strftime)
}

/// The strftime field for `count` times `letter`.
fn field(letter: char, count: usize) -> Option<&'static str> {
    Some(match (letter, count) {
        ('y', 1) => "%-Y",
        ('y', 2) => "%y",
        ('y', 4) => "%Y",
        ('Q' | 'q', 1) => "%q",
        ('Q' | 'q', 2) => "0%q",
        ('Q' | 'q', 3) => "Q%q",
        ('M' | 'L', 1) => "%-m",
        ('M' | 'L', 2) => "%m",
        ('M' | 'L', 3) => "%b",
        ('M' | 'L', 4) => "%B",
        ('d', 1) => "%-d",
        ('d', 2) => "%d",
        ('D', 1) => "%-j",
        ('D', 3) => "%j",
        ('E', 1..=3) => "%a",
        ('E', 4) => "%A",
        ('a', 1) => "%p",
        ('H', 1) => "%-H",
        ('H', 2) => "%H",
        ('h', 1) => "%-I",
        ('h', 2) => "%I",
        ('m', 1) => "%-M",
        ('m', 2) => "%M",
        ('s', 1) => "%-S",
        ('s', 2) => "%S",
        ('S', 3) => "%3f",
        ('S', 6) => "%6f",
        ('S', 9) => "%9f",
        ('Z', 1..=3) | ('x', 2) => "%z",
        ('x', 3) => "%:z",
        _ => return None,
    })
}
