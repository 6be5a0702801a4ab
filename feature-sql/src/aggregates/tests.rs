//! Holds every aggregate of the list to one answer on all its paths. A new one is tested by being
//! listed.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Int64Array, UInt32Array};
use datafusion::arrow::compute::{cast, take};
use datafusion::arrow::datatypes::{DataType, Field, Float64Type, TimeUnit};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use tarn_windows::{Micros, Timeline, Window};

use super::aggregate::Aggregate;
use super::fold::Events;
use super::function::AggregateParameter;
use super::functions::FUNCTIONS;
use super::windows::{AggregateInput, Windows};

/// Each function, with each of a few values for its parameter.
fn aggregates() -> Vec<Aggregate> {
    let mut all = Vec::new();
    for &function in FUNCTIONS {
        let parameters = match function.parameter() {
            None => vec![None],
            Some(AggregateParameter::Nulls { .. }) => [true, false]
                .map(|ignore_nulls| Some(AggregateParameter::Nulls { ignore_nulls }))
                .into(),
            Some(AggregateParameter::Count(_)) => [1, 3]
                .map(|count| Some(AggregateParameter::Count(count)))
                .into(),
            Some(AggregateParameter::Fraction(_)) => [0.0, 0.3, 1.0]
                .map(|fraction| Some(AggregateParameter::Fraction(fraction)))
                .into(),
        };
        all.extend(parameters.into_iter().map(|parameter| Aggregate {
            function,
            parameter,
        }));
    }
    all
}

const TYPES: [DataType; 7] = [
    DataType::Int64,
    DataType::UInt8,
    DataType::Float32,
    DataType::Float64,
    DataType::Decimal128(10, 2),
    DataType::Utf8View,
    DataType::Timestamp(TimeUnit::Microsecond, None),
];

/// Floats may differ by their rounding, since the paths merge in different orders.
#[track_caller]
fn assert_same(actual: &ArrayRef, expected: &ArrayRef, what: &str) {
    assert_eq!(actual.data_type(), expected.data_type(), "{what}");
    let Some(floats) = actual.as_primitive_opt::<Float64Type>() else {
        return assert_eq!(actual, expected, "{what}");
    };
    assert_eq!(actual.len(), expected.len(), "{what}");
    for pair in floats.iter().zip(expected.as_primitive::<Float64Type>()) {
        match pair {
            (Some(a), Some(b)) => assert!(
                a == b || (a - b).abs() <= 1e-9 * b.abs().max(1.0),
                "{what}: {a} and {b}"
            ),
            (a, b) => assert_eq!(a, b, "{what}"),
        }
    }
}

/// `values` are those of one key's events, which happen at `times`.
fn check(aggregate: Aggregate, values: &ArrayRef, times: &[Micros], window: Window) {
    let Ok(result) = aggregate.function.result_type(values.data_type()) else {
        return;
    };
    let what = format!("{aggregate:?} of {}", values.data_type());
    let field = Arc::new(Field::new("", result.clone(), true));
    let evaluator = aggregate.evaluator(values.data_type(), &field).unwrap();

    // As a batch. The first label comes before all events.
    let label_times: Vec<Micros> = (0..70).step_by(7).collect();
    let (labels, _) = Timeline::new(&vec![0; label_times.len()], &label_times, 1);
    let (events, order) = Timeline::new(&vec![0; times.len()], times, 1);
    let input =
        AggregateInput::new(Some(values), None, aggregate.keeps_nulls(), &order.into()).unwrap();
    let spans = events.spans(&labels, &[window]).remove(0);
    let spans = input
        .subset
        .as_ref()
        .map_or(spans.clone(), |subset| subset.narrow(&spans));
    let windows = Windows::new(&input, &spans);
    let batch = evaluator.evaluate(&windows).unwrap();
    assert_eq!(batch.data_type(), &result, "{what}");
    assert_same(
        &batch,
        &evaluator.evaluate_by_merging(&windows).unwrap(),
        &format!("{what}, by merging"),
    );
    let nothing = aggregate
        .function
        .empty_window_value(&result)
        .unwrap()
        .to_array()
        .unwrap();
    assert_same(
        &batch.slice(0, 1),
        &nothing,
        &format!("{what}, of no events"),
    );

    // As a stream, whose events come unsorted. Those of one time keep their order, as in the batch.
    let rows: Vec<u32> = (0..times.len() as u32)
        .filter(|&row| aggregate.keeps_nulls() || values.is_valid(row as usize))
        .collect();
    let write_order = |index: usize, bytes: &mut Vec<u8>| {
        bytes.extend(times[rows[index] as usize].to_be_bytes());
        bytes.extend(rows[index].to_be_bytes());
    };
    let counted = take(values, &UInt32Array::from(rows.clone()), None).unwrap();
    let mut state = evaluator.stream(window);
    let mut keys_and_times = rows.iter().map(|&row| (&b"key"[..], times[row as usize]));
    state
        .add(
            &Events {
                values: &counted,
                write_order: &write_order,
            },
            &mut keys_and_times,
            0,
        )
        .unwrap();
    for (label, &now) in label_times.iter().enumerate() {
        (0..super::feature_state::SHARDS).for_each(|shard| state.sweep(shard, now));
        let streamed = state.read(&[b"key".to_vec()], now).unwrap();
        assert_same(
            &streamed,
            &batch.slice(label, 1),
            &format!("{what}, streamed at {now}"),
        );
    }
}

proptest! {
    #![proptest_config(Config {
        cases: 24,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn batch_and_streaming_agree(
        events in prop::collection::vec((0..60_i64, prop::option::weighted(0.8, 0..12_i64)), 0..90),
        duration in prop::option::of(1..40_i64),
    ) {
        let (times, values): (Vec<_>, Vec<_>) = events.into_iter().unzip();
        let values = Int64Array::from(values);
        for data_type in &TYPES {
            let values = cast(&values, data_type).unwrap();
            for aggregate in aggregates() {
                check(aggregate, &values, &times, Window { duration, grid: None, delay: 0 });
            }
        }
    }
}

#[test]
fn every_aggregate_takes_a_tested_type_and_has_a_name_of_its_own() {
    for function in FUNCTIONS {
        assert!(
            TYPES
                .iter()
                .any(|input| function.result_type(input).is_ok()),
            "{}",
            function.name()
        );
        assert_eq!(
            Aggregate::names()
                .iter()
                .filter(|&&name| name == function.name())
                .count(),
            1
        );
    }
}

#[test]
fn stored_aggregates_read_back() {
    for aggregate in aggregates() {
        let json = serde_json::to_string(&aggregate).unwrap();
        assert_eq!(serde_json::from_str::<Aggregate>(&json).unwrap(), aggregate);
    }
}

#[test]
fn the_stored_form_is_that_of_format_1() {
    let released = [
        (r#""stddev_samp""#, "stddev_samp(x)"),
        (
            r#"{"first":{"ignore_nulls":true}}"#,
            "first(x) IGNORE NULLS",
        ),
        (r#"{"last_distinct":3}"#, "last_distinct(x, 3)"),
        (r#"{"approx_percentile":1.0}"#, "approx_percentile(x, 1)"),
    ];
    for (json, sql) in released {
        let aggregate: Aggregate = serde_json::from_str(json).unwrap();
        assert_eq!(aggregate.applied_to("x"), sql);
        assert_eq!(serde_json::to_string(&aggregate).unwrap(), json);
    }
    assert!(serde_json::from_str::<Aggregate>(r#""last_n""#).is_err());
}
