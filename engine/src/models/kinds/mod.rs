//! The list of the kinds of models.

mod k_means;
mod mlflow;

use self::mlflow::StoredMlflowModel;
use super::kind::ModelKind;
use crate::warehouse::{Method, Warehouse};

/// The model that a stored `method` stands for.
pub fn open_model(warehouse: &Warehouse, method: &Method) -> Box<dyn ModelKind> {
    match method {
        Method::KMeans(model) => Box::new(model.clone()),
        Method::Mlflow { folder } => Box::new(StoredMlflowModel::new(warehouse, folder)),
    }
}
