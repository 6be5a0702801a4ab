//! The rows of an offline table. Its features share their source, entity, time column, grid and
//! delay.

use std::ops::RangeInclusive;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, cast, lit};
use tarn_common::{Error, Result};
use tarn_windows::{Grid, Micros};

use crate::host::{Host, OfflineRows};
use crate::join::{WindowEnds, event_time, instant_type};
use crate::plan::{SourcePlan, VISIBLE_AT, at_window_ends, collected, column};
use crate::stored::{WINDOW_END, WindowedFeatures};

/// The most spans of window ends that a run computes separately. Each one scans the source.
const MAX_SPANS: usize = 4;

/// The boundaries at which the windows of all the features end.
fn grid(features: &WindowedFeatures) -> Result<Grid> {
    features[0]
        .1
        .window
        .to_window()
        .grid
        .ok_or_else(|| Error::new("a rolling window has no offline table"))
}

/// The whole table at `as_of`.
pub fn all(
    plan: &SourcePlan<'_>,
    features: &WindowedFeatures<'_>,
    as_of: Micros,
) -> Result<OfflineRows> {
    let grid = grid(features)?;
    let time_column = features[0].1.source.entity.len();
    let newest = grid.floor(as_of);
    let rows = Some(rows(plan, features, Micros::MIN..=newest)?);
    Ok(OfflineRows {
        rows,
        replacing: None,
        time_column,
        newest,
        period: grid.period,
    })
}

/// The windows that have ended after `since`, and those that hold a `changed` row.
pub async fn changed(
    host: &dyn Host,
    plan: &SourcePlan<'_>,
    features: &WindowedFeatures<'_>,
    since: Micros,
    as_of: Micros,
    changed: Option<LogicalPlan>,
) -> Result<OfflineRows> {
    let grid = grid(features)?;
    let source = &features[0].1.source;
    let newest = grid.floor(as_of);
    let longest = features
        .iter()
        .filter_map(|(_, windowed)| windowed.window.to_window().duration)
        .max();

    // Find the spans of window ends to compute: the new ones, and for each period that has a
    // changed row, those whose longest window reaches back to it.
    let mut spans = vec![grid.floor(since) + grid.period..=newest];
    if let Some(changed) = changed {
        let periods = LogicalPlanBuilder::from(changed)
            .project([floor(grid, event_time(plan.time(source)?.expr))])?;
        for batch in collected(host, &periods.distinct()?.build()?).await? {
            let firsts = batch
                .column(0)
                .as_primitive::<Int64Type>()
                .iter()
                .flatten()
                .map(|start| start + grid.period);
            spans.extend(
                firsts
                    .map(|first| first..=grid.floor(first - 1 + longest.unwrap_or(0)).min(newest)),
            );
        }
    }

    // Compute each span, and replace the stored rows in it.
    let mut all = None::<LogicalPlanBuilder>;
    let mut replacing = lit(false);
    for span in merged(spans, grid.period) {
        let instant = |time: &Micros| {
            lit(ScalarValue::TimestampMicrosecond(
                Some(*time),
                Some("UTC".into()),
            ))
        };
        replacing = replacing.or(column(WINDOW_END)
            .gt_eq(instant(span.start()))
            .and(column(WINDOW_END).lt_eq(instant(span.end()))));
        let span_rows = rows(plan, features, span)?;
        all = Some(if let Some(all) = all {
            all.union(span_rows)?
        } else {
            span_rows.into()
        });
    }
    let rows = all.map(LogicalPlanBuilder::build).transpose()?;
    Ok(OfflineRows {
        rows,
        replacing: Some(replacing),
        time_column: source.entity.len(),
        newest,
        period: grid.period,
    })
}

/// At most [`MAX_SPANS`] separate spans that cover `spans`. The widest gaps stay open.
fn merged(mut spans: Vec<RangeInclusive<Micros>>, period: Micros) -> Vec<RangeInclusive<Micros>> {
    let close = |spans: &mut Vec<RangeInclusive<Micros>>, gap: Micros| {
        spans.dedup_by(|later, span| {
            let joins = later.start() - span.end() <= gap;
            if joins {
                *span = *span.start()..=*span.end().max(later.end());
            }
            joins
        });
    };

    // Merge the spans that overlap, or that have no boundary between them.
    spans.retain(|span| !span.is_empty());
    spans.sort_by_key(|span| *span.start());
    close(&mut spans, period);

    // If too many are left, close all gaps but the widest.
    let mut gaps: Vec<Micros> = spans
        .windows(2)
        .map(|pair| pair[1].start() - pair[0].end())
        .collect();
    gaps.sort_unstable();
    if let Some(&gap) = gaps.iter().rev().nth(MAX_SPANS - 1) {
        close(&mut spans, gap);
    }
    spans
}

/// A row for each entity and boundary among `ends` at which some feature's window holds an event.
pub fn rows(
    plan: &SourcePlan<'_>,
    features: &WindowedFeatures<'_>,
    ends: RangeInclusive<Micros>,
) -> Result<LogicalPlan> {
    let Grid { period, offset } = grid(features)?;
    let delay = features[0].1.window.to_window().delay;
    let ends = WindowEnds {
        first: *ends.start(),
        last: *ends.end(),
        period,
        offset,
        delay,
        reaches: Vec::new(),
    };
    let rows = at_window_ends(plan, features, ends)?;

    let keys = features[0]
        .1
        .source
        .entity
        .iter()
        .map(|path| column(path.base()));
    let end = cast(
        cast(column(VISIBLE_AT), DataType::Int64) - lit(delay),
        instant_type(),
    );
    let values = features
        .iter()
        .map(|(feature, _)| column(feature.column()).alias(feature.name.base()));
    Ok(LogicalPlanBuilder::from(rows)
        .project(keys.chain([end.alias(WINDOW_END)]).chain(values))?
        .build()?)
}

/// [`Grid::floor`] as an expression. SQL's `%` keeps the sign of times before 1970.
fn floor(grid: Grid, t: Expr) -> Expr {
    let period = || lit(grid.period);
    t.clone() - ((t - lit(grid.offset)) % period() + period()) % period()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_merge_unless_a_boundary_lies_between_them() {
        let spans = vec![50..=60, 0..=20, 10..=10, 30..=30];
        assert_eq!(merged(spans, 10), vec![0..=30, 50..=60]);
    }

    #[test]
    fn too_many_spans_close_their_narrowest_gap() {
        let spans = vec![0..=0, 50..=50, 70..=70, 110..=110, 140..=140];
        assert_eq!(
            merged(spans, 10),
            vec![0..=0, 50..=70, 110..=110, 140..=140]
        );
    }
}
