//! A field of anything but a column, such as an item of an array.
//!
//! ```text
//! SELECT items[1].price FROM (SELECT [{price: 5}] AS items)
//! DataFusion: error: Dot access
//! Tarn: 5
//! ```

use datafusion::sql::sqlparser::ast::{AccessExpr, Expr, Value};

/// Makes a string of each field's name, except in the dotted name that a path may start with.
pub fn quote_field_names(expr: &mut Expr) {
    let Expr::CompoundFieldAccess { root, access_chain } = expr else {
        return;
    };
    let mut is_in_name = matches!(**root, Expr::Identifier(_) | Expr::CompoundIdentifier(_));
    for step in access_chain {
        match step {
            AccessExpr::Subscript(_) => is_in_name = false,
            AccessExpr::Dot(Expr::Identifier(name)) if !is_in_name => {
                let name = Value::SingleQuotedString(name.value.clone());
                *step = AccessExpr::Dot(Expr::value(name));
            }
            AccessExpr::Dot(_) => {}
        }
    }
}
