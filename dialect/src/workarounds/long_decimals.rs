//! A long number that is cast to a decimal.
//!
//! ```text
//! SELECT CAST(0.12345678901234567891 AS DECIMAL(38, 20))
//! DataFusion: 0.12345678901234567168
//! Tarn: 0.12345678901234567891
//! ```

use datafusion::sql::sqlparser::ast::{DataType, Expr, Value};

use crate::syntax::long_number;

/// Puts quotes around a long number that is cast to a decimal, so that it keeps all its digits.
/// DataFusion would read it as a float first, which has room for only 17.
pub fn quote_long_decimal(cast: &mut Expr) {
    let Expr::Cast {
        expr,
        data_type: DataType::Decimal(_) | DataType::Numeric(_) | DataType::Dec(_),
        ..
    } = cast
    else {
        return;
    };
    if long_number(expr).is_some() {
        **expr = Expr::value(Value::SingleQuotedString(expr.to_string()));
    }
}
