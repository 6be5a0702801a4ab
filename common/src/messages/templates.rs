//! The messages of DataFusion and Arrow that Tarn words differently.

/// A part of the library's message, Tarn's message, and help if there is any. `$1` is what the
/// first `{}` stands for. The first template that fits is used.
pub const TEMPLATES: &[(&str, &str, &str)] = &[
    (
        "No function matches the given name and argument types '{}({})'. You might",
        "$1 cannot take ($2)",
        "check the number and order of the arguments, or CAST one to another type",
    ),
    (
        "Failed to coerce arguments to satisfy a call to '{}' function: coercion from {} to the signature",
        "$1 cannot take ($2)",
        "",
    ),
    (
        "Function '{}' failed to match any signature",
        "$1 cannot take arguments of these types",
        "",
    ),
    (
        "Function '{}' user-defined coercion failed",
        "$1 cannot take arguments of these types",
        "",
    ),
    (
        "Unexpected empty work table",
        "a recursive CTE can read itself only once, and not in the subquery of an expression",
        "",
    ),
    (
        "Invalid function '{}'.\nDid you mean '{}'",
        "there is no function `$1`; the nearest name is `$2`",
        "",
    ),
    (
        "column \"{}\" must appear in the GROUP BY clause",
        "column `$1` must be in GROUP BY or inside an aggregate",
        "",
    ),
    (
        "Cannot infer common argument type for comparison operation {}",
        "cannot compare these types: $1",
        "",
    ),
    (
        "Cannot infer common {} operation {}",
        "the operator does not take these types: $2",
        "",
    ),
    (
        "Cannot coerce arithmetic expression {} to valid types",
        "the operator does not take these types: $1",
        "",
    ),
    (
        "Cannot get result type for {} operation {}: Invalid",
        "the operator does not take these types: $2",
        "",
    ),
    (
        "There isn't a common type to coerce {} and {} in {} expression",
        "$3 cannot take $1 and $2",
        "",
    ),
    (
        "Failed to coerce types {} and {} in BETWEEN",
        "BETWEEN cannot compare $1 with $2",
        "",
    ),
    (
        "Failed to coerce then ({}) and else ({}) to common types",
        "the results of CASE have no common type: $1, $2",
        "",
    ),
    (
        "Can not find compatible types to compare {} with [{}]",
        "IN cannot compare $1 with $2",
        "",
    ),
    (
        "expr type {} can't cast to {} in InSubquery",
        "IN cannot compare $1 with $2",
        "",
    ),
    (
        "Previous inputs were of type {}, but got incompatible type {} on column '{}'",
        "column `$3` of a UNION is $1 in one branch and $2 in another",
        "",
    ),
    (
        "Cannot create filter with non-boolean predicate {}' returning {}",
        "a condition must be a BOOLEAN, not $2",
        "",
    ),
    // Arrow names the same precision and scale, whatever was asked for.
    (
        "Cannot cast string '{}' to value of Decimal",
        "cannot read '$1' as a DECIMAL",
        "",
    ),
    (
        "Cannot cast string '{}' to value of {} type",
        "cannot read '$1' as $2",
        "",
    ),
    ("Can't cast value {} to type {}", "$2 cannot hold $1", ""),
    ("CAST from {} to {}", "$1 cannot be cast to $2", ""),
    (
        "Cannot automatically convert {} to {}",
        "$1 cannot be cast to $2",
        "",
    ),
    (
        "does not support logical expression WindowFunction",
        "a window function is allowed only in SELECT, QUALIFY and ORDER BY",
        "",
    ),
    (
        "does not support logical expression AggregateFunction",
        "an aggregate is allowed only in SELECT, HAVING and ORDER BY",
        "",
    ),
    (
        "does not support logical expression Wildcard",
        "only count takes *",
        "",
    ),
    (
        "does not support logical expression ",
        "this expression is not allowed in this clause",
        "",
    ),
    (
        "Unnest should be rewritten",
        "unnest is allowed only in the SELECT list and in FROM",
        "",
    ),
    (
        "subquery can only be used in ",
        "a subquery is not supported in this clause",
        "select it with a name in an inner query",
    ),
    (
        "Aggregate function calls cannot be nested",
        "an aggregate cannot hold another",
        "compute the inner one in a subquery",
    ),
    (
        "Aggregate function calls cannot contain window",
        "an aggregate cannot hold a window function",
        "compute the inner one in a subquery",
    ),
    (
        "Window function calls cannot be nested",
        "a window function cannot hold another",
        "compute the inner one in a subquery",
    ),
    (
        "FILTER clause can only be used with aggregate window",
        "only an aggregate takes FILTER",
        "",
    ),
    (
        "Unsupported interval argument",
        "INTERVAL takes a constant",
        "for a column, write n * INTERVAL 1 DAY",
    ),
    (
        "Unsupported Interval Expression",
        "this form of INTERVAL is not supported",
        "write INTERVAL '1 year 2 months'",
    ),
    (
        "require unique expression names but the expression \"{}\" at position {} and \"{}\" at",
        "two columns have the same name: $1 and $3",
        "give one of them another with AS",
    ),
    (
        "Schema contains duplicate {} field name {}",
        "two columns are named `$2`",
        "give one of them, or its table, another name with AS",
    ),
    (
        "Binary operator '{}' is not supported",
        "the operator $1 is not supported for these types",
        "",
    ),
    (
        "Unsupported ast node in sqltorel: {} ",
        "this kind of expression is not supported",
        "",
    ),
    (
        "Unsupported JOIN operator",
        "this kind of join is not supported",
        "",
    ),
    (
        "Query {} not implemented yet",
        "WITH must be followed by a query",
        "to write rows, put it later: INSERT INTO t WITH name AS (...) SELECT ...",
    ),
    (
        "Too many columns! The subquery should only return one column",
        "this subquery must return one column",
        "",
    ),
    (
        "FETCH clause is not supported",
        "FETCH does not take PERCENT or WITH TIES, and cannot follow a LIMIT",
        "to keep ties, write QUALIFY rank() OVER (ORDER BY ...) <= n",
    ),
    (
        "Nested identifiers are not yet supported for OuterReferenceColumn",
        "a subquery cannot name a field of an outer column with a dot",
        "write t.s['name']",
    ),
    (
        "Schema contains qualified field name {} and unqualified field name {} which",
        "two columns are named `$2`",
        "give one of them another name with AS, or leave it out with * EXCEPT (name)",
    ),
    ("Unsupported LIMIT expression", "LIMIT takes a constant", ""),
    (
        "Unsupported OFFSET expression",
        "OFFSET takes a constant",
        "",
    ),
    (
        "SET variant not implemented yet",
        "only SET name = value is supported",
        "",
    ),
    ("Substring without for/from", "substring needs a start", ""),
    (
        "variable [{}] has no type information",
        "there is no variable $1",
        "",
    ),
    (
        "There is only support Literal types for field",
        "the offset of a window function must be a constant",
        "",
    ),
    (
        "Nth value indices are 1 based",
        "nth_value counts from 1",
        "",
    ),
    (
        "Cannot run range queries on datatype: {}",
        "a RANGE frame cannot be ordered by $1",
        "write ROWS or GROUPS",
    ),
    (
        "Date arithmetic overflow",
        "the result is out of range for a DATE",
        "",
    ),
    (
        "converted value exceeds the representable i64 range",
        "the time is out of range for its type",
        "to_timestamp takes seconds, and to_timestamp_millis milliseconds",
    ),
    (
        "Cannot cast timezone to different timezone",
        "the time is out of range, or a clock change skips or repeats it",
        "",
    ),
    (
        "Cast error: Format error",
        "the pattern is not valid for this value",
        "patterns look like '%Y-%m-%d'",
    ),
    (
        "regex parse error:{}\nerror: {}",
        "invalid regular expression: $2",
        "",
    ),
    (
        "Regular expression did not compile",
        "invalid regular expression",
        "",
    ),
    (
        "could not cast array of type {} to ",
        "the function cannot take $1",
        "",
    ),
    (
        "Function '{}' returned value of type ",
        "$1 cannot take these arguments",
        "",
    ),
    (
        "Nested type {} is not supported in CSV",
        "CSV cannot hold $1",
        "write Parquet or JSON",
    ),
    (
        "Attempting to write an Arrow interval type",
        "Parquet cannot hold an INTERVAL",
        "CAST it to STRING, or write Arrow",
    ),
    (
        "Arithmetic Overflow in AvgAccumulator",
        "overflow: the result of avg does not fit in its type",
        "CAST the input to DOUBLE",
    ),
];
