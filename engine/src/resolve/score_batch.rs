//! The table function `score_batch`, which adds a model's features and its prediction to each input
//! row.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::LogicalPlan;
use tarn_catalog::Kind;
use tarn_common::{Error, Name, Result};
use tarn_dialect::planner::{Argument, Call, TableArgument, Value};
use tarn_dialect::syntax::parse;
use tarn_feature_sql::{Feature, scoring_set};
use tarn_udtf::function::plan_binding;
use tarn_udtf::{Binding, Signature};

use super::resolver::{Need, Resolver};
use crate::models::{PREDICTION, Predictor};
use crate::warehouse::{Model, conflict, to_feature};

pub fn score_batch_signature() -> Signature {
    Signature::new("score_batch")
        .table("input_data")
        .required("model", DataType::Utf8)
        .optional("version", DataType::Int32, ScalarValue::Null)
        .optional("timeseries_column", DataType::Utf8, ScalarValue::Null)
}

/// A call of `name` with `rows` as its first argument, and then `others`.
pub fn call_on(name: &Name, rows: LogicalPlan, others: Vec<Argument>) -> Call {
    let table = Argument {
        name: None,
        value: Value::Table(TableArgument::of(rows)),
        position: None,
    };
    Call {
        name: name.clone(),
        arguments: [table].into_iter().chain(others).collect(),
    }
}

/// The features with these full names, which a model or an endpoint depends on. A missing one was
/// dropped concurrently, which is a conflict.
pub fn features_named(names: &Resolver, features: &[Name]) -> Result<Vec<Feature>> {
    features
        .iter()
        .map(|name| to_feature(&names.context.feature(name)?.ok_or_else(conflict)?))
        .collect()
}

/// Plans a call of `score_batch`.
pub async fn score_batch(names: &Resolver<'_>, call: Call) -> Result<LogicalPlan> {
    // Find the model and its version. Without the argument, that is the latest.
    let function = call.name.clone();
    let arguments = score_batch_signature().bind(call)?;
    let text = arguments.text("model")?;
    let name = parse(text, |parser| parser.name())
        .map_err(|_| Error::new(format!("'{text}' is not the name of a model")))?;
    let object = names.resolve(Kind::Model, &Name::new(name.parts), Need::Use)?;
    let (version, _) = Model::version(&object, arguments.integer("version").ok())?;

    // Join the version's features to the input. They become the last columns.
    let features = features_named(names, &version.features)?;
    let time = arguments.optional_text("timeseries_column")?;
    let rows = scoring_set(names, arguments.table()?.rows()?, features, time).await?;

    // Predict from those columns batch by batch, and append the prediction.
    let predictor = Arc::new(Predictor::new(names.context, &version)?);
    let width = rows.schema().fields().len();
    let feature_columns = Vec::from_iter(width - version.features.len()..width);
    let columns = rows
        .schema()
        .fields()
        .iter()
        .map(|field| Field::clone(field).with_nullable(true));
    let binding = Binding::new(
        columns.chain([Field::new(PREDICTION, predictor.returns.clone(), true)]),
        move |partition| {
            while let Some(batch) = partition.next_batch()? {
                let predictions = predictor.predict(&batch.project(&feature_columns)?, &|| {
                    partition.is_cancelled()
                })?;
                partition.emit([batch.columns(), &[predictions]].concat())?;
            }
            Ok(())
        },
    );

    // Run the binding over the joined rows, in place of the caller's input.
    let signature = Signature::new("score_batch").table("input_data");
    let joined = signature.bind(call_on(&function, rows, Vec::new()))?;
    plan_binding(binding, &joined)
}
