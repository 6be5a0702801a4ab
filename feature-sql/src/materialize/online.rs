//! Computing a set of online features, and writing it to a store. `read/online_set.rs` has the
//! layout.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::Schema;
use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::common::ScalarValue;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::logical_expr::utils::disjunction;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, lit};
use futures::TryStreamExt;
use tarn_common::convert::comparable;
use tarn_common::limits::memory_limit;
use tarn_common::rows::{EncodedRows, encode_rows};
use tarn_common::threads::on_thread;
use tarn_common::{Error, Result};
use tarn_dialect::planner::analyzed;
use tarn_online::{NewSet, OnlineStore, Snapshot};
use tarn_windows::{Frame, Micros, Window};

use crate::host::Host;
use crate::plan::{Labels, SourcePlan, VISIBLE_AT, at_one_time, column, streamed, with_windows};
use crate::read::{KEY_COUNT, NOTHING_KEY, SCHEMA_KEY, header, store_error};
use crate::stored::{Source, WindowedFeatures};

/// A new set is written in parts of this fraction of the memory limit.
const PART_DIVISOR: usize = 8;

/// The encoded feature values of some entities, as a plan computes them.
pub struct OnlineValues {
    schema: Schema,
    key_count: usize,
    /// The values of an entity without events.
    nothing: Vec<u8>,
    batches: SendableRecordBatchStream,
    /// What the values take that are not written yet.
    memory: MemoryReservation,
    part_bytes: usize,
}

impl OnlineValues {
    /// The keys and the values of the next entities.
    async fn next(&mut self) -> Result<Option<(EncodedRows, EncodedRows)>> {
        let Some(batch) = self.batches.try_next().await? else {
            return Ok(None);
        };
        let (keys, values) = batch.columns().split_at(self.key_count);
        let keys: Vec<ArrayRef> = keys.iter().map(comparable).collect();
        Ok(Some((EncodedRows::of(&keys)?, EncodedRows::of(values)?)))
    }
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
    if let Some(joined) = at_one_time(plan, features, as_of)? {
        return keys_and_values(joined, features);
    }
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

/// A few frames that together hold all of `frames`, and little else.
fn covering(mut frames: Vec<Frame>) -> Vec<Frame> {
    const MAX_FRAMES: usize = 16;
    frames.retain(|frame| frame.start < frame.end);
    frames.sort_by_key(|frame| frame.start);
    let bridge = |frames: &mut Vec<Frame>, gap: Micros| {
        frames.dedup_by(|next, last| {
            let is_near = next.start.saturating_sub(last.end) <= gap;
            if is_near {
                last.end = last.end.max(next.end);
            }
            is_near
        });
    };

    // Join the frames that touch, and then bridge all but the widest gaps.
    bridge(&mut frames, 0);
    let gaps = frames.windows(2);
    let mut gaps = Vec::from_iter(gaps.map(|pair| pair[1].start.saturating_sub(pair[0].end)));
    gaps.sort_unstable();
    if let Some(&gap) = gaps.iter().nth_back(MAX_FRAMES - 1) {
        bridge(&mut frames, gap);
    }
    frames
}

/// The entities that have a row in any of the `frames` of any feature's window, and maybe others.
fn entities_in(
    plan: &SourcePlan,
    features: &WindowedFeatures,
    frames: impl Fn(Window) -> Vec<Frame>,
) -> Result<LogicalPlan> {
    let mut by_time: BTreeMap<String, (&Source, Vec<Frame>)> = BTreeMap::new();
    for (_, windowed) in features {
        let source = &windowed.source;
        let entry = by_time.entry(source.time.key());
        let (_, all) = entry.or_insert((source, Vec::new()));
        all.extend(frames(windowed.window.to_window()));
    }
    let mut conditions = Vec::new();
    for (source, frames) in by_time.into_values() {
        for frame in covering(frames) {
            conditions.push(plan.within(source, frame)?);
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
    let time = lit(ScalarValue::TimestampMicrosecond(Some(as_of), None)).alias(VISIBLE_AT);
    let labels = analyzed(
        host.default_state(),
        LogicalPlanBuilder::from(entities)
            .project(keys(features).chain([time]))?
            .build()?,
    )?;
    let rows = with_windows(
        host,
        Labels {
            rows: labels,
            time: Some(VISIBLE_AT),
            target: None,
        },
        features,
    )
    .await?;
    keys_and_values(rows, features)
}

fn keys(features: &WindowedFeatures) -> impl Iterator<Item = Expr> {
    let entity = &features[0].1.source.entity;
    entity.iter().map(|path| column(path.base()))
}

/// The entity columns and the features of `joined`, in that order.
fn keys_and_values(joined: LogicalPlan, features: &WindowedFeatures) -> Result<LogicalPlan> {
    let values = features.iter().map(|(feature, _)| column(feature.column()));
    let columns = keys(features).chain(values);
    Ok(LogicalPlanBuilder::from(joined).project(columns)?.build()?)
}

/// Starts a plan of the entity columns and the features.
async fn values(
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

    let context = host.default_state().task_ctx();
    Ok(OnlineValues {
        schema,
        key_count,
        nothing,
        batches: streamed(host, plan).await?,
        memory: MemoryConsumer::new("MATERIALIZE ONLINE").register(context.memory_pool()),
        part_bytes: memory_limit(&context) / PART_DIVISOR,
    })
}

/// Writes a new set.
pub async fn write(
    store: Arc<dyn OnlineStore>,
    snapshot: Snapshot,
    mut values: OnlineValues,
) -> Result<()> {
    let mut set = NewSet::new(snapshot);
    while let Some((keys, rows)) = values.next().await? {
        for (key, row) in keys.iter().zip(rows.iter()) {
            if row != values.nothing {
                set.push(key, row);
            }
        }
        let fits = values.memory.try_resize(set.buffered_bytes()).is_ok();
        if !fits || set.buffered_bytes() > values.part_bytes {
            let store = Arc::clone(&store);
            let flush = move || set.flush(&*store).map(|()| set).map_err(store_error);
            set = on_thread(flush).await?;
            values.memory.free();
        }
    }
    let schema = StreamWriter::try_new(Vec::new(), &values.schema)?.into_inner()?;
    set.push(SCHEMA_KEY, &schema);
    set.push(NOTHING_KEY, &values.nothing);
    on_thread(move || set.finish(&*store).map_err(store_error)).await
}

/// Writes `snapshot` as the previous run's values, overlaid with `values`. Runs from `oldest` on
/// stay readable. All of `values` must fit in memory.
pub async fn amend(
    store: Arc<dyn OnlineStore>,
    snapshot: Snapshot,
    mut values: OnlineValues,
    oldest: u32,
) -> Result<()> {
    // An entity whose values are those of no events is removed.
    let mut changes = Vec::new();
    while let Some((keys, rows)) = values.next().await? {
        for (key, row) in keys.iter().zip(rows.iter()) {
            changes.push((key.to_vec(), (row != values.nothing).then(|| row.to_vec())));
        }
        let bytes = keys.iter().chain(rows.iter());
        let sizes = bytes.map(|bytes| size_of::<Vec<u8>>() + bytes.len());
        values.memory.try_grow(sizes.sum())?;
    }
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
        snapshot
            .amend(&*store, &changes, oldest)
            .map(drop)
            .map_err(store_error)
    })
    .await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_few_frames_cover_any_number() {
        for count in 0..60 {
            let frames = Vec::from_iter((0..count).map(|index| {
                let start = index * index * 37 % 1009;
                Frame {
                    start,
                    end: start + index % 5,
                }
            }));
            let covers = covering(frames.clone());
            assert!(covers.len() <= 16);
            for frame in frames.iter().filter(|frame| frame.start < frame.end) {
                let holds = |cover: &Frame| cover.start <= frame.start && frame.end <= cover.end;
                assert!(covers.iter().any(holds), "{frame:?} of {count}");
            }
        }
    }
}
