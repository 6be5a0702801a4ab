//! A rough reading of SQL that is still being typed, for colours and completion.

use std::ops::Range;

const KEYWORDS: &str = "ADD AFTER ALL ALTER ANALYZE AND AS ASC BETWEEN BIGINT BOOLEAN BY CASCADE CASE CAST CATALOG CATALOGS COLUMN COLUMNS COMMENT COPY \
    CREATE CROSS DATE DAYS DECIMAL DEFAULT DELAY DESC DESCRIBE DETAIL DISTINCT DISTRIBUTE DIV DOUBLE DROP DROPPED ELSE END ENTITY EVERY \
    EXCEPT EXECUTE EXISTS EXPLAIN EXTERNAL FALSE FEATURE FEATURES FILTER FOLLOWING FOR FROM FULL FUNCTION FUNCTIONS GRANT GRANTS \
    GROUP HANDLER HAVING HISTORY HOURS IF IGNORE ILIKE IN INNER INSERT INT INTERSECT INTERVAL INTO IS JOIN LANGUAGE LATEST LEFT LIKE LIMIT \
    LOCATION MANAGE MATERIALIZATION MATERIALIZATIONS MATERIALIZE MINUTES MODIFY NOT NULL NULLS OF OFFLINE OFFSET ON ONLINE OPERATORS \
    OPTIONS OR ORDER OUTER OVER OVERWRITE PARTITION PARTITIONED PRECEDING PREPARE PRIVILEGES PURGE PYTHON QUALIFY RANGE READ RECURSIVE \
    REFRESH REGISTER RENAME REPLACE REQUEST RESTORE RETURNS REVOKE RIGHT ROLLING ROWS RUST SCHEMA SCHEMAS SECONDS SELECT SET SHOW SINGLE SLIDING \
    SORT STORED STRING TABLE TABLES TBLPROPERTIES TEMP THEN TIMESERIES TIMESTAMP TO TOKEN TRUE TUMBLING TYPE UNBOUNDED UNDROP UNION USAGE USE USER USING \
    VALUES VERSION VIEW VIEWS WEEKS WHEN WHERE WINDOW WITH";

pub fn keywords() -> impl Iterator<Item = &'static str> {
    KEYWORDS.split_whitespace()
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Class {
    Keyword,
    /// With its dots and its quotes.
    Name,
    Number,
    Text,
    Comment,
    /// One character of space or punctuation.
    Other,
}

/// Cuts all of `sql` into pieces. One that is left open runs to the end.
pub fn pieces(sql: &str) -> Vec<(Class, Range<usize>)> {
    let (mut pieces, mut start) = (Vec::new(), 0);
    while let Some(first) = sql[start..].chars().next() {
        let rest = &sql[start..];
        let through = |open: usize, close: &str| {
            rest[open..]
                .find(close)
                .map_or(rest.len(), |at| open + at + close.len())
        };
        let (class, length) = match first {
            '\'' => (Class::Text, through(1, "'")),
            _ if rest.starts_with("$$") => (Class::Text, through(2, "$$")),
            _ if rest.starts_with("--") => (Class::Comment, through(2, "\n")),
            _ if rest.starts_with("/*") => (Class::Comment, through(2, "*/")),
            _ if first.is_alphanumeric() || matches!(first, '_' | '"' | '`') => {
                let mut quote = None;
                let ends = |c: char| {
                    let is_inside = quote.is_some() || matches!(c, '"' | '`');
                    quote = if quote == Some(c) {
                        None
                    } else {
                        quote.or(is_inside.then_some(c))
                    };
                    !is_inside && !c.is_alphanumeric() && !matches!(c, '_' | '.')
                };
                let word = &rest[..rest.find(ends).unwrap_or(rest.len())];
                match word {
                    _ if first.is_ascii_digit() => (Class::Number, word.len()),
                    _ if keywords().any(|keyword| keyword.eq_ignore_ascii_case(word)) => {
                        (Class::Keyword, word.len())
                    }
                    _ => (Class::Name, word.len()),
                }
            }
            _ => (Class::Other, first.len_utf8()),
        };
        pieces.push((class, start..start + length));
        start += length;
    }
    pieces
}
