//! The parser that Tarn's own statements are read with.

use datafusion::sql::parser::{DFParser, DFParserBuilder, Statement};
use datafusion::sql::sqlparser::ast::{Expr, Query};
use datafusion::sql::sqlparser::parser::{Parser as SqlParser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use tarn_common::limits::MAX_NESTING;
use tarn_common::{Error, Name, Position, Result};

use super::dialect::TarnDialect;
use super::digit_separators::drop_digit_separators;
use super::from_first::insert_select_all;
use super::grouping_items::enclose_grouping_items;
use super::limits::{MAX_STATEMENT_BYTES, check_depth, check_grouping_sets};
use super::parameters::Parameters;
use super::script::hides_lines;
use super::snippet::{Cursor, Snippet};
use super::tokens::unreserve_aliases;

/// Reads all of `text`, less any final semicolons, with `read`.
pub fn parse<T>(text: &str, read: impl FnOnce(&mut Parser) -> Result<T>) -> Result<T> {
    parse_with(text, &Parameters::default(), read)
}

/// Like [`parse`], with values for the placeholders.
pub fn parse_with<T>(
    text: &str,
    parameters: &Parameters,
    read: impl FnOnce(&mut Parser) -> Result<T>,
) -> Result<T> {
    if text.len() > MAX_STATEMENT_BYTES {
        return Err(Error::new(format!(
            "the statement is longer than the limit of {} MiB",
            MAX_STATEMENT_BYTES >> 20
        )));
    }
    let dialect = TarnDialect::default();
    let mut tokens = Tokenizer::new(&dialect, text)
        .tokenize_with_location()
        .map_err(ParserError::from)?;
    if let Some(comment) = tokens.iter().find(|token| hides_lines(&token.token)) {
        let error = Error::new("this comment runs on past a carriage return");
        return Err(error
            .with_help(["end lines with LF or CR LF"])
            .at(Position::of(comment.span)));
    }

    drop_digit_separators(&mut tokens)?;
    unreserve_aliases(&mut tokens);
    let tokens = insert_select_all(parameters.bind(tokens)?);

    // Check the limits on the tokens, before the parser builds a tree from them.
    check_depth(&tokens)?;
    check_grouping_sets(&tokens)?;
    let tokens = enclose_grouping_items(tokens);
    let last = tokens
        .iter()
        .rfind(|token| !matches!(token.token, Token::Whitespace(_)));
    let end = last.map(|token| Position::after(token.span));
    let inner = DFParserBuilder::new(tokens)
        .with_dialect(&dialect)
        .with_recursion_limit(MAX_NESTING)
        .build()?;

    let mut parser = Parser {
        cursor: Cursor::new(text),
        inner,
    };
    let result = read(&mut parser).and_then(|value| {
        while parser.sql().consume_token(&Token::SemiColon) {}
        if parser.at_end() {
            Ok(value)
        } else {
            Err(parser.expected("the end of the statement"))
        }
    });

    // An error without a position is at the end. One that the stock parser swallowed is the better
    // one, if it is at least as far into the text.
    result.map_err(|error| {
        let error = error.at(end);
        let swallowed = dialect.swallowed.take().map(|other| other.at(end));
        swallowed
            .filter(|other| other.position() >= error.position())
            .unwrap_or(error)
    })
}

/// Reads `text` as one expression.
pub fn parse_expr(text: &str) -> Result<Expr> {
    parse(text, |parser| parser.expr())
}

/// Reads `text` as one query.
pub fn parse_query(text: &str) -> Result<Box<Query>> {
    parse(text, |parser| parser.query())
}

/// What a `CREATE` says beside the kind and the name of its object.
#[derive(Debug, Clone, Copy, Default)]
pub struct CreateOptions {
    /// `OR REPLACE`
    pub replace: bool,
    /// `TEMP` or `TEMPORARY`
    pub temporary: bool,
    /// `IF NOT EXISTS`
    pub if_absent: bool,
}

/// What a `DROP` says beside the kind of its objects.
#[derive(Debug, Clone)]
pub struct DropOptions {
    /// What to drop.
    pub names: Vec<Name>,
    /// `IF EXISTS`
    pub if_present: bool,
    /// `CASCADE`
    pub cascade: bool,
    /// `DROP TEMP`, which never drops a stored object.
    pub only_temporary: bool,
}

impl DropOptions {
    /// Whether to drop the `kind` of object that `name` has led to. `DROP TEMP` treats a stored one
    /// as missing.
    pub fn admits(&self, kind: &str, name: &Name, is_temporary: bool) -> Result<bool> {
        if is_temporary || !self.only_temporary {
            return Ok(true);
        }
        if self.if_present {
            return Ok(false);
        }
        Err(name
            .error(format!("{kind} {name} is not TEMP"))
            .with_help(["leave out TEMP to drop it"]))
    }
}

/// DataFusion's parser, and the means to read words that are not its keywords. Such words are
/// special only where a statement asks for them, so they stay usable as names.
pub struct Parser<'a> {
    cursor: Cursor<'a>,
    inner: DFParser<'a>,
}

impl<'a> Parser<'a> {
    /// The stock parser, at the same token.
    pub fn sql(&mut self) -> &mut SqlParser<'a> {
        &mut self.inner.parser
    }

    /// The token `ahead` tokens from here.
    pub fn peek(&self, ahead: usize) -> &Token {
        &self.inner.parser.peek_nth_token_ref(ahead).token
    }

    /// Where the next token is.
    pub fn position(&self) -> Option<Position> {
        Position::of(self.inner.parser.peek_token_ref().span)
    }

    /// Whether the statement ends here.
    pub fn at_end(&self) -> bool {
        matches!(self.peek(0), Token::EOF | Token::SemiColon)
    }

    /// Whether these space-separated words stand `ahead` tokens from here, unquoted.
    pub fn sees(&self, ahead: usize, words: &str) -> bool {
        words.split(' ').enumerate().all(|(index, expected)| {
            matches!(
                self.peek(ahead + index),
                Token::Word(word)
                    if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(expected)
            )
        })
    }

    /// Whether this is `ALTER kind name OWNER TO ...`, which is one statement for all kinds.
    pub fn sees_owner_change(&self) -> bool {
        // Step over the kind, and the parts of the name with their dots.
        let mut ahead = if self.sees(1, "ONLINE STORE") { 4 } else { 3 };
        while *self.peek(ahead) == Token::Period {
            ahead += 2;
        }
        self.sees(0, "ALTER") && self.sees(ahead, "OWNER TO")
    }

    /// Takes `DESCRIBE word` or `DESC word`, if a name follows. Without one, `word` is the name of
    /// a table.
    pub fn take_describe(&mut self, word: &str) -> bool {
        matches!(self.peek(2), Token::Word(_))
            && (self.take(&format!("DESCRIBE {word}")) || self.take(&format!("DESC {word}")))
    }

    /// Takes these space-separated words, if they are next.
    pub fn take(&mut self, words: &str) -> bool {
        let seen = self.sees(0, words);
        if seen {
            for _ in words.split(' ') {
                self.sql().advance_token();
            }
        }
        seen
    }

    /// Takes these space-separated words, which must be next.
    pub fn expect(&mut self, words: &str) -> Result<()> {
        if self.take(words) {
            Ok(())
        } else {
            Err(self.expected(words))
        }
    }

    /// The error for a next token that is not `what`.
    pub fn expected(&self, what: &str) -> Error {
        let found = if *self.peek(0) == Token::EOF {
            "the end".into()
        } else {
            self.peek(0).to_string()
        };
        Error::new(format!("expected {what}, found {found}")).at(self.position())
    }

    /// Takes `CREATE [OR REPLACE] [TEMP] kind [IF NOT EXISTS]`, if that is next.
    pub fn create(&mut self, kind: &str) -> Result<Option<CreateOptions>> {
        let replace = self.sees(1, "OR REPLACE");
        let ahead = if replace { 3 } else { 1 };
        let temporary = self.sees(ahead, "TEMP") || self.sees(ahead, "TEMPORARY");
        let ahead = ahead + usize::from(temporary);
        if !(self.sees(0, "CREATE") && self.sees(ahead, kind)) {
            return Ok(None);
        }
        for _ in 0..ahead {
            self.sql().advance_token();
        }
        self.expect(kind)?;
        let position = self.position();
        let if_absent = self.take("IF NOT EXISTS");
        if replace && if_absent {
            return Err(
                Error::new("OR REPLACE and IF NOT EXISTS contradict each other").at(position),
            );
        }
        Ok(Some(CreateOptions {
            replace,
            temporary,
            if_absent,
        }))
    }

    /// What follows `DROP kind`: `[IF EXISTS] name, ... [CASCADE | RESTRICT]`.
    pub fn removal(&mut self) -> Result<DropOptions> {
        let if_present = self.take("IF EXISTS");
        let names = self.separated(Self::name)?;
        Ok(DropOptions {
            names,
            if_present,
            cascade: !self.take("RESTRICT") && self.take("CASCADE"),
            only_temporary: false,
        })
    }

    /// `IN name` or `FROM name`, if that is next.
    pub fn scope(&mut self) -> Result<Option<Name>> {
        (self.take("IN") || self.take("FROM"))
            .then(|| self.name())
            .transpose()
    }

    /// A dotted name.
    pub fn name(&mut self) -> Result<Name> {
        if !matches!(self.peek(0), Token::Word(_)) {
            return Err(self.expected("a name"));
        }
        Name::try_from(&self.sql().parse_object_name(false)?)
    }

    /// A name of one part.
    pub fn identifier(&mut self) -> Result<Name> {
        let name = self.name()?;
        if name.parts.len() == 1 {
            Ok(name)
        } else {
            Err(name.error(format!("expected a name without dots, found {name}")))
        }
    }

    /// A string in single quotes or between `$$`.
    pub fn string(&mut self) -> Result<String> {
        let text = match self.peek(0) {
            Token::SingleQuotedString(text) => text.clone(),
            Token::DollarQuotedString(quoted) => quoted.value.clone(),
            _ => return Err(self.expected("a string in single quotes")),
        };
        self.sql().advance_token();
        Ok(text)
    }

    /// The string after `words`, if they are next.
    pub fn string_after(&mut self, words: &str) -> Result<Option<String>> {
        self.take(words).then(|| self.string()).transpose()
    }

    /// Something between parentheses.
    pub fn parenthesized<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.sql().expect_token(&Token::LParen)?;
        let value = read(self)?;
        self.sql().expect_token(&Token::RParen)?;
        Ok(value)
    }

    /// `(item, ...)`, with at least one item.
    pub fn list<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.parenthesized(|parser| parser.separated(item))
    }

    /// `item, ...`, with at least one item.
    pub fn separated<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.sql().consume_token(&Token::Comma) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// An expression.
    pub fn expr(&mut self) -> Result<Expr> {
        Ok(self.sql().parse_expr()?)
    }

    /// A query.
    pub fn query(&mut self) -> Result<Box<Query>> {
        Ok(self.sql().parse_query()?)
    }

    /// A statement of DataFusion's.
    pub fn statement(&mut self) -> Result<Statement> {
        Ok(self.inner.parse_statement()?)
    }

    /// Reads something with `read`, and returns its text.
    pub fn snippet<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<Snippet> {
        let start = self.position().unwrap_or(Position::START);
        read(self)?;

        // The text ends with the last token that was consumed, not counting space and comments.
        let sql = self.sql();
        let consumed = (0..sql.index()).rev().map(|index| sql.token_at(index));
        let end = consumed
            .filter(|token| !matches!(token.token, Token::Whitespace(_) | Token::EOF))
            .map(|token| Position::after(token.span))
            .next();
        Ok(self.cursor.snippet(start, end))
    }
}
