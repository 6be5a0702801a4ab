//! `CREATE TABLE`

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::common::DFSchema;
use datafusion::logical_expr::{EmptyRelation, LogicalPlan};
use datafusion::sql::sqlparser::ast::Query;
use datafusion::sql::sqlparser::tokenizer::Token;
use tarn_catalog::Kind;
use tarn_tables::{Delta, Design, storable};
use tarn_udtf::syntax::{Creation, Parser};
use tarn_udtf::{Error, Name, Outcome, Result};

use super::columns::{check_defaults, parse_columns};
use super::create::Slot;
use super::insert::rows_for;
use super::{counted, pairs};
use crate::resolve::Resolver;
use crate::stored::{Column, Storage, Table, to_json};

pub struct CreateTable {
    creation: Creation,
    name: Name,
    columns: Vec<Column>,
    comment: Option<String>,
    partition_columns: Vec<String>,
    properties: BTreeMap<String, String>,
    query: Option<Box<Query>>,
}

impl CreateTable {
    pub fn parse(parser: &mut Parser) -> Result<Option<Self>> {
        let Some(creation) = parser.create("TABLE")? else { return Ok(None) };
        let name = parser.name()?;
        if creation.temporary {
            return Err(name.error("a table cannot be TEMP").with_help(["write CREATE TEMP VIEW"]));
        }
        let mut columns = if *parser.peek(0) == Token::LParen { parse_columns(parser, false)? } else { Vec::new() };
        if parser.take("USING") {
            parser.expect("DELTA").map_err(|error| {
                error.with_help(["other formats are read with CREATE EXTERNAL TABLE, and written with COPY"])
            })?;
        }
        let (mut comment, mut partition_columns, mut properties) = (None, Vec::new(), BTreeMap::new());
        loop {
            if parser.sees(0, "COMMENT") {
                comment = parser.string_after("COMMENT")?;
            } else if parser.take("TBLPROPERTIES") {
                properties = pairs(parser)?;
            } else if parser.sees(0, "LOCATION") {
                return Err(Error::new("a table's folder is Tarn's to choose")
                    .with_help(["write CREATE SCHEMA ... LOCATION, or CREATE EXTERNAL TABLE for a table that exists"])
                    .at(parser.position()));
            } else if !parser.take("PARTITIONED BY") {
                break;
            } else if columns.is_empty() || matches!(parser.peek(2), Token::Comma | Token::RParen) {
                partition_columns = parser.list(|parser| Ok(parser.identifier()?.base().into()))?;
            } else {
                let typed = parse_columns(parser, false)?;
                partition_columns = typed.iter().map(|column| column.name.clone()).collect();
                columns.extend(typed);
                tarn_udtf::distinct_names(columns.iter().map(|column| &column.name))?;
            }
        }
        let query = parser.take("AS").then(|| parser.query()).transpose()?;
        if columns.is_empty() && query.is_none() {
            return Err(parser.expected("columns in parentheses, or AS and a query"));
        }
        Ok(Some(Self { creation, name, columns, comment, partition_columns, properties, query }))
    }

    /// The rows go into a new folder, which the catalog then names. So a failure leaves nothing,
    /// and of two processes that create one name, the catalog picks one.
    pub async fn run(self, names: &Resolver<'_>) -> Result<Outcome> {
        let context = names.context;
        let slot = match Slot::claim(names, Kind::Table, &self.name, self.creation)? {
            Ok(slot) => slot,
            Err(outcome) => return Ok(outcome),
        };
        check_defaults(&context.defaults, &self.columns).map_err(|error| error.at(self.name.position))?;
        let declared = self.columns.iter().map(|column| {
            let data_type = storable(&column.arrow_type()?)
                .map_err(|error| error.within(format_args!("column `{}`", column.name)))?;
            Ok::<_, Error>(Field::new(&column.name, data_type, !column.not_null))
        });
        let declared = Arc::new(Schema::new(declared.collect::<Result<Vec<_>>>()?));
        let rows = match self.query {
            Some(query) if self.columns.is_empty() => Some(names.query(query).await?),
            Some(query) => Some(rows_for(names, query, &declared, &self.columns, &[]).await?),
            None => None,
        };
        let schema = match &rows {
            Some(rows) if self.columns.is_empty() => Delta::schema_for(rows)?,
            _ => declared,
        };

        let folder = context.new_folder(slot.parent)?;
        let location = context.table_folder(&folder);
        let definition = to_json(&Table { storage: Storage::Managed { folder }, columns: self.columns })?;
        let empty =
            EmptyRelation { produce_one_row: false, schema: Arc::new(DFSchema::try_from(Arc::clone(&schema))?) };
        let change =
            slot.check(names, self.comment, definition, Vec::new(), Some(LogicalPlan::EmptyRelation(empty))).await?;
        let (partition_columns, properties, user) = (self.partition_columns, self.properties, names.user.name.clone());
        let design = Design { schema, partition_columns, properties, user };
        let count = Delta::create(&location, &design, &context.state, rows.as_ref(), None).await?;
        let detail = rows.map_or(String::new(), |_| format!(" with {}", counted(count, "row")));
        slot.fill(names, &change, &detail)
    }
}
