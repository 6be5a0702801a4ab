//! The grammar of the three statements, which all become the clauses of a `MERGE`.

use datafusion::sql::sqlparser::ast::{Expr, Ident, TableFactor, Value};
use datafusion::sql::sqlparser::tokenizer::Token;
use tarn_common::{Error, Name, Result};
use tarn_dialect::syntax::Parser;
use tarn_tables::Edit;

use crate::statement::insert::check_width;

pub struct EditRows {
    pub(super) keyword: &'static str,
    pub(super) name: Name,
    pub(super) alias: Ident,
    /// The other rows, and the condition on which one matches a row of the table.
    pub(super) source: Option<(TableFactor, Expr)>,
    pub(super) cases: Vec<Case>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Both,
    SourceOnly,
    TargetOnly,
}

pub struct Case {
    pub(super) side: Side,
    pub(super) condition: Option<Expr>,
    pub(super) edit: Edit,
    pub(super) values: Values,
}

pub enum Values {
    Named(Vec<(Name, Expr)>),
    InOrder(Vec<Expr>),
    /// `*`: each column from the source's of its name.
    FromSource,
}

pub fn quoted(name: &str) -> Ident {
    Ident::with_quote('`', name)
}

fn condition_after(parser: &mut Parser, word: &str) -> Result<Option<Expr>> {
    parser.take(word).then(|| parser.expr()).transpose()
}

fn assignments(parser: &mut Parser) -> Result<Values> {
    parser.expect("SET")?;
    if parser.sql().consume_token(&Token::Mul) {
        return Ok(Values::FromSource);
    }
    let assignment = |parser: &mut Parser| {
        let name = parser.name()?;
        parser.sql().expect_token(&Token::Eq)?;
        Ok((name, parser.expr()?))
    };
    parser.separated(assignment).map(Values::Named)
}

impl Case {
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
            Side::SourceOnly => (
                Edit::Insert,
                parser
                    .expect("INSERT")
                    .and_then(|()| Self::parse_row(parser))?,
            ),
            _ if parser.take("DELETE") => (Edit::Delete, Values::Named(Vec::new())),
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

    fn parse_row(parser: &mut Parser) -> Result<Values> {
        if parser.sql().consume_token(&Token::Mul) {
            return Ok(Values::FromSource);
        }
        let names = (*parser.peek(0) == Token::LParen)
            .then(|| parser.list(Parser::name))
            .transpose()?;
        parser.expect("VALUES")?;
        let (position, values) = (parser.position(), parser.list(Parser::expr)?);
        let Some(names) = names else {
            return Ok(Values::InOrder(values));
        };
        check_width(values.len(), names.len()).map_err(|error| error.at(position))?;
        Ok(Values::Named(names.into_iter().zip(values).collect()))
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
    let name = parser.name()?;
    let has_alias = parser.take("AS")
        || (matches!(parser.peek(0), Token::Word(_))
            && !["SET", "USING", "WHERE"]
                .iter()
                .any(|word| parser.sees(0, word)));
    let alias = quoted(
        if has_alias {
            parser.identifier()?
        } else {
            name.clone()
        }
        .base(),
    );
    let relation = |parser: &mut Parser, word| {
        parser
            .take(word)
            .then(|| parser.sql().parse_table_factor())
            .transpose()
    };
    if keyword == "MERGE" {
        let source = relation(parser, "USING")?.ok_or_else(|| parser.expected("USING"))?;
        let on = condition_after(parser, "ON")?.ok_or_else(|| parser.expected("ON"))?;
        let mut cases: Vec<Case> = Vec::new();
        while cases.is_empty() || parser.sees(0, "WHEN") {
            let (position, case) = (
                parser.position(),
                parser.expect("WHEN").and_then(|()| Case::parse(parser))?,
            );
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
    let (edit, values) = if keyword == "UPDATE" {
        (Edit::Update, assignments(parser)?)
    } else {
        (Edit::Delete, Values::Named(Vec::new()))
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
        cases: vec![Case {
            side: Side::Both,
            condition,
            edit,
            values,
        }],
    }))
}
