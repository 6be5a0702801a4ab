//! `online_features`: each key row with its features as the online stores have them.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, lit};
use rayon::prelude::*;
use tarn_common::{Error, Result};
use tarn_udtf::function::plan_binding;
use tarn_udtf::{Arguments, Binding};
use tarn_windows::Micros;

use super::online_set::SetReader;
use crate::host::Host;
use crate::join::as_key;
use crate::plan::{Labels, Needs, key_column, serving, with_windows};
use crate::stored::Feature;

/// The column that gives key rows the statement's time, when they serve as labels.
const NOW: &str = "#now";

/// Opens a reader for each set that holds one of the windowed features.
///
/// With `is_prepared`, the readers are for a prepared look-up, and streaming sets are loaded into
/// memory. Otherwise they are for one query: a streaming set that is neither in memory nor paused
/// gets no reader, and each stored run is held so that no refresh deletes it meanwhile.
pub async fn readers(
    host: &dyn Host,
    needs: &Needs,
    is_prepared: bool,
) -> Result<Vec<Arc<SetReader>>> {
    let mut readers = Vec::new();
    let mut covered = Vec::new();
    for (feature, _) in needs.windowed() {
        if covered.contains(&feature.name) {
            continue;
        }
        let found = serving(host, feature)?;
        let found = found.as_ref().and_then(|run| {
            Some((
                run,
                run.online
                    .iter()
                    .find(|set| set.features.contains(&feature.name))?,
            ))
        });
        let (run, set) = found.ok_or_else(|| {
            Error::new(format!("feature {} is not online", feature.name)).with_help([format!(
                "write MATERIALIZE FEATURES ({}) INTO name ONLINE",
                feature.name
            )])
        })?;
        covered.extend(set.features.iter().cloned());
        let reader = if run.is_streaming() {
            let values = host
                .streaming_values(run, set, is_prepared || run.paused)
                .await?;
            values.map(SetReader::of_streaming).transpose()?
        } else if is_prepared {
            Some(SetReader::open(host, run, set, None)?)
        } else {
            Some(SetReader::open(host, run, set, Some(host.hold_run(run)?))?)
        };
        readers.extend(reader.map(Arc::new));
    }
    Ok(readers)
}

/// Look-ups for the rows of one input.
pub struct Fetches(Vec<Fetch>);

/// The features that one set supplies.
struct Fetch {
    reader: Arc<SetReader>,
    /// The input's column for each of the set's keys.
    keys: Vec<usize>,
    /// Indices of the set's values.
    values: Vec<usize>,
}

impl Fetches {
    /// Plans a fetch from each of the `readers` that has one of the needed windowed features.
    pub fn new(readers: &[Arc<SetReader>], needs: &Needs, input: &Schema) -> Result<Self> {
        let features = needs.windowed();
        let mut fetches = Vec::new();
        for reader in readers {
            let value_index = |feature: &Feature| {
                reader
                    .values()
                    .iter()
                    .position(|field| *field.name() == feature.column())
            };
            let (supplied, values): (Vec<&Feature>, _) = features
                .iter()
                .filter_map(|(feature, _)| Some((*feature, value_index(feature)?)))
                .unzip();
            let Some(first) = supplied.first() else {
                continue;
            };
            let keys = reader
                .keys()
                .iter()
                .map(|key| key_column(input, key.name(), key.data_type()))
                .collect::<Result<_>>();
            let keys =
                keys.map_err(|error| error.within(format_args!("feature {}", first.name)))?;
            fetches.push(Fetch {
                reader: Arc::clone(reader),
                keys,
                values,
            });
        }
        Ok(Self(fetches))
    }

    /// The columns of the input, and then those that are looked up.
    pub fn fields(&self, input: &Schema) -> Vec<Field> {
        let found = self.0.iter().flat_map(|fetch| {
            fetch
                .values
                .iter()
                .map(|&value| &fetch.reader.values()[value])
        });
        input
            .fields()
            .iter()
            .chain(found)
            .map(|field| Field::clone(field).with_nullable(true))
            .collect()
    }

    /// The oldest time that the values stand for.
    pub fn as_of(&self, now: Micros) -> Micros {
        self.0
            .iter()
            .filter_map(|fetch| fetch.reader.as_of)
            .min()
            .unwrap_or(now)
    }

    /// A column for each of the [`Self::fields`].
    pub fn run(&self, input: &RecordBatch, now: Micros) -> Result<Vec<ArrayRef>> {
        let mut columns = input.columns().to_vec();
        for Fetch {
            reader,
            keys,
            values,
        } in &self.0
        {
            let keys = keys
                .iter()
                .zip(reader.keys())
                .map(|(&column, field)| as_key(input.column(column), field.data_type()));
            columns.extend(reader.read(&keys.collect::<Result<Vec<_>>>()?, values, now)?);
        }
        Ok(columns)
    }
}

/// Plans a call of `online_features`.
pub async fn plan(host: &dyn Host, arguments: &Arguments, needs: &Needs) -> Result<LogicalPlan> {
    let input = arguments.table()?.schema();
    let now = host.now();
    let fetches = Fetches::new(&readers(host, needs, false).await?, needs, input)?;
    let instant = |time| {
        lit(ScalarValue::TimestampMicrosecond(
            Some(time),
            Some(Arc::from("UTC")),
        ))
    };
    let fields = fetches.fields(input);
    let as_of = instant(fetches.as_of(now)).alias("_as_of");

    // The features that no reader supplies are those of streaming sets that are not in memory.
    let mut unloaded = needs.windowed();
    unloaded.retain(|(feature, _)| fields.iter().all(|field| *field.name() != feature.column()));

    let binding = Binding::new(fields, move |partition| {
        // Each thread looks up a batch of keys, and the results keep the order of the input.
        let threads = partition.in_parallel(rayon::current_num_threads);
        loop {
            let batches = std::iter::from_fn(|| partition.next_batch().transpose());
            let batches = batches.take(threads).collect::<Result<Vec<_>>>()?;
            let found: Result<Vec<_>> = partition.in_parallel(|| {
                batches
                    .par_iter()
                    .map(|batch| fetches.run(batch, now))
                    .collect()
            });
            for columns in found? {
                partition.emit(columns)?;
            }
            if batches.len() < threads {
                return Ok(());
            }
        }
    });
    let mut rows = plan_binding(binding, arguments)?;
    // For one statement, reading a stream's table costs less than taking it into memory.
    if !unloaded.is_empty() {
        let columns = rows
            .schema()
            .columns()
            .into_iter()
            .map(Expr::Column)
            .chain([instant(now).alias(NOW)])
            .collect::<Vec<_>>();
        let labels = LogicalPlanBuilder::from(rows).project(columns)?.build()?;
        rows = with_windows(
            host,
            Labels {
                rows: labels,
                time: Some(NOW),
                target: None,
            },
            &unloaded,
        )
        .await?;
    }
    needs.finish(
        host.default_state(),
        rows,
        input,
        &Vec::from_iter(0..input.fields().len()),
        Some(as_of),
    )
}
