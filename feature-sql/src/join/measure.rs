//! Each aggregate over Arrow arrays, by way of the window kernel.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use datafusion::arrow::array::{Array, ArrayRef, UInt32Array};
use tarn_common::Result;
use tarn_windows::{Timeline, Window};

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
