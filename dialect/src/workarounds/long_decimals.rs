//! A long number that is cast to a decimal.

use datafusion::sql::sqlparser::ast::{DataType, Expr, UnaryOperator, Value};

/// A number that is cast to a decimal keeps all its digits, of which a float has room for 17.
pub fn keep_digits(cast: &mut Expr) {
    let Expr::Cast {
        expr,
        data_type: DataType::Decimal(_) | DataType::Numeric(_) | DataType::Dec(_),
        ..
    } = cast
    else {
        return;
    };
    let unsigned = if let Expr::UnaryOp {
        op: UnaryOperator::Minus,
        expr,
    } = &**expr
    {
        expr
    } else {
        &*expr
    };
    if let Expr::Value(literal) = &**unsigned
        && matches!(&literal.value, Value::Number(digits, _) if digits.len() > 15 && !digits.contains(['e', 'E', '_']))
    {
        **expr = Expr::value(Value::SingleQuotedString(expr.to_string()));
    }
}
