//! The types that a cast can name.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::Result as DfResult;
use datafusion::logical_expr::planner::TypePlanner;
use datafusion::sql::sqlparser::ast::{DataType as Sql, ExactNumberInfo};
use tarn_common::{Error, data_type};

use crate::decimal::negative_scale;
use crate::operands::DECLARED;

/// Plans SQL type names as Tarn's types, and marks those that coercion may also choose as `DECLARED`.
#[derive(Debug)]
pub struct SqlTypes;

impl TypePlanner for SqlTypes {
    fn plan_type_field(&self, sql: &Sql) -> DfResult<Option<FieldRef>> {
        let name = |data_type: &DataType| {
            let is_time = matches!(data_type, DataType::Timestamp(..) | DataType::Date32);
            if is_time || data_type.is_numeric() || data_type.is_nested() {
                DECLARED
            } else {
                ""
            }
        };

        if let Sql::Decimal(size) | Sql::Numeric(size) | Sql::Dec(size) = sql
            && let ExactNumberInfo::PrecisionAndScale(_, ..0) = size
        {
            return Err(negative_scale().into());
        }

        // DataFusion would take the size of a decimal modulo 256.
        if let Sql::Decimal(size) | Sql::Numeric(size) | Sql::Dec(size) = sql
            && let ExactNumberInfo::Precision(77..)
            | ExactNumberInfo::PrecisionAndScale(77.., _)
            | ExactNumberInfo::PrecisionAndScale(_, 77..) = size
        {
            return Err(
                Error::new(format!("{sql} has more digits than a decimal can hold")).into(),
            );
        }

        // A type that Tarn does not know is left to DataFusion, which has a few more and reports
        // the rest.
        Ok(data_type(sql)
            .ok()
            .map(|data_type| Arc::new(Field::new(name(&data_type), data_type, true))))
    }
}
