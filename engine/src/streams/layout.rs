//! The columns and the counters of a stream's Delta table.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::Column;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, try_cast};
use tarn_common::Result;

/// The table's first columns, which so order the rows of one time. The declared ones follow.
pub const POSITION: [&str; 3] = ["kafka_partition", "kafka_offset", "kafka_timestamp"];

/// Its last columns, which are NULL unless the message does not fit.
pub const REJECT: [&str; 3] = ["reason", "raw_key", "raw_value"];

/// Counters in the table's log. `position` has those of each partition.
pub const MESSAGES: &str = "tarn.messages";

pub const REJECTS: &str = "tarn.rejects";

pub const LOST: &str = "tarn.lost";

fn column(name: &str) -> Expr {
    Expr::Column(Column::from_name(name))
}

/// The messages that fit, from a scan of a stream's table.
pub fn messages(table: LogicalPlan) -> Result<LogicalPlan> {
    let width = table.schema().fields().len() - REJECT.len();
    Ok(LogicalPlanBuilder::from(table)
        .filter(column(REJECT[0]).is_null())?
        .select(0..width)?
        .build()?)
}

/// Those that do not.
pub fn rejects(table: LogicalPlan) -> Result<LogicalPlan> {
    let [reason, key, value] = REJECT.map(column);
    let own = [
        reason.clone(),
        try_cast(value.clone(), DataType::Utf8View).alias("message"),
        key,
        value,
    ];
    Ok(LogicalPlanBuilder::from(table)
        .filter(reason.is_not_null())?
        .project(POSITION.map(column).into_iter().chain(own))?
        .build()?)
}
