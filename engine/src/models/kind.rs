//! What every kind of model implements.

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::DataType;
use tarn_common::Result;

/// A stored model of some kind. Making one must be cheap, since listings do it for each version.
pub trait ModelKind: Send + Sync {
    /// How listings show it, such as `k_means(k => 3)`.
    fn describe(&self) -> String;

    /// Whether it still takes a feature whose type changes from `old` to `new`.
    fn takes_changed_type(&self, old: &DataType, new: &DataType) -> bool;

    /// Returns a prediction for each row of `features`, which has a column for each of the model's
    /// features, in order.
    fn predict(&self, features: &RecordBatch, is_cancelled: &dyn Fn() -> bool) -> Result<ArrayRef>;

    /// If it predicts in another process, a key that is the same for all that can share one.
    fn process_key(&self) -> Option<&str> {
        None
    }

    /// The identity that MLflow gave it, if any.
    fn mlflow_uuid(&self) -> Option<String> {
        None
    }
}
