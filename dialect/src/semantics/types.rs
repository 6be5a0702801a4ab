//! The types that a cast can name.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::Result as DfResult;
use datafusion::logical_expr::planner::TypePlanner;
use datafusion::sql::sqlparser::ast::DataType as Sql;
use tarn_common::data_type;

/// The name of the field of a cast that the statement wrote, as opposed to one that coercion added.
pub(super) const DECLARED: &str = "declared";

/// Plans SQL type names as Tarn's types, and marks a timestamp as `DECLARED`.
#[derive(Debug)]
pub struct SqlTypes;

impl TypePlanner for SqlTypes {
    fn plan_type_field(&self, sql: &Sql) -> DfResult<Option<FieldRef>> {
        let name = |data_type: &DataType| {
            if matches!(data_type, DataType::Timestamp(..)) {
                DECLARED
            } else {
                ""
            }
        };

        // A type that Tarn does not know is left to DataFusion, which has a few more and reports
        // the rest.
        Ok(data_type(sql)
            .ok()
            .map(|data_type| Arc::new(Field::new(name(&data_type), data_type, true))))
    }
}
