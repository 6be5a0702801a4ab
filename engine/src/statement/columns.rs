//! Parses, checks and prints lists of columns and of function parameters.

use datafusion::common::DFSchema;
use datafusion::execution::SessionState;
use datafusion::logical_expr::ExprSchemable;
use datafusion::sql::sqlparser::tokenizer::Token;
use tarn_common::convert::{check_fits, into_column};
use tarn_common::{Error, Name, Result, data_type, distinct_names};
use tarn_dialect::planner::{plan_constant, plan_expr};
use tarn_dialect::syntax::{Parser, keep_digits_for, parse_expr, quoted};
use tarn_tables::ColumnSpec;
use tarn_tables::delta::check_lengths;

/// Reads `(name type [NOT NULL] [DEFAULT expr] [COMMENT 'text'], ...)`. A parameter's type may be
/// `TABLE`.
pub fn parse_columns(parser: &mut Parser, are_parameters: bool) -> Result<Vec<ColumnSpec>> {
    let position = parser.position();
    let columns = parser.list(|parser| {
        refuse_constraint(parser)?;
        let name = parser.identifier()?;
        parse_column_after_name(parser, name.base(), are_parameters)
    })?;
    distinct_names(columns.iter().map(|column| &column.name))
        .map_err(|error| error.at(position))?;
    Ok(columns)
}

/// Reads the type and the options of one column.
pub fn parse_column_after_name(
    parser: &mut Parser,
    name: &str,
    is_parameter: bool,
) -> Result<ColumnSpec> {
    let data_type = if is_parameter && parser.take("TABLE") {
        "TABLE".into()
    } else {
        parse_type(parser)?
    };
    let mut column = ColumnSpec {
        name: name.into(),
        data_type,
        not_null: false,
        default: None,
        comment: None,
    };
    loop {
        if parser.take("NOT NULL") {
            column.not_null = true;
        } else if parser.take("DEFAULT") {
            column.default = Some(parse_default(parser)?);
        } else if parser.sees(0, "COMMENT") {
            column.comment = parser.string_after("COMMENT")?;
        } else if !parser.take("NULL") {
            return refuse_constraint(parser).map(|()| column);
        }
    }
}

/// Reads a type, checks that Tarn supports it, and returns its text.
pub fn parse_type(parser: &mut Parser) -> Result<String> {
    let at = parser.position();
    Ok(parser
        .snippet(|parser| {
            data_type(&parser.sql().parse_data_type()?).map_err(|error| error.at(at))
        })?
        .text)
}

/// Reads an expression, and returns its text. The precedence makes the parser stop before a `NOT`,
/// which could start `NOT NULL`.
pub fn parse_default(parser: &mut Parser) -> Result<String> {
    Ok(parser
        .snippet(|parser| Ok(parser.sql().parse_subexpr(20)?))?
        .text)
}

/// Fails if a `PRIMARY KEY`, `FOREIGN KEY`, `UNIQUE` or `CHECK` constraint is next.
pub fn refuse_constraint(parser: &Parser) -> Result<()> {
    let opens = *parser.peek(1) == Token::LParen;
    if parser.sees(0, "PRIMARY KEY")
        || parser.sees(0, "FOREIGN KEY")
        || (opens && (parser.sees(0, "UNIQUE") || parser.sees(0, "CHECK")))
    {
        return Err(
            Error::new("the only constraint that a table can have is NOT NULL")
                .at(parser.position()),
        );
    }
    Ok(())
}

/// Checks that each default fits its column.
pub fn check_defaults(state: &SessionState, columns: &[ColumnSpec]) -> Result<()> {
    for (column, default) in columns
        .iter()
        .filter_map(|column| Some((column, column.default.as_deref()?)))
    {
        let check = || {
            let mut expr = parse_expr(default)?;
            let field = column.field()?;
            keep_digits_for(&mut expr, field.data_type());

            // The value of a constant is checked. Of any other default, only the type can be.
            match plan_constant(state, expr.clone()) {
                Ok(value) => check_lengths(column, &into_column(&value.to_array()?, &field)?),
                Err(_) => check_fits(
                    &plan_expr(state, expr, &DFSchema::empty())?.get_type(&DFSchema::empty())?,
                    &field,
                ),
            }
        };
        check().map_err(|error| error.within(format_args!("DEFAULT {default}")))?;
    }
    Ok(())
}

/// Prints a list of columns as [`parse_columns`] reads it.
pub fn to_sql(columns: &[ColumnSpec]) -> String {
    let declared = columns.iter().map(|column| {
        let options = [
            column.not_null.then(|| " NOT NULL".into()),
            column
                .default
                .as_ref()
                .map(|default| format!(" DEFAULT {default}")),
            column
                .comment
                .as_deref()
                .map(|comment| format!(" COMMENT {}", quoted(comment))),
        ];
        format!(
            "{} {}{}",
            Name::new([&column.name]),
            column.data_type,
            options.into_iter().flatten().collect::<String>()
        )
    });
    format!("({})", declared.collect::<Vec<_>>().join(", "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_default_ends_before_not_null() {
        let text = "(amount INT DEFAULT 1 NOT NULL)";
        let columns =
            tarn_dialect::syntax::parse(text, |parser| parse_columns(parser, false)).unwrap();
        assert_eq!(columns[0].default.as_deref(), Some("1"));
        assert!(columns[0].not_null);
    }
}
