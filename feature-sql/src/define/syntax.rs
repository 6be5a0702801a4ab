//! The grammar of a definition and of its source.

use datafusion::sql::sqlparser::ast::Expr;
use datafusion::sql::sqlparser::tokenizer::Token;
use tarn_common::{Error, Name, Position, Result};
use tarn_dialect::planner::Bindings;
use tarn_dialect::syntax::{Parser, Snippet, parse_expr};

use crate::aggregates::Aggregate;
use crate::stored::{Source, WindowSpec};

/// The help for a definition that does not have the form of a windowed feature.
pub const SHAPE: &str = "a feature is \
    `aggregate(x) OVER window FROM source ENTITY (key) TIMESERIES time`, \
    with a window such as ROLLING (7 DAYS)";

/// One feature of a `CREATE` statement, as it was written.
#[derive(Debug)]
pub struct FeatureItem {
    pub name: Option<Name>,
    pub comment: Option<String>,
    pub body: DefinitionSyntax,
    pub position: Option<Position>,
}

/// A definition as it was written, without its source.
#[derive(Debug)]
pub enum DefinitionSyntax {
    Windowed {
        aggregate: Aggregate,
        input: Option<Snippet>,
        window: WindowSpec,
        /// Whether it was written as `LATEST(x)`, which has a generated name of its own.
        is_latest: bool,
    },
    Request {
        column: Name,
        data_type: Snippet,
    },
    Derived(Snippet),
}

/// A source whose names are not bound yet, and where its pieces were written.
#[derive(Debug)]
pub struct FromClause {
    pub source: Source,
    pub relation_at: Position,
    pub filter_at: Option<Position>,
}

impl DefinitionSyntax {
    pub fn parse(parser: &mut Parser) -> Result<Self> {
        let is_call = matches!(
            (parser.peek(0), parser.peek(1)),
            (Token::Word(_), Token::LParen)
        );
        if is_call && parser.take("REQUEST") {
            return parser.parenthesized(|parser| {
                Ok(Self::Request {
                    column: parser.identifier()?,
                    data_type: parser.snippet(|parser| Ok(parser.sql().parse_data_type()?))?,
                })
            });
        }
        let body = if is_call && parser.take("LATEST") {
            let input = Some(parser.parenthesized(|parser| parser.snippet(Parser::expr))?);
            Self::Windowed {
                aggregate: Aggregate::LATEST,
                input,
                window: WindowSpec::default(),
                is_latest: true,
            }
        } else if is_call && call_has_window(parser) {
            Self::parse_aggregate(parser)?
        } else {
            return Ok(Self::Derived(parser.snippet(Parser::expr)?));
        };
        if matches!(
            parser.peek(0),
            Token::Plus | Token::Minus | Token::Mul | Token::Div | Token::Mod
        ) {
            return Err(
                Error::new("with FROM, a definition is exactly one aggregate")
                    .with_help(["create each aggregate as a feature, then a derived one: \
                 CREATE FEATURE ratio AS a / b"])
                    .at(parser.position()),
            );
        }
        Ok(body)
    }

    /// Parses `aggregate(x) OVER window`.
    fn parse_aggregate(parser: &mut Parser) -> Result<Self> {
        let mut aggregate = Aggregate::named(&parser.identifier()?)?;
        let input = parser.parenthesized(|parser| {
            if parser.sees(0, "DISTINCT") {
                return Err(Error::new("a feature's aggregate takes no DISTINCT")
                    .with_help([
                        "approx_count_distinct(x) counts distinct values, and does so exactly",
                    ])
                    .at(parser.position()));
            }
            if aggregate.function.takes_star() && parser.sql().consume_token(&Token::Mul) {
                return Ok(None);
            }
            let input = parser.snippet(Parser::expr)?;
            aggregate.parse_parameter(parser)?;
            aggregate.parse_null_treatment(parser);
            Ok(Some(input))
        })?;
        aggregate.parse_null_treatment(parser);
        let filter = parser
            .sees(0, "FILTER")
            .then_some("a feature's filter is the WHERE after its source");
        parser
            .expect("OVER")
            .map_err(|error| error.with_help(filter))?;
        Ok(Self::Windowed {
            aggregate,
            input,
            window: WindowSpec::parse(parser)?,
            is_latest: false,
        })
    }

    /// The name of a feature that is given none, such as `amount_sum_rolling_7d`.
    pub fn generated_name(&self) -> Result<String> {
        let needs_name = |what: &str| Error::new(format!("{what} needs a name"));
        let (aggregate, input, window, is_latest) = match self {
            Self::Windowed {
                aggregate,
                input,
                window,
                is_latest,
            } => (aggregate, input, window, is_latest),
            Self::Request { column, .. } => return Ok(column.base().into()),
            Self::Derived(_) => return Err(needs_name("a derived feature")),
        };
        let column = match input
            .as_ref()
            .map(|input| parse_expr(&input.text))
            .transpose()?
        {
            None => None,
            Some(Expr::Identifier(column)) => Some(column.value),
            Some(Expr::CompoundIdentifier(mut path)) => path.pop().map(|leaf| leaf.value),
            Some(_) => return Err(needs_name("a feature whose input is an expression")),
        };
        let rest = if *is_latest {
            "latest".into()
        } else {
            format!("{}_{}", aggregate.name(), window.short())
        };
        Ok(column.map_or(rest.clone(), |column| format!("{column}_{rest}")))
    }
}

/// Whether the call that starts here is an aggregate's: `OVER` follows it, or a word that comes
/// before `OVER` in SQL. It consumes no tokens.
fn call_has_window(parser: &mut Parser) -> bool {
    let mut depth = 0;
    for ahead in parser.sql().index().. {
        match parser.sql().token_at(ahead).token {
            Token::LParen => depth += 1,
            Token::RParen if depth > 1 => depth -= 1,
            Token::RParen => {
                let sql = parser.sql();
                let next = (ahead + 1..)
                    .map(|index| &sql.token_at(index).token)
                    .find(|token| !matches!(token, Token::Whitespace(_)));
                return next.is_some_and(|token| {
                    ["OVER", "IGNORE", "RESPECT", "FILTER"]
                        .iter()
                        .any(|word| token.to_string().eq_ignore_ascii_case(word))
                });
            }
            Token::EOF => break,
            _ => {}
        }
    }
    false
}

impl FromClause {
    pub fn parse(parser: &mut Parser) -> Result<Self> {
        // The stock parser would take ENTITY for an alias.
        let relation = parser.snippet(|parser| match parser.peek(0) {
            Token::LParen => parser.parenthesized(Parser::query).map(drop),
            Token::SingleQuotedString(_) => parser.string().map(drop),
            _ => parser.name().map(drop),
        })?;
        let filter = parser
            .take("WHERE")
            .then(|| parser.snippet(Parser::expr))
            .transpose()?;
        let advice = filter
            .is_none()
            .then_some("the source is one table, view or (query), and takes no alias");
        parser
            .expect("ENTITY")
            .map_err(|error| error.with_help(advice))?;
        let entity = parser.list(Parser::name)?;
        parser.expect("TIMESERIES")?;
        let time = parser.name()?;
        let then_by = parser.take("THEN BY").then(|| parser.name()).transpose()?;
        let (filter, filter_at) = filter.map(|filter| (filter.text, filter.origin)).unzip();
        let source = Source {
            relation: relation.text,
            bindings: Bindings::default(),
            filter,
            entity,
            time,
            then_by,
        };
        Ok(Self {
            source,
            relation_at: relation.origin,
            filter_at,
        })
    }
}
