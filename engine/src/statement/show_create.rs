//! `SHOW CREATE`: the statement that would create an object again.

use datafusion::arrow::datatypes::FieldRef;
use tarn_catalog::{Kind, Object};
use tarn_common::{Name, Result, type_name};
use tarn_dialect::syntax::{parse_query, quoted};
use tarn_tables::{CHANGE_FEED, ColumnSpec, Format, TableDetail};

use super::columns::to_sql;
use crate::access::Privilege;
use crate::resolve::{Resolver, object_rows};
use crate::warehouse::{
    FunctionDefinition, Storage, TEMPORARY, TableDefinition, ViewDefinition, definition, full_name,
    open_delta,
};

/// The declared columns of a table, with their defaults and comments. Empty for a view, and for a
/// table whose columns are inferred from its data.
pub async fn declared(names: &Resolver<'_>, object: &Object) -> Result<Vec<ColumnSpec>> {
    let Ok(table) = definition::<TableDefinition>(object) else {
        return Ok(Vec::new());
    };
    if table.storage.is_users_delta() {
        open_delta(names.context, &table).await?.declared()
    } else {
        Ok(table.columns)
    }
}

/// A statement that creates `object` again, without its rows.
pub async fn create_statement(names: &Resolver<'_>, object: &Object) -> Result<String> {
    // A view's query or a function's code may reveal what its users are not meant to know.
    if object.kind != Kind::Table {
        names.rights().require(Privilege::Manage, object)?;
    }
    let name = full_name(object);
    let temporary = if object.parent == TEMPORARY {
        "TEMP "
    } else {
        ""
    };
    let comment = object.comment.as_deref().map_or(String::new(), |comment| {
        format!(" COMMENT {}", quoted(comment))
    });
    Ok(match object.kind {
        Kind::View => {
            let view: ViewDefinition = definition(object)?;
            let columns = view
                .columns
                .iter()
                .map(|column| Name::new([column]).to_string())
                .collect::<Vec<_>>()
                .join(", ");
            let query = view
                .bindings
                .qualify(&view.query, &mut *parse_query(&view.query)?);
            format!("CREATE {temporary}VIEW {name} ({columns}){comment} AS {query}")
        }
        Kind::Function => {
            let FunctionDefinition {
                parameters,
                returns,
                language,
                handler,
                body,
            } = definition(object)?;
            let body = body.map_or(String::new(), |body| {
                format!(
                    " AS {}",
                    if body.contains('$') {
                        quoted(&body)
                    } else {
                        format!("$${body}$$")
                    }
                )
            });
            let parameters = to_sql(&parameters);
            let returns = to_sql(&returns);
            let language = format!("{language:?}").to_uppercase();
            format!(
                "CREATE {temporary}FUNCTION {name} {parameters} RETURNS TABLE \
                 {returns}{comment} LANGUAGE {language} HANDLER {}{body}",
                quoted(&handler)
            )
        }
        _ => match definition(object)? {
            TableDefinition {
                storage: Storage::External(files),
                columns,
            } => {
                let columns = if columns.is_empty() {
                    String::new()
                } else {
                    format!(" {}", to_sql(&columns))
                };
                let format = files.format.map_or("", Format::as_str).to_uppercase();
                let location = quoted(&files.location.to_string());
                format!(
                    "CREATE EXTERNAL TABLE {name}{columns} STORED AS {format} LOCATION \
                     {location}{}{comment}",
                    files.options.to_sql()
                )
            }
            TableDefinition {
                storage: Storage::Stream(stream),
                columns,
            } => {
                format!(
                    "CREATE STREAM {name} {}{comment} {stream}",
                    to_sql(&columns)
                )
            }
            table => {
                // A table that declares no columns is shown with those of its rows.
                let to_spec = |field: &FieldRef| ColumnSpec {
                    name: field.name().clone(),
                    data_type: type_name(field.data_type()),
                    not_null: false,
                    default: None,
                    comment: None,
                };
                let inferred: Vec<ColumnSpec> = object_rows(names, object)
                    .await?
                    .schema()
                    .fields()
                    .iter()
                    .map(to_spec)
                    .collect();
                let design = if let Storage::Managed { .. } = table.storage {
                    design(open_delta(names.context, &table).await?.detail()?)
                } else {
                    String::new()
                };
                let declared = declared(names, object).await?;
                format!(
                    "CREATE TABLE {name} {}{design}{comment}",
                    to_sql(if declared.is_empty() {
                        &inferred
                    } else {
                        &declared
                    })
                )
            }
        },
    })
}

/// The `PARTITIONED BY` and `TBLPROPERTIES` clauses of a managed table, where it needs them.
fn design(mut detail: TableDetail) -> String {
    // The change feed is on by default, so the property is shown only when it is off.
    let has_feed = detail
        .properties
        .remove(CHANGE_FEED)
        .is_some_and(|value| value == "true");
    if !has_feed {
        detail.properties.insert(CHANGE_FEED.into(), "false".into());
    }

    let clause = |words: &str, items: Vec<String>| {
        if items.is_empty() {
            String::new()
        } else {
            format!(" {words} ({})", items.join(", "))
        }
    };
    let partition_columns = detail
        .partition_columns
        .iter()
        .map(|column| Name::new([column]).to_string())
        .collect();
    let properties = detail
        .properties
        .iter()
        .map(|(key, value)| format!("{} = {}", quoted(key), quoted(value)))
        .collect();
    clause("PARTITIONED BY", partition_columns) + &clause("TBLPROPERTIES", properties)
}
