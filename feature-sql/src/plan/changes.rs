//! What has changed in a source between two runs. It goes by versions alone: a row's own time says
//! nothing of when it was written.

use std::collections::BTreeMap;

use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{
    EmptyRelation, Expr, JoinType, LogicalPlan, LogicalPlanBuilder, TableScan, cast, lit,
};
use tarn_common::{Error, Result, same_name};

use super::source::SourcePlan;
use crate::host::{Host, Versions};
use crate::stored::{Source, SourceState};

/// The scans of a plan and its subqueries.
pub fn scans(plan: &LogicalPlan) -> Result<Vec<TableScan>> {
    let mut scans = Vec::new();
    plan.apply_with_subqueries(|plan| {
        if let LogicalPlan::TableScan(scan) = plan {
            scans.push(scan.clone());
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(scans)
}

fn any_node(plan: &LogicalPlan, test: impl Fn(&LogicalPlan) -> bool) -> Result<bool> {
    let step = |plan: &LogicalPlan| {
        Ok(if test(plan) {
            TreeNodeRecursion::Stop
        } else {
            TreeNodeRecursion::Continue
        })
    };
    Ok(plan.apply_with_subqueries(step)? == TreeNodeRecursion::Stop)
}

/// The rows of a source that came or went.
pub struct Changed {
    /// With the source's columns; `None` if there are none.
    pub rows: Option<LogicalPlan>,
    /// Whether they all came.
    pub are_added: bool,
}

/// An error says why they cannot be known.
pub async fn changed_rows(
    host: &dyn Host,
    plan: &SourcePlan<'_>,
    then: &SourceState,
    now: &SourceState,
) -> Result<Changed> {
    let versions = versions_of(host)?;
    if then.views != now.views {
        return Err(Error::new("a view of the source was replaced"));
    }
    if !then
        .tables
        .iter()
        .map(|table| &table.table)
        .eq(now.tables.iter().map(|table| &table.table))
    {
        return Err(Error::new("a table of the source was replaced"));
    }
    let (mut changes, mut are_added) = (BTreeMap::new(), true);
    for scan in scans(&plan.rows)? {
        let Some(now) = versions
            .version_of(&scan)
            .filter(|now| !changes.contains_key(&now.table))
        else {
            continue;
        };
        let contents = then.contents.get(&now.table);
        let Some(then) = then.tables.iter().find(|then| then.table == now.table) else {
            continue;
        };
        if let Some(&contents) = contents {
            let earlier = match then.version < now.version {
                // If the log has lost that version, the changes since may be there all the same.
                true => versions
                    .scan_at(&scan, then.version)
                    .await
                    .and_then(|rows| scans(&rows))
                    .unwrap_or_default()
                    .pop(),
                false => Some(scan.clone()).filter(|_| then.version == now.version),
            };
            if earlier.is_some_and(|earlier| versions.contents_of(&earlier) != Some(contents)) {
                return Err(Error::new(
                    "the history of a table of the source was rewritten",
                ));
            }
        }
        if then.version != now.version {
            let [added, removed] = versions.changes(&scan, then.version).await?;
            are_added &= removed.is_empty();
            changes.insert(now.table, [added, removed].concat());
        }
    }
    changes.retain(|_, parts| !parts.is_empty());
    let of_scan = |scan: &TableScan| {
        changes
            .get(&versions.version_of(scan)?.table)
            .map(Vec::as_slice)
    };
    Ok(Changed {
        rows: effect(&plan.rows, &of_scan)?,
        are_added,
    })
}

type Parts<'a> = dyn Fn(&TableScan) -> Option<&'a [LogicalPlan]> + Sync + 'a;

/// The rows of `plan` that come from the changed rows of its scans. That is the whole effect of
/// those only where each result row comes from one of them, whatever the others are.
fn effect(plan: &LogicalPlan, of_scan: &Parts) -> Result<Option<LogicalPlan>> {
    let count = |plan: &LogicalPlan| {
        Ok::<_, Error>(
            scans(plan)?
                .iter()
                .filter(|scan| of_scan(scan).is_some())
                .count(),
        )
    };
    let (all, below) = (
        count(plan)?,
        plan.inputs()
            .into_iter()
            .map(count)
            .collect::<Result<Vec<_>>>()?,
    );
    let is_row_by_row = match (plan, &below[..]) {
        _ if all == 0 => return Ok(None),
        (LogicalPlan::TableScan(scan), _) => {
            return of_scan(scan)
                .map(|parts| in_place_of(scan, parts))
                .transpose();
        }
        // The rest are in subqueries.
        _ if below.iter().sum::<usize>() != all => false,
        (LogicalPlan::Join(join), [_, 0]) => {
            matches!(
                join.join_type,
                JoinType::Inner | JoinType::Left | JoinType::LeftSemi | JoinType::LeftAnti
            )
        }
        (LogicalPlan::Join(join), [0, _]) => {
            matches!(join.join_type, JoinType::Inner | JoinType::Right)
        }
        (
            LogicalPlan::Projection(_) | LogicalPlan::Filter(_) | LogicalPlan::SubqueryAlias(_),
            _,
        ) => true,
        (LogicalPlan::Union(_) | LogicalPlan::Unnest(_), _) => true,
        _ => false,
    };
    if !is_row_by_row {
        return Err(Error::new(
            "the source's query combines the rows of a table that changed",
        ));
    }
    let is_union = matches!(plan, LogicalPlan::Union(_));
    let changed = plan.clone().map_children(|input| {
        let nothing = LogicalPlan::EmptyRelation(EmptyRelation {
            produce_one_row: false,
            schema: input.schema().clone(),
        });
        Ok(Transformed::yes(
            effect(&input, of_scan)?.unwrap_or(if is_union { nothing } else { input }),
        ))
    })?;
    Ok(Some(changed.data))
}

/// The rows of `parts`, in the columns that `scan` has. An older version of a table may lack some,
/// which are NULL.
pub fn in_place_of(scan: &TableScan, parts: &[LogicalPlan]) -> Result<LogicalPlan> {
    let mut all: Option<LogicalPlanBuilder> = None;
    for part in parts {
        let columns = scan.projected_schema.fields().iter().map(|field| {
            let own = part
                .schema()
                .iter()
                .find(|(_, own)| same_name(own.name(), field.name()));
            cast(
                own.map_or(lit(ScalarValue::Null), Expr::from),
                field.data_type().clone(),
            )
            .alias(field.name())
        });
        let part = LogicalPlanBuilder::from(part.clone()).project(columns.collect::<Vec<_>>())?;
        all = Some(if let Some(all) = all {
            all.union(part.build()?)?
        } else {
            part
        });
    }
    Ok(all
        .unwrap_or(LogicalPlanBuilder::empty(false))
        .alias(scan.table_name.clone())?
        .build()?)
}

/// The state of a source now. An error says why it has none.
pub fn source_state(host: &dyn Host, source: &Source, plan: &SourcePlan) -> Result<SourceState> {
    let versions = versions_of(host)?;
    let tables = scans(&plan.rows)?
        .iter()
        .map(|scan| versions.version_of(scan))
        .collect::<Option<Vec<_>>>();
    let mut tables = tables.ok_or_else(unversioned)?;
    if source
        .bindings
        .targets_of("function")
        .chain(source.bindings.targets_of("feature"))
        .next()
        .is_some()
        || any_node(&plan.rows, |plan| matches!(plan, LogicalPlan::Extension(_)))?
    {
        return Err(Error::new(
            "the source calls a table function, whose rows may change at any time",
        ));
    }
    tables.sort();
    tables.dedup();
    if tables.windows(2).any(|pair| pair[0].table == pair[1].table) {
        return Err(Error::new("the source reads two versions of one table"));
    }
    let contents = |scan: &TableScan| {
        Some((
            versions.version_of(scan)?.table,
            versions.contents_of(scan)?,
        ))
    };
    let contents = scans(&plan.rows)?.iter().filter_map(contents).collect();
    Ok(SourceState {
        views: versions.views_of(&source.bindings)?,
        tables,
        contents,
    })
}

/// What tells how the host's tables change, or an error if they keep no versions.
pub fn versions_of(host: &dyn Host) -> Result<&dyn Versions> {
    host.versions().ok_or_else(unversioned)
}

fn unversioned() -> Error {
    Error::new("the source reads rows that have no versions, such as files or another user's view")
}
