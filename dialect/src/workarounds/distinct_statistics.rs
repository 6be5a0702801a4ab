//! Aggregates that DataFusion cannot compute with `DISTINCT`.
//!
//! ```text
//! SELECT stddev_pop(DISTINCT x), count(*) FROM (VALUES (1), (1), (3)) AS t(x)
//! DataFusion: error: not available
//! Tarn: 1.0, 3
//! ```

use datafusion::sql::sqlparser::ast::{DuplicateTreatment, Expr, FunctionArguments, Ident};

use crate::syntax::{call, function_name};

/// Writes such a call in terms of an aggregate that takes `DISTINCT`.
pub fn lower_distinct_statistic(expr: &mut Expr) {
    let Expr::Function(aggregate) = expr else {
        return;
    };
    let FunctionArguments::List(arguments) = &aggregate.args else {
        return;
    };
    if arguments.duplicate_treatment != Some(DuplicateTreatment::Distinct) {
        return;
    }
    let (other, takes_root) = match &*function_name(aggregate) {
        "stddev" | "stddev_samp" => ("var_samp", true),
        "stddev_pop" => ("var_pop", true),
        "approx_median" => ("median", false),
        _ => return,
    };
    aggregate.name = vec![Ident::new(other)].into();
    if takes_root {
        *expr = call("sqrt", [expr.clone()]);
    }
}
