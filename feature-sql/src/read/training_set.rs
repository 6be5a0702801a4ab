//! `training_set`: each label row with its features as of its own time.

use datafusion::logical_expr::LogicalPlan;
use tarn_udtf::{Arguments, Result};

use super::{Labels, Needs, with_windows};
use crate::host::Host;

pub async fn plan(host: &dyn Host, arguments: &Arguments, needs: &Needs) -> Result<LogicalPlan> {
    let labels = arguments.table()?;
    let column = |argument: &str, name: &str| labels.column(name).map_err(|error| arguments.invalid(argument, error));
    let named = |argument: &str| {
        arguments.optional_text(argument)?.map(|name| column(argument, name).map(|_| name)).transpose()
    };
    let (target, time) = (named("label")?, named("timeseries_column")?);
    let excluded = arguments
        .texts("exclude_columns")?
        .iter()
        .map(|name| column("exclude_columns", name))
        .collect::<Result<Vec<_>>>()?;
    let kept: Vec<usize> = (0..labels.schema().fields().len()).filter(|index| !excluded.contains(index)).collect();

    let rows = with_windows(host, Labels { rows: labels.rows()?, time, target }, &needs.windowed()).await?;
    needs.finish(host, rows, labels.schema(), &kept, None)
}
