//! The signatures of the functions that read features, and the planning of a call.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::LogicalPlan;
use tarn_common::{Error, Name, Result};
use tarn_dialect::planner::Call;
use tarn_dialect::syntax::{HelpTopic, parse};
use tarn_udtf::Signature;

use super::{compute, online, training_set};
use crate::host::Host;
use crate::join::instant_type;
use crate::plan::{Needs, find_all, parse_pattern};
use crate::stored::Feature;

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
        Signature::new("compute_features")
            .required("features", texts())
            .optional("as_of", instant_type(), ScalarValue::Null),
        Signature::new("online_features")
            .table("keys")
            .required("features", texts()),
    ]
}

/// Plans a call, if it is of one of the [`signatures`].
pub async fn plan_feature_call(host: &dyn Host, call: &Call) -> Result<Option<LogicalPlan>> {
    let Some(signature) = signatures()
        .into_iter()
        .find(|signature| call.name.key() == signature.name)
    else {
        return Ok(None);
    };
    let arguments = signature.bind(call.clone())?;
    let features = requested(host, &arguments.texts("features")?)
        .map_err(|error| arguments.invalid("features", error))?;
    let needs = Needs::of(host, features)?;
    let plan = match signature.name.as_str() {
        "training_set" => training_set::plan(host, &arguments, &needs).await,
        "compute_features" => compute::plan(host, &arguments, &needs).await,
        _ => online::plan(host, &arguments, &needs).await,
    };
    plan.map(Some)
}

/// The features that the strings of a `features` argument name.
fn requested(host: &dyn Host, names: &[String]) -> Result<Vec<Feature>> {
    let mut patterns = Vec::new();
    for text in names {
        let pattern = parse(text, parse_pattern)
            .map_err(|_| Error::new(format!("'{text}' is not the name of a feature")))?;
        // Leave out the position, which is within the string and not within the statement.
        patterns.push(Name::new(pattern.parts));
    }
    find_all(host, &patterns)
}

/// The help on the three functions.
pub fn help() -> Vec<HelpTopic> {
    vec![
        HelpTopic::new(
            "training_set, compute_features",
            &[
                "training_set(TABLE(labels), array('feature', ...)",
                "  [, label, exclude_columns, timeseries_column])",
                "compute_features(array('feature', ...) [, as_of])",
            ],
            &[
                "SELECT * FROM training_set(",
                "  TABLE(SELECT 1 AS customer, TIMESTAMP '2025-03-04' AS ts), array('spent'));",
            ],
        ),
        HelpTopic::new(
            "online_features",
            &["online_features(TABLE(keys), array('feature', ...))"],
            &["SELECT * FROM online_features(TABLE(SELECT 2 AS customer), array('spent'));"],
        ),
    ]
}
