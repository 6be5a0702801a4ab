//! Reads the labels' windowed features from offline tables, where those give the same values as the
//! source would.

use std::sync::Arc;

use datafusion::arrow::compute::max as greatest;
use datafusion::arrow::datatypes::{DataType, Field, TimeUnit};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::functions_aggregate::expr_fn::max;
use datafusion::logical_expr::{
    Distinct, Expr, LogicalPlan, LogicalPlanBuilder, Volatility, cast, lit, when,
};
use tarn_common::logging::loggable;
use tarn_common::{Error, Result, column_index, type_name};
use tarn_windows::{Grid, Window};

use crate::aggregates::Aggregate;
use crate::host::Host;
use crate::join::{Measure, MeasureGroup, instants, join};
use crate::plan::{
    Labels, SourcePlan, changed_rows, collected, column, key_column, source_state, with_windows,
};
use crate::stored::{Materialization, OfflineTable, WINDOW_END, WindowedFeatures};

/// Like [`with_windows`], but takes a feature from an offline table where that is up to date.
pub async fn with_stored_windows(
    host: &dyn Host,
    labels: Labels<'_>,
    features: &WindowedFeatures<'_>,
) -> Result<LogicalPlan> {
    let Labels {
        rows: label_rows,
        time,
        target,
    } = labels;

    // Plan the join with the sources in any case, so that a call is refused for the same reasons
    // with or without offline tables.
    let from_sources = with_windows(
        host,
        Labels {
            rows: label_rows.clone(),
            time,
            target,
        },
        features,
    )
    .await?;

    // Try each offline table once, for all the remaining features that it holds.
    let mut rows = label_rows.clone();
    let mut remaining = features.to_vec();
    let mut tried = Vec::new();
    for (feature, _) in features {
        for run in host.materializations_of(feature)? {
            let Some(table) = run
                .offline
                .iter()
                .find(|table| table.features.contains(&feature.name))
            else {
                continue;
            };
            let held: Vec<_> = remaining
                .iter()
                .filter(|(feature, _)| table.features.contains(&feature.name))
                .copied()
                .collect();
            if held.is_empty() || tried.contains(&table.name) {
                continue;
            }
            tried.push(table.name.clone());

            // Whatever is wrong with the table, the source still has the answer.
            let log = |error: &Error| {
                let error = loggable(error);
                tracing::debug!(table = %table.name, error, "not using an offline table");
            };
            if let Ok(true) = can_answer(host, &run, table, &held, &label_rows, time)
                .await
                .inspect_err(log)
                && let Ok(joined) = from_table(host, table, &held, rows.clone(), time)
                    .await
                    .inspect_err(log)
            {
                rows = joined;
                remaining.retain(|(feature, _)| !table.features.contains(&feature.name));
            }
        }
    }

    // Compute the features that no table supplied from their sources.
    if remaining.len() == features.len() {
        Ok(from_sources)
    } else {
        with_windows(host, Labels { rows, time, target }, &remaining).await
    }
}

/// Whether the table is current, and has the window of the latest label.
async fn can_answer(
    host: &dyn Host,
    run: &Materialization,
    table: &OfflineTable,
    features: &WindowedFeatures<'_>,
    labels: &LogicalPlan,
    time: Option<&str>,
) -> Result<bool> {
    let source = &features[0].1.source;
    let window = features[0].1.window.to_window();
    let plan = SourcePlan::of(host, source).await?;
    if !is_repeatable(labels)? {
        return Ok(false);
    }
    let (Some(stored_state), Some(grid)) = (&table.source, window.grid) else {
        return Ok(false);
    };

    // The table is stale if the source has changed since the run.
    if changed_rows(
        host,
        &plan,
        stored_state,
        &source_state(host, source, &plan)?,
    )
    .await?
    .rows
    .is_some()
    {
        return Ok(false);
    }

    // Run the labels' query to find the latest label, whose window must have been stored.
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

/// Whether running the plan twice gives the same rows, and runs no table function.
fn is_repeatable(plan: &LogicalPlan) -> Result<bool> {
    let is_volatile = |expr: &Expr| match expr {
        Expr::ScalarFunction(call) => Ok(call.func.signature().volatility == Volatility::Volatile),
        _ => Ok(false),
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

/// Whether an offline table stores every value of the type exactly. It has no nanoseconds.
fn is_kept(data_type: &DataType) -> bool {
    match data_type {
        DataType::List(item) => is_kept(item.data_type()),
        DataType::Timestamp(unit, _) => *unit != TimeUnit::Nanosecond,
        other => !other.is_nested(),
    }
}

/// Joins the labels with the features that an offline table stores.
///
/// It reuses the point-in-time join: each stored row is an event at its `window_end`, and a feature
/// is the latest value in a window that holds only that microsecond.
async fn from_table(
    host: &dyn Host,
    table: &OfflineTable,
    features: &WindowedFeatures<'_>,
    labels: LogicalPlan,
    time: Option<&str>,
) -> Result<LogicalPlan> {
    let source = &features[0].1.source;
    let window = features[0].1.window.to_window();
    let plan = SourcePlan::of(host, source).await?;
    let stored = host.read_offline(table, false).await?;
    let label_schema = Arc::clone(labels.schema());
    let find = |name: &str| {
        Ok::<_, Error>(Expr::from(
            stored
                .schema()
                .qualified_field(column_index(stored.schema().as_arrow(), name)?),
        ))
    };

    // A frame excludes its end, so shift the window by one microsecond to hold the boundary itself.
    let grid = window.grid.map(|grid| Grid {
        offset: grid.offset + 1,
        ..grid
    });
    let window = Window {
        duration: Some(1),
        grid,
        delay: window.delay - 1,
    };

    // The events' columns are `window_end`, the entity columns, and then the features.
    let label_time = column_index(label_schema.as_arrow(), time.unwrap_or(source.time.base()))?;
    let mut group = MeasureGroup {
        label_time,
        ..MeasureGroup::default()
    };
    let mut events = vec![find(WINDOW_END)?];
    for (path, key) in source.entity.iter().zip(plan.entity(source)?) {
        group.label_keys.push(key_column(
            label_schema.as_arrow(),
            path.base(),
            &key.data_type,
        )?);
        group.event_keys.push(events.len());
        events.push(cast(find(path.base())?, key.data_type).alias(path.base()));
    }
    let mut columns: Vec<Expr> = label_schema
        .columns()
        .into_iter()
        .map(Expr::Column)
        .collect();
    for (feature, windowed) in features {
        let (_, data_type) = plan.measure(windowed)?;
        if !is_kept(&data_type) {
            return Err(Error::new(format!(
                "a table does not keep a {}",
                type_name(&data_type)
            )));
        }
        let value = column(feature.column());
        let nothing = windowed.aggregate.function.empty_window_value(&data_type)?;

        // An empty window has no stored row, so the join gives NULL even for a count.
        columns.push(if nothing.is_null() {
            value
        } else {
            when(value.clone().is_null(), lit(nothing))
                .otherwise(value)?
                .alias(feature.column())
        });
        let input = Some(group.carried.len());
        let field = Arc::new(Field::new(feature.column(), data_type.clone(), true));
        group.measures.push(Measure {
            aggregate: Aggregate::LATEST,
            window,
            input,
            filter: None,
            error: None,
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
