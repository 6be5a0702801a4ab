//! `training_set`: each label row with its features as of its own time.

use std::collections::HashMap;

use datafusion::logical_expr::LogicalPlan;
use tarn_common::{Result, column_index};
use tarn_udtf::Arguments;

use super::offline::with_stored_windows;
use crate::host::Host;
use crate::plan::{Labels, Needs, value_type};
use crate::stored::Feature;

/// Plans a call of `training_set`.
pub async fn plan(host: &dyn Host, arguments: &Arguments, needs: &Needs) -> Result<LogicalPlan> {
    let labels = arguments.table()?;
    let column = |argument: &str, name: &str| {
        labels
            .column(name)
            .map_err(|error| arguments.invalid(argument, error))
    };
    let named = |argument: &str| {
        arguments
            .optional_text(argument)?
            .map(|name| column(argument, name).map(|_| name))
            .transpose()
    };
    let target = named("label")?;
    let time = named("timeseries_column")?;
    let excluded = arguments
        .texts("exclude_columns")?
        .iter()
        .map(|name| column("exclude_columns", name))
        .collect::<Result<Vec<_>>>()?;
    let kept: Vec<usize> = (0..labels.schema().fields().len())
        .filter(|index| !excluded.contains(index))
        .collect();

    let rows = with_stored_windows(
        host,
        Labels {
            rows: labels.rows()?,
            time,
            target,
        },
        &needs.windowed(),
    )
    .await?;
    needs.finish(host.default_state(), rows, labels.schema(), &kept, None)
}

/// Like `training_set`, where a column of `labels` that is named like a feature replaces it. The
/// last columns are the features. `time` names the one column to use as the time.
pub async fn scoring_set(
    host: &dyn Host,
    labels: LogicalPlan,
    features: Vec<Feature>,
    time: Option<&str>,
) -> Result<LogicalPlan> {
    let needs = Needs::of(host, features)?;
    let input = labels.schema().inner().clone();
    let mut given = HashMap::new();
    for feature in needs
        .replaceable()
        .filter(|feature| column_index(&input, feature.name.base()).is_ok())
        .collect::<Vec<_>>()
    {
        given.insert(feature.name.key(), value_type(host, feature).await?);
    }
    let needs = needs.replacing(given);
    let rows = with_stored_windows(
        host,
        Labels {
            rows: labels,
            time,
            target: None,
        },
        &needs.windowed(),
    )
    .await?;
    needs.finish(
        host.default_state(),
        rows,
        &input,
        &Vec::from_iter(0..input.fields().len()),
        None,
    )
}
