//! A rank, a length or a position is a `BIGINT`. In DataFusion it is unsigned, so that a difference
//! of two overflows.

use datafusion::sql::sqlparser::ast::{CastKind, DataType, Expr};

use crate::syntax::function_name;

/// The functions whose result is unsigned, with their other names.
const UNSIGNED: [&str; 15] = [
    "approx_distinct",
    "array_indexof",
    "array_length",
    "array_ndims",
    "array_position",
    "cardinality",
    "dense_rank",
    "list_indexof",
    "list_length",
    "list_ndims",
    "list_position",
    "ntile",
    "rank",
    "regr_count",
    "row_number",
];

/// Casts a call of one of these functions.
pub fn count_as_bigint(expr: &mut Expr) {
    if matches!(expr, Expr::Function(call) if UNSIGNED.contains(&&*function_name(call))) {
        *expr = Expr::Cast {
            kind: CastKind::Cast,
            expr: Box::new(expr.clone()),
            data_type: DataType::BigInt(None),
            array: false,
            format: None,
        };
    }
}
