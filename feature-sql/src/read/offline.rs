//! Labels' windows from the offline tables, where those give what the source would.

use std::sync::Arc;

use datafusion::arrow::compute::max as greatest;
use datafusion::arrow::datatypes::{DataType, Field, TimeUnit};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::functions_aggregate::expr_fn::max;
use datafusion::logical_expr::{
    Distinct, Expr, LogicalPlan, LogicalPlanBuilder, Volatility, cast, lit, when,
};
use tarn_common::{Result, column_index, type_name};
use tarn_windows::{Grid, Window};

use crate::aggregates::Aggregate;
use crate::host::Host;
use crate::join::{Group, Measure, instants, join};
use crate::plan::{
    Labels, SourcePlan, changed_rows, collected, column, key_column, source_state, with_windows,
};
use crate::stored::{Materialization, OfflineTable, Together, WINDOW_END};

/// Like [`with_windows`].
pub async fn with_stored_windows(
    host: &dyn Host,
    labels: Labels<'_>,
    features: &Together<'_>,
) -> Result<LogicalPlan> {
    let Labels {
        rows: given,
        time,
        target,
    } = labels;
    // Planned in any case, so that a call is refused for the same reasons either way.
    let from_sources = with_windows(
        host,
        Labels {
            rows: given.clone(),
            time,
            target,
        },
        features,
    )
    .await?;
    let (mut rows, mut left, mut tried) = (given.clone(), features.to_vec(), Vec::new());
    for (feature, _) in features {
        for run in host.storing(feature)? {
            let Some(table) = run
                .offline
                .iter()
                .find(|table| table.features.contains(&feature.name))
            else {
                continue;
            };
            let held: Vec<_> = left
                .iter()
                .filter(|(feature, _)| table.features.contains(&feature.name))
                .copied()
                .collect();
            if held.is_empty() || tried.contains(&table.name) {
                continue;
            }
            tried.push(table.name.clone());
            // Whatever is wrong with the table, the source still has the answer.
            if let Ok(true) = answers(host, &run, table, &held, &given, time).await
                && let Ok(joined) = from_table(host, table, &held, rows.clone(), time).await
            {
                rows = joined;
                left.retain(|(feature, _)| !table.features.contains(&feature.name));
            }
        }
    }
    if left.len() == features.len() {
        Ok(from_sources)
    } else {
        with_windows(host, Labels { rows, time, target }, &left).await
    }
}

/// Whether the table is current, and has the window of the latest label.
async fn answers(
    host: &dyn Host,
    run: &Materialization,
    table: &OfflineTable,
    features: &Together<'_>,
    labels: &LogicalPlan,
    time: Option<&str>,
) -> Result<bool> {
    let (source, window) = (&features[0].1.source, features[0].1.window.to_window());
    let plan = SourcePlan::of(host, source).await?;
    let (Some(then), Some(grid), true) = (&table.source, window.grid, is_repeatable(labels)?)
    else {
        return Ok(false);
    };
    if changed_rows(host, &plan, then, &source_state(host, source, &plan)?)
        .await?
        .rows
        .is_some()
    {
        return Ok(false);
    }
    let time = labels.schema().field(column_index(
        labels.schema().as_arrow(),
        time.unwrap_or(source.time.base()),
    )?);
    let latest = LogicalPlanBuilder::from(labels.clone())
        .aggregate(Vec::<Expr>::new(), [max(column(time.name()))])?;
    let latest = collected(host, &latest.build()?)
        .await?
        .iter()
        .map(|batch| instants(batch.column(0), false))
        .collect::<Result<Vec<_>>>()?;
    Ok(latest
        .iter()
        .filter_map(greatest)
        .all(|latest| window.frame(latest).end <= grid.floor(run.as_of)))
}

/// Whether running the plan twice gives the same rows, and calls nobody's code.
fn is_repeatable(plan: &LogicalPlan) -> Result<bool> {
    let is_volatile = |expr: &Expr| {
        Ok(
            matches!(expr, Expr::ScalarFunction(call) if call.func.signature().volatility == Volatility::Volatile),
        )
    };
    let walked = plan.apply_with_subqueries(|plan| match plan {
        LogicalPlan::Extension(_)
        | LogicalPlan::Limit(_)
        | LogicalPlan::Window(_)
        | LogicalPlan::Distinct(Distinct::On(_)) => Ok(TreeNodeRecursion::Stop),
        _ => plan.apply_expressions(|expr| {
            Ok(if expr.exists(is_volatile)? {
                TreeNodeRecursion::Stop
            } else {
                TreeNodeRecursion::Continue
            })
        }),
    })?;
    Ok(walked != TreeNodeRecursion::Stop)
}

/// Whether a table keeps every value of the type. It has no nanoseconds.
fn is_kept(data_type: &DataType) -> bool {
    match data_type {
        DataType::List(item) => is_kept(item.data_type()),
        DataType::Timestamp(unit, _) => *unit != TimeUnit::Nanosecond,
        other => !other.is_nested(),
    }
}

/// Each stored row is an event, and a label's window is the one microsecond at its end.
async fn from_table(
    host: &dyn Host,
    table: &OfflineTable,
    features: &Together<'_>,
    labels: LogicalPlan,
    time: Option<&str>,
) -> Result<LogicalPlan> {
    let (source, window) = (&features[0].1.source, features[0].1.window.to_window());
    let (plan, stored, own) = (
        SourcePlan::of(host, source).await?,
        host.read_offline(table, false).await?,
        Arc::clone(labels.schema()),
    );
    let find = |name: &str| {
        Ok::<_, tarn_common::Error>(Expr::from(
            stored
                .schema()
                .qualified_field(column_index(stored.schema().as_arrow(), name)?),
        ))
    };
    let grid = window.grid.map(|grid| Grid {
        offset: grid.offset + 1,
        ..grid
    });
    let window = Window {
        duration: Some(1),
        grid,
        delay: window.delay - 1,
    };

    let label_time = column_index(own.as_arrow(), time.unwrap_or(source.time.base()))?;
    let (mut group, mut events) = (
        Group {
            label_time,
            ..Group::default()
        },
        vec![find(WINDOW_END)?],
    );
    for (path, key) in source.entity.iter().zip(plan.entity(source)?) {
        group
            .label_keys
            .push(key_column(own.as_arrow(), path.base(), &key.data_type)?);
        group.event_keys.push(events.len());
        events.push(cast(find(path.base())?, key.data_type).alias(path.base()));
    }
    let mut columns: Vec<Expr> = own.columns().into_iter().map(Expr::Column).collect();
    for (feature, windowed) in features {
        let (_, data_type) = plan.measure(windowed)?;
        if !is_kept(&data_type) {
            return Err(tarn_common::Error::new(format!(
                "a table does not keep a {}",
                type_name(&data_type)
            )));
        }
        let (value, nothing) = (
            column(feature.column()),
            windowed.aggregate.function.of_nothing(&data_type)?,
        );
        columns.push(match nothing.is_null() {
            true => value,
            false => when(value.clone().is_null(), lit(nothing))
                .otherwise(value)?
                .alias(feature.column()),
        });
        let (input, field) = (
            Some(group.carried.len()),
            Arc::new(Field::new(feature.column(), data_type.clone(), true)),
        );
        group.measures.push(Measure {
            aggregate: Aggregate::LATEST,
            window,
            input,
            filter: None,
            field,
        });
        group.carried.push(events.len());
        events.push(cast(find(feature.name.base())?, data_type).alias(feature.name.base()));
    }
    let events = LogicalPlanBuilder::from(stored).project(events)?.build()?;
    Ok(LogicalPlanBuilder::from(join(labels, events, vec![group])?)
        .project(columns)?
        .build()?)
}
