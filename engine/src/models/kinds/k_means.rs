//! A k-means model, which predicts the nearest centre.

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::DataType;
use tarn_common::Result;
use tarn_udtf::KMeansModel;

use crate::models::kind::ModelKind;

impl ModelKind for KMeansModel {
    fn describe(&self) -> String {
        format!("k_means(k => {})", self.k())
    }

    fn takes_changed_type(&self, _: &DataType, new: &DataType) -> bool {
        new.is_numeric()
    }

    fn predict(&self, features: &RecordBatch, _: &dyn Fn() -> bool) -> Result<ArrayRef> {
        KMeansModel::predict(self, features)
    }
}
