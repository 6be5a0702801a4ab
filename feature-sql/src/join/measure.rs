//! Each aggregate over Arrow arrays, by way of the window kernel.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use datafusion::arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use tarn_common::{Error, Result};
use tarn_windows::{Span, Timeline, Window};

use super::Measure;
use crate::aggregates::{AggregateInput, Windows};

/// A column for each measure, with a value for each position of `labels`. `order` has the row of
/// `carried` at each position of `events`.
///
/// Measures are taken by input and then by window, so that each of those is prepared once.
pub fn measure_all(
    measures: &[Measure],
    carried: &[ArrayRef],
    order: &UInt32Array,
    events: &Timeline,
    labels: &Timeline,
) -> Result<Vec<ArrayRef>> {
    let mut by_input: BTreeMap<_, BTreeMap<Window, Vec<usize>>> = BTreeMap::new();
    for (index, measure) in measures.iter().enumerate() {
        by_input
            .entry((
                measure.input,
                measure.filter,
                measure.aggregate.keeps_nulls(),
            ))
            .or_default()
            .entry(measure.window)
            .or_default()
            .push(index);
    }
    let windows = Vec::from_iter(BTreeSet::from_iter(
        measures.iter().map(|measure| measure.window),
    ));

    // Find the span of events that each label sees, once for each distinct window.
    let all_spans: HashMap<_, _> = windows.iter().zip(events.spans(labels, &windows)).collect();
    for measure in measures {
        if let Some(errors) = measure.error {
            check_errors(&carried[errors], order, &all_spans[&measure.window])
                .map_err(|error| measure.blame(error))?;
        }
    }
    let mut columns = BTreeMap::new();
    for ((input, passes, keeps_nulls), windows) in by_input {
        let input = AggregateInput::new(
            input.map(|column| &carried[column]),
            passes.map(|column| &carried[column]),
            keeps_nulls,
            order,
        )?;
        for (window, indices) in windows {
            let spans = &all_spans[&window];
            let narrowed = input.subset.as_ref().map(|subset| subset.narrow(spans));
            let windows = Windows::new(&input, narrowed.as_deref().unwrap_or(spans));
            for index in indices {
                let measure = &measures[index];
                let evaluator = measure
                    .aggregate
                    .evaluator(input.values.data_type(), &measure.field)?;
                columns.insert(
                    index,
                    evaluator
                        .evaluate(&windows)
                        .map_err(|error| measure.blame(error))?,
                );
            }
        }
    }
    Ok(columns.into_values().collect())
}

/// Fails with the first of the events' `errors` that is in one of the spans.
fn check_errors(errors: &ArrayRef, order: &UInt32Array, spans: &[Span]) -> Result<()> {
    if errors.null_count() == errors.len() {
        return Ok(());
    }
    let failed = AggregateInput::new(Some(errors), None, false, order)?;
    let narrowed = failed.subset.as_ref().map(|subset| subset.narrow(spans));
    let spans = narrowed.as_deref().unwrap_or(spans);
    match spans.iter().find(|span| !span.is_empty()) {
        Some(span) => {
            let messages = failed.values.as_string::<i32>();
            Err(Error::new(messages.value(span.start as usize)))
        }
        None => Ok(()),
    }
}
