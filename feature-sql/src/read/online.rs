//! `online_features`: each key row with its features as the online store has them.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::Field;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{LogicalPlan, lit};
use tarn_udtf::{Arguments, Binding, Error, Result};

use super::Needs;
use super::windows::key_column;
use crate::host::Host;
use crate::join::as_key;
use crate::materialize::{Materialization, SnapshotReader};

/// The features that one snapshot supplies.
struct Lookup {
    reader: SnapshotReader,
    /// The input's column for each of the snapshot's keys.
    keys: Vec<usize>,
    /// Indices of the snapshot's values.
    values: Vec<usize>,
}

impl Lookup {
    fn run(&self, input: &RecordBatch) -> Result<Vec<ArrayRef>> {
        let keys = self
            .keys
            .iter()
            .zip(self.reader.keys())
            .map(|(&column, field)| as_key(input.column(column), field.data_type()));
        self.reader.read(&keys.collect::<Result<Vec<_>>>()?, &self.values)
    }
}

pub fn plan(host: &dyn Host, arguments: &Arguments, needs: &Needs) -> Result<LogicalPlan> {
    let input = arguments.table()?.schema();
    // Each materialization is read once, so that all its features come from one run.
    let mut runs: Vec<Materialization> = Vec::new();
    let mut lookups: Vec<Lookup> = Vec::new();
    for (feature, _) in needs.windowed() {
        if !runs.iter().any(|run| run.features.contains(&feature.name)) {
            runs.push(host.serving(feature)?.ok_or_else(|| {
                Error::new(format!("feature {} is not online", feature.name))
                    .with_help([format!("write MATERIALIZE FEATURES ({}) INTO name ONLINE", feature.name)])
            })?);
        }
        let Some((run, (snapshot, value))) = runs.iter().find_map(|run| Some((run, run.locate(&feature.name)?))) else {
            return Err(Error::new(format!("feature {} is not online", feature.name)));
        };
        match lookups.iter_mut().find(|lookup| *lookup.reader.snapshot() == snapshot) {
            Some(lookup) => lookup.values.push(value),
            None => {
                let reader = SnapshotReader::open(host.online_store(), snapshot, &run.name)?;
                let keys = reader
                    .keys()
                    .iter()
                    .map(|key| key_column(input, key.name(), key.data_type()))
                    .collect::<Result<_>>();
                let keys = keys.map_err(|error| error.within(format_args!("feature {}", feature.name)))?;
                lookups.push(Lookup { reader, keys, values: vec![value] });
            }
        }
    }

    let found = lookups.iter().flat_map(|lookup| lookup.values.iter().map(|&value| &lookup.reader.values()[value]));
    let columns: Vec<Field> = input.fields().iter().chain(found).map(|field| Field::clone(field)).collect();
    let binding = Binding::new(columns, move |partition| {
        while let Some(batch) = partition.next_batch()? {
            let mut columns = batch.columns().to_vec();
            lookups.iter().try_for_each(|lookup| lookup.run(&batch).map(|values| columns.extend(values)))?;
            partition.emit(columns)?;
        }
        Ok(())
    });
    let oldest = runs.iter().map(|run| run.as_of).min().unwrap_or_else(|| host.now());
    let as_of = lit(ScalarValue::TimestampMicrosecond(Some(oldest), Some(Arc::from("UTC")))).alias("_as_of");
    needs.finish(host, binding.plan(arguments)?, input, &(0..input.fields().len()).collect::<Vec<_>>(), Some(as_of))
}
