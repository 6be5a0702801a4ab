//! `DESCRIBE`, `SHOW COLUMNS` and `SHOW CREATE`, which each report on one object, file or query.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array};
use datafusion::sql::sqlparser::ast::Query;
use datafusion::sql::sqlparser::tokenizer::Token;
use tarn_catalog::{Kind, Object};
use tarn_common::{Error, Name, Outcome, Result, same_name, text_column, type_name};
use tarn_dialect::planner::Names;
use tarn_dialect::syntax::{HelpTopic, Parser};
use tarn_tables::Format;

use super::columns::to_sql;
use super::kind::Allowed;
use super::show_create::{create_statement, declared};
use crate::resolve::{Need, Resolver, built_in_signatures, object_rows, signature_of};
use crate::statement::kind::Statement;
use crate::warehouse::{
    FunctionDefinition, Storage, TableDefinition, definition, full_name, kind_and_name, open_delta,
    table_location,
};

pub enum Describe {
    Table(Name),
    File(String),
    Query(Box<Query>),
    Detail(Name),
    Function(Name),
    /// `SHOW CREATE`
    Definition(Kind, Name),
}

impl Statement for Describe {
    const ALLOWED: Allowed = Allowed::ByPrivileges;

    fn help() -> Vec<HelpTopic> {
        vec![HelpTopic::new(
            "DESCRIBE, EXPLAIN",
            &[
                "DESCRIBE {table | 'path' | query | {DETAIL | HISTORY} table",
                "  | {FUNCTION | FEATURE | MODEL | ENDPOINT} name}",
                "EXPLAIN [ANALYZE] query",
            ],
            &["DESCRIBE orders;"],
        )]
    }

    fn parse(parser: &mut Parser) -> Result<Option<Self>> {
        if parser.take("SHOW CREATE") {
            let kind = [
                ("TABLE", Kind::Table),
                ("VIEW", Kind::View),
                ("FUNCTION", Kind::Function),
                ("STREAM", Kind::Stream),
            ]
            .into_iter()
            .find(|(word, _)| parser.take(word));
            let (_, kind) =
                kind.ok_or_else(|| parser.expected("TABLE, VIEW, FUNCTION, STREAM or FEATURE"))?;
            return Ok(Some(Self::Definition(kind, parser.name()?)));
        }
        if parser.take("SHOW COLUMNS") {
            return Ok(Some(Self::Table(
                parser.scope()?.ok_or_else(|| parser.expected("FROM"))?,
            )));
        }
        if !parser.take("DESCRIBE") && !parser.take("DESC") {
            return Ok(None);
        }
        // A word counts as a keyword only if a name follows; a table may be called `detail`.
        let keyword = |parser: &mut Parser, word: &str| {
            matches!(parser.peek(1), Token::Word(_)) && parser.take(word)
        };
        Ok(Some(if keyword(parser, "DETAIL") {
            Self::Detail(parser.name()?)
        } else if keyword(parser, "FUNCTION") {
            Self::Function(parser.name()?)
        } else if keyword(parser, "QUERY")
            || *parser.peek(0) == Token::LParen
            || ["SELECT", "WITH", "VALUES", "FROM"]
                .iter()
                .any(|word| parser.sees(0, word))
        {
            Self::Query(parser.query()?)
        } else if let Ok(path) = parser.string() {
            Self::File(path)
        } else {
            let _ =
                keyword(parser, "TABLE") || keyword(parser, "VIEW") || keyword(parser, "STREAM");
            Self::Table(parser.name()?)
        }))
    }

    async fn run(self, names: &Resolver<'_>) -> Result<Outcome> {
        let (rows, declared) = match self {
            Self::Table(name) => {
                let object = names.look_up(Kind::Table, &name, Need::Describe)?;
                match &object {
                    Some(object) => {
                        let rows = object_rows(names, object).await?;
                        (rows, declared(names, object).await?)
                    }
                    // The name may be that of a table in information_schema.
                    None => (names.table(&name).await?, Vec::new()),
                }
            }
            Self::File(path) => (names.file(&path).await?, Vec::new()),
            Self::Query(query) => (names.query(query).await?, Vec::new()),
            Self::Detail(name) => {
                return detail(names, &names.resolve(Kind::Table, &name, Need::Describe)?)
                    .await
                    .map_err(|error| error.at(name.position));
            }
            Self::Function(name) => return function(names, &name),
            Self::Definition(kind, name) => {
                return Outcome::rows([(
                    "definition",
                    single_text(
                        create_statement(names, &names.resolve(kind, &name, Need::Describe)?)
                            .await?,
                    ),
                )]);
            }
        };

        // List the columns of the plan. Only a declaration has their comments.
        let fields = rows.schema().fields();
        let comment = |name: &str| {
            declared
                .iter()
                .find(|column| same_name(&column.name, name))?
                .comment
                .clone()
        };
        Outcome::rows([
            (
                "column_name",
                text_column(fields, |field| field.name().clone()),
            ),
            (
                "data_type",
                text_column(fields, |field| type_name(field.data_type())),
            ),
            (
                "is_nullable",
                text_column(fields, |field| {
                    if field.is_nullable() { "YES" } else { "NO" }.to_owned()
                }),
            ),
            (
                "comment",
                text_column(fields, |field| comment(field.name())),
            ),
        ])
    }
}

/// A text column of one row.
fn single_text(text: impl Into<Option<String>>) -> ArrayRef {
    text_column(&[text.into()], Clone::clone)
}

/// `DESCRIBE DETAIL`: where and how a table is stored.
pub async fn detail(names: &Resolver<'_>, object: &Object) -> Result<Outcome> {
    if object.kind == Kind::View {
        return Err(
            Error::new(format!("{} has no files", kind_and_name(object)))
                .with_help(["SHOW CREATE VIEW shows its query"]),
        );
    }
    let table: TableDefinition = definition(object)?;
    let location = table_location(names.context, &table)?;
    let format = if let Storage::External(files) = &table.storage {
        files.format
    } else {
        Some(Format::Delta)
    };
    let delta = if format == Some(Format::Delta) {
        Some(open_delta(names.context, &table).await?.detail()?)
    } else {
        None
    };
    let number = |number: Option<i64>| Arc::new(Int64Array::from(vec![number])) as ArrayRef;
    let delta = delta.as_ref();
    Outcome::rows([
        ("name", single_text(full_name(object).to_string())),
        (
            "format",
            single_text(format.map(|format| format.as_str().to_owned())),
        ),
        ("location", single_text(location.to_string())),
        ("id", single_text(delta.map(|delta| delta.id.clone()))),
        (
            "version",
            number(delta.map(|delta| delta.version.cast_signed())),
        ),
        ("num_files", number(delta.map(|delta| delta.files as i64))),
        ("size_in_bytes", number(delta.map(|delta| delta.bytes))),
        (
            "partition_columns",
            single_text(delta.map(|delta| delta.partition_columns.join(", "))),
        ),
        (
            "properties",
            single_text(delta.map(|delta| {
                delta
                    .properties
                    .iter()
                    .map(|(key, value)| format!("{key}={value}"))
                    .collect::<Vec<_>>()
                    .join(", ")
            })),
        ),
        ("owner", single_text(object.owner.clone())),
        ("comment", single_text(object.comment.clone())),
    ])
}

/// `DESCRIBE FUNCTION`. A catalog function hides a built-in one of the same name.
fn function(names: &Resolver, name: &Name) -> Result<Outcome> {
    let built_in = built_in_signatures(names)
        .into_iter()
        .find(|signature| Name::new([&signature.name]) == *name);
    let (signature, function, comment) = match (
        names.look_up(Kind::Function, name, Need::Describe)?,
        built_in,
    ) {
        (Some(object), _) => {
            let function: FunctionDefinition = definition(&object)?;
            (
                signature_of(&names.context.defaults, &full_name(&object), &function)?,
                Some(function),
                object.comment,
            )
        }
        (None, Some(signature)) => (signature, None, None),
        (None, None) => return Err(names.missing(Kind::Function, name)),
    };
    Outcome::rows([
        ("signature", single_text(signature.to_string())),
        (
            "returns",
            single_text(
                function
                    .as_ref()
                    .map(|function| format!("TABLE {}", to_sql(&function.returns))),
            ),
        ),
        (
            "handler",
            single_text(function.map(|function| function.handler)),
        ),
        ("comment", single_text(comment)),
    ])
}
