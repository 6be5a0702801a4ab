//! The filter with which `min` and `max` make their scan skip the rows that cannot change them.
//!
//! ```text
//! SET datafusion.execution.target_partitions = 2;
//! SET datafusion.execution.batch_size = 1;
//! SET datafusion.execution.parquet.pushdown_filters = true;
//! COPY (SELECT value AS x, value AS y FROM range(5000)) TO 'aggregate_filters/a.parquet';
//! COPY (SELECT value AS x, value AS y FROM range(5000)) TO 'aggregate_filters/b.parquet';
//! CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION 'aggregate_filters/';
//! SELECT min(x), max(y + 1) FROM t
//! DataFusion: 0, 1
//! Tarn: 0, 5000
//! ```
//!
//! The filter leaves out an aggregate whose bound it does not know, and so skips rows that the
//! aggregate needs. A file of NULLs has the same effect.
//!
//! Upstream: <https://github.com/apache/datafusion/issues/25147>

use datafusion::common::config::ConfigOptions;

/// Turns these filters off.
pub fn disable_aggregate_filters(options: &mut ConfigOptions) {
    options.optimizer.enable_aggregate_dynamic_filter_pushdown = false;
}
