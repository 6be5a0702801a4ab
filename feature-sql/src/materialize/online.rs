//! Sets in the online store: their values, writing them, and reading them back.
//!
//! A key is the entity columns as a row of cells, and a value the features. Two keys that no row
//! has hold an Arrow schema of both, and the values of an entity that the source does not have.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{FieldRef, Fields, Schema};
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::common::ScalarValue;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::logical_expr::utils::disjunction;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, lit};
use futures::TryStreamExt;
use tarn_common::convert::comparable;
use tarn_common::rows::{decode_rows, encode_rows};
use tarn_common::threads::on_thread;
use tarn_common::{Error, ErrorKind, Name, Result};
use tarn_dialect::planner::analyzed;
use tarn_online::{Entry, OnlineStore, Snapshot};
use tarn_windows::{Frame, Micros};

use super::{Materialization, OnlineSet, Together};
use crate::define::SourcePlan;
use crate::host::Host;
use crate::read::{Labels, column, streamed, with_windows};
use crate::{Lease, Live};

const TIME: &str = "#time";
const KEY_COUNT: &str = "tarn.keys";
const SCHEMA_KEY: &[u8] = &[0xff];
const NOTHING_KEY: &[u8] = &[0xfe];

/// The values of some entities.
pub struct Values {
    schema: Schema,
    nothing: Vec<u8>,
    /// `None` for those that have the values of `nothing`.
    rows: Vec<(Vec<u8>, Option<Vec<u8>>)>,
    _memory: MemoryReservation,
}

/// What `training_set` gives at `as_of` for each entity of the features' one source.
pub async fn all(host: &dyn Host, plan: &SourcePlan<'_>, features: &Together<'_>, as_of: Micros) -> Result<Values> {
    values(host, features, &rows(host, plan, features, as_of).await?).await
}

/// The plan of [`all`]: the entity columns and the features. An entity that no window holds may be left out.
pub async fn rows(
    host: &dyn Host,
    plan: &SourcePlan<'_>,
    features: &Together<'_>,
    as_of: Micros,
) -> Result<LogicalPlan> {
    let entities = entities_in(plan, features, |window| vec![window.frame(as_of)])?;
    of_entities(host, features, entities, as_of).await
}

/// The same for the entities that have a `changed` row, or a row that has entered or left a window `since`.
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
            Frame { start: old.start, end: new.start.min(old.end) },
            Frame { start: old.end.max(new.start), end: new.end },
        ]
    })?;
    if let Some(changed) = changed {
        let own = entities_in(&plan.over(changed), features, |window| vec![window.frame(since), window.frame(as_of)])?;
        entities = LogicalPlanBuilder::from(entities).union_distinct(own)?.build()?;
    }
    values(host, features, &of_entities(host, features, entities, as_of).await?).await
}

/// The entities that have a row in any of the `frames` of any feature's window.
fn entities_in(
    plan: &SourcePlan,
    features: &Together,
    frames: impl Fn(tarn_windows::Window) -> Vec<Frame>,
) -> Result<LogicalPlan> {
    let (mut seen, mut conditions) = (BTreeSet::new(), Vec::new());
    for (_, windowed) in features {
        for frame in frames(windowed.window.to_window()).into_iter().filter(|frame| frame.start < frame.end) {
            if seen.insert((windowed.source.time.key(), frame.start, frame.end)) {
                conditions.push(plan.within(&windowed.source, frame)?);
            }
        }
    }
    let source = &features[0].1.source;
    let keys: Vec<_> = plan.entity(source)?.into_iter().map(|key| key.expr).collect();
    let condition =
        keys.iter().fold(disjunction(conditions).unwrap_or(lit(false)), |all, key| all.and(key.clone().is_not_null()));
    let columns = keys.into_iter().zip(&source.entity).map(|(key, path)| key.alias(path.base()));
    Ok(LogicalPlanBuilder::from(plan.rows.clone()).filter(condition)?.project(columns)?.distinct()?.build()?)
}

async fn of_entities(
    host: &dyn Host,
    features: &Together<'_>,
    entities: LogicalPlan,
    as_of: Micros,
) -> Result<LogicalPlan> {
    let keys = || features[0].1.source.entity.iter().map(|path| column(path.base()));
    let time = lit(ScalarValue::TimestampMicrosecond(Some(as_of), None)).alias(TIME);
    let labels =
        analyzed(host.default_state(), LogicalPlanBuilder::from(entities).project(keys().chain([time]))?.build()?)?;
    let rows = with_windows(host, Labels { rows: labels, time: Some(TIME), target: None }, features).await?;
    let columns = keys().chain(features.iter().map(|(feature, _)| column(feature.column())));
    Ok(LogicalPlanBuilder::from(rows).project(columns)?.build()?)
}

async fn values(host: &dyn Host, features: &Together<'_>, plan: &LogicalPlan) -> Result<Values> {
    let keys = features[0].1.source.entity.len();
    let schema =
        Schema::new(plan.schema().fields().clone()).with_metadata([(KEY_COUNT.to_owned(), keys.to_string())].into());
    let nothing = features
        .iter()
        .zip(&schema.fields()[keys..])
        .map(|((_, windowed), field)| Ok(windowed.aggregate.of_nothing(field.data_type())?.to_array()?));
    let nothing = encode_rows(&nothing.collect::<Result<Vec<_>>>()?)?.remove(0);

    let memory = MemoryConsumer::new("MATERIALIZE ONLINE").register(&host.default_state().runtime_env().memory_pool);
    let (mut batches, mut rows) = (streamed(host, plan).await?, Vec::new());
    while let Some(batch) = batches.try_next().await? {
        let entities: Vec<ArrayRef> = batch.columns()[..keys].iter().map(comparable).collect();
        let (entities, values) = (encode_rows(&entities)?, encode_rows(&batch.columns()[keys..])?);
        memory.try_grow(entities.iter().chain(&values).map(|bytes| size_of_val(bytes) + bytes.capacity()).sum())?;
        rows.extend(entities.into_iter().zip(values.into_iter().map(|value| (value != nothing).then_some(value))));
    }
    Ok(Values { schema, nothing, rows, _memory: memory })
}

/// Writes a new set.
pub async fn write(store: Arc<dyn OnlineStore>, snapshot: Snapshot, values: Values) -> Result<()> {
    on_thread(move || {
        let Values { schema, nothing, rows, _memory } = values;
        let own = [
            (SCHEMA_KEY.into(), StreamWriter::try_new(Vec::new(), &schema)?.into_inner()?),
            (NOTHING_KEY.into(), nothing),
        ];
        let entries = rows.into_iter().filter_map(|(key, value)| Some((key, value?))).chain(own);
        snapshot.write(&*store, entries.collect()).map_err(store_error)
    })
    .await
}

/// Writes `snapshot` as the run before it, with these values. Runs from `oldest` on stay readable.
pub async fn amend(store: Arc<dyn OnlineStore>, snapshot: Snapshot, mut values: Values, oldest: u32) -> Result<()> {
    on_thread(move || {
        let stored = header(&*store, &Snapshot { run: snapshot.run - 1, ..snapshot.clone() }).map_err(store_error)?;
        if !stored.0.iter().map(|field| field.data_type()).eq(values
            .schema
            .fields()
            .iter()
            .map(|field| field.data_type()))
        {
            return Err(Error::new("the features' types changed"));
        }
        values.rows.sort_unstable();
        snapshot.amend(&*store, &values.rows, oldest).map(drop).map_err(store_error)
    })
    .await
}

pub fn store_error(error: tarn_online::Error) -> Error {
    let kind = if matches!(error, tarn_online::Error::Superseded) { ErrorKind::Conflict } else { ErrorKind::Storage };
    Error::of_kind(kind, error.to_string())
}

/// A set's columns, the number of its keys, and the values of nothing.
fn header(store: &dyn OnlineStore, snapshot: &Snapshot) -> Result<(Fields, usize, Vec<u8>), tarn_online::Error> {
    let mut found = snapshot.read(store, &[SCHEMA_KEY, NOTHING_KEY])?.into_iter().flatten();
    let header = found.next().and_then(|schema| {
        let schema = StreamReader::try_new(schema.as_slice(), None).ok()?.schema();
        Some((schema.fields().clone(), schema.metadata().get(KEY_COUNT)?.parse().ok()?, found.next()?))
    });
    header.ok_or(tarn_online::Error::Missing)
}

/// One run of a set in a store.
pub struct StoredSet {
    store: Arc<dyn OnlineStore>,
    snapshot: Snapshot,
    materialization: Name,
    pub nothing: Vec<u8>,
    _hold: Option<Lease>,
}

impl StoredSet {
    fn failed(materialization: &Name, error: tarn_online::Error) -> Error {
        let advice = matches!(error, tarn_online::Error::Missing | tarn_online::Error::Damaged)
            .then(|| format!("REFRESH MATERIALIZATION {materialization} writes them again"));
        store_error(error).within(format_args!("materialization {materialization}")).with_help(advice)
    }

    /// The key and the value of each entity.
    pub fn entries(&self) -> Result<Vec<Entry>> {
        let mut entries =
            self.snapshot.scan(&*self.store).map_err(|error| Self::failed(&self.materialization, error))?;
        entries.retain(|(key, _)| key != SCHEMA_KEY && key != NOTHING_KEY);
        Ok(entries)
    }
}

/// Looks up keys in one set.
pub struct Reader {
    /// The entity columns, and then the features under the names of their [`Feature::column`](crate::Feature::column).
    fields: Fields,
    key_count: usize,
    /// The time that the values stand for, unless it is that of reading.
    pub as_of: Option<Micros>,
    place: Place,
}

enum Place {
    Stored(StoredSet),
    Live(Arc<Live>),
}

impl Reader {
    pub fn open(host: &dyn Host, run: &Materialization, set: &OnlineSet, hold: Option<Lease>) -> Result<Self> {
        let (store, snapshot) = (host.online_store(run.store.as_deref())?, run.snapshot(&set.token));
        let (fields, key_count, nothing) =
            header(&*store, &snapshot).map_err(|error| StoredSet::failed(&run.name, error))?;
        let place =
            Place::Stored(StoredSet { store, snapshot, materialization: run.name.clone(), nothing, _hold: hold });
        Ok(Self { fields, key_count, as_of: Some(run.as_of), place })
    }

    pub fn of_live(live: Arc<Live>) -> Result<Self> {
        let (fields, key_count) = live.columns()?;
        Ok(Self { fields, key_count, as_of: None, place: Place::Live(live) })
    }

    pub fn stored(&self) -> Option<&StoredSet> {
        if let Place::Stored(stored) = &self.place { Some(stored) } else { None }
    }

    /// Whether a read waits for the network.
    pub fn is_remote(&self) -> bool {
        self.stored().is_some_and(|stored| stored.store.is_remote())
    }

    pub fn keys(&self) -> &[FieldRef] {
        &self.fields[..self.key_count]
    }

    pub fn values(&self) -> &[FieldRef] {
        &self.fields[self.key_count..]
    }

    /// The chosen [`Self::values`] for each row of `keys`, which have the types of [`Self::keys`].
    pub fn read(&self, keys: &[ArrayRef], chosen: &[usize], now: Micros) -> Result<Vec<ArrayRef>> {
        let keys = encode_rows(keys)?;
        match &self.place {
            Place::Stored(StoredSet { store, snapshot, materialization, nothing, .. }) => {
                let found = snapshot.read(&**store, &keys.iter().map(Vec::as_slice).collect::<Vec<_>>());
                let found = found.map_err(|error| StoredSet::failed(materialization, error))?;
                decode_rows(found.iter().map(|value| value.as_deref().unwrap_or(nothing)), self.values(), chosen)
            }
            Place::Live(live) => decode_rows(
                live.read(&self.fields, &keys, chosen, now)?.iter().map(Vec::as_slice),
                self.values(),
                chosen,
            ),
        }
    }
}
