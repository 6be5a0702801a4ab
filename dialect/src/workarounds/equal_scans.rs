//! Two scans with one name and the same columns. DataFusion takes them for equal, whatever they read, and
//! so computes only one of two subqueries that differ in nothing else.
//!
//! ```text
//! SELECT (SELECT count(*) FROM range(3)) AS a, (SELECT count(*) FROM range(4)) AS b
//! DataFusion: 3, 3
//! Tarn: 3, 4
//! ```
//!
//! So the scan of a table keeps the table's full name, and that of a file its path, whatever the query
//! calls them. A version of a table and the result of a call need more.

use datafusion::common::{Result, TableReference};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::TableFactor;

/// `rows` under an alias that is the text of `relation`, with its arguments or its version.
pub fn told_apart(rows: LogicalPlan, relation: &TableFactor) -> Result<LogicalPlan> {
    let text = TableReference::bare(without_alias(relation).to_string());
    LogicalPlanBuilder::from(rows).alias(text)?.build()
}

pub fn without_alias(relation: &TableFactor) -> TableFactor {
    let mut relation = relation.clone();
    if let TableFactor::Table { alias, .. } | TableFactor::Function { alias, .. } = &mut relation {
        *alias = None;
    }
    relation
}
