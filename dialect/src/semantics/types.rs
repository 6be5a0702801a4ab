//! The types that a cast can name.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::Result as DfResult;
use datafusion::logical_expr::planner::TypePlanner;
use datafusion::sql::sqlparser::ast::DataType as Sql;
use tarn_common::data_type;

/// The name of the field of a cast that the statement wrote, as opposed to one that coercion added.
pub(super) const DECLARED: &str = "declared";

#[derive(Debug)]
pub struct Types;

impl TypePlanner for Types {
    fn plan_type_field(&self, sql: &Sql) -> DfResult<Option<FieldRef>> {
        let name = |data_type: &DataType| {
            if matches!(data_type, DataType::Timestamp(..)) {
                DECLARED
            } else {
                ""
            }
        };
        // DataFusion has a few more types, and the last word on those that neither knows.
        Ok(data_type(sql)
            .ok()
            .map(|data_type| Arc::new(Field::new(name(&data_type), data_type, true))))
    }
}
