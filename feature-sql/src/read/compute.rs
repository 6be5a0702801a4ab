//! `compute_features`: features without labels, for the entities that their sources have.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::new_empty_array;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, lit};
use tarn_common::{Error, Name, Result, column_index};
use tarn_dialect::planner::analyzed;
use tarn_udtf::Arguments;

use crate::host::Host;
use crate::join::as_key;
use crate::plan::{Labels, Needs, SourcePlan, column, with_windows};
use crate::stored::comma_separated;

/// Plans a call of `compute_features`.
pub async fn plan(host: &dyn Host, arguments: &Arguments, needs: &Needs) -> Result<LogicalPlan> {
    if let Some(request) = needs.requests().next() {
        return Err(Error::new(format!(
            "feature {} needs a request, and compute_features has none",
            request.name
        ))
        .with_help(["pass the value in a label row to training_set"]));
    }
    let as_of = if let ScalarValue::TimestampMicrosecond(as_of, _) = arguments.scalar("as_of")? {
        *as_of
    } else {
        None
    };
    let features = needs.windowed();
    let first = features[0].0;
    let leading = &features[0].1.source;
    let entity = |paths: &[Name]| {
        paths
            .iter()
            .map(|path| path.base().to_lowercase())
            .collect::<HashSet<_>>()
    };

    // Make the labels from the sources: each entity at `as_of`, or else at each of its events.
    let mut seen = HashSet::new();
    let mut labels = None::<LogicalPlanBuilder>;
    for (feature, windowed) in &features {
        let source = &windowed.source;
        if entity(&source.entity) != entity(&leading.entity) {
            return Err(Error::new(format!(
                "feature {} has the entity ({}), but {} has ({})",
                feature.name,
                comma_separated(&source.entity),
                first.name,
                comma_separated(&leading.entity)
            ))
            .with_help([
                "the features of compute_features share their entity columns; \
                 training_set can mix them",
            ]));
        }
        if !seen.insert((
            source.relation_key(),
            comma_separated(&source.entity),
            source.time.key(),
        )) {
            continue;
        }
        let plan = SourcePlan::of(host, source).await?;
        let time = plan.time(source)?.expr;
        let entities = match as_of {
            Some(as_of) => plan.entities(
                source,
                None,
                as_of,
                [lit(arguments.scalar("as_of")?.clone()).alias(leading.time.base())],
            )?,
            None => plan.entities(source, None, i64::MAX, [time.alias(leading.time.base())])?,
        };
        labels = Some(match labels {
            None => entities.into(),
            Some(earlier) => {
                // Align the columns with the first source's order and spelling. Refuse keys of
                // different kinds, such as text and numbers, which the union would coerce.
                let aligned = earlier.schema().fields().iter().map(|field| {
                    let found = entities
                        .schema()
                        .field(column_index(entities.schema().as_arrow(), field.name())?);
                    if !field.data_type().is_temporal() {
                        as_key(&new_empty_array(field.data_type()), found.data_type()).map_err(
                            |error| error.within(format_args!("column `{}`", field.name())),
                        )?;
                    }
                    Ok(column(found.name()).alias(field.name()))
                });
                let aligned = aligned.collect::<Result<Vec<_>>>()?;
                earlier.union_distinct(
                    LogicalPlanBuilder::from(entities)
                        .project(aligned)?
                        .build()?,
                )?
            }
        });
    }

    // From here on, it is a training set over those labels.
    let rows = analyzed(
        host.default_state(),
        labels.unwrap_or(LogicalPlanBuilder::empty(false)).build()?,
    )?;
    let schema = Arc::clone(rows.schema().inner());
    let rows = with_windows(
        host,
        Labels {
            rows,
            time: Some(leading.time.base()),
            target: None,
        },
        &features,
    )
    .await?;
    needs.finish(
        host.default_state(),
        rows,
        &schema,
        &(0..schema.fields().len()).collect::<Vec<_>>(),
        None,
    )
}
