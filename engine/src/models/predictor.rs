//! Runs one version of a model on rows of features.

use std::time::Duration;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::DataType;
use tarn_common::convert::exactly;
use tarn_common::{Result, data_type};
use tarn_dialect::syntax::parse;
use tarn_udtf::{KMeansModel, MlflowModel};

use crate::warehouse::{Context, Method, ModelVersion};

/// The name of the column that holds a model's output.
pub const PREDICTION: &str = "prediction";

/// How long an endpoint waits for Python, which may have to load the model first.
pub const PREDICTION_TIMEOUT: Duration = Duration::from_secs(120);

/// One version of a model, ready to predict.
pub struct Predictor {
    /// The type of a prediction.
    pub returns: DataType,
    runner: ModelRunner,
}

/// What computes the predictions.
enum ModelRunner {
    KMeans(KMeansModel),
    /// The model's folder, which identifies it, and the Python process that runs it.
    Mlflow(String, MlflowModel),
}

impl Predictor {
    pub fn new(context: &Context, version: &ModelVersion) -> Result<Self> {
        let runner = match &version.method {
            Method::KMeans(model) => ModelRunner::KMeans(model.clone()),
            Method::Mlflow { folder } => ModelRunner::Mlflow(
                folder.clone(),
                MlflowModel::at(context.warehouse().model_folder(folder)),
            ),
        };
        let returns = parse(&version.returns, |parser| {
            data_type(&parser.sql().parse_data_type()?)
        })?;
        Ok(Self { returns, runner })
    }

    /// Whether a prediction waits for a Python process.
    pub fn blocks(&self) -> bool {
        matches!(self.runner, ModelRunner::Mlflow(..))
    }

    /// Whether both run the same MLflow model, so that the Python process of one can serve the
    /// other.
    pub fn is_same_as(&self, other: &Self) -> bool {
        match (&self.runner, &other.runner) {
            (ModelRunner::Mlflow(folder, _), ModelRunner::Mlflow(other_folder, _)) => {
                folder == other_folder
            }
            _ => false,
        }
    }

    /// Returns a prediction for each row of `features`, which has a column for each of the model's
    /// features, in order.
    pub fn predict(
        &self,
        features: &RecordBatch,
        is_cancelled: &dyn Fn() -> bool,
    ) -> Result<ArrayRef> {
        match &self.runner {
            ModelRunner::KMeans(model) => model.predict(features),
            ModelRunner::Mlflow(_, model) => {
                exactly(&model.predict(features, is_cancelled)?, &self.returns)
            }
        }
    }
}
