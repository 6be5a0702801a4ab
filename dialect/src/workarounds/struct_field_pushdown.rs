//! A field of a struct, read above a projection that renames or recomputes columns, as every view's
//! does.
//!
//! DataFusion confuses a column with the input column of the same name. The plan then fails:
//!
//! ```text
//! CREATE TABLE t AS SELECT 1 AS a, 2 AS b, named_struct('f', 3) AS s;
//! SELECT a, b, s['f'] FROM (SELECT a AS b, b AS a, s FROM t) WHERE a > 0
//! DataFusion: error: which would be ambiguous
//! Tarn: 2, 1, 3
//! ```
//!
//! Upstream: <https://github.com/apache/datafusion/issues/25446>
//!
//! Or it returns the input column:
//!
//! ```text
//! CREATE TABLE t AS SELECT 1 AS x, named_struct('f', 2) AS s;
//! SELECT x, s['f'] FROM (SELECT -x AS x, s FROM t LIMIT 10)
//! DataFusion: 1, 2
//! Tarn: -1, 2
//! ```
//!
//! Upstream: <https://github.com/apache/datafusion/pull/25445>

/// The optimizer rules that read a struct's fields early, and lose track of renamed columns. Tarn
/// turns them off, so a filter or a join below the use of a field reads the whole struct.
pub const STRUCT_FIELD_RULES: [&str; 2] =
    ["extract_leaf_expressions", "push_down_leaf_projections"];
