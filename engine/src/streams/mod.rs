//! Streams: a Kafka topic kept in a Delta table.
//!
//! `kafka` reads messages on a thread of its own, and `decode` makes rows of them. They wait in a
//! `feed`, which hands them to streaming features at once. `commit` writes them about once a second,
//! with the offsets to go on from. A message that does not fit is a row of the same table, with its
//! reason, so one commit covers both.

#[cfg(feature = "kafka")]
mod commit;
#[cfg(feature = "kafka")]
mod decode;
#[cfg_attr(not(feature = "kafka"), expect(dead_code))]
mod feed;
#[cfg(feature = "kafka")]
mod kafka;
#[cfg(feature = "kafka")]
mod position;
mod statement;
mod status;
#[cfg(feature = "kafka")]
mod survey;

use std::collections::BTreeMap;
use std::fmt;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::Column;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, try_cast};
use serde::{Deserialize, Serialize};
use tarn_common::Result;
use tarn_dialect::syntax::quoted;

#[cfg(feature = "kafka")]
pub use self::commit::run;
pub use self::feed::{Feed, Feeds};
pub use self::statement::StreamStatement;
pub use self::status::describe;

/// The table's first columns, which so order the rows of one time. The declared ones follow.
const POSITION: [&str; 3] = ["kafka_partition", "kafka_offset", "kafka_timestamp"];
/// Its last columns, which are NULL unless the message does not fit.
const REJECT: [&str; 3] = ["reason", "raw_key", "raw_value"];

/// Counters in the table's log. `position` has those of each partition.
const MESSAGES: &str = "tarn.messages";
const REJECTS: &str = "tarn.rejects";
const LOST: &str = "tarn.lost";

/// Its JSON is part of the warehouse format.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Stream {
    pub folder: String,
    /// Names its lease and its consumer group.
    pub uid: String,
    topic: String,
    /// As written, `env:NAME` included.
    options: BTreeMap<String, String>,
}

/// The clauses from `FROM` on.
impl fmt::Display for Stream {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "FROM KAFKA OPTIONS ('topic' {}", quoted(&self.topic))?;
        self.options.iter().try_for_each(|(key, value)| write!(f, ", {} {}", quoted(key), quoted(value)))?;
        f.write_str(") FORMAT JSON")
    }
}

#[cfg(not(feature = "kafka"))]
pub async fn run(_: crate::Engine, _: tarn_catalog::Object, _: crate::jobs::Stop) {}

fn column(name: &str) -> Expr {
    Expr::Column(Column::from_name(name))
}

/// The messages that fit, from a scan of a stream's table.
pub fn messages(table: LogicalPlan) -> Result<LogicalPlan> {
    let width = table.schema().fields().len() - REJECT.len();
    Ok(LogicalPlanBuilder::from(table).filter(column(REJECT[0]).is_null())?.select(0..width)?.build()?)
}

/// Those that do not.
pub fn rejects(table: LogicalPlan) -> Result<LogicalPlan> {
    let [reason, key, value] = REJECT.map(column);
    let own = [reason.clone(), try_cast(value.clone(), DataType::Utf8View).alias("message"), key, value];
    Ok(LogicalPlanBuilder::from(table)
        .filter(reason.is_not_null())?
        .project(POSITION.map(column).into_iter().chain(own))?
        .build()?)
}
