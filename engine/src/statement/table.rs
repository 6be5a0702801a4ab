//! `CREATE TABLE`

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::sql::sqlparser::ast::Query;
use datafusion::sql::sqlparser::tokenizer::Token;
use tarn_catalog::{Kind, Object};
use tarn_common::rows::scan_of;
use tarn_common::wording::counted;
use tarn_common::{Error, Name, Outcome, Result, distinct_names, same_name};
use tarn_dialect::syntax::{CreateOptions, HelpTopic, Parser};
use tarn_tables::delta::{create_table, replacement};
use tarn_tables::{CHANGE_FEED, ColumnSpec, Delta, TableDesign, storable};

use super::columns::{check_defaults, parse_columns};
use super::create::{Claim, NameSlot};
use super::insert::rows_for;
use super::kind::Allowed;
use super::properties::pairs;
use super::redefine::redefine;
use crate::resolve::Resolver;
use crate::statement::kind::Statement;
use crate::warehouse::{
    Storage, TableDefinition, definition, rewritable_delta, table_location, to_json,
};

pub struct CreateTable {
    creation: CreateOptions,
    name: Name,
    columns: Vec<ColumnSpec>,
    comment: Option<String>,
    partition_columns: Vec<String>,
    properties: BTreeMap<String, String>,
    query: Option<Box<Query>>,
}

impl Statement for CreateTable {
    const ALLOWED: Allowed = Allowed::ByPrivileges;

    fn help() -> Vec<HelpTopic> {
        vec![HelpTopic::new(
            "CREATE TABLE",
            &[
                "CREATE [OR REPLACE] TABLE [IF NOT EXISTS] name",
                "  [(column type [NOT NULL] [DEFAULT value], ...)]",
                "  [PARTITIONED BY (column, ...)] [TBLPROPERTIES ('key' = 'value', ...)]",
                "  [AS query]",
            ],
            &["CREATE TABLE orders (customer INT NOT NULL, amount DOUBLE, ts TIMESTAMP);"],
        )]
    }

    fn parse(parser: &mut Parser) -> Result<Option<Self>> {
        let Some(creation) = parser.create("TABLE")? else {
            return Ok(None);
        };
        let name = parser.name()?;
        if creation.temporary {
            return Err(name
                .error("a table cannot be TEMP")
                .with_help(["write CREATE TEMP VIEW"]));
        }
        let mut columns = if *parser.peek(0) == Token::LParen {
            parse_columns(parser, false)?
        } else {
            Vec::new()
        };
        if parser.take("USING") {
            parser.expect("DELTA").map_err(|error| {
                error.with_help([
                    "other formats are read with CREATE EXTERNAL TABLE, and written with COPY",
                ])
            })?;
        }

        // These clauses may come in any order. PARTITIONED BY names columns, or declares more.
        let mut comment = None;
        let mut partition_columns = Vec::new();
        let mut properties = BTreeMap::new();
        loop {
            if parser.sees(0, "COMMENT") {
                comment = parser.string_after("COMMENT")?;
            } else if parser.take("TBLPROPERTIES") {
                properties = pairs(parser)?;
            } else if parser.sees(0, "LOCATION") {
                return Err(Error::new("a table's folder is Tarn's to choose")
                    .with_help([
                        "write CREATE SCHEMA ... LOCATION, or CREATE EXTERNAL TABLE for a \
                         table that exists",
                    ])
                    .at(parser.position()));
            } else if !parser.take("PARTITIONED BY") {
                break;
            } else if columns.is_empty() || matches!(parser.peek(2), Token::Comma | Token::RParen) {
                partition_columns = parser.list(|parser| Ok(parser.identifier()?.base().into()))?;
            } else {
                let typed = parse_columns(parser, false)?;
                partition_columns = typed.iter().map(|column| column.name.clone()).collect();
                columns.extend(typed);
                distinct_names(columns.iter().map(|column| &column.name))?;
            }
        }
        let query = parser.take("AS").then(|| parser.query()).transpose()?;
        if columns.is_empty() && query.is_none() {
            return Err(parser.expected("columns in parentheses, or AS and a query"));
        }
        Ok(Some(Self {
            creation,
            name,
            columns,
            comment,
            partition_columns,
            properties,
            query,
        }))
    }

    /// An existing Delta table is replaced by a commit to its log. Otherwise the rows go into a new
    /// folder, which is then entered in the catalog. So a failure leaves no table, and when two
    /// processes create the same name, the catalog picks one of them.
    async fn run(self, names: &Resolver<'_>) -> Result<Outcome> {
        let context = names.context;
        let slot = match NameSlot::claim(names, Kind::Table, &self.name, self.creation)? {
            Claim::Granted(slot) => slot,
            Claim::Exists(outcome) => return Ok(outcome),
        };

        // Open the old table before planning the query, so that no commit after the version that
        // the query reads goes unnoticed.
        let replaced = match &slot.old {
            Some(old) if keeps_its_log(names, old).await? => {
                Some((old, rewritable_delta(names.context, old).await?))
            }
            _ => None,
        };

        // The columns are the declared ones, or else those of the query.
        check_defaults(&context.defaults, &self.columns)
            .map_err(|error| error.at(self.name.position))?;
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

        let has_query = rows.is_some();
        let detail = |count| {
            if has_query {
                format!(" with {}", counted(count, "row"))
            } else {
                String::new()
            }
        };
        let Self {
            columns,
            partition_columns,
            properties,
            comment,
            ..
        } = self;
        let mut design = TableDesign {
            schema,
            declared: columns,
            partition_columns,
            properties,
            comment,
        };

        if let Some((old, table)) = replaced {
            // An external table's change feed stays off unless it is asked for: turning it on would
            // ask more of the other programs that write the table.
            let is_external = matches!(
                definition::<TableDefinition>(old)?.storage,
                Storage::External(_)
            );
            if is_external
                && !table.has_change_feed()
                && !design
                    .properties
                    .keys()
                    .any(|key| same_name(key, CHANGE_FEED))
            {
                design.properties.insert(CHANGE_FEED.into(), "false".into());
            }
            let count = redefine(
                names,
                old,
                replacement(&table, &design, rows)?,
                "replaced",
                &design.comment,
            )
            .await;
            let count = count.map_err(|error| error.at(slot.name.position))?;
            return Ok(Outcome::Done(format!(
                "replaced table {}{}",
                slot.name,
                detail(count)
            )));
        }

        // Check the dependants against the new columns before any row is written.
        let folder = context.new_folder(slot.parent)?;
        let location = context.warehouse().table_folder(&folder);
        let definition = to_json(&TableDefinition {
            storage: Storage::Managed { folder },
            columns: Vec::new(),
        })?;
        let empty = scan_of(Arc::clone(&design.schema), Vec::new())?;
        let change = slot
            .check(
                names,
                design.comment.clone(),
                definition,
                Vec::new(),
                Some(empty),
            )
            .await?;
        let count = create_table(
            &location,
            &design,
            &names.user.name,
            &context.state,
            rows.as_ref(),
            None,
        )
        .await?;
        slot.fill(names, &change, &detail(count))
    }
}

/// Whether `table` is a Delta table that is still there.
async fn keeps_its_log(names: &Resolver<'_>, table: &Object) -> Result<bool> {
    let table: TableDefinition = definition(table)?;
    Ok(table.storage.is_users_delta()
        && Delta::is_at(&table_location(names.context, &table)?).await?)
}
