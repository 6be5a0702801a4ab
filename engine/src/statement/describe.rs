//! `DESCRIBE` and `SHOW CREATE`: what one thing is.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array};
use datafusion::sql::sqlparser::ast::Query;
use datafusion::sql::sqlparser::tokenizer::Token;
use tarn_catalog::{Kind, Object};
use tarn_common::{Name, Outcome, Result, same_name, text_column, type_name};
use tarn_dialect::planner::Names;
use tarn_dialect::syntax::{Parser, parse_query, quoted};
use tarn_tables::{Files, Format};

use super::columns::to_sql;
use crate::access::Privilege;
use crate::objects::TEMPORARY;
use crate::resolve::{Need, Resolver, signature_of};
use crate::stored::{Function, Storage, Table, View, definition, full_name, titled};
use tarn_tables::ColumnSpec;

pub enum Describe {
    Table(Name),
    File(String),
    Query(Box<Query>),
    Detail(Name),
    Function(Name),
    Definition(Kind, Name),
}

impl Describe {
    pub fn parse(parser: &mut Parser) -> Result<Option<Self>> {
        if parser.take("SHOW CREATE") {
            let kind =
                [("TABLE", Kind::Table), ("VIEW", Kind::View), ("FUNCTION", Kind::Function), ("STREAM", Kind::Stream)]
                    .into_iter()
                    .find(|(word, _)| parser.take(word));
            let (_, kind) = kind.ok_or_else(|| parser.expected("TABLE, VIEW, FUNCTION, STREAM or FEATURE"))?;
            return Ok(Some(Self::Definition(kind, parser.name()?)));
        }
        if parser.take("SHOW COLUMNS") {
            return Ok(Some(Self::Table(parser.scope()?.ok_or_else(|| parser.expected("FROM"))?)));
        }
        if !parser.take("DESCRIBE") && !parser.take("DESC") {
            return Ok(None);
        }
        // A word counts as a keyword only if a name follows; a table may be called `detail`.
        let keyword = |parser: &mut Parser, word: &str| matches!(parser.peek(1), Token::Word(_)) && parser.take(word);
        Ok(Some(if keyword(parser, "DETAIL") {
            Self::Detail(parser.name()?)
        } else if keyword(parser, "FUNCTION") {
            Self::Function(parser.name()?)
        } else if keyword(parser, "QUERY")
            || *parser.peek(0) == Token::LParen
            || ["SELECT", "WITH", "VALUES", "FROM"].iter().any(|word| parser.sees(0, word))
        {
            Self::Query(parser.query()?)
        } else if let Ok(path) = parser.string() {
            Self::File(path)
        } else {
            let _ = keyword(parser, "TABLE") || keyword(parser, "VIEW") || keyword(parser, "STREAM");
            Self::Table(parser.name()?)
        }))
    }

    pub async fn run(self, names: &Resolver<'_>) -> Result<Outcome> {
        let (rows, declared) = match self {
            Self::Table(name) => {
                let object = names.look_up(Kind::Table, &name, Need::Sight)?;
                let rows =
                    if let Some(object) = &object { names.rows(object).await? } else { names.table(&name).await? };
                (rows, if let Some(object) = &object { declared(names, object).await? } else { Vec::new() })
            }
            Self::File(path) => (names.file(&path).await?, Vec::new()),
            Self::Query(query) => (names.query(query).await?, Vec::new()),
            Self::Detail(name) => {
                return detail(names, &names.resolve(Kind::Table, &name, Need::Sight)?)
                    .await
                    .map_err(|error| error.at(name.position));
            }
            Self::Function(name) => return function(names, &name),
            Self::Definition(kind, name) => {
                return Outcome::rows([(
                    "definition",
                    one(statement(names, &names.resolve(kind, &name, Need::Sight)?).await?),
                )]);
            }
        };
        let fields = rows.schema().fields();
        let comment = |name: &str| declared.iter().find(|column| same_name(&column.name, name))?.comment.clone();
        Outcome::rows([
            ("column_name", text_column(fields, |field| field.name().clone())),
            ("data_type", text_column(fields, |field| type_name(field.data_type()))),
            ("is_nullable", text_column(fields, |field| if field.is_nullable() { "YES" } else { "NO" }.to_owned())),
            ("comment", text_column(fields, |field| comment(field.name()))),
        ])
    }
}

/// The columns of a table, with their defaults and comments. None where its rows decide them.
async fn declared(names: &Resolver<'_>, object: &Object) -> Result<Vec<ColumnSpec>> {
    let Ok(table) = definition::<Table>(object) else { return Ok(Vec::new()) };
    match table.storage {
        Storage::Managed { .. } | Storage::External(Files { format: Some(Format::Delta), .. }) => {
            names.delta(&table).await?.declared()
        }
        _ => Ok(table.columns),
    }
}

fn one(text: impl Into<Option<String>>) -> ArrayRef {
    text_column(&[text.into()], Clone::clone)
}

async fn detail(names: &Resolver<'_>, object: &Object) -> Result<Outcome> {
    if object.kind == Kind::View {
        return Err(tarn_common::Error::new(format!("{} has no files", titled(object)))
            .with_help(["SHOW CREATE VIEW shows its query"]));
    }
    let table: Table = definition(object)?;
    let location = names.location(&table)?;
    let format = if let Storage::External(files) = &table.storage { files.format } else { Some(Format::Delta) };
    let delta = if format == Some(Format::Delta) { Some(names.delta(&table).await?.detail()?) } else { None };
    let number = |number: Option<i64>| Arc::new(Int64Array::from(vec![number])) as ArrayRef;
    let delta = delta.as_ref();
    Outcome::rows([
        ("name", one(full_name(object).to_string())),
        ("format", one(format.map(|format| format.as_str().to_owned()))),
        ("location", one(location.to_string())),
        ("id", one(delta.map(|delta| delta.id.clone()))),
        ("version", number(delta.map(|delta| delta.version.cast_signed()))),
        ("num_files", number(delta.map(|delta| delta.files as i64))),
        ("size_in_bytes", number(delta.map(|delta| delta.bytes))),
        ("partition_columns", one(delta.map(|delta| delta.partition_columns.join(", ")))),
        (
            "properties",
            one(delta.map(|delta| {
                delta.properties.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(", ")
            })),
        ),
        ("owner", one(object.owner.clone())),
        ("comment", one(object.comment.clone())),
    ])
}

fn function(names: &Resolver, name: &Name) -> Result<Outcome> {
    let built_in = names.built_in().into_iter().find(|signature| Name::new([&signature.name]) == *name);
    let (signature, function, comment) = match (names.look_up(Kind::Function, name, Need::Sight)?, built_in) {
        (Some(object), _) => {
            let function: Function = definition(&object)?;
            (signature_of(&names.context.defaults, &full_name(&object), &function)?, Some(function), object.comment)
        }
        (None, Some(signature)) => (signature, None, None),
        (None, None) => return Err(names.missing(Kind::Function, name)),
    };
    Outcome::rows([
        ("signature", one(signature.to_string())),
        ("returns", one(function.as_ref().map(|function| format!("TABLE {}", to_sql(&function.returns))))),
        ("handler", one(function.map(|function| function.handler))),
        ("comment", one(comment)),
    ])
}

/// A statement that creates `object` again, without its rows.
async fn statement(names: &Resolver<'_>, object: &Object) -> Result<String> {
    // A query or code may say what its callers are not meant to know.
    if object.kind != Kind::Table {
        names.require(Privilege::Manage, object)?;
    }
    let (name, temporary) = (full_name(object), if object.parent == TEMPORARY { "TEMP " } else { "" });
    let comment = object.comment.as_deref().map_or(String::new(), |comment| format!(" COMMENT {}", quoted(comment)));
    Ok(match object.kind {
        Kind::View => {
            let view: View = definition(object)?;
            let columns =
                view.columns.iter().map(|column| Name::new([column]).to_string()).collect::<Vec<_>>().join(", ");
            let query = view.bindings.qualify(&view.query, &mut *parse_query(&view.query)?);
            format!("CREATE {temporary}VIEW {name} ({columns}){comment} AS {query}")
        }
        Kind::Function => {
            let Function { parameters, returns, language, handler, body } = definition(object)?;
            let body = body.map_or(String::new(), |body| {
                format!(" AS {}", if body.contains('$') { quoted(&body) } else { format!("$${body}$$") })
            });
            let (parameters, returns, language) =
                (to_sql(&parameters), to_sql(&returns), format!("{language:?}").to_uppercase());
            format!(
                "CREATE {temporary}FUNCTION {name} {parameters} RETURNS TABLE {returns}{comment} LANGUAGE {language} HANDLER {}{body}",
                quoted(&handler)
            )
        }
        _ => match definition(object)? {
            Table { storage: Storage::External(files), columns } => {
                let columns = if columns.is_empty() { String::new() } else { format!(" {}", to_sql(&columns)) };
                let (format, location) =
                    (files.format.map_or("", Format::as_str).to_uppercase(), quoted(&files.location.to_string()));
                format!(
                    "CREATE EXTERNAL TABLE {name}{columns} STORED AS {format} LOCATION {location}{}{comment}",
                    files.options.to_sql()
                )
            }
            Table { storage: Storage::Stream(stream), columns } => {
                format!("CREATE STREAM {name} {}{comment} {stream}", to_sql(&columns))
            }
            table => {
                let found = |field: &datafusion::arrow::datatypes::FieldRef| ColumnSpec {
                    name: field.name().clone(),
                    data_type: type_name(field.data_type()),
                    not_null: false,
                    default: None,
                    comment: None,
                };
                let found: Vec<ColumnSpec> = names.rows(object).await?.schema().fields().iter().map(found).collect();
                let design = if let Storage::Managed { .. } = table.storage {
                    design(names.delta(&table).await?.detail()?)
                } else {
                    String::new()
                };
                let declared = declared(names, object).await?;
                format!(
                    "CREATE TABLE {name} {}{design}{comment}",
                    to_sql(if declared.is_empty() { &found } else { &declared })
                )
            }
        },
    })
}

/// The clauses that tell a table from a plain one.
fn design(mut detail: tarn_tables::Detail) -> String {
    let has_feed = detail.properties.remove(tarn_tables::CHANGE_FEED).is_some_and(|value| value == "true");
    detail.properties.extend((!has_feed).then(|| (tarn_tables::CHANGE_FEED.into(), "false".into())));
    let clause = |words: &str, items: Vec<String>| {
        if items.is_empty() { String::new() } else { format!(" {words} ({})", items.join(", ")) }
    };
    clause("PARTITIONED BY", detail.partition_columns.iter().map(|column| Name::new([column]).to_string()).collect())
        + &clause(
            "TBLPROPERTIES",
            detail.properties.iter().map(|(key, value)| format!("{} = {}", quoted(key), quoted(value))).collect(),
        )
}
