//! What the planner asks of its caller: the plan that each name stands for.

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::ScalarValue;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast;
use futures::future::BoxFuture;
use tarn_common::convert::exactly;
use tarn_common::{Error, Name, Result};

use super::call::Call;
use super::plan_constant;

/// Which version of a table to read.
#[derive(Debug, Clone, Copy)]
pub enum AsOf {
    /// The one with this number.
    Version(u64),
    /// The latest at this instant, in microseconds since 1970.
    Time(i64),
}

impl AsOf {
    /// Computes the constant after `VERSION AS OF` or `TIMESTAMP AS OF`.
    pub fn evaluate(state: &SessionState, version: &ast::TableVersion) -> Result<Self> {
        let (expr, data_type) = match version {
            ast::TableVersion::VersionAsOf(expr) => (expr, DataType::UInt64),
            ast::TableVersion::TimestampAsOf(expr) => {
                (expr, DataType::Timestamp(TimeUnit::Microsecond, None))
            }
            _ => return Err(Error::new("expected VERSION AS OF or TIMESTAMP AS OF")),
        };
        let value = plan_constant(state, expr.clone())?.to_array()?;
        let value = exactly(&value, &data_type).map_err(|error| error.within("AS OF"))?;
        match ScalarValue::try_from_array(&value, 0)? {
            ScalarValue::UInt64(Some(version)) => Ok(Self::Version(version)),
            ScalarValue::TimestampMicrosecond(Some(time), _) => Ok(Self::Time(time)),
            _ => Err(Error::new("AS OF cannot be NULL")),
        }
    }
}

/// What the names in a statement stand for.
pub trait Names: Send + Sync {
    /// A table or a view.
    fn table<'a>(&'a self, name: &'a Name) -> BoxFuture<'a, Result<LogicalPlan>>;

    /// An earlier version of a table.
    fn table_at<'a>(&'a self, _name: &'a Name, _at: AsOf) -> BoxFuture<'a, Result<LogicalPlan>> {
        Box::pin(async move { Err(Error::new("these tables keep no earlier versions")) })
    }

    /// `FROM 'path'`
    fn file<'a>(&'a self, path: &'a str) -> BoxFuture<'a, Result<LogicalPlan>>;

    /// The rows of a table function.
    fn call(&self, call: Call) -> BoxFuture<'_, Result<LogicalPlan>>;
}
