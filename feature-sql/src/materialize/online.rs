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
use tarn_windows::{Frame, Micros};

use crate::host::Host;
use crate::plan::{Labels, SourcePlan, column, streamed, with_windows};
use crate::read::{KEY_COUNT, NOTHING_KEY, SCHEMA_KEY, header, store_error};
use crate::stored::Together;

const TIME: &str = "#time";

/// The values of some entities.
pub struct Values {
    schema: Schema,
    nothing: Vec<u8>,
    /// `None` for those that have the values of `nothing`.
    rows: Vec<(Vec<u8>, Option<Vec<u8>>)>,
    _memory: MemoryReservation,
}

/// What `training_set` gives at `as_of` for each entity of the features' one source.
pub async fn all(
    host: &dyn Host,
    plan: &SourcePlan<'_>,
    features: &Together<'_>,
    as_of: Micros,
) -> Result<Values> {
    values(host, features, &rows(host, plan, features, as_of).await?).await
}

/// The plan of [`all`]: the entity columns and the features. An entity that no window holds may be
/// left out.
pub async fn rows(
    host: &dyn Host,
    plan: &SourcePlan<'_>,
    features: &Together<'_>,
    as_of: Micros,
) -> Result<LogicalPlan> {
    let entities = entities_in(plan, features, |window| vec![window.frame(as_of)])?;
    of_entities(host, features, entities, as_of).await
}

/// The same for the entities that have a `changed` row, or a row that has entered or left a window
/// `since`.
pub async fn changed(
    host: &dyn Host,
    plan: &SourcePlan<'_>,
    features: &Together<'_>,
    since: Micros,
    as_of: Micros,
    changed: Option<LogicalPlan>,
) -> Result<Values> {
    let mut entities = entities_in(plan, features, |window| {
        let (old, new) = (window.frame(since), window.frame(as_of));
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
        let own = entities_in(&plan.over(changed), features, |window| {
            vec![window.frame(since), window.frame(as_of)]
        })?;
        entities = LogicalPlanBuilder::from(entities)
            .union_distinct(own)?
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
    features: &Together,
    frames: impl Fn(tarn_windows::Window) -> Vec<Frame>,
) -> Result<LogicalPlan> {
    let (mut seen, mut conditions) = (BTreeSet::new(), Vec::new());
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

async fn of_entities(
    host: &dyn Host,
    features: &Together<'_>,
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

pub async fn values(
    host: &dyn Host,
    features: &Together<'_>,
    plan: &LogicalPlan,
) -> Result<Values> {
    let keys = features[0].1.source.entity.len();
    let schema = Schema::new(plan.schema().fields().clone())
        .with_metadata([(KEY_COUNT.to_owned(), keys.to_string())].into());
    let nothing = features
        .iter()
        .zip(&schema.fields()[keys..])
        .map(|((_, windowed), field)| {
            Ok(windowed
                .aggregate
                .function
                .of_nothing(field.data_type())?
                .to_array()?)
        });
    let nothing = encode_rows(&nothing.collect::<Result<Vec<_>>>()?)?.remove(0);

    let memory = MemoryConsumer::new("MATERIALIZE ONLINE")
        .register(&host.default_state().runtime_env().memory_pool);
    let (mut batches, mut rows) = (streamed(host, plan).await?, Vec::new());
    while let Some(batch) = batches.try_next().await? {
        let entities: Vec<ArrayRef> = batch.columns()[..keys].iter().map(comparable).collect();
        let (entities, values) = (
            encode_rows(&entities)?,
            encode_rows(&batch.columns()[keys..])?,
        );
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
    Ok(Values {
        schema,
        nothing,
        rows,
        _memory: memory,
    })
}

/// Writes a new set.
pub async fn write(store: Arc<dyn OnlineStore>, snapshot: Snapshot, values: Values) -> Result<()> {
    on_thread(move || {
        let Values {
            schema,
            nothing,
            rows,
            _memory,
        } = values;
        let own = [
            (
                SCHEMA_KEY.into(),
                StreamWriter::try_new(Vec::new(), &schema)?.into_inner()?,
            ),
            (NOTHING_KEY.into(), nothing),
        ];
        let entries = rows
            .into_iter()
            .filter_map(|(key, value)| Some((key, value?)))
            .chain(own);
        snapshot
            .write(&*store, entries.collect())
            .map_err(store_error)
    })
    .await
}

/// Writes `snapshot` as the run before it, with these values. Runs from `oldest` on stay readable.
pub async fn amend(
    store: Arc<dyn OnlineStore>,
    snapshot: Snapshot,
    mut values: Values,
    oldest: u32,
) -> Result<()> {
    on_thread(move || {
        let stored = header(
            &*store,
            &Snapshot {
                run: snapshot.run - 1,
                ..snapshot.clone()
            },
        )
        .map_err(store_error)?;
        if !stored.0.iter().map(|field| field.data_type()).eq(values
            .schema
            .fields()
            .iter()
            .map(|field| field.data_type()))
        {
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
