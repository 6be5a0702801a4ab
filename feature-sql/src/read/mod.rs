//! The table functions that read features.

mod compute;
mod lookup;
mod needs;
mod offline;
mod online;
mod training_set;
mod windows;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::{Column, ScalarValue};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_plan::execute_stream;
use datafusion::sql::sqlparser::tokenizer::Token;
use futures::TryStreamExt;
use tarn_common::{Error, Name, Result};
use tarn_dialect::planner::Call;
use tarn_dialect::syntax::{Parser, parse};
use tarn_udtf::Signature;

pub use self::lookup::OnlineLookup;
pub use self::needs::Needs;
pub use self::training_set::scoring_set;
pub use self::windows::{Labels, events_of, place, with_windows};
use crate::Feature;
use crate::host::Host;

/// The signatures of `training_set`, `compute_features` and `online_features`.
pub fn signatures() -> [Signature; 3] {
    let texts = || DataType::new_list(DataType::Utf8, true);
    [
        Signature::new("training_set")
            .table("labels")
            .required("features", texts())
            .optional("label", DataType::Utf8, ScalarValue::Null)
            .optional("exclude_columns", texts(), ScalarValue::Null)
            .optional("timeseries_column", DataType::Utf8, ScalarValue::Null),
        Signature::new("compute_features").required("features", texts()).optional(
            "as_of",
            instant_type(),
            ScalarValue::Null,
        ),
        Signature::new("online_features").table("keys").required("features", texts()),
    ]
}

/// Plans a call, if it is of one of the [`signatures`].
pub async fn plan_feature_call(host: &dyn Host, call: &Call) -> Result<Option<LogicalPlan>> {
    let Some(signature) = signatures().into_iter().find(|signature| call.name.key() == signature.name) else {
        return Ok(None);
    };
    let arguments = signature.bind(call.clone())?;
    let needs = Needs::of(
        host,
        requested(host, &arguments.texts("features")?).map_err(|error| arguments.invalid("features", error))?,
    )?;
    let plan = match signature.name.as_str() {
        "training_set" => training_set::plan(host, &arguments, &needs).await,
        "compute_features" => compute::plan(host, &arguments, &needs).await,
        _ => online::plan(host, &arguments, &needs).await,
    };
    plan.map(Some)
}

fn requested(host: &dyn Host, names: &[String]) -> Result<Vec<Feature>> {
    let names = names.iter().map(|text| {
        parse(text, parse_pattern).map_err(|_| Error::new(format!("'{text}' is not the name of a feature")))
    });
    find_all(host, &names.map(|name| name.map(|name| Name::new(name.parts))).collect::<Result<Vec<_>>>()?)
}

/// A feature's name, or `schema.*`.
pub fn parse_pattern(parser: &mut Parser) -> Result<Name> {
    let (position, mut parts) = (parser.position(), Vec::new());
    loop {
        if !parts.is_empty() && parser.sql().consume_token(&Token::Mul) {
            return Ok(Name { parts, position }.child("*"));
        }
        if !matches!(parser.peek(0), Token::Word(_)) {
            return Err(parser.expected("the name of a feature"));
        }
        parts.push(parser.sql().parse_identifier()?.value);
        if !parser.sql().consume_token(&Token::Period) {
            return Ok(Name { parts, position });
        }
    }
}

/// The features that `patterns` name, each once, and at least one.
pub fn find_all(host: &dyn Host, patterns: &[Name]) -> Result<Vec<Feature>> {
    let (mut features, mut seen) = (Vec::new(), std::collections::HashSet::new());
    for pattern in patterns {
        features.extend(host.find_features(pattern)?.into_iter().filter(|feature| seen.insert(feature.name.key())));
    }
    if features.is_empty() { Err(Error::new("the list names no feature")) } else { Ok(features) }
}

/// The type of the times that Tarn itself reports.
pub fn instant_type() -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
}

/// A column of a plan that has no qualifiers. Unlike `col`, this does not parse the name.
pub fn column(name: impl Into<String>) -> Expr {
    Expr::Column(Column::from_name(name))
}

/// Starts a plan in the state that definitions run in.
pub async fn streamed(host: &dyn Host, plan: &LogicalPlan) -> Result<SendableRecordBatchStream> {
    let state = host.default_state();
    Ok(execute_stream(state.create_physical_plan(plan).await?, state.task_ctx())?)
}

/// All rows of a plan that has few.
pub async fn collected(host: &dyn Host, plan: &LogicalPlan) -> Result<Vec<RecordBatch>> {
    Ok(streamed(host, plan).await?.try_collect().await?)
}
