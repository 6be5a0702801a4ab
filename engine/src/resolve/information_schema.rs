//! `information_schema`: the catalog as tables.

use std::sync::Arc;

use datafusion::arrow::array::Int64Array;
use datafusion::common::TableReference;
use datafusion::datasource::{MemTable, provider_as_source};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use tarn_catalog::{Kind, Object, ROOT};
use tarn_common::{Error, Name, Outcome, Result, did_you_mean, same_name, text_column, type_name};
use tarn_dialect::syntax::parse_query;

use super::Resolver;
use crate::access::Privilege;
use crate::objects::TEMPORARY;
use crate::stored::{Storage, Table, View, definition};

pub const INFORMATION_SCHEMA: &str = "information_schema";
const TABLES: [&str; 10] = [
    "schemata",
    "tables",
    "dropped_tables",
    "views",
    "columns",
    "features",
    "materializations",
    "streams",
    "models",
    "endpoints",
];

/// What sort of table or view `object` is.
pub fn table_type(object: &Object) -> String {
    let storage = definition(object).map(|table: Table| table.storage);
    match (object.kind, storage) {
        (Kind::View, _) if object.parent == TEMPORARY => "TEMP VIEW",
        (Kind::View, _) | (_, Ok(Storage::Rejects { .. })) => "VIEW",
        (Kind::Stream, _) => "STREAM",
        (_, Ok(Storage::Uploaded)) => "TEMP TABLE",
        (_, Ok(Storage::External(_))) => "EXTERNAL",
        (_, Ok(Storage::Offline { .. })) => "OFFLINE",
        _ => "MANAGED",
    }
    .into()
}

impl Resolver<'_> {
    /// The table that `name` stands for, if it is in an `information_schema`. Under a catalog's name
    /// it covers that catalog, and else all of them.
    pub(super) async fn information_schema(&self, name: &Name) -> Result<Option<LogicalPlan>> {
        let catalogs = match name.qualifier() {
            [schema] if same_name(schema, INFORMATION_SCHEMA) => self.children(ROOT, Kind::Catalog)?,
            [catalog, schema] if same_name(schema, INFORMATION_SCHEMA) => {
                vec![self.container(Kind::Catalog, Some(&Name::new([catalog])))?]
            }
            _ => return Ok(None),
        };
        if self.is_stored {
            return Err(name.error("a stored definition cannot read information_schema"));
        }
        let children = |parents: &[Object], kind| {
            Ok::<_, Error>(
                parents.iter().map(|parent| self.children(parent.id, kind)).collect::<Result<Vec<_>>>()?.concat(),
            )
        };
        let schemas = children(&catalogs, Kind::Schema)?;
        let outcome = match name.base().to_lowercase().as_str() {
            "schemata" => {
                Outcome::rows(named(["catalog_name", "schema_name"], &schemas, |schema| schema).chain(owned(&schemas)))?
            }
            "tables" => {
                let tables = children(&schemas, Kind::Table)?;
                Outcome::rows(
                    named(TABLE_NAME, &tables, |table| table)
                        .chain([("table_type", text_column(&tables, table_type))])
                        .chain(owned(&tables)),
                )?
            }
            "dropped_tables" => {
                let mut tables = super::dropped_tables(self)?;
                if let [catalog, _] = name.qualifier() {
                    tables.retain(|table| same_name(&table.path[0], catalog));
                }
                super::describe_dropped(&tables)?
            }
            "views" => {
                let views: Vec<_> =
                    children(&schemas, Kind::Table)?.into_iter().filter(|object| object.kind == Kind::View).collect();
                let query = |view: &Object| {
                    self.require(Privilege::Manage, view).and_then(|()| definition(view)).ok().map(|view: View| {
                        match parse_query(&view.query) {
                            Ok(mut query) if view.bindings.has_renamed => {
                                view.bindings.qualify(&view.query, &mut query)
                            }
                            _ => view.query,
                        }
                    })
                };
                Outcome::rows(
                    named(TABLE_NAME, &views, |view| view).chain([("view_definition", text_column(&views, query))]),
                )?
            }
            "columns" => self.columns(&children(&schemas, Kind::Table)?).await?,
            "features" => {
                tarn_feature_sql::describe_all(
                    self,
                    &children(&schemas, Kind::Feature)?.iter().map(Self::to_feature).collect::<Result<Vec<_>>>()?,
                )
                .await?
            }
            "materializations" => {
                let all =
                    children(&schemas, Kind::Materialization)?.iter().map(definition).collect::<Result<Vec<_>>>()?;
                tarn_feature_sql::describe_materializations(self, &all)?
            }
            "streams" => crate::streams::describe(self, &children(&schemas, Kind::Table)?).await?,
            "models" => crate::models::describe_models(&children(&schemas, Kind::Model)?)?,
            "endpoints" => crate::models::describe_endpoints(&children(&schemas, Kind::Endpoint)?)?,
            other => {
                let help = did_you_mean(other, TABLES).unwrap_or_else(|| format!("it has {}", TABLES.join(", ")));
                return Err(name.error(format!("information_schema has no table {other}")).with_help([help]));
            }
        };
        let Outcome::Rows(rows) = outcome else { return Ok(None) };
        let source = provider_as_source(Arc::new(MemTable::try_new(rows.schema(), vec![vec![rows]])?));
        Ok(Some(LogicalPlanBuilder::scan(TableReference::bare(name.to_string()), source, None)?.build()?))
    }

    /// A table whose files are out of reach has no columns to list.
    async fn columns(&self, tables: &[Object]) -> Result<Outcome> {
        let mut columns = Vec::new();
        for table in tables {
            if let Ok(rows) = self.rows(table).await {
                columns.extend(
                    rows.schema()
                        .fields()
                        .iter()
                        .cloned()
                        .zip(1_i64..)
                        .map(|(field, position)| (table, field, position)),
                );
            }
        }
        Outcome::rows(named(TABLE_NAME, &columns, |column| column.0).chain([
            ("column_name", text_column(&columns, |column| column.1.name().clone())),
            ("ordinal_position", Arc::new(Int64Array::from_iter_values(columns.iter().map(|column| column.2))) as _),
            ("data_type", text_column(&columns, |column| type_name(column.1.data_type()))),
            (
                "is_nullable",
                text_column(&columns, |column| if column.1.is_nullable() { "YES" } else { "NO" }.to_owned()),
            ),
        ]))
    }
}

const TABLE_NAME: [&str; 3] = ["table_catalog", "table_schema", "table_name"];

type Column = (&'static str, datafusion::arrow::array::ArrayRef);

/// A column for each part of the full names of some objects.
fn named<T, const N: usize>(
    headers: [&'static str; N],
    items: &[T],
    object: fn(&T) -> &Object,
) -> impl Iterator<Item = Column> {
    headers
        .into_iter()
        .enumerate()
        .map(move |(part, header)| (header, text_column(items, |item| object(item).path[part].clone())))
}

fn owned(objects: &[Object]) -> [Column; 2] {
    [
        ("owner", text_column(objects, |object| object.owner.clone())),
        ("comment", text_column(objects, |object| object.comment.clone())),
    ]
}
