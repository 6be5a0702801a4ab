//! `information_schema`: the catalog as tables.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, Int64Array};
use datafusion::common::TableReference;
use datafusion::datasource::{MemTable, provider_as_source};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use tarn_catalog::{Kind, Object, ROOT};
use tarn_common::logging::OrLog;
use tarn_common::{Error, Name, Outcome, Result, did_you_mean, same_name, text_column, type_name};
use tarn_dialect::syntax::parse_query;
use tarn_feature_sql::{Detail, describe_features, describe_materializations};

use super::dropped::{describe_dropped, dropped_tables};
use super::parameters::parameters;
use super::relations::object_rows;
use super::resolver::Resolver;
use crate::access::Privilege;
use crate::models::{describe_endpoints, describe_models};
use crate::streams::describe_streams;
use crate::warehouse::{
    Storage, TEMPORARY, TableDefinition, ViewDefinition, definition, to_feature,
};

/// The name of the schema, which every catalog has without storing it.
pub const INFORMATION_SCHEMA: &str = "information_schema";
/// The tables in the schema, for the help on a misspelled name.
const TABLES: [&str; 12] = [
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
    "parameters",
    "warehouse",
];

/// What sort of table or view `object` is, as `SHOW TABLES` and `information_schema.tables` say it.
pub fn table_type(object: &Object) -> String {
    let storage = definition(object).map(|table: TableDefinition| table.storage);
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

/// The headers of the three parts of a table's full name.
const TABLE_NAME: [&str; 3] = ["table_catalog", "table_schema", "table_name"];

/// A column of a result, with its header.
type NamedColumn = (&'static str, ArrayRef);

/// A column for each part of the full names of some objects.
fn name_columns<T, const N: usize>(
    headers: [&'static str; N],
    items: &[T],
    object: fn(&T) -> &Object,
) -> impl Iterator<Item = NamedColumn> {
    headers.into_iter().enumerate().map(move |(part, header)| {
        (
            header,
            text_column(items, |item| object(item).path[part].clone()),
        )
    })
}

/// The `owner` and `comment` columns of some objects.
fn owner_and_comment(objects: &[Object]) -> [NamedColumn; 2] {
    [
        ("owner", text_column(objects, |object| object.owner.clone())),
        (
            "comment",
            text_column(objects, |object| object.comment.clone()),
        ),
    ]
}

/// Plans the table that `name` stands for, or returns `None` if the name is not in an
/// `information_schema`. Qualified by a catalog, the table covers that catalog. Otherwise it covers
/// all of them.
pub async fn information_schema(names: &Resolver<'_>, name: &Name) -> Result<Option<LogicalPlan>> {
    let catalogs = match name.qualifier() {
        [schema] if same_name(schema, INFORMATION_SCHEMA) => names.children(ROOT, Kind::Catalog)?,
        [catalog, schema] if same_name(schema, INFORMATION_SCHEMA) => {
            vec![names.container(Kind::Catalog, Some(&Name::new([catalog])))?]
        }
        _ => return Ok(None),
    };
    if names.is_stored {
        return Err(name.error("a stored definition cannot read information_schema"));
    }

    // Build the rows from the objects that the user may see.
    let children = |parents: &[Object], kind| {
        Ok::<_, Error>(
            parents
                .iter()
                .map(|parent| names.children(parent.id, kind))
                .collect::<Result<Vec<_>>>()?
                .concat(),
        )
    };
    let schemas = children(&catalogs, Kind::Schema)?;
    let outcome = match name.base().to_lowercase().as_str() {
        "schemata" => Outcome::rows(
            name_columns(["catalog_name", "schema_name"], &schemas, |schema| schema)
                .chain(owner_and_comment(&schemas)),
        )?,
        "tables" => {
            let tables = children(&schemas, Kind::Table)?;
            Outcome::rows(
                name_columns(TABLE_NAME, &tables, |table| table)
                    .chain([("table_type", text_column(&tables, table_type))])
                    .chain(owner_and_comment(&tables)),
            )?
        }
        "dropped_tables" => {
            let mut tables = dropped_tables(names)?;
            if let [catalog, _] = name.qualifier() {
                tables.retain(|table| same_name(&table.path[0], catalog));
            }
            describe_dropped(&tables)?
        }
        "views" => {
            let views: Vec<_> = children(&schemas, Kind::Table)?
                .into_iter()
                .filter(|object| object.kind == Kind::View)
                .collect();
            // Only a user who manages a view sees its query.
            let query = |object: &Object| {
                names.rights().require(Privilege::Manage, object).ok()?;
                let view: ViewDefinition =
                    definition(object).or_log("read the definition of a view")?;
                Some(match parse_query(&view.query) {
                    Ok(mut query) if view.bindings.has_renamed => {
                        view.bindings.qualify(&view.query, &mut query)
                    }
                    _ => view.query,
                })
            };
            Outcome::rows(
                name_columns(TABLE_NAME, &views, |view| view)
                    .chain([("view_definition", text_column(&views, query))]),
            )?
        }
        "columns" => columns(names, &children(&schemas, Kind::Table)?).await?,
        "features" => {
            describe_features(
                names,
                &children(&schemas, Kind::Feature)?
                    .iter()
                    .map(to_feature)
                    .collect::<Result<Vec<_>>>()?,
                Detail::Extended,
            )
            .await?
        }
        "materializations" => {
            let all = children(&schemas, Kind::Materialization)?
                .iter()
                .map(definition)
                .collect::<Result<Vec<_>>>()?;
            describe_materializations(names, &all, Detail::Extended)?
        }
        "streams" => describe_streams(names.rights(), &children(&schemas, Kind::Table)?).await?,
        "models" => describe_models(
            names.context.warehouse(),
            &children(&schemas, Kind::Model)?,
            Detail::Extended,
        )?,
        "endpoints" => describe_endpoints(&children(&schemas, Kind::Endpoint)?)?,
        "parameters" => {
            let covers_all = name.parts.len() == 2;
            parameters(names, children(&schemas, Kind::Function)?, covers_all)?
        }
        "warehouse" => {
            let has_stores = !names.context.list(ROOT, Kind::OnlineStore)?.is_empty();
            Outcome::rows([(
                "has_online_stores",
                Arc::new(BooleanArray::from(vec![has_stores])) as _,
            )])?
        }
        other => {
            let help = did_you_mean(other, TABLES)
                .unwrap_or_else(|| format!("it has {}", TABLES.join(", ")));
            return Err(name
                .error(format!("information_schema has no table {other}"))
                .with_help([help]));
        }
    };

    // Hand the rows to the planner as an in-memory table.
    let Outcome::Rows(rows) = outcome else {
        return Ok(None);
    };
    let source = provider_as_source(Arc::new(MemTable::try_new(
        rows.schema(),
        vec![vec![rows]],
    )?));
    Ok(Some(
        LogicalPlanBuilder::scan(TableReference::bare(name.to_string()), source, None)?.build()?,
    ))
}

/// The rows of `information_schema.columns`. A table that cannot be planned, as when its files are
/// out of reach, is left out.
async fn columns(names: &Resolver<'_>, tables: &[Object]) -> Result<Outcome> {
    let mut columns = Vec::new();
    for table in tables {
        if let Ok(rows) = object_rows(names, table).await {
            for (field, position) in rows.schema().fields().iter().zip(1_i64..) {
                columns.push((table, Arc::clone(field), position));
            }
        }
    }
    Outcome::rows(
        name_columns(TABLE_NAME, &columns, |column| column.0).chain([
            (
                "column_name",
                text_column(&columns, |column| column.1.name().clone()),
            ),
            (
                "ordinal_position",
                Arc::new(Int64Array::from_iter_values(
                    columns.iter().map(|column| column.2),
                )) as _,
            ),
            (
                "data_type",
                text_column(&columns, |column| type_name(column.1.data_type())),
            ),
            (
                "is_nullable",
                text_column(&columns, |column| {
                    if column.1.is_nullable() { "YES" } else { "NO" }.to_owned()
                }),
            ),
        ]),
    )
}
