//! Values for a statement's placeholders. Each becomes tokens, and is never read as SQL.

use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use tarn_common::{Error, Position, Result};

/// A value that a placeholder stands for.
#[derive(Debug, Clone, PartialEq)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Literal {
    Null,
    Boolean(bool),
    Integer(i64),
    Double(f64),
    Text(String),
    Binary(Vec<u8>),
    /// Digits, with a sign and a point if need be.
    Decimal(String),
    /// As in `DATE '...'`.
    Date(String),
    /// As in `TIMESTAMP '...'`.
    Timestamp(String),
    Array(Vec<Literal>),
}

/// The values of `?` and `$1`, and of `:name` and `$name`.
#[derive(Debug, Clone, Default)]
#[expect(missing_docs, reason = "the names say it")]
pub struct Parameters {
    pub positional: Vec<Literal>,
    pub named: Vec<(String, Literal)>,
}

impl Literal {
    /// The tokens of an expression that has this value.
    fn tokens(&self) -> Vec<Token> {
        let word = Token::make_keyword;
        let text = |text: &str| Token::SingleQuotedString(text.into());
        let number = |number: &dyn ToString| Token::Number(number.to_string(), false);
        let cast = |value: &str, to: &[Token]| {
            [
                &[word("CAST"), Token::LParen, text(value), word("AS")],
                to,
                &[Token::RParen],
            ]
            .concat()
        };
        match self {
            Self::Null => vec![word("NULL")],
            Self::Boolean(value) => vec![word(if *value { "TRUE" } else { "FALSE" })],
            Self::Integer(value @ 0..) => vec![number(value)],
            Self::Integer(value) => vec![
                Token::LParen,
                Token::Minus,
                number(&value.unsigned_abs()),
                Token::RParen,
            ],
            Self::Double(value) => cast(&value.to_string(), &[word("DOUBLE")]),
            Self::Text(value) => vec![text(value)],
            Self::Binary(bytes) => {
                vec![Token::HexStringLiteral(
                    bytes.iter().map(|byte| format!("{byte:02x}")).collect(),
                )]
            }
            Self::Decimal(digits) => {
                let scale = number(
                    &digits
                        .split_once('.')
                        .map_or(0, |(_, fraction)| fraction.len()),
                );
                cast(
                    digits,
                    &[
                        word("DECIMAL"),
                        Token::LParen,
                        number(&38),
                        Token::Comma,
                        scale,
                        Token::RParen,
                    ],
                )
            }
            Self::Date(value) => vec![word("DATE"), text(value)],
            Self::Timestamp(value) => vec![word("TIMESTAMP"), text(value)],
            Self::Array(items) => {
                let items = items
                    .iter()
                    .map(Self::tokens)
                    .collect::<Vec<_>>()
                    .join(&Token::Comma);
                [
                    vec![word("ARRAY"), Token::LParen],
                    items,
                    vec![Token::RParen],
                ]
                .concat()
            }
        }
    }
}

impl Parameters {
    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.positional.is_empty() && self.named.is_empty()
    }

    /// Replaces each placeholder with the tokens of its value. Fails if a placeholder has no value,
    /// or if a positional value is not used. With no values at all, it changes nothing.
    pub(super) fn bind(&self, tokens: Vec<TokenWithSpan>) -> Result<Vec<TokenWithSpan>> {
        if self.is_empty() {
            return Ok(tokens);
        }
        let named = |name: &str| {
            self.named
                .iter()
                .find(|(key, _)| key == name)
                .map(|(_, value)| value)
        };
        let mut bound = Vec::new();
        let mut tokens = tokens.into_iter().peekable();
        let mut used = vec![false; self.positional.len()];
        let mut question_marks = 0..;
        while let Some(TokenWithSpan { token, span }) = tokens.next() {
            let mut positional = |index: usize| {
                if let Some(is_used) = used.get_mut(index) {
                    *is_used = true;
                }
                self.positional.get(index)
            };
            let value = match (&token, tokens.peek().map(|next| &next.token)) {
                (Token::Question, _) => question_marks.next().and_then(positional),
                (Token::Placeholder(mark), _) if mark == "?" => {
                    question_marks.next().and_then(positional)
                }
                (Token::Placeholder(mark), _) => match mark[1..].parse::<usize>() {
                    // `$0` wraps around to an index that has no value.
                    Ok(number) => positional(number.wrapping_sub(1)),
                    Err(_) => named(&mark[1..]),
                },
                // A colon has other uses, so `:name` is a placeholder only if it has a value.
                (Token::Colon, Some(Token::Word(word))) if let Some(value) = named(&word.value) => {
                    tokens.next();
                    Some(value)
                }
                _ => {
                    bound.push(TokenWithSpan { token, span });
                    continue;
                }
            };
            let value = value.ok_or_else(|| {
                Error::new(format!("no value is given for {token}")).at(Position::of(span))
            })?;
            bound.extend(
                value
                    .tokens()
                    .into_iter()
                    .map(|token| TokenWithSpan { token, span }),
            );
        }
        match used.iter().position(|used| !used) {
            Some(index) => Err(Error::new(format!(
                "the statement has no placeholder for parameter {}",
                index + 1
            ))),
            None => Ok(bound),
        }
    }
}
