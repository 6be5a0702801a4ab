//! The distance of a `RANGE` frame, which DataFusion converts to the type of the sort key.
//!
//! A distance that is finer than the key becomes zero, so the frame takes in the current row:
//!
//! ```text
//! SELECT count(*) OVER (ORDER BY d RANGE BETWEEN UNBOUNDED PRECEDING AND INTERVAL '1' SECOND PRECEDING)
//! FROM (VALUES (DATE '2024-01-01')) AS t(d)
//! DataFusion: 1
//! Tarn: 0
//! ```
//!
//! And a number counts months, where `d - 7` counts days:
//!
//! ```text
//! SELECT count(*) OVER (ORDER BY d RANGE 7 PRECEDING)
//! FROM (VALUES (DATE '2024-01-01'), (DATE '2024-06-01')) AS t(d)
//! DataFusion: 1; 2
//! Tarn: 1; 1
//! ```
//!
//! An edge that overflows the type reaches past the NULLs:
//!
//! ```text
//! SELECT count(*) OVER (ORDER BY k RANGE BETWEEN CURRENT ROW AND 100 FOLLOWING)
//! FROM (VALUES (CAST(30 AS TINYINT)), (NULL)) AS t(k) ORDER BY k
//! DataFusion: 2; 1
//! Tarn: 1; 1
//! ```

use std::sync::Arc;

use datafusion::arrow::compute::kernels::cast_utils::parse_interval_month_day_nano;
use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{
    Expr, ExprSchemable, LogicalPlan, WindowFrameBound, WindowFrameUnits, cast, lit,
};
use tarn_common::Error;
use tarn_common::convert::decoded;

use crate::helper::Helper;
use crate::rewrite::map_columns;

/// A longer distance would overflow a `BIGINT` from ordinary keys, such as nanoseconds since 1970.
const MAX_BIGINT_DISTANCE: f64 = 4e18;

/// Gives a window's sort key a type that can hold the distances of its frames. It runs before
/// coercion, while the distances are still text.
pub fn fit_keys_to_frames(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Window(window) = &plan else {
        return Ok(Transformed::no(plan));
    };
    let schema = Arc::clone(window.input.schema());

    // Find the key that needs a finer type. Of several types, the greatest is the finest.
    let mut finer: Option<(Expr, DataType)> = None;
    let plan = map_columns(plan, &mut |expr| {
        expr.transform_down(|mut part| {
            if let Expr::WindowFunction(call) = &mut part
                && call.params.window_frame.units == WindowFrameUnits::Range
                && let Some(key) = call.params.order_by.first()
            {
                let frame = &mut call.params.window_frame;
                for bound in [&mut frame.start_bound, &mut frame.end_bound] {
                    if let WindowFrameBound::Preceding(ScalarValue::Utf8(Some(distance)))
                    | WindowFrameBound::Following(ScalarValue::Utf8(Some(distance))) = bound
                        && let Some(to) =
                            finer_type(decoded(&key.expr.get_type(&schema)?), distance)?
                        && finer.as_ref().is_none_or(|(_, chosen)| to > *chosen)
                    {
                        finer = Some((key.expr.clone(), to));
                    }
                }
            }
            Ok(Transformed::yes(part))
        })
    })?;
    let Some((coarse, to)) = finer else {
        return Ok(plan);
    };

    replace_key(plan.data, &coarse, &cast(coarse.clone(), to))
}

/// Makes a window fail if an edge of a frame overflows its `BIGINT` key, and there may be NULL keys. A
/// wider type would slow the sort of every such window.
pub fn check_frame_edges(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Window(window) = &plan else {
        return Ok(Transformed::no(plan));
    };
    let mut checked_key = None;
    let mut distances = Vec::new();
    for expr in &window.window_expr {
        if let Expr::WindowFunction(call) = expr.clone().unalias()
            && let (frame, [key]) = (&call.params.window_frame, &call.params.order_by[..])
            && frame.units == WindowFrameUnits::Range
            && let (_, field) = key.expr.to_field(window.input.schema())?
            && *field.data_type() == DataType::Int64
            && field.is_nullable()
        {
            for bound in [&frame.start_bound, &frame.end_bound] {
                if let WindowFrameBound::Preceding(ScalarValue::Utf8(Some(distance)))
                | WindowFrameBound::Following(ScalarValue::Utf8(Some(distance))) = bound
                    && let Ok(distance @ 0..) = distance.parse::<i64>()
                {
                    let is_less = matches!(bound, WindowFrameBound::Preceding(_)) == key.asc;
                    distances.push(lit(if is_less { -distance } else { distance }));
                    checked_key = Some(key.expr.clone());
                }
            }
        }
    }
    let Some(key) = checked_key else {
        return Ok(Transformed::no(plan));
    };
    distances.insert(0, key.clone());
    replace_key(plan, &key, &Helper::FrameKey.call(distances))
}

/// Replaces a key in all the calls of a window, since they share their sort.
fn replace_key(window: LogicalPlan, old: &Expr, new: &Expr) -> Result<Transformed<LogicalPlan>> {
    map_columns(window, &mut |expr| {
        expr.transform_down(|mut part| {
            if let Expr::WindowFunction(call) = &mut part {
                let order = call.params.order_by.iter_mut().map(|key| &mut key.expr);
                let keys = call.params.partition_by.iter_mut().chain(order);
                for key in keys.filter(|key| *key == old) {
                    *key = new.clone();
                }
            }
            Ok(Transformed::yes(part))
        })
    })
}

/// The type that a key needs to measure `distance`, if its own is too coarse or narrow. A number of days also
/// gets its unit.
fn finer_type(key: &DataType, distance: &mut String) -> Result<Option<DataType>> {
    let is_number = distance.parse::<f64>().is_ok();
    let fraction = distance
        .split_once('.')
        .map_or("", |(_, fraction)| fraction);
    let places = i8::try_from(fraction.trim_end_matches('0').len()).unwrap_or(i8::MAX);
    let is_finer_than = |distance: &str, nanoseconds: i64| {
        parse_interval_month_day_nano(distance)
            .is_ok_and(|span| span.nanoseconds % nanoseconds != 0)
    };
    let microseconds = |zone| DataType::Timestamp(TimeUnit::Microsecond, zone);

    Ok(match key {
        DataType::Date32 | DataType::Date64 => {
            if is_number {
                distance.push_str(" days");
            }
            is_finer_than(distance, 86_400_000_000_000).then(|| microseconds(None))
        }
        DataType::Timestamp(..) if is_number => {
            let error = Error::new("a RANGE frame over timestamps needs a unit");
            let help = format!("write INTERVAL {distance} DAYS, or another unit");
            return Err(error.with_help([help]).into());
        }
        DataType::Timestamp(TimeUnit::Second | TimeUnit::Millisecond, zone) => {
            is_finer_than(distance, 1_000_000_000).then(|| microseconds(zone.clone()))
        }
        DataType::Decimal128(precision, scale) if is_number => (*precision < 38 || places > *scale)
            .then(|| DataType::Decimal128(38, places.max(*scale))),
        _ if key.is_integer() && is_number => {
            let is_huge = distance
                .parse()
                .is_ok_and(|length: f64| length > MAX_BIGINT_DISTANCE);
            if places > 0 || is_huge || *key == DataType::UInt64 {
                Some(DataType::Decimal128(38, places))
            } else {
                (*key != DataType::Int64).then_some(DataType::Int64)
            }
        }
        _ => None,
    })
}
