//! The rows of an offline table.

use std::collections::BTreeMap;

use datafusion::arrow::datatypes::DataType;
use datafusion::functions_nested::expr_fn::gen_series;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, cast, lit, when};
use tarn_udtf::planner::analyzed;
use tarn_udtf::{Error, Result};
use tarn_windows::{Grid, Micros};

use super::run::Together;
use crate::define::SourcePlan;
use crate::host::Host;
use crate::join::event_time;
use crate::read::{Labels, column, instant_type, with_windows};

pub const WINDOW_END: &str = "window_end";
const END: &str = "#end";
const TIME: &str = "#time";

/// A row for each entity and boundary up to `as_of` at which some feature's window holds an event.
/// The features share their source, entity, time column, grid and delay.
pub async fn rows(host: &dyn Host, features: &Together<'_>, as_of: Micros) -> Result<LogicalPlan> {
    let (source, window) = (&features[0].1.source, features[0].1.window.to_window());
    let grid = window.grid.ok_or_else(|| Error::new("a rolling window has no offline table"))?;
    let plan = SourcePlan::of(host, source).await?;
    let keys = || source.entity.iter().map(|path| column(path.base()));

    // Under one filter, the longest window holds an event wherever any does.
    let mut longest = BTreeMap::new();
    for (_, windowed) in features {
        let (duration, _) = longest.entry(&windowed.source.filter).or_insert((0, &windowed.source));
        *duration = windowed.window.to_window().duration.unwrap_or(0).max(*duration);
    }
    let mut reaches: Option<LogicalPlanBuilder> = None;
    for (duration, filtered) in longest.into_values() {
        // An event at t is in the windows that end after t, up to t + duration.
        let (time, limit) = (event_time(plan.time(source)?.expr), grid.floor(as_of));
        let (first, last) = (floor(grid, time.clone()) + lit(grid.period), floor(grid, time + lit(duration)));
        let last = when(last.clone().lt(lit(limit)), last).otherwise(lit(limit))?;
        let own = plan.entities(source, plan.filter(filtered)?, limit, [first.alias("#first"), last.alias("#last")])?;
        reaches = Some(match reaches {
            Some(earlier) => earlier.union(own)?,
            None => own.into(),
        });
    }
    let ends = gen_series(column("#first"), column("#last"), lit(grid.period)).alias(END);
    let labels = reaches
        .unwrap_or(LogicalPlanBuilder::empty(false))
        .project(keys().chain([ends]))?
        .unnest_column(datafusion::common::Column::from_name(END))?;
    let as_time = |micros: Expr| cast(cast(micros, DataType::Int64), instant_type());
    let times = [as_time(column(END)).alias(WINDOW_END), as_time(column(END) + lit(window.delay)).alias(TIME)];
    let labels = analyzed(host.default_state(), labels.distinct()?.project(keys().chain(times))?.build()?)?;

    let rows = with_windows(host, Labels { rows: labels, time: Some(TIME), target: None }, features).await?;
    let values = features.iter().map(|(feature, _)| column(feature.column()).alias(feature.name.base()));
    Ok(LogicalPlanBuilder::from(rows).project(keys().chain([column(WINDOW_END)]).chain(values))?.build()?)
}

/// [`Grid::floor`] as an expression. SQL's `%` keeps the sign of times before 1970.
fn floor(grid: Grid, t: Expr) -> Expr {
    let period = || lit(grid.period);
    t.clone() - ((t - lit(grid.offset)) % period() + period()) % period()
}
