//! `CREATE EXTERNAL TABLE`

use datafusion::sql::sqlparser::tokenizer::Token;
use tarn_catalog::Kind;
use tarn_common::{Error, Name, Outcome, Position, Result, column_index};
use tarn_dialect::syntax::{CreateOptions, HelpTopic, Parser};
use tarn_tables::{ColumnSpec, Files, Format, TextOptions};

use super::columns::parse_columns;
use super::create::{Claim, NameSlot};
use super::kind::Allowed;
use super::properties::key;
use crate::resolve::{Resolver, table_rows};
use crate::statement::kind::Statement;
use crate::warehouse::{Storage, TableDefinition, refuse_managed_folder, to_json};

pub struct CreateExternal {
    creation: CreateOptions,
    name: Name,
    columns: Vec<ColumnSpec>,
    comment: Option<String>,
    format: Format,
    /// The path, and its position in the statement.
    location: (String, Option<Position>),
    options: TextOptions,
    /// Partition folders are discovered from the files. The names here are only checked to be
    /// columns of the table.
    partitioned_by: Vec<Name>,
}

impl Statement for CreateExternal {
    const ALLOWED: Allowed = Allowed::ByPrivileges;

    fn help() -> Vec<HelpTopic> {
        vec![HelpTopic::new(
            "CREATE EXTERNAL TABLE",
            &[
                "CREATE EXTERNAL TABLE name [(column type, ...)]",
                "  STORED AS {DELTA | PARQUET | CSV | JSON} LOCATION 'path'",
                "  [OPTIONS (name value, ...)]",
            ],
            &["CREATE EXTERNAL TABLE archive STORED AS PARQUET LOCATION 'orders.parquet';"],
        )]
    }

    fn parse(parser: &mut Parser) -> Result<Option<Self>> {
        let Some(creation) = parser.create("EXTERNAL TABLE")? else {
            return Ok(None);
        };
        let name = parser.name()?;
        let mut columns = if *parser.peek(0) == Token::LParen {
            parse_columns(parser, false)?
        } else {
            Vec::new()
        };

        // The remaining clauses may come in any order.
        let mut format = None;
        let mut location = None;
        let mut comment = None;
        let mut options = TextOptions::default();
        let mut partitioned_by = Vec::new();
        loop {
            if parser.take("STORED AS") || parser.take("USING") {
                let refusal = parser.expected("DELTA, PARQUET, CSV or JSON");
                format =
                    Some(Format::named(&parser.sql().next_token().to_string()).ok_or(refusal)?);
            } else if parser.take("LOCATION") {
                let position = parser.position();
                location = Some((parser.string()?, position));
            } else if parser.take("OPTIONS") {
                parser.list(|parser| parse_option(parser, &mut options))?;
            } else if parser.sees(0, "COMMENT") {
                comment = parser.string_after("COMMENT")?;
            } else if !parser.take("PARTITIONED BY") {
                break;
            } else if matches!(parser.peek(2), Token::Comma | Token::RParen) {
                partitioned_by = parser.list(Parser::identifier)?;
            } else {
                let typed = parse_columns(parser, false)?;
                partitioned_by = typed
                    .iter()
                    .map(|column| Name::new([&column.name]))
                    .collect();
                // Without a list of columns, all of them are inferred from the files.
                if !columns.is_empty() {
                    columns.extend(typed);
                }
            }
        }

        let format = format.ok_or_else(|| parser.expected("STORED AS"))?;
        let location = location.ok_or_else(|| parser.expected("LOCATION"))?;
        if creation.temporary {
            return Err(name
                .error("a table cannot be TEMP")
                .with_help(["write CREATE TEMP VIEW name AS SELECT * FROM 'path'"]));
        }
        if options != TextOptions::default() && !matches!(format, Format::Csv | Format::Json) {
            return Err(name.error("OPTIONS are for CSV and JSON"));
        }
        if format == Format::Delta && !columns.is_empty() {
            return Err(name
                .error("a Delta table declares its own columns")
                .with_help(["leave out the list of columns"]));
        }
        Ok(Some(Self {
            creation,
            name,
            columns,
            comment,
            format,
            location,
            options,
            partitioned_by,
        }))
    }

    async fn run(self, names: &Resolver<'_>) -> Result<Outcome> {
        let slot = match NameSlot::claim(names, Kind::Table, &self.name, self.creation)? {
            Claim::Granted(slot) => slot,
            Claim::Exists(outcome) => return Ok(outcome),
        };
        let at_location = |error: Error| error.at(self.location.1);
        let files = Files {
            location: names.locate(&self.location.0).map_err(at_location)?,
            format: Some(self.format),
            options: self.options,
        };
        refuse_managed_folder(names.context, &files.location)
            .map_err(|error| at_location(error.with_help(["create a view of the table"])))?;
        let table = TableDefinition {
            storage: Storage::External(files),
            columns: self.columns,
        };

        // Plan a scan, which checks the files and finds their columns.
        let rows = table_rows(names, &slot.name, &table)
            .await
            .map_err(at_location)?;
        for column in &self.partitioned_by {
            column_index(rows.schema().as_arrow(), column.base())
                .map_err(|error| error.at(column.position))?;
        }
        let change = slot
            .check(
                names,
                self.comment,
                to_json(&table)?,
                Vec::new(),
                Some(rows),
            )
            .await?;
        slot.fill(names, &change, "")
    }
}

/// Reads `name value` or `name = value`, each with or without quotes, into `options`.
fn parse_option(parser: &mut Parser, options: &mut TextOptions) -> Result<()> {
    let position = parser.position();
    let name = key(parser)?;
    let _ = parser.sql().consume_token(&Token::Eq);
    let value = match parser.peek(0) {
        Token::Word(_) | Token::Number(..) => parser.sql().next_token().to_string(),
        _ => parser.string()?,
    };
    options
        .set(&name, &value)
        .map_err(|error| error.within(format_args!("option `{name}`")).at(position))
}
