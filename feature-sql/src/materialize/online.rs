//! Snapshots in the online store: writing them, and reading them back.
//!
//! A snapshot's header is an Arrow schema: the entity columns, then the features. The empty key
//! holds the values of an entity that the source does not have.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::arrow::datatypes::{FieldRef, Schema, SchemaRef};
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::common::ScalarValue;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::logical_expr::{LogicalPlanBuilder, lit};
use datafusion::physical_plan::execute_stream;
use futures::TryStreamExt;
use tarn_online::{OnlineStore, Snapshot};
use tarn_udtf::compute::on_thread;
use tarn_udtf::convert::comparable;
use tarn_udtf::planner::analyzed;
use tarn_udtf::{Error, ErrorKind, Name, Result};
use tarn_windows::Micros;

use super::codec::{decode_rows, encode_rows};
use super::run::Together;
use crate::define::SourcePlan;
use crate::host::Host;
use crate::read::{Labels, column, with_windows};

const TIME: &str = "#time";
const KEY_COUNT: &str = "tarn.keys";

/// Writes what `training_set` gives at `as_of` for each entity of the features' one source.
pub async fn write(host: &dyn Host, features: &Together<'_>, as_of: Micros, snapshot: Snapshot) -> Result<()> {
    let source = &features[0].1.source;
    let plan = SourcePlan::of(host, source).await?;
    let time = || lit(ScalarValue::TimestampMicrosecond(Some(as_of), None)).alias(TIME);
    let mut labels = LogicalPlanBuilder::from(plan.entities(source, None, as_of, [time()])?);
    // A row may be old enough by one time column and not by another.
    let mut times = vec![&source.time];
    for (_, windowed) in features {
        if !times.contains(&&windowed.source.time) {
            times.push(&windowed.source.time);
            labels = labels.union_distinct(plan.entities(&windowed.source, None, as_of, [time()])?)?;
        }
    }
    let labels = Labels { rows: analyzed(host.default_state(), labels.build()?)?, time: Some(TIME), target: None };
    let columns = source
        .entity
        .iter()
        .map(|path| column(path.base()))
        .chain(features.iter().map(|(feature, _)| column(feature.column())));
    let values = LogicalPlanBuilder::from(with_windows(host, labels, features).await?).project(columns)?.build()?;

    let keys = source.entity.len();
    let schema =
        Schema::new(values.schema().fields().clone()).with_metadata([(KEY_COUNT.to_owned(), keys.to_string())].into());
    let nothing = features
        .iter()
        .zip(&schema.fields()[keys..])
        .map(|((_, windowed), field)| Ok(windowed.aggregate.of_nothing(field.data_type())?.to_array()?));
    let nothing = encode_rows(&nothing.collect::<Result<Vec<_>>>()?)?.remove(0);

    let memory = MemoryConsumer::new("MATERIALIZE ONLINE").register(&host.default_state().runtime_env().memory_pool);
    let mut batches =
        execute_stream(host.default_state().create_physical_plan(&values).await?, host.default_state().task_ctx())?;
    let mut rows = vec![(Vec::new(), nothing.clone())];
    while let Some(batch) = batches.try_next().await? {
        let entities: Vec<ArrayRef> = batch.columns()[..keys].iter().map(comparable).collect();
        let before = rows.len();
        rows.extend(
            encode_rows(&entities)?
                .into_iter()
                .zip(encode_rows(&batch.columns()[keys..])?)
                .filter(|(_, value)| *value != nothing),
        );
        memory
            .try_grow(rows[before..].iter().map(|row| size_of_val(row) + row.0.capacity() + row.1.capacity()).sum())?;
    }
    let (store, header) = (host.online_store(), StreamWriter::try_new(Vec::new(), &schema)?.into_inner()?);
    on_thread(move || store.write(&snapshot, &header, rows).map_err(store_error)).await
}

fn store_error(error: tarn_online::Error) -> Error {
    Error::of_kind(ErrorKind::Storage, error.to_string())
}

/// Looks up keys in one snapshot.
pub struct SnapshotReader {
    store: Arc<dyn OnlineStore>,
    snapshot: Snapshot,
    materialization: Name,
    schema: SchemaRef,
    key_count: usize,
    nothing: Vec<u8>,
}

impl SnapshotReader {
    pub fn open(store: Arc<dyn OnlineStore>, snapshot: Snapshot, materialization: &Name) -> Result<Self> {
        let mut found = store.read(&snapshot, &[&[]]).map_err(|error| read_error(error, materialization))?;
        let schema = StreamReader::try_new(found.header.as_slice(), None)?.schema();
        let key_count = schema.metadata().get(KEY_COUNT).and_then(|count| count.parse().ok());
        let (Some(key_count), Some(Some(nothing))) = (key_count, found.values.pop()) else {
            return Err(read_error(tarn_online::Error::Missing, materialization));
        };
        Ok(Self { store, snapshot, materialization: materialization.clone(), schema, key_count, nothing })
    }

    pub fn snapshot(&self) -> &Snapshot {
        &self.snapshot
    }

    pub fn keys(&self) -> &[FieldRef] {
        &self.schema.fields()[..self.key_count]
    }

    pub fn values(&self) -> &[FieldRef] {
        &self.schema.fields()[self.key_count..]
    }

    /// The chosen [`Self::values`] for each row of `keys`, which have the types of [`Self::keys`].
    pub fn read(&self, keys: &[ArrayRef], chosen: &[usize]) -> Result<Vec<ArrayRef>> {
        debug_assert!(keys.iter().map(|key| key.data_type()).eq(self.keys().iter().map(|key| key.data_type())));
        let keys = encode_rows(keys)?;
        let found = self.store.read(&self.snapshot, &keys.iter().map(Vec::as_slice).collect::<Vec<_>>());
        let found = found.map_err(|error| read_error(error, &self.materialization))?;
        decode_rows(found.values.iter().map(|value| value.as_deref().unwrap_or(&self.nothing)), self.values(), chosen)
    }
}

fn read_error(error: tarn_online::Error, materialization: &Name) -> Error {
    let advice = matches!(error, tarn_online::Error::Missing)
        .then(|| format!("REFRESH MATERIALIZATION {materialization} FULL writes them again"));
    store_error(error).within(format_args!("materialization {materialization}")).with_help(advice)
}
