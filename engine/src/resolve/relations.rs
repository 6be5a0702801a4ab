//! Tables, views and files as plans.

use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use tarn_catalog::{Kind, Object};
use tarn_common::threads::locked;
use tarn_common::{Name, Result, column_index, same_name};
use tarn_dialect::syntax::parse_query;
use tarn_tables::delta::scan_table;
use tarn_tables::{Files, Format, TextOptions};

use super::resolver::Resolver;
use crate::access::{behind_barrier, masked};
use crate::streams::{messages, rejects};
use crate::warehouse::{
    Storage, TableDefinition, ViewDefinition, definition, full_name, kind_and_name, open_delta,
    schema_of,
};

/// Plans a scan of the files at `path`, which only the admin may do.
pub async fn file_rows(
    names: &Resolver<'_>,
    path: &str,
    format: Option<Format>,
    options: TextOptions,
) -> Result<LogicalPlan> {
    Files {
        location: names.locate(path)?,
        format,
        options,
    }
    .scan(&names.context.defaults, &Name::new([path]), None)
    .await
}

/// Plans the rows of a table or a view. The caller has checked the user's access to the object.
pub async fn object_rows(names: &Resolver<'_>, object: &Object) -> Result<LogicalPlan> {
    let rows = owners_rows(names, object).await;
    if object.kind != Kind::View || names.user.is_admin() || object.owner == names.user.name {
        return rows;
    }

    // Another user's view may hide rows. Neither its errors nor its plan may give them away.
    let name = full_name(object);
    let rows = rows.map_err(|error| masked(error, &name))?;
    Ok(behind_barrier(name, rows, &names.context.defaults)?)
}

/// Plans a table or a view as its owner sees it. The plan is cached for the rest of the statement.
async fn owners_rows(names: &Resolver<'_>, object: &Object) -> Result<LogicalPlan> {
    if let Some(plan) = locked(&names.context.plans).get(&object.id) {
        return Ok(plan.clone());
    }
    let plan = match object.kind {
        Kind::View => {
            let owner = Resolver::new(names.context, names.context.user(&object.owner)?);
            view_rows(&owner, &definition(object)?).await
        }
        _ if let Some(rows) = names.context.uploaded(object.id) => return Ok(rows),
        _ => table_rows(names, &full_name(object), &definition(object)?).await,
    };
    let plan = plan.map_err(|error| error.within(kind_and_name(object)))?;
    Ok(locked(&names.context.plans)
        .entry(object.id)
        .or_insert(plan)
        .clone())
}

/// Plans a scan of a table from its definition, which need not be in the catalog yet.
pub async fn table_rows(
    names: &Resolver<'_>,
    name: &Name,
    table: &TableDefinition,
) -> Result<LogicalPlan> {
    if let Storage::External(files) = &table.storage
        && files.format != Some(Format::Delta)
    {
        let declared = if table.columns.is_empty() {
            None
        } else {
            Some(schema_of(&table.columns)?)
        };
        return files
            .scan(&names.context.defaults, name, declared.as_ref())
            .await;
    }

    // Every other table is a Delta table. A stream and its rejects are two parts of the same one.
    let rows = scan_table(&open_delta(names.context, table).await?, &name.to_string()).await?;
    match table.storage {
        Storage::Stream(_) => messages(rows),
        Storage::Rejects { .. } => rejects(rows),
        _ => Ok(rows),
    }
}

/// Plans a view's query, and gives the result the view's column names.
async fn view_rows(names: &Resolver<'_>, view: &ViewDefinition) -> Result<LogicalPlan> {
    let rows = names
        .stored_query(parse_query(&view.query)?, &view.bindings)
        .await?;

    // If the query gives the same columns as at the view's creation, take them by position, since
    // their names may repeat. Otherwise find each by name.
    let schema = rows.schema();
    let unchanged = schema.fields().len() == view.selected.len()
        && schema
            .fields()
            .iter()
            .zip(&view.selected)
            .all(|(field, name)| same_name(field.name(), name));
    let mut columns = Vec::new();
    for (position, (selected, name)) in view.selected.iter().zip(&view.columns).enumerate() {
        let index = if unchanged {
            position
        } else {
            column_index(schema.as_arrow(), selected)?
        };
        columns.push(Expr::from(schema.qualified_field(index)).alias(name));
    }
    Ok(LogicalPlanBuilder::from(rows).project(columns)?.build()?)
}
