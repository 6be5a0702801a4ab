//! The expressions in a table's constraints and generated columns, which are in Spark's SQL.
//!
//! Some names mean something else in Tarn: `concat` skips NULLs, and `date_format` takes other
//! patterns. A value computed that way would be stored for good, so only what is known to give
//! Spark's result is translated, and the rest is refused.

use datafusion::sql::sqlparser::ast::BinaryOperator as Op;
use datafusion::sql::sqlparser::ast::DateTimeField;
use datafusion::sql::sqlparser::ast::Expr;
use datafusion::sql::sqlparser::ast::Function;
use datafusion::sql::sqlparser::ast::FunctionArg;
use datafusion::sql::sqlparser::ast::FunctionArgExpr;
use datafusion::sql::sqlparser::ast::FunctionArguments;
use datafusion::sql::sqlparser::ast::Value;
use datafusion::sql::sqlparser::dialect::SparkSqlDialect;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use datafusion::sql::sqlparser::tokenizer::Tokenizer;
use tarn_common::Error;
use tarn_common::Result;
use tarn_dialect::java_pattern_as_strftime;
use tarn_dialect::syntax::each_expr;
use tarn_dialect::syntax::parse_expr;

/// Functions that mean the same in Spark and in Tarn, with any number of arguments.
const ALIKE: &str = "abs coalesce concat_ws exp greatest ifnull isnan least lower md5 nullif nvl \
    pow power round sqrt upper";

/// The names of a function, its number of arguments, and Tarn's expression for it.
const TRANSLATED: &[(&str, usize, &str)] = &[
    ("year", 1, "date_part('year', $1)"),
    ("quarter", 1, "date_part('quarter', $1)"),
    ("month", 1, "date_part('month', $1)"),
    ("weekofyear", 1, "date_part('week', $1)"),
    ("day dayofmonth", 1, "date_part('day', $1)"),
    ("dayofweek", 1, "date_part('dow', $1) + 1"),
    ("dayofyear", 1, "date_part('doy', $1)"),
    ("hour", 1, "date_part('hour', CAST($1 AS TIMESTAMP))"),
    ("minute", 1, "date_part('minute', CAST($1 AS TIMESTAMP))"),
    (
        "second",
        1,
        "floor(date_part('second', CAST($1 AS TIMESTAMP)))",
    ),
    ("date to_date", 1, "CAST($1 AS DATE)"),
    (
        "date_add",
        2,
        "CAST(CAST(CAST($1 AS DATE) AS INT) + CAST($2 AS INT) AS DATE)",
    ),
    (
        "date_sub",
        2,
        "CAST(CAST(CAST($1 AS DATE) AS INT) - CAST($2 AS INT) AS DATE)",
    ),
    (
        "datediff",
        2,
        "CAST(CAST($1 AS DATE) AS INT) - CAST(CAST($2 AS DATE) AS INT)",
    ),
    (
        "char_length character_length len length",
        1,
        "character_length($1)",
    ),
    ("lcase", 1, "lower($1)"),
    ("ucase", 1, "upper($1)"),
    ("ltrim", 1, "ltrim($1)"),
    ("rtrim", 1, "rtrim($1)"),
    ("lpad", 3, "lpad($1, $2, $3)"),
    ("rpad", 3, "rpad($1, $2, $3)"),
    ("left", 2, "left($1, CASE WHEN $2 < 0 THEN 0 ELSE $2 END)"),
    ("right", 2, "right($1, CASE WHEN $2 < 0 THEN 0 ELSE $2 END)"),
    (
        "replace",
        3,
        "CASE WHEN $2 = '' AND $3 IS NOT NULL THEN $1 ELSE replace($1, $2, $3) END",
    ),
    ("contains", 2, "contains($1, $2)"),
    ("startswith", 2, "starts_with($1, $2)"),
    ("endswith", 2, "ends_with($1, $2)"),
    ("array_size", 1, "array_length($1)"),
    ("ceiling", 1, "ceil($1)"),
    ("mod", 2, "$1 % $2"),
    ("if", 3, "CASE WHEN $1 THEN $2 ELSE $3 END"),
    ("isnull", 1, "$1 IS NULL"),
    ("isnotnull", 1, "$1 IS NOT NULL"),
];

pub fn unsupported(what: impl std::fmt::Display) -> Error {
    Error::new(format!("Tarn cannot compute {what} as Spark does"))
}

/// Parses an expression in Spark's SQL, and translates it into Tarn's dialect.
pub fn translate(text: &str) -> Result<Expr> {
    // Spark has strings in double quotes too, and escapes with backslashes.
    let tokens = Tokenizer::new(&SparkSqlDialect, text)
        .with_unescape(false)
        .tokenize();
    let tokens = tokens
        .map_err(|error| Error::new(error.to_string()))?
        .into_iter()
        .map(|token| match token {
            Token::SingleQuotedString(text) | Token::DoubleQuotedString(text) => {
                unescaped(&text).map(Token::SingleQuotedString)
            }
            other => Ok(other),
        });
    let mut parser = Parser::new(&SparkSqlDialect).with_tokens(tokens.collect::<Result<_>>()?);
    let mut expr = parser.parse_expr()?;
    parser.expect_token(&Token::EOF)?;

    let mut failure = None;
    each_expr(&mut expr, &mut |part| match translate_part(part) {
        Ok(Some(translated)) => *part = translated,
        Ok(None) => {}
        Err(error) => drop(failure.get_or_insert(error)),
    });
    failure.map_or(Ok(expr), Err)
}

/// Resolves the backslash escapes of a Spark string, and refuses those that Tarn does not know.
fn unescaped(text: &str) -> Result<String> {
    let mut result = String::new();
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        let escaped = if character == '\\' {
            characters.next()
        } else {
            None
        };
        match (character, escaped) {
            ('\\', Some('n')) => result.push('\n'),
            ('\\', Some('r')) => result.push('\r'),
            ('\\', Some('t')) => result.push('\t'),
            // These two keep their backslash, for LIKE.
            ('\\', Some(wildcard @ ('%' | '_'))) => result.extend(['\\', wildcard]),
            ('\\', Some('0'..='9' | 'b' | 'u' | 'U' | 'Z') | None) => {
                return Err(unsupported(format!("'{text}'")));
            }
            ('\\', Some(other)) => result.push(other),
            _ => result.push(character),
        }
    }
    // Spark reads 'a''b' as two strings that are joined.
    if text.contains("''") {
        Err(unsupported(format!("'{text}'")))
    } else {
        Ok(result)
    }
}

/// What takes the place of `expr`, whose own parts have been translated. `None` leaves it as it is.
fn translate_part(expr: &Expr) -> Result<Option<Expr>> {
    use DateTimeField::{Day, Hour, Minute, Month, Quarter, Week, Year};
    match expr {
        Expr::Function(call) => translate_call(call),
        Expr::RLike {
            negated,
            expr,
            pattern,
            ..
        } => {
            let matches = matches_regex(expr, pattern)?;
            fill(if *negated { "NOT $1" } else { "$1" }, &[&matches]).map(Some)
        }
        Expr::Substring {
            expr: text,
            substring_from: Some(from),
            substring_for,
            ..
        } => {
            let template = match (from.to_string().parse::<i32>(), substring_for) {
                // Spark counts a start of 0 as 1, and a negative one from the end.
                (Ok(start @ 0..), None) => format!("substr($1, {})", start.max(1)),
                (Ok(start @ 0..), Some(_)) => {
                    format!(
                        "substr($1, {}, CASE WHEN $2 < 0 THEN 0 ELSE $2 END)",
                        start.max(1)
                    )
                }
                (Ok(start), None) => format!("right($1, {})", start.unsigned_abs()),
                (Ok(start), Some(_)) => {
                    // A start before the text uses up some of the length.
                    let lost = format!(
                        "greatest({} - character_length($1), 0)",
                        start.unsigned_abs()
                    );
                    format!(
                        "left(right($1, {}), CASE WHEN $2 < {lost} THEN 0 ELSE $2 - {lost} END)",
                        start.unsigned_abs()
                    )
                }
                (Err(_), _) => return Err(unsupported(expr)),
            };
            fill(&template, &[text, substring_for.as_ref().unwrap_or(from)]).map(Some)
        }
        Expr::BinaryOp {
            left,
            op: Op::Spaceship,
            right,
        } => fill("$1 IS NOT DISTINCT FROM $2", &[left, right]).map(Some),
        Expr::BinaryOp {
            op: Op::Plus | Op::Minus | Op::Multiply | Op::Divide | Op::Modulo | Op::StringConcat,
            ..
        }
        | Expr::BinaryOp {
            op: Op::Eq | Op::NotEq | Op::Lt | Op::LtEq | Op::Gt | Op::GtEq | Op::And | Op::Or,
            ..
        }
        | Expr::BinaryOp {
            op: Op::BitwiseAnd | Op::BitwiseOr | Op::MyIntegerDivide,
            ..
        }
        | Expr::Extract {
            field: Year | Quarter | Month | Week(None) | Day | Hour | Minute,
            ..
        }
        | Expr::Identifier(_)
        | Expr::CompoundIdentifier(_)
        | Expr::Value(_)
        | Expr::TypedString(_)
        | Expr::Interval(_)
        | Expr::Nested(_)
        | Expr::UnaryOp { .. }
        | Expr::IsNull(_)
        | Expr::IsNotNull(_)
        | Expr::IsTrue(_)
        | Expr::IsNotTrue(_)
        | Expr::IsFalse(_)
        | Expr::IsNotFalse(_)
        | Expr::IsDistinctFrom(..)
        | Expr::IsNotDistinctFrom(..)
        | Expr::InList { .. }
        | Expr::Between { .. }
        | Expr::Like { .. }
        | Expr::ILike { .. }
        | Expr::Case { .. }
        | Expr::Cast { .. }
        | Expr::Ceil { .. }
        | Expr::Floor { .. }
        | Expr::Trim {
            trim_characters: None,
            ..
        } => Ok(None),
        _ => Err(unsupported(expr)),
    }
}

fn translate_call(call: &Function) -> Result<Option<Expr>> {
    let name = call.name.to_string().to_lowercase();
    let FunctionArguments::List(list) = &call.args else {
        return Err(unsupported(call));
    };
    let arguments = list.args.iter().map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(argument)) => Ok(argument),
        _ => Err(unsupported(call)),
    });
    let arguments = arguments.collect::<Result<Vec<_>>>()?;
    let translation = match (name.as_str(), &arguments[..]) {
        _ if ALIKE.split_whitespace().any(|alike| alike == name) => return Ok(None),
        ("concat", [first, rest @ ..]) => {
            rest.iter().try_fold(Expr::clone(first), |joined, next| {
                fill("$1 || $2", &[&joined, next])
            })
        }
        ("regexp" | "regexp_like" | "rlike", [text, pattern]) => matches_regex(text, pattern),
        ("date_format", [time, pattern]) => fill(
            "to_char(CAST($1 AS TIMESTAMP), $2)",
            &[
                time,
                &constant(pattern, |text| java_pattern_as_strftime(text).ok())?,
            ],
        ),
        ("date_trunc", [unit, time]) => fill(
            "date_trunc($1, CAST($2 AS TIMESTAMP))",
            &[&constant(unit, time_unit)?, time],
        ),
        ("trunc", [date, unit]) => {
            let of_dates = |unit: &str| {
                time_unit(unit)
                    .filter(|unit| ["year", "quarter", "month", "week"].contains(&&**unit))
            };
            fill(
                "CAST(date_trunc($1, CAST($2 AS TIMESTAMP)) AS DATE)",
                &[&constant(unit, of_dates)?, date],
            )
        }
        _ => translated(&name, &arguments),
    };
    translation.map(Some)
}

/// Translates a call by its template in [`TRANSLATED`].
fn translated(name: &str, arguments: &[&Expr]) -> Result<Expr> {
    let fits = |(names, count, _): &&(&str, usize, &str)| {
        *count == arguments.len() && names.split(' ').any(|alias| alias == name)
    };
    let (.., template) = TRANSLATED
        .iter()
        .find(fits)
        .ok_or_else(|| unsupported(format!("{name}()")))?;
    fill(template, arguments)
}

fn matches_regex(text: &Expr, pattern: &Expr) -> Result<Expr> {
    fill(
        "CASE WHEN $1 IS NOT NULL THEN regexp_like($1, $2) END",
        &[text, &constant(pattern, rust_regex)?],
    )
}

/// `template` with the arguments in the places of `$1`, `$2` and so on.
fn fill(template: &str, arguments: &[&Expr]) -> Result<Expr> {
    let mut expr = parse_expr(template)?;
    each_expr(&mut expr, &mut |part| {
        if let Expr::Value(value) = part
            && let Value::Placeholder(name) = &value.value
            && let Ok(number) = name[1..].parse::<usize>()
        {
            *part = arguments[number - 1].clone();
        }
    });
    Ok(Expr::Nested(Box::new(expr)))
}

/// Translates a string literal with `convert`. Any other expression is refused.
fn constant(expr: &Expr, convert: fn(&str) -> Option<String>) -> Result<Expr> {
    let text = if let Expr::Value(value) = expr {
        value.value.clone().into_string()
    } else {
        None
    };
    let converted = text
        .as_deref()
        .and_then(convert)
        .ok_or_else(|| unsupported(expr))?;
    Ok(Expr::value(Value::SingleQuotedString(converted)))
}

fn time_unit(unit: &str) -> Option<String> {
    let unit = unit.to_lowercase();
    match unit.as_str() {
        "yy" | "yyyy" => Some("year".into()),
        "mm" | "mon" => Some("month".into()),
        "dd" => Some("day".into()),
        "year" | "quarter" | "month" | "week" | "day" | "hour" | "minute" | "second" => Some(unit),
        _ => None,
    }
}

/// Java's regular expression as Rust's. Java's classes are of ASCII, and its `$` and `.` know five
/// ends of a line.
fn rust_regex(pattern: &str) -> Option<String> {
    const LINE_ENDS: &str = r"\n\r\x{85}\x{2028}\x{2029}";
    // Other flags change what `$` and `.` mean.
    if pattern
        .split("(?")
        .skip(1)
        .any(|group| !group.starts_with(':') && !group.starts_with("i)"))
    {
        return None;
    }

    let mut regex = String::new();
    let mut characters = pattern.chars();
    let mut open_classes = 0;
    while let Some(character) = characters.next() {
        open_classes +=
            i32::from(character == '[') - i32::from(character == ']' && open_classes > 0);
        match character {
            '\\' => match characters.next()? {
                'd' => regex += "[[:digit:]]",
                'D' => regex += "[[:^digit:]]",
                's' => regex += "[[:space:]]",
                'S' => regex += "[[:^space:]]",
                'w' => regex += "[[:word:]]",
                'W' => regex += "[[:^word:]]",
                // To Rust, these two are the edges of a word.
                literal @ ('<' | '>') => regex.push(literal),
                other => regex.extend(['\\', other]),
            },
            '$' if open_classes == 0 => regex += &format!(r"(?:\r\n|[{LINE_ENDS}])?\z"),
            '.' if open_classes == 0 => regex += &format!("[^{LINE_ENDS}]"),
            other => regex.push(other),
        }
    }
    Some(regex)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn java_character_classes_stay_ascii() {
        assert_eq!(rust_regex(r"\d[.]").as_deref(), Some("[[:digit:]][.]"));
        assert_eq!(rust_regex("(?s)a"), None);
    }
}
