//! The trait that every table function implements.

use std::any::Any;

use tarn_common::Result;

use super::Binding;
use super::arguments::Arguments;
use super::signature::Signature;

/// A function that returns a table, and may take one.
///
/// ```
/// use std::sync::Arc;
/// use tarn_udtf::datafusion::arrow::{array::Int64Array, datatypes::{DataType, Field}};
/// use tarn_udtf::{Arguments, Binding, Result, Signature, TableFunction};
///
/// struct RowCount;
///
/// impl TableFunction for RowCount {
///     fn signature(&self) -> Signature {
///         Signature::new("row_count").table("input")
///     }
///
///     fn bind(&self, _: &Arguments) -> Result<Binding> {
///         Ok(Binding::new([Field::new("rows", DataType::Int64, false)], |partition| {
///             let rows = partition.collect()?.num_rows();
///             partition.emit(vec![Arc::new(Int64Array::from(vec![rows as i64]))])
///         }))
///     }
/// }
/// ```
pub trait TableFunction: Any + Send + Sync {
    /// Its name and parameters.
    fn signature(&self) -> Signature;

    /// Checks one call's arguments while the query is planned, and says what to run.
    fn bind(&self, arguments: &Arguments) -> Result<Binding>;

    /// Operator YAML that describes a form for its arguments, for `SHOW OPERATORS`.
    fn operator(&self) -> Option<&str> {
        None
    }
}
