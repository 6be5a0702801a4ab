//! An MLflow model, which a Python process runs from its copy in the warehouse.

use std::path::PathBuf;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::DataType;
use tarn_common::Result;
use tarn_common::logging::OrLog;
use tarn_udtf::MlflowModel;

use crate::models::files::model_uuid;
use crate::models::kind::ModelKind;
use crate::warehouse::Warehouse;

pub struct StoredMlflowModel {
    /// The name of its folder, which is unique.
    folder: String,
    path: PathBuf,
    /// Starts Python at the first prediction.
    process: MlflowModel,
}

impl StoredMlflowModel {
    pub fn new(warehouse: &Warehouse, folder: &str) -> Self {
        let path = warehouse.model_folder(folder);
        Self {
            folder: folder.into(),
            process: MlflowModel::at(path.clone()),
            path,
        }
    }
}

impl ModelKind for StoredMlflowModel {
    fn describe(&self) -> String {
        "mlflow".into()
    }

    /// MLflow converts numbers to the types of the model's signature, which fails for a fraction
    /// where it expects an integer.
    fn takes_changed_type(&self, old: &DataType, new: &DataType) -> bool {
        old.is_numeric() && new.is_numeric() && (new.is_integer() || !old.is_integer())
    }

    fn predict(&self, features: &RecordBatch, is_cancelled: &dyn Fn() -> bool) -> Result<ArrayRef> {
        self.process.predict(features, is_cancelled)
    }

    fn process_key(&self) -> Option<&str> {
        Some(&self.folder)
    }

    fn mlflow_uuid(&self) -> Option<String> {
        model_uuid(&self.path).or_log("read an MLmodel file")?
    }
}
