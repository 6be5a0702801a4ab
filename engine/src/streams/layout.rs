//! The columns and the counters of a stream's Delta table.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::Column;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, try_cast};
use tarn_common::Result;

/// The table's first columns. Being first, they order the rows that have the same event time. The
/// declared columns follow them.
pub const POSITION: [&str; 3] = ["kafka_partition", "kafka_offset", "kafka_timestamp"];

/// The table's last columns, which are NULL unless the message does not fit the declared ones.
pub const REJECT: [&str; 3] = ["reason", "raw_key", "raw_value"];

/// The counter, in the table's log, of the messages that fit. The counters of each partition are in
/// `position.rs`.
pub const MESSAGES: &str = "tarn.messages";

/// The counter of the messages that do not fit.
pub const REJECTS: &str = "tarn.rejects";

/// The counter of the offsets that the broker deleted before they were read.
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

/// The messages that do not fit, from a scan of a stream's table.
pub fn rejects(table: LogicalPlan) -> Result<LogicalPlan> {
    let [reason, key, value] = REJECT.map(column);
    let reject_columns = [
        reason.clone(),
        try_cast(value.clone(), DataType::Utf8View).alias("message"),
        key,
        value,
    ];
    Ok(LogicalPlanBuilder::from(table)
        .filter(reason.is_not_null())?
        .project(POSITION.map(column).into_iter().chain(reject_columns))?
        .build()?)
}
