//! Finds what has changed in a source between two runs. It goes by table versions alone, since a
//! row's event time says nothing of when the row was written.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{
    EmptyRelation, Expr, JoinType, LogicalPlan, LogicalPlanBuilder, TableScan, cast, lit,
};
use tarn_common::{Error, Result, same_name};

use super::source::SourcePlan;
use crate::host::{Host, Versions};
use crate::stored::{SEMANTICS, Source, SourceState};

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

/// Whether `test` holds for any node of a plan or its subqueries.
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

/// The rows that were added to a source or removed from it.
pub struct ChangedRows {
    /// The rows, with the source's columns. `None` if nothing changed.
    pub rows: Option<LogicalPlan>,
    /// Whether rows were only added, and none removed.
    pub are_added: bool,
}

/// The rows in which two states of a source differ. `plan` reads the current state. An error says
/// why the rows cannot be known.
pub async fn changed_rows(
    host: &dyn Host,
    plan: &SourcePlan<'_>,
    previous: &SourceState,
    current: &SourceState,
) -> Result<ChangedRows> {
    let versions = versions_of(host)?;
    if previous.semantics != current.semantics {
        return Err(Error::new("another version of Tarn made the last run"));
    }
    if previous.views != current.views {
        return Err(Error::new("a view of the source was replaced"));
    }
    if !previous
        .tables
        .iter()
        .map(|table| &table.table)
        .eq(current.tables.iter().map(|table| &table.table))
    {
        return Err(Error::new("a table of the source was replaced"));
    }

    // Collect the changed rows of each table once, however often the plan scans it.
    let mut changes = BTreeMap::new();
    let mut are_added = true;
    for scan in scans(&plan.rows)? {
        let Some(new_table) = versions.version_of(&scan) else {
            continue;
        };
        if changes.contains_key(&new_table.table) {
            continue;
        }
        let Some(old_table) = previous
            .tables
            .iter()
            .find(|old| old.table == new_table.table)
        else {
            continue;
        };

        // Check that the old version number still stands for the rows that were read.
        if let Some(&contents) = previous.contents.get(&new_table.table) {
            let earlier = match old_table.version.cmp(&new_table.version) {
                // If the log has lost that version, the changes since may be there all the same.
                Ordering::Less => versions
                    .scan_at(&scan, old_table.version)
                    .await
                    .and_then(|rows| scans(&rows))
                    .unwrap_or_default()
                    .pop(),
                Ordering::Equal => Some(scan.clone()),
                Ordering::Greater => None,
            };
            if earlier.is_some_and(|earlier| versions.contents_of(&earlier) != Some(contents)) {
                return Err(Error::new(
                    "the history of a table of the source was rewritten",
                ));
            }
        }

        if old_table.version != new_table.version {
            let [added, removed] = versions.changes(&scan, old_table.version).await?;
            are_added &= removed.is_empty();
            changes.insert(new_table.table, [added, removed].concat());
        }
    }

    // Run the source's query over those rows alone.
    changes.retain(|_, parts| !parts.is_empty());
    let of_scan = |scan: &TableScan| {
        changes
            .get(&versions.version_of(scan)?.table)
            .map(Vec::as_slice)
    };
    Ok(ChangedRows {
        rows: effect(&plan.rows, &of_scan)?,
        are_added,
    })
}

/// Gives the plans of the changed rows of a scan's table, or `None` if it has not changed.
type ChangesOfScan<'a> = dyn Fn(&TableScan) -> Option<&'a [LogicalPlan]> + Sync + 'a;

/// The rows of `plan` that come from the changed rows of its scans, or `None` if no scan changed.
///
/// These are the whole effect of the change only if each result row comes from one changed row,
/// whatever the other rows are. Any other plan, such as an aggregation, is an error.
fn effect(plan: &LogicalPlan, of_scan: &ChangesOfScan) -> Result<Option<LogicalPlan>> {
    let count_changed = |plan: &LogicalPlan| {
        Ok::<_, Error>(
            scans(plan)?
                .iter()
                .filter(|scan| of_scan(scan).is_some())
                .count(),
        )
    };
    let changed_scans = count_changed(plan)?;
    let changed_by_input = plan
        .inputs()
        .into_iter()
        .map(count_changed)
        .collect::<Result<Vec<_>>>()?;
    let is_row_by_row = match (plan, &changed_by_input[..]) {
        _ if changed_scans == 0 => return Ok(None),
        (LogicalPlan::TableScan(scan), _) => {
            return of_scan(scan)
                .map(|parts| in_place_of(scan, parts))
                .transpose();
        }

        // A changed scan that is under no input is in a subquery.
        _ if changed_by_input.iter().sum::<usize>() != changed_scans => false,
        // A join qualifies if only one side changed, and that side's rows cannot decide whether an
        // unmatched row of the other side appears.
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

    // An unchanged input of a union adds no changed rows. That of a join is needed whole.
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

/// The union of `parts`, with the columns and the table name of `scan`, so that it can replace the
/// scan. A column that an older version of the table lacks is NULL.
pub fn in_place_of(scan: &TableScan, parts: &[LogicalPlan]) -> Result<LogicalPlan> {
    let mut all: Option<LogicalPlanBuilder> = None;
    for part in parts {
        let columns = scan.projected_schema.fields().iter().map(|field| {
            let found = part
                .schema()
                .iter()
                .find(|(_, candidate)| same_name(candidate.name(), field.name()));
            cast(
                found.map_or(lit(ScalarValue::Null), Expr::from),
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

/// The current versions of a source's tables and views. An error says why the source has none.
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
        semantics: SEMANTICS,
    })
}

/// The host's table versions, or an error if it keeps none.
pub fn versions_of(host: &dyn Host) -> Result<&dyn Versions> {
    host.versions().ok_or_else(unversioned)
}

fn unversioned() -> Error {
    Error::new("the source reads rows that have no versions, such as files or another user's view")
}
