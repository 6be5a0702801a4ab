//! Keeps all digits of the long numbers that a statement stores. As a `DOUBLE`, each would keep 17.

use datafusion::arrow::datatypes::DataType;
use datafusion::sql::sqlparser::ast::{
    self, BinaryOperator, CastKind, ExactNumberInfo, Expr, FunctionArg, FunctionArgExpr,
    FunctionArguments, Query, SelectItem, SetExpr, UnaryOperator, Value, Values,
};

use super::function_name;
use super::walk::{each_query, each_query_expr};

/// The functions whose result has the digits of an argument.
const KEEPING_DIGITS: [&str; 8] = [
    "abs", "coalesce", "greatest", "ifnull", "least", "nullif", "nvl", "round",
];

/// Makes `value` exact for a column of this type.
pub fn keep_digits_for(value: &mut Expr, column: &DataType) {
    match column {
        DataType::List(item) => keep_digits_for(value, item.data_type()),
        _ if column.is_decimal() || column.is_integer() => keep_digits(value),
        _ => {}
    }
}

/// Makes the values exact that are stored as `query` selects them.
pub fn keep_stored_digits(query: &mut Query) {
    keep_in_body(&mut query.body);
    keep_source_digits(query);
}

/// Makes the values exact that `query` and its subqueries select, unless it multiplies or divides.
pub fn keep_source_digits(query: &mut Query) {
    let mut has_product = false;
    each_query_expr(query, &mut |part| has_product |= is_product(part));
    if !has_product {
        each_query(query, &mut |query| keep_in_body(&mut query.body));
    }
}

/// Whether `expr` multiplies or divides. With long decimals, a product overflows and a quotient has
/// few places, so its operands are better left as they are.
pub fn is_product(expr: &Expr) -> bool {
    matches!(
        expr,
        Expr::BinaryOp {
            op: BinaryOperator::Multiply | BinaryOperator::Divide,
            ..
        }
    )
}

fn keep_in_body(body: &mut SetExpr) {
    match body {
        SetExpr::SetOperation { left, right, .. } => {
            keep_in_body(left);
            keep_in_body(right);
        }
        SetExpr::Select(select) => {
            for item in &mut select.projection {
                if let SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } = item
                {
                    keep_digits(expr);
                }
            }
        }
        SetExpr::Values(values) => keep_in_values(values),
        _ => {}
    }
}

/// A column of `VALUES` has one type, so its short numbers become decimals along with a long one.
fn keep_in_values(values: &mut Values) {
    let width = values.rows.first().map_or(0, |row| row.content.len());
    for index in 0..width {
        let cells = values
            .rows
            .iter_mut()
            .filter_map(|row| row.content.get_mut(index));
        let cells = Vec::from_iter(cells);
        if cells
            .iter()
            .any(|cell| digits_of(cell).is_some_and(is_changed_as_double))
        {
            cells.into_iter().for_each(make_decimal);
        }
    }
}

/// Makes a decimal of each long number that `value` may evaluate to.
fn keep_digits(value: &mut Expr) {
    match value {
        _ if digits_of(value).is_some_and(is_changed_as_double) => make_decimal(value),
        Expr::Nested(inner) | Expr::UnaryOp { expr: inner, .. } => keep_digits(inner),
        Expr::BinaryOp {
            left,
            op: BinaryOperator::Plus | BinaryOperator::Minus,
            right,
        } => {
            keep_digits(left);
            keep_digits(right);
        }
        Expr::Array(array) => array.elem.iter_mut().for_each(keep_digits),
        Expr::Subquery(query) => keep_in_body(&mut query.body),
        Expr::Case {
            conditions,
            else_result,
            ..
        } => {
            let results = conditions.iter_mut().map(|case| &mut case.result);
            results
                .chain(else_result.as_deref_mut())
                .for_each(keep_digits);
        }
        Expr::Function(call) if KEEPING_DIGITS.contains(&&*function_name(call)) => {
            if let FunctionArguments::List(list) = &mut call.args {
                for argument in &mut list.args {
                    if let FunctionArg::Unnamed(FunctionArgExpr::Expr(argument)) = argument {
                        keep_digits(argument);
                    }
                }
            }
        }
        _ => {}
    }
}

/// The digits of a number that has no exponent, without its sign.
fn digits_of(value: &Expr) -> Option<&str> {
    let unsigned = match value {
        Expr::UnaryOp {
            op: UnaryOperator::Minus | UnaryOperator::Plus,
            expr,
        } => expr,
        other => other,
    };
    match unsigned {
        Expr::Value(literal) if let Value::Number(digits, _) = &literal.value => {
            (!digits.contains(['e', 'E'])).then_some(digits)
        }
        _ => None,
    }
}

/// The digits before and after the point, without the zeros that do not count.
fn significant(digits: &str) -> (&str, &str) {
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    (
        whole.trim_start_matches('0'),
        fraction.trim_end_matches('0'),
    )
}

fn is_changed_as_double(digits: &str) -> bool {
    let is_changed = |double: f64| significant(&double.to_string()) != significant(digits);
    digits.len() > 15 && digits.parse::<i64>().is_err() && digits.parse().is_ok_and(is_changed)
}

/// Casts a number to the decimal that holds it, if there is one.
fn make_decimal(value: &mut Expr) {
    let Some((whole, fraction)) = digits_of(value).map(significant) else {
        return;
    };
    let precision = (whole.len() + fraction.len()).max(1) as u64;
    if precision <= 38 {
        let size = ExactNumberInfo::PrecisionAndScale(precision, fraction.len() as i64);
        *value = Expr::Cast {
            kind: CastKind::Cast,
            expr: Box::new(Expr::value(Value::SingleQuotedString(value.to_string()))),
            data_type: ast::DataType::Decimal(size),
            array: false,
            format: None,
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::syntax::parse_expr;

    fn kept(text: &str) -> String {
        let mut value = parse_expr(text).unwrap();
        keep_digits(&mut value);
        value.to_string()
    }

    #[test]
    fn a_number_that_a_double_would_change_becomes_a_decimal() {
        assert_eq!(
            kept("(-12345678901234567890.12)"),
            "(CAST('-12345678901234567890.12' AS DECIMAL(22,2)))"
        );
    }

    #[test]
    fn other_numbers_stay() {
        for text in [
            "0.30000000000000004",
            "1.50000000000000000000",
            "9007199254740993",
            &"1".repeat(39),
        ] {
            assert_eq!(kept(text), text);
        }
    }
}
