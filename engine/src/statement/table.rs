//! `CREATE TABLE`

use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::common::DFSchema;
use datafusion::logical_expr::{EmptyRelation, LogicalPlan};
use datafusion::sql::sqlparser::ast::Query;
use datafusion::sql::sqlparser::tokenizer::Token;
use tarn_catalog::Kind;
use tarn_tables::{Delta, Write, storable};
use tarn_udtf::syntax::{Creation, Parser};
use tarn_udtf::{Error, Name, Outcome, Result};

use super::columns::{check_defaults, parse_columns};
use super::counted;
use super::create::Slot;
use super::insert::rows_for;
use crate::resolve::Resolver;
use crate::stored::{Column, Storage, Table, to_json};

pub struct CreateTable {
    creation: Creation,
    name: Name,
    columns: Vec<Column>,
    comment: Option<String>,
    query: Option<Box<Query>>,
}

impl CreateTable {
    pub fn parse(parser: &mut Parser) -> Result<Option<Self>> {
        let Some(creation) = parser.create("TABLE")? else { return Ok(None) };
        let name = parser.name()?;
        if creation.temporary {
            return Err(name.error("a table cannot be TEMP").with_help(["write CREATE TEMP VIEW"]));
        }
        let columns = if *parser.peek(0) == Token::LParen { parse_columns(parser, false)? } else { Vec::new() };
        if parser.take("USING") {
            parser.expect("DELTA").map_err(|error| {
                error.with_help(["other formats are read with CREATE EXTERNAL TABLE, and written with COPY"])
            })?;
        }
        let comment = parser.string_after("COMMENT")?;
        let query = parser.take("AS").then(|| parser.query()).transpose()?;
        if columns.is_empty() && query.is_none() {
            return Err(parser.expected("columns in parentheses, or AS and a query"));
        }
        Ok(Some(Self { creation, name, columns, comment, query }))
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

        let folder = context.new_folder();
        let mut delta = Delta::new_at(&context.table_folder(&folder))?;
        let is_declared = !self.columns.is_empty();
        let definition = to_json(&Table { storage: Storage::Managed { folder }, columns: self.columns })?;
        let empty =
            EmptyRelation { produce_one_row: false, schema: Arc::new(DFSchema::try_from(Arc::clone(&schema))?) };
        let change =
            slot.check(names, self.comment, definition, Vec::new(), Some(LogicalPlan::EmptyRelation(empty))).await?;
        if is_declared {
            delta = delta.create(&schema).await?;
        }
        let detail = match rows {
            Some(rows) => {
                format!(" with {}", counted(delta.write(&context.state, rows, Write::Append).await?.1, "row"))
            }
            None => String::new(),
        };
        slot.fill(names, &change, &detail)
    }
}
