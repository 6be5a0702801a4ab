//! Computing a set of online features, and writing it to a store. `read/online_set.rs` has the
//! layout.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::Schema;
use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::common::ScalarValue;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::logical_expr::utils::disjunction;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, lit};
use futures::TryStreamExt;
use tarn_common::convert::comparable;
use tarn_common::rows::encode_rows;
use tarn_common::threads::on_thread;
use tarn_common::{Error, Result};
use tarn_dialect::planner::analyzed;
use tarn_online::{OnlineStore, Snapshot};
use tarn_windows::{Frame, Micros, Window};

use crate::host::Host;
use crate::plan::{Labels, SourcePlan, column, streamed, with_windows};
use crate::read::{KEY_COUNT, NOTHING_KEY, SCHEMA_KEY, header, store_error};
use crate::stored::WindowedFeatures;

const TIME: &str = "#time";

/// The encoded feature values of some entities, ready to be written to a store.
pub struct OnlineValues {
    schema: Schema,
    /// The values of an entity without events.
    nothing: Vec<u8>,
    /// The key and the values of each entity. Values that equal `nothing` are `None`.
    rows: Vec<(Vec<u8>, Option<Vec<u8>>)>,
    _memory: MemoryReservation,
}

/// What `training_set` gives at `as_of` for each entity of the features' one source.
pub async fn all(
    host: &dyn Host,
    plan: &SourcePlan<'_>,
    features: &WindowedFeatures<'_>,
    as_of: Micros,
) -> Result<OnlineValues> {
    values(host, features, &rows(host, plan, features, as_of).await?).await
}

/// The plan of [`all`]: the entity columns and the features. An entity that no window holds may be
/// left out.
pub async fn rows(
    host: &dyn Host,
    plan: &SourcePlan<'_>,
    features: &WindowedFeatures<'_>,
    as_of: Micros,
) -> Result<LogicalPlan> {
    let entities = entities_in(plan, features, |window| vec![window.frame(as_of)])?;
    of_entities(host, features, entities, as_of).await
}

/// Like [`all`], but only for the entities that have a `changed` row, or a row that has entered or
/// left a window between `since` and `as_of`.
pub async fn changed(
    host: &dyn Host,
    plan: &SourcePlan<'_>,
    features: &WindowedFeatures<'_>,
    since: Micros,
    as_of: Micros,
    changed: Option<LogicalPlan>,
) -> Result<OnlineValues> {
    let mut entities = entities_in(plan, features, |window| {
        // The times that have left the window, and those that have entered it.
        let old = window.frame(since);
        let new = window.frame(as_of);
        vec![
            Frame {
                start: old.start,
                end: new.start.min(old.end),
            },
            Frame {
                start: old.end.max(new.start),
                end: new.end,
            },
        ]
    })?;
    if let Some(changed) = changed {
        let with_changed_rows = entities_in(&plan.over(changed), features, |window| {
            vec![window.frame(since), window.frame(as_of)]
        })?;
        entities = LogicalPlanBuilder::from(entities)
            .union_distinct(with_changed_rows)?
            .build()?;
    }
    values(
        host,
        features,
        &of_entities(host, features, entities, as_of).await?,
    )
    .await
}

/// The entities that have a row in any of the `frames` of any feature's window.
fn entities_in(
    plan: &SourcePlan,
    features: &WindowedFeatures,
    frames: impl Fn(Window) -> Vec<Frame>,
) -> Result<LogicalPlan> {
    let mut seen = BTreeSet::new();
    let mut conditions = Vec::new();
    for (_, windowed) in features {
        for frame in frames(windowed.window.to_window())
            .into_iter()
            .filter(|frame| frame.start < frame.end)
        {
            if seen.insert((windowed.source.time.key(), frame.start, frame.end)) {
                conditions.push(plan.within(&windowed.source, frame)?);
            }
        }
    }
    let source = &features[0].1.source;
    let keys: Vec<_> = plan
        .entity(source)?
        .into_iter()
        .map(|key| key.expr)
        .collect();
    let condition = keys
        .iter()
        .fold(disjunction(conditions).unwrap_or(lit(false)), |all, key| {
            all.and(key.clone().is_not_null())
        });
    let columns = keys
        .into_iter()
        .zip(&source.entity)
        .map(|(key, path)| key.alias(path.base()));
    Ok(LogicalPlanBuilder::from(plan.rows.clone())
        .filter(condition)?
        .project(columns)?
        .distinct()?
        .build()?)
}

/// Plans the entity columns and the features at `as_of` for each row of `entities`.
async fn of_entities(
    host: &dyn Host,
    features: &WindowedFeatures<'_>,
    entities: LogicalPlan,
    as_of: Micros,
) -> Result<LogicalPlan> {
    let keys = || {
        features[0]
            .1
            .source
            .entity
            .iter()
            .map(|path| column(path.base()))
    };
    let time = lit(ScalarValue::TimestampMicrosecond(Some(as_of), None)).alias(TIME);
    let labels = analyzed(
        host.default_state(),
        LogicalPlanBuilder::from(entities)
            .project(keys().chain([time]))?
            .build()?,
    )?;
    let rows = with_windows(
        host,
        Labels {
            rows: labels,
            time: Some(TIME),
            target: None,
        },
        features,
    )
    .await?;
    let columns = keys().chain(features.iter().map(|(feature, _)| column(feature.column())));
    Ok(LogicalPlanBuilder::from(rows).project(columns)?.build()?)
}

/// Runs a plan of the entity columns and the features, and encodes its rows for a store.
pub async fn values(
    host: &dyn Host,
    features: &WindowedFeatures<'_>,
    plan: &LogicalPlan,
) -> Result<OnlineValues> {
    let key_count = features[0].1.source.entity.len();
    let schema = Schema::new(plan.schema().fields().clone())
        .with_metadata([(KEY_COUNT.to_owned(), key_count.to_string())].into());
    let nothing =
        features
            .iter()
            .zip(&schema.fields()[key_count..])
            .map(|((_, windowed), field)| {
                Ok(windowed
                    .aggregate
                    .function
                    .empty_window_value(field.data_type())?
                    .to_array()?)
            });
    let nothing = encode_rows(&nothing.collect::<Result<Vec<_>>>()?)?.remove(0);

    // All rows are held in memory until they are written, so they count against the memory limit.
    let memory = MemoryConsumer::new("MATERIALIZE ONLINE")
        .register(&host.default_state().runtime_env().memory_pool);
    let mut batches = streamed(host, plan).await?;
    let mut rows = Vec::new();
    while let Some(batch) = batches.try_next().await? {
        let entities: Vec<ArrayRef> = batch.columns()[..key_count]
            .iter()
            .map(comparable)
            .collect();
        let entities = encode_rows(&entities)?;
        let values = encode_rows(&batch.columns()[key_count..])?;
        memory.try_grow(
            entities
                .iter()
                .chain(&values)
                .map(|bytes| size_of_val(bytes) + bytes.capacity())
                .sum(),
        )?;
        rows.extend(
            entities.into_iter().zip(
                values
                    .into_iter()
                    .map(|value| (value != nothing).then_some(value)),
            ),
        );
    }
    Ok(OnlineValues {
        schema,
        nothing,
        rows,
        _memory: memory,
    })
}

/// Writes a new set.
pub async fn write(
    store: Arc<dyn OnlineStore>,
    snapshot: Snapshot,
    values: OnlineValues,
) -> Result<()> {
    on_thread(move || {
        let OnlineValues {
            schema,
            nothing,
            rows,
            _memory,
        } = values;
        let header_entries = [
            (
                SCHEMA_KEY.into(),
                StreamWriter::try_new(Vec::new(), &schema)?.into_inner()?,
            ),
            (NOTHING_KEY.into(), nothing),
        ];
        let entries = rows
            .into_iter()
            .filter_map(|(key, value)| Some((key, value?)))
            .chain(header_entries);
        snapshot
            .write(&*store, entries.collect())
            .map_err(store_error)
    })
    .await
}

/// Writes `snapshot` as the previous run's values, overlaid with `values`. Runs from `oldest` on
/// stay readable.
pub async fn amend(
    store: Arc<dyn OnlineStore>,
    snapshot: Snapshot,
    mut values: OnlineValues,
    oldest: u32,
) -> Result<()> {
    on_thread(move || {
        let previous = Snapshot {
            run: snapshot.run - 1,
            ..snapshot.clone()
        };
        let (stored_fields, ..) = header(&*store, &previous).map_err(store_error)?;
        let stored_types = stored_fields.iter().map(|field| field.data_type());
        let new_types = values.schema.fields().iter().map(|field| field.data_type());
        if !stored_types.eq(new_types) {
            return Err(Error::new("the features' types changed"));
        }
        values.rows.sort_unstable();
        snapshot
            .amend(&*store, &values.rows, oldest)
            .map(drop)
            .map_err(store_error)
    })
    .await
}
