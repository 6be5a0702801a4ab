//! Writes the offline tables of materializations, which are Delta tables.

use tarn_catalog::Kind;
use tarn_common::logging::OrLog;
use tarn_common::{Error, ErrorKind, Name, Result};
use tarn_feature_sql::{OfflineRows, TableVersion};
use tarn_tables::delta::{check_files, create_table, overwrite_where, tidy, vacuum};
use tarn_tables::{Ages, CHANGE_FEED, Delta, RETENTION, TableDesign};

use crate::resolve::Resolver;

/// Writes `rows` as the next version of the table `previous` of the materialization `owner`. If
/// there is no such table, or it cannot be reused, this creates a new one.
pub async fn write_offline(
    names: &Resolver<'_>,
    owner: &Name,
    previous: Option<&TableVersion>,
    rows: OfflineRows,
) -> Result<TableVersion> {
    let ages = Ages {
        column: rows.time_column,
        newest: rows.newest,
        step: rows.period,
    };
    if let Some(previous) = previous
        && let Some(version) = rewrite_offline(names, previous, &rows, ages).await?
    {
        return Ok(TableVersion {
            version,
            ..previous.clone()
        });
    }

    // The new table gets a new folder, which is deleted unless the run commits.
    let plan = rows
        .rows
        .ok_or_else(|| Error::of_kind(ErrorKind::Internal, "a new offline table has no rows"))?;
    let table = names
        .context
        .new_folder(names.parent(Kind::Materialization, owner, false)?)?;
    let properties = [(CHANGE_FEED, "false"), (RETENTION, "interval 1 hour")]
        .map(|(key, value)| (key.into(), value.into()));
    let design = TableDesign::plain(Delta::schema_for(&plan)?, properties.into());
    let folder = names.context.warehouse().table_folder(&table);
    create_table(
        &folder,
        &design,
        &names.user.name,
        &names.context.defaults,
        Some(&plan),
        Some(ages),
    )
    .await?;
    Ok(TableVersion { table, version: 0 })
}

/// Writes `rows` to an existing offline table, and returns its version afterwards. Returns `None`
/// if a new table has to be created instead.
async fn rewrite_offline(
    names: &Resolver<'_>,
    previous: &TableVersion,
    rows: &OfflineRows,
    ages: Ages,
) -> Result<Option<u64>> {
    let state = &names.context.defaults;
    let folder = names.context.warehouse().table_folder(&previous.table);
    let schema = rows.rows.as_ref().map(Delta::schema_for).transpose()?;
    let fits = |table: &Delta| {
        table
            .schema()
            .is_ok_and(|stored| schema.as_ref().is_none_or(|schema| stored == *schema))
    };

    // A full refresh can start over in a new table. An incremental one keeps some of the stored
    // rows, so it needs the table exactly as the last run left it.
    let is_incremental = rows.replacing.is_some();
    let opened = Delta::open(&folder, None)
        .await
        .or_log("open an offline table");
    let table = match opened.filter(fits) {
        None if !is_incremental => return Ok(None),
        None => {
            return Err(Error::new(
                "the offline table is gone, or has other columns",
            ));
        }
        Some(table) if is_incremental && table.version() != previous.version => {
            return Err(Error::new(
                "the offline table is not as the last run left it",
            ));
        }
        Some(table) => table.by(&names.user.name),
    };
    if is_incremental {
        check_files(&table)
            .await
            .map_err(|error| error.within("the offline table"))?;
    }

    let Some(plan) = &rows.rows else {
        return Ok(Some(table.version()));
    };
    let version = overwrite_where(&table, state, plan, rows.replacing.clone(), ages).await?;
    let table = table.advanced(Some(version)).await?;

    // The previous version is kept, since it stays current until the run commits. A failed vacuum
    // costs only space.
    vacuum(&table, None, Some(previous.version), false)
        .await
        .or_log("vacuum an offline table");
    if is_incremental {
        tidy(&table, state).await.map(Some)
    } else {
        Ok(Some(version))
    }
}
