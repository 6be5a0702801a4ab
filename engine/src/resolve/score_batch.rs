//! `score_batch`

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

/// The features with these full names, which something depends on.
pub fn features_named(names: &Resolver, features: &[Name]) -> Result<Vec<Feature>> {
    features
        .iter()
        .map(|name| to_feature(&names.context.feature(name)?.ok_or_else(conflict)?))
        .collect()
}

pub async fn score_batch(names: &Resolver<'_>, call: Call) -> Result<LogicalPlan> {
    let (function, arguments) = (call.name.clone(), score_batch_signature().bind(call)?);
    let text = arguments.text("model")?;
    let name = parse(text, |parser| parser.name())
        .map_err(|_| Error::new(format!("'{text}' is not the name of a model")))?;
    let object = names.resolve(Kind::Model, &Name::new(name.parts), Need::Use)?;
    let (version, _) = Model::version(&object, arguments.integer("version").ok())?;
    let (features, time) = (
        features_named(names, &version.features)?,
        arguments.optional_text("timeseries_column")?,
    );
    let rows = scoring_set(names, arguments.table()?.rows()?, features, time).await?;

    let (predictor, width) = (
        Arc::new(Predictor::new(names.context, &version)?),
        rows.schema().fields().len(),
    );
    let own = Vec::from_iter(width - version.features.len()..width);
    let columns = rows
        .schema()
        .fields()
        .iter()
        .map(|field| Field::clone(field).with_nullable(true));
    let binding = Binding::new(
        columns.chain([Field::new(PREDICTION, predictor.returns.clone(), true)]),
        move |partition| {
            while let Some(batch) = partition.next_batch()? {
                let predictions =
                    predictor.predict(&batch.project(&own)?, &|| partition.is_cancelled())?;
                partition.emit([batch.columns(), &[predictions]].concat())?;
            }
            Ok(())
        },
    );
    plan_binding(
        binding,
        &Signature::new("score_batch")
            .table("input_data")
            .bind(call_on(&function, rows, Vec::new()))?,
    )
}
