//! Runs one version of a model on rows of features.

use std::time::Duration;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::DataType;
use tarn_common::convert::exactly;
use tarn_common::{Result, data_type};
use tarn_dialect::syntax::parse;

use super::kind::ModelKind;
use super::kinds::open_model;
use crate::warehouse::{Context, ModelVersion};

/// The name of the column that holds a model's output.
pub const PREDICTION: &str = "prediction";

/// How long an endpoint waits for Python, which may have to load the model first.
pub const PREDICTION_TIMEOUT: Duration = Duration::from_secs(120);

/// One version of a model, ready to predict.
pub struct Predictor {
    /// The type of a prediction.
    pub returns: DataType,
    model: Box<dyn ModelKind>,
}

impl Predictor {
    pub fn new(context: &Context, version: &ModelVersion) -> Result<Self> {
        let model = open_model(context.warehouse(), &version.method);
        let returns = parse(&version.returns, |parser| {
            data_type(&parser.sql().parse_data_type()?)
        })?;
        Ok(Self { returns, model })
    }

    /// Whether a prediction waits for a Python process.
    pub fn blocks(&self) -> bool {
        self.model.process_key().is_some()
    }

    /// Whether both run the same MLflow model, so that the Python process of one can serve the
    /// other.
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.blocks() && self.model.process_key() == other.model.process_key()
    }

    /// Returns a prediction for each row of `features`, which has a column for each of the model's
    /// features, in order.
    pub fn predict(
        &self,
        features: &RecordBatch,
        is_cancelled: &dyn Fn() -> bool,
    ) -> Result<ArrayRef> {
        exactly(&self.model.predict(features, is_cancelled)?, &self.returns)
    }
}
