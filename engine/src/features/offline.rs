//! Writes the offline tables of materializations, which are Delta tables.

use tarn_catalog::Kind;
use tarn_common::logging::OrLog;
use tarn_common::{Error, ErrorKind, Name, Result};
use tarn_feature_sql::{OfflineRows, TableVersion};
use tarn_tables::{Ages, CHANGE_FEED, Delta, Design, RETENTION};

use crate::resolve::Resolver;

/// Writes the next version of a table of the materialization `owner`, or else a new table.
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
    let plan = rows
        .rows
        .ok_or_else(|| Error::of_kind(ErrorKind::Internal, "a new offline table has no rows"))?;
    let table = names
        .context
        .new_folder(names.parent(Kind::Materialization, owner, false)?)?;
    let properties = [(CHANGE_FEED, "false"), (RETENTION, "interval 1 hour")]
        .map(|(key, value)| (key.into(), value.into()));
    let design = Design::plain(Delta::schema_for(&plan)?, properties.into());
    let folder = names.context.warehouse().table_folder(&table);
    Delta::create(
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

/// The next version of an offline table, unless it has to be made anew.
async fn rewrite_offline(
    names: &Resolver<'_>,
    previous: &TableVersion,
    rows: &OfflineRows,
    ages: Ages,
) -> Result<Option<u64>> {
    let (state, folder) = (
        &names.context.defaults,
        names.context.warehouse().table_folder(&previous.table),
    );
    let schema = rows.rows.as_ref().map(Delta::schema_for).transpose()?;
    let fits = |table: &Delta| {
        table
            .schema()
            .is_ok_and(|own| schema.as_ref().is_none_or(|schema| own == *schema))
    };
    let (table, plan) = match (
        Delta::open(&folder, None).await.ok().filter(fits),
        &rows.rows,
        &rows.replacing,
    ) {
        (None, _, None) => return Ok(None),
        (None, ..) => {
            return Err(Error::new(
                "the offline table is gone, or has other columns",
            ));
        }
        (Some(table), _, Some(_)) if table.version() != previous.version => {
            return Err(Error::new(
                "the offline table is not as the last run left it",
            ));
        }
        (Some(table), plan, _) => (table.by(&names.user.name), plan),
    };
    if rows.replacing.is_some() {
        table
            .check_files()
            .await
            .map_err(|error| error.within("the offline table"))?;
    }
    let Some(plan) = plan else {
        return Ok(Some(table.version()));
    };
    let version = table
        .overwrite_where(state, plan, rows.replacing.clone(), ages)
        .await?;
    let table = table.advanced(Some(version)).await?;
    // Files that are not needed cost only space.
    table
        .vacuum(None, Some(previous.version), false)
        .await
        .or_log("vacuum an offline table");
    if rows.replacing.is_some() {
        table.tidy(state).await.map(Some)
    } else {
        Ok(Some(version))
    }
}
