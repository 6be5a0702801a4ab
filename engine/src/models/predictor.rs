//! A version of a model, loaded.

use std::time::Duration;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::DataType;
use tarn_common::convert::exactly;
use tarn_common::{Result, data_type};
use tarn_dialect::syntax::parse;
use tarn_udtf::{KMeansModel, MlflowModel};

use crate::warehouse::{Context, Method, ModelVersion};

pub const PREDICTION: &str = "prediction";

/// How long an endpoint waits for Python, which may have to load the model first.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// One version of a model, ready to be asked.
pub struct Predictor {
    pub returns: DataType,
    runner: Runner,
}

enum Runner {
    KMeans(KMeansModel),
    Mlflow(String, MlflowModel),
}

impl Predictor {
    pub fn new(context: &Context, version: &ModelVersion) -> Result<Self> {
        let runner = match &version.method {
            Method::KMeans(model) => Runner::KMeans(model.clone()),
            Method::Mlflow { folder } => Runner::Mlflow(
                folder.clone(),
                MlflowModel::at(context.warehouse().model_folder(folder)),
            ),
        };
        Ok(Self {
            returns: parse(&version.returns, |parser| {
                data_type(&parser.sql().parse_data_type()?)
            })?,
            runner,
        })
    }

    /// Whether it waits for Python.
    pub fn blocks(&self) -> bool {
        matches!(self.runner, Runner::Mlflow(..))
    }

    /// Whether the process of `other` has this very model loaded.
    pub fn is_same_as(&self, other: &Self) -> bool {
        matches!((&self.runner, &other.runner), (Runner::Mlflow(own, _), Runner::Mlflow(other, _)) if own == other)
    }

    /// `features` has a column for each of the model's, in order.
    pub fn predict(
        &self,
        features: &RecordBatch,
        is_cancelled: &dyn Fn() -> bool,
    ) -> Result<ArrayRef> {
        match &self.runner {
            Runner::KMeans(model) => model.predict(features),
            Runner::Mlflow(_, model) => {
                exactly(&model.predict(features, is_cancelled)?, &self.returns)
            }
        }
    }
}
