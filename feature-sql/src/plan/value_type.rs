//! The type of a feature's values.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::DFSchema;
use datafusion::logical_expr::{EmptyRelation, LogicalPlan};
use futures::future::BoxFuture;
use tarn_common::{Name, Result};

use super::derived::{plan_derived, request_type};
use super::find::stored_feature;
use super::source::{SourcePlan, settled_type};
use crate::host::Host;
use crate::stored::{DefinitionKind, Feature, column_of};

/// The features that a statement has defined and not yet stored, by the keys of their full names.
pub type Siblings = HashMap<String, Feature>;

/// The types that have been worked out, by the keys of the features' full names.
pub type KnownTypes = HashMap<String, DataType>;

/// The feature with this full name. One of the `siblings` takes precedence.
pub fn sibling_or_stored(host: &dyn Host, name: &Name, siblings: &Siblings) -> Result<Feature> {
    siblings
        .get(&name.key())
        .map_or_else(|| stored_feature(host, name), |sibling| Ok(sibling.clone()))
}

/// The type of a feature's values. It makes every check of `CREATE FEATURE` that depends on other
/// objects, so it also tells whether the feature still works.
pub async fn value_type(host: &dyn Host, feature: &Feature) -> Result<DataType> {
    let kind = &feature.definition.0;
    type_of(host, kind, &Siblings::new(), &mut KnownTypes::new()).await
}

/// The [`value_type`] of a definition, whose inputs may be among its unstored `siblings`. The
/// future is boxed because it recurses into those inputs.
pub fn type_of<'a>(
    host: &'a dyn Host,
    kind: &'a DefinitionKind,
    siblings: &'a Siblings,
    known: &'a mut KnownTypes,
) -> BoxFuture<'a, Result<DataType>> {
    Box::pin(async move {
        match kind {
            DefinitionKind::Windowed(windowed) => {
                let plan = SourcePlan::of(host, &windowed.source).await?;
                plan.filter(&windowed.source)?;
                plan.check_columns(&windowed.source)?;
                Ok(plan.measure(windowed)?.1)
            }
            DefinitionKind::Request { data_type, .. } => request_type(data_type),
            DefinitionKind::Derived { expression, inputs } => {
                // Plan the expression over an empty relation that has a column for each input.
                let mut fields = BTreeMap::new();
                for name in inputs.values() {
                    let key = name.key();
                    if !known.contains_key(&key) {
                        let input = sibling_or_stored(host, name, siblings)?;
                        let found = type_of(host, &input.definition.0, siblings, known).await?;
                        known.insert(key.clone(), found);
                    }
                    fields.insert(column_of(name), known[&key].clone());
                }
                let fields: Vec<Field> = fields
                    .into_iter()
                    .map(|(name, data_type)| Field::new(name, data_type, true))
                    .collect();
                let schema = Arc::new(DFSchema::try_from(Schema::new(fields))?);
                let expr = plan_derived(host.default_state(), expression, inputs, &schema)?;
                settled_type(
                    host.default_state(),
                    &LogicalPlan::EmptyRelation(EmptyRelation {
                        produce_one_row: false,
                        schema,
                    }),
                    &expr,
                )
            }
        }
    })
}
