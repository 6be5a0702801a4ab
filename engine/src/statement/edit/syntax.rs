//! The grammar of `UPDATE`, `DELETE` and `MERGE`. All three are parsed into the clauses of a
//! `MERGE`.

use datafusion::sql::sqlparser::ast::{Expr, Ident, TableFactor, Value};
use datafusion::sql::sqlparser::tokenizer::Token;
use tarn_common::{Error, Name, Result};
use tarn_dialect::syntax::Parser;
use tarn_tables::Edit;

use crate::statement::values::check_width;

/// An `UPDATE`, a `DELETE` or a `MERGE`.
pub struct EditRows {
    /// The first word of the statement.
    pub(super) keyword: &'static str,
    pub(super) name: Name,
    /// What qualifies the table's columns: its alias, or else the last part of its name.
    pub(super) alias: Ident,
    /// The source relation, and the condition on which one of its rows matches a row of the table.
    pub(super) source: Option<(TableFactor, Expr)>,
    pub(super) cases: Vec<WhenClause>,
}

/// Which rows a clause applies to.
#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    /// `WHEN MATCHED`, and the rows of an `UPDATE` or a `DELETE`.
    Both,
    /// `WHEN NOT MATCHED [BY TARGET]`
    SourceOnly,
    /// `WHEN NOT MATCHED BY SOURCE`
    TargetOnly,
}

/// One `WHEN` clause of a `MERGE`. An `UPDATE` or a `DELETE` is a single such clause.
pub struct WhenClause {
    pub(super) side: Side,
    pub(super) condition: Option<Expr>,
    pub(super) edit: Edit,
    pub(super) values: NewValues,
}

/// The values that a clause writes.
pub enum NewValues {
    /// Values for the named columns. A `DELETE` has none.
    Named(Vec<(Name, Expr)>),
    /// A value for each column, in the table's order.
    InOrder(Vec<Expr>),
    /// `*`: each column takes the source's column of the same name.
    FromSource,
}

pub fn quoted(name: &str) -> Ident {
    Ident::with_quote('`', name)
}

/// Reads `word` and an expression, if the word is next.
fn condition_after(parser: &mut Parser, word: &str) -> Result<Option<Expr>> {
    parser.take(word).then(|| parser.expr()).transpose()
}

/// Reads `SET *` or `SET column = value, ...`.
fn assignments(parser: &mut Parser) -> Result<NewValues> {
    parser.expect("SET")?;
    if parser.sql().consume_token(&Token::Mul) {
        return Ok(NewValues::FromSource);
    }
    let assignment = |parser: &mut Parser| {
        let name = parser.name()?;
        parser.sql().expect_token(&Token::Eq)?;
        Ok((name, parser.expr()?))
    };
    parser.separated(assignment).map(NewValues::Named)
}

impl WhenClause {
    /// Reads what follows `WHEN`.
    fn parse(parser: &mut Parser) -> Result<Self> {
        let sides = [
            ("MATCHED", Side::Both),
            ("NOT MATCHED BY SOURCE", Side::TargetOnly),
            ("NOT MATCHED BY TARGET", Side::SourceOnly),
            ("NOT MATCHED", Side::SourceOnly),
        ];
        let (_, side) = sides
            .into_iter()
            .find(|(words, _)| parser.take(words))
            .ok_or_else(|| parser.expected("MATCHED or NOT MATCHED"))?;
        let condition = condition_after(parser, "AND")?;
        parser.expect("THEN")?;
        let (edit, values) = match side {
            Side::SourceOnly => {
                parser.expect("INSERT")?;
                (Edit::Insert, Self::parse_row(parser)?)
            }
            _ if parser.take("DELETE") => (Edit::Delete, NewValues::Named(Vec::new())),
            _ if parser.take("UPDATE") => (Edit::Update, assignments(parser)?),
            _ => return Err(parser.expected("UPDATE or DELETE")),
        };
        Ok(Self {
            side,
            condition,
            edit,
            values,
        })
    }

    /// Reads what follows `INSERT`: `*` or `[(column, ...)] VALUES (value, ...)`.
    fn parse_row(parser: &mut Parser) -> Result<NewValues> {
        if parser.sql().consume_token(&Token::Mul) {
            return Ok(NewValues::FromSource);
        }
        let names = (*parser.peek(0) == Token::LParen)
            .then(|| parser.list(Parser::name))
            .transpose()?;
        parser.expect("VALUES")?;
        let position = parser.position();
        let values = parser.list(Parser::expr)?;
        let Some(names) = names else {
            return Ok(NewValues::InOrder(values));
        };
        check_width(values.len(), names.len()).map_err(|error| error.at(position))?;
        Ok(NewValues::Named(names.into_iter().zip(values).collect()))
    }
}

/// Reads `UPDATE`, `DELETE` or `MERGE`, if one is next.
pub fn parse_edit(parser: &mut Parser) -> Result<Option<EditRows>> {
    let Some(keyword) = ["UPDATE", "DELETE", "MERGE"]
        .into_iter()
        .find(|word| parser.take(word))
    else {
        return Ok(None);
    };
    match keyword {
        "DELETE" => parser.expect("FROM")?,
        "MERGE" => drop(parser.take("INTO")),
        _ => {}
    }

    // Read the table and its alias. Without AS, any word that starts no clause is the alias.
    let name = parser.name()?;
    let has_alias = parser.take("AS")
        || (matches!(parser.peek(0), Token::Word(_))
            && !["SET", "USING", "WHERE"]
                .iter()
                .any(|word| parser.sees(0, word)));
    let alias = if has_alias {
        quoted(parser.identifier()?.base())
    } else {
        quoted(name.base())
    };

    let relation = |parser: &mut Parser, word| {
        parser
            .take(word)
            .then(|| parser.sql().parse_table_factor())
            .transpose()
    };
    if keyword == "MERGE" {
        let source = relation(parser, "USING")?.ok_or_else(|| parser.expected("USING"))?;
        let on = condition_after(parser, "ON")?.ok_or_else(|| parser.expected("ON"))?;
        let mut cases: Vec<WhenClause> = Vec::new();
        while cases.is_empty() || parser.sees(0, "WHEN") {
            let position = parser.position();
            parser.expect("WHEN")?;
            let case = WhenClause::parse(parser)?;
            if cases
                .iter()
                .any(|earlier| earlier.side == case.side && earlier.condition.is_none())
            {
                return Err(Error::new(
                    "this clause is never reached: an earlier one of its kind has no condition",
                )
                .at(position));
            }
            cases.push(case);
        }
        return Ok(Some(EditRows {
            keyword,
            name,
            alias,
            source: Some((source, on)),
            cases,
        }));
    }

    // An UPDATE or a DELETE is one clause. With a source, its WHERE is the join condition.
    let (edit, values) = if keyword == "UPDATE" {
        (Edit::Update, assignments(parser)?)
    } else {
        (Edit::Delete, NewValues::Named(Vec::new()))
    };
    let source = relation(parser, if keyword == "UPDATE" { "FROM" } else { "USING" })?;
    let mut condition = condition_after(parser, "WHERE")?;
    let source = source.map(|source| {
        (
            source,
            condition
                .take()
                .unwrap_or(Expr::value(Value::Boolean(true))),
        )
    });
    Ok(Some(EditRows {
        keyword,
        name,
        alias,
        source,
        cases: vec![WhenClause {
            side: Side::Both,
            condition,
            edit,
            values,
        }],
    }))
}
