//! The dropped tables that a user may bring back.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array, TimestampMicrosecondArray};
use tarn_catalog::{DroppedTable, dropped_grants, list_dropped};
use tarn_common::{Name, Outcome, Result, text_column};

use super::resolver::Resolver;
use crate::access::Privilege;
use crate::warehouse::{DROPPED_TABLE_RETENTION, Storage, TableDefinition};

/// The dropped tables that have not expired and that the user may manage, the latest first.
pub fn dropped_tables(names: &Resolver) -> Result<Vec<DroppedTable>> {
    let context = names.context;
    let since = context
        .now
        .timestamp_micros()
        .saturating_sub(DROPPED_TABLE_RETENTION);
    let manage_grant = (names.user.id, Privilege::Manage.as_str().to_owned());
    let mut found = Vec::new();
    for table in context.read(|objects| list_dropped(objects, since..i64::MAX))? {
        let may_manage = names.user.is_admin()
            || table.owner == names.user.name
            || context
                .read(|objects| dropped_grants(objects, &table))?
                .contains(&manage_grant)
            || context
                .get(table.parent)?
                .is_some_and(|schema| names.rights().require(Privilege::Manage, &schema).is_ok());
        if may_manage {
            found.push(table);
        }
    }
    Ok(found)
}

/// The rows of `SHOW TABLES DROPPED` and of `information_schema.dropped_tables`.
pub fn describe_dropped(tables: &[DroppedTable]) -> Result<Outcome> {
    let dropped_at_plus = |offset: i64| {
        let times = TimestampMicrosecondArray::from_iter_values(
            tables.iter().map(|table| table.dropped_at + offset),
        );
        Arc::new(times.with_timezone("UTC")) as ArrayRef
    };
    let table_type = |table: &DroppedTable| match serde_json::from_str(&table.definition) {
        Ok(TableDefinition {
            storage: Storage::External(_),
            ..
        }) => "EXTERNAL".to_owned(),
        _ => "MANAGED".to_owned(),
    };
    Outcome::rows([
        ("name", text_column(tables, |table| table.path[2].clone())),
        (
            "id",
            Arc::new(Int64Array::from_iter_values(
                tables.iter().map(|table| table.id),
            )),
        ),
        ("type", text_column(tables, table_type)),
        ("dropped_at", dropped_at_plus(0)),
        ("expires_at", dropped_at_plus(DROPPED_TABLE_RETENTION)),
        (
            "schema",
            text_column(tables, |table| Name::new(&table.path[..2]).to_string()),
        ),
        ("owner", text_column(tables, |table| table.owner.clone())),
        (
            "comment",
            text_column(tables, |table| table.comment.clone()),
        ),
    ])
}
