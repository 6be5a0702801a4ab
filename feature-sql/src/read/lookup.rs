//! `online_features` without a query: prepared once, then called with keys.

use std::collections::HashMap;
use std::sync::{Arc, PoisonError, RwLock};

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use tarn_common::rows::{Pipeline, scan_of};
use tarn_common::{Error, Result, column_index, same_name};
use tarn_windows::Micros;

use super::online::{Fetches, readers};
use super::online_set::SetReader;
use crate::host::Host;
use crate::plan::{Needs, request_type};
use crate::stored::{DefinitionKind, Feature};

/// The most shapes of input that a look-up stays compiled for.
const MAX_SHAPES: usize = 32;

/// A prepared look-up of some features, as their materializations' last runs have them.
pub struct OnlineLookup {
    state: Arc<SessionState>,
    needs: Needs,
    readers: Vec<Arc<SetReader>>,
    inputs: Vec<FieldRef>,
    /// Each replaceable feature's column, and the key of its name.
    replaceable: Vec<(FieldRef, String)>,
    /// The look-up as it is compiled for each input schema seen, up to [`MAX_SHAPES`].
    shapes: RwLock<Vec<Arc<CompiledLookup>>>,
}

/// The look-up, compiled for inputs of one schema.
struct CompiledLookup {
    input: SchemaRef,
    fetches: Fetches,
    /// The input's columns, and then those that `fetches` reads from the stores.
    fetched: SchemaRef,
    /// Computes the listed features from the `fetched` columns.
    pipeline: Pipeline,
}

/// The schema of the rows after `fetches`, and an empty scan of it to plan the rest over.
fn placeholder(fetches: &Fetches, input: &Schema) -> Result<(SchemaRef, LogicalPlan)> {
    let fetched = Arc::new(Schema::new(fetches.fields(input)));
    Ok((Arc::clone(&fetched), scan_of(fetched, Vec::new())?))
}

impl OnlineLookup {
    /// Checks that the host's user may read `features`, and that they are online.
    pub async fn prepare(host: &dyn Host, features: Vec<Feature>) -> Result<Self> {
        let state = Arc::clone(host.default_state());
        let needs = Needs::of(host, features)?;
        let readers = readers(host, &needs, true).await?;
        let mut inputs = Vec::<FieldRef>::new();

        // The inputs are the sets' entity columns and the request columns, each name once.
        let requests = needs
            .requests()
            .filter_map(|feature| match &feature.definition.0 {
                DefinitionKind::Request { column, data_type } => Some(
                    request_type(data_type).map(|data_type| Field::new(column, data_type, true)),
                ),
                _ => None,
            });
        // An integer that is too large for its entity column is an unknown key, and no error.
        let keys = readers.iter().flat_map(|reader| reader.keys()).map(|key| {
            if key.data_type().is_signed_integer() {
                Field::new(key.name(), DataType::Int64, true)
            } else {
                Field::clone(key).with_nullable(true)
            }
        });
        for field in keys.map(Ok).chain(requests) {
            let field = field?;
            if inputs
                .iter()
                .all(|known| !same_name(known.name(), field.name()))
            {
                inputs.push(Arc::new(field));
            }
        }

        // Plan the features once, to learn the type of each that an input column may replace.
        let input = Schema::new(inputs.clone());
        let rows = needs.computed(
            &state,
            placeholder(&Fetches::new(&readers, &needs, &input)?, &input)?.1,
            &input,
            needs.replaceable(),
        )?;
        let replaceable = needs
            .replaceable()
            .filter(|feature| column_index(&input, feature.name.base()).is_err())
            .map(|feature| {
                let data_type = rows
                    .schema()
                    .field_with_unqualified_name(&feature.column())?
                    .data_type()
                    .clone();
                Ok((
                    Arc::new(Field::new(feature.name.base(), data_type, true)),
                    feature.name.key(),
                ))
            });
        let replaceable = replaceable.collect::<Result<_>>()?;
        Ok(Self {
            state,
            needs,
            readers,
            inputs,
            replaceable,
            shapes: RwLock::default(),
        })
    }

    /// The entity and request columns.
    pub fn inputs(&self) -> &[FieldRef] {
        &self.inputs
    }

    /// What an input column called `name` is read as, if it is used at all.
    pub fn input(&self, name: &str) -> Option<&FieldRef> {
        self.inputs
            .iter()
            .chain(self.replaceable.iter().map(|(field, _)| field))
            .find(|field| same_name(field.name(), name))
    }

    /// Whether a read waits for the network.
    pub fn is_remote(&self) -> bool {
        self.readers.iter().any(|reader| reader.is_remote())
    }

    /// The features of each row of `input`, and the oldest time that they stand for. A column that
    /// is named like a feature replaces it. An error in computing with the stored values may quote
    /// them, so it is passed through `redact`.
    pub fn read(
        &self,
        input: &RecordBatch,
        now: Micros,
        redact: &dyn Fn(Error) -> Error,
    ) -> Result<(RecordBatch, Micros)> {
        let shape = self.shape(input.schema_ref())?;
        let options = RecordBatchOptions::new().with_row_count(Some(input.num_rows()));
        let fetched = RecordBatch::try_new_with_options(
            Arc::clone(&shape.fetched),
            shape.fetches.run(input, now)?,
            &options,
        )?;
        Ok((
            shape.pipeline.run(&fetched).map_err(redact)?,
            shape.fetches.as_of(now),
        ))
    }

    /// The look-up compiled for this input schema, from the cache if it is there.
    fn shape(&self, input: &SchemaRef) -> Result<Arc<CompiledLookup>> {
        if let Some(known) = self
            .shapes
            .read()
            .unwrap_or_else(PoisonError::into_inner)
            .iter()
            .find(|shape| shape.input == *input)
        {
            return Ok(Arc::clone(known));
        }
        let given = self
            .replaceable
            .iter()
            .filter(|(field, _)| column_index(input, field.name()).is_ok());
        let needs = self.needs.replacing(
            given
                .map(|(field, key)| (key.clone(), field.data_type().clone()))
                .collect::<HashMap<_, _>>(),
        );
        let fetches = Fetches::new(&self.readers, &needs, input)?;
        let (fetched, rows) = placeholder(&fetches, input)?;
        let pipeline = tarn_dialect::compile_pipeline(
            &self.state,
            &needs.finish(&self.state, rows, input, &[], None)?,
        )?;
        let shape = Arc::new(CompiledLookup {
            input: Arc::clone(input),
            fetches,
            fetched,
            pipeline,
        });

        // When the cache is full, the newest entry makes way.
        let mut shapes = self.shapes.write().unwrap_or_else(PoisonError::into_inner);
        shapes.truncate(MAX_SHAPES - 1);
        shapes.push(Arc::clone(&shape));
        Ok(shape)
    }
}
