//! Two calls of `unnest` whose arguments differ only in a cast, a subquery or parentheses.
//!
//! ```text
//! SELECT unnest(make_array((x + 1) * 2)) AS a, unnest(make_array(x + 1 * 2)) AS b FROM (VALUES (10)) AS t(x)
//! DataFusion: 22, 22
//! Tarn: 22, 12
//! ```
//!
//! DataFusion tells the arguments apart by their names, which leave those out.

use std::collections::HashMap;

use datafusion::sql::sqlparser::ast::{
    Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Select,
};

use super::grouping_names::{is_column, name};
use crate::syntax::{each_select_expr, first_of, function_name, number};

/// Wraps each argument whose name repeats another's in a numbered call.
pub fn tell_unnests_apart(select: &mut Select) {
    let mut by_name: HashMap<String, Vec<Expr>> = HashMap::new();
    each_select_expr(select, &mut |expr| {
        if let Expr::Function(call) = expr
            && function_name(call) == "unnest"
            && let FunctionArguments::List(list) = &mut call.args
            && let [FunctionArg::Unnamed(FunctionArgExpr::Expr(array))] = &mut list.args[..]
        {
            let alike = by_name.entry(name(array)).or_default();
            let variant = alike.iter().position(|other| other == array);
            let variant = variant.unwrap_or_else(|| {
                alike.push(array.clone());
                alike.len() - 1
            });
            // Columns of one name have their tables to tell them apart.
            if variant > 0 && !alike[..=variant].iter().all(is_column) {
                *array = first_of(array.clone(), number(variant + 1));
            }
        }
    });
}
