//! Keeps all digits of the long numbers that a statement selects or stores. As a `DOUBLE`, each would keep 17.

use std::collections::{BTreeMap, BTreeSet};

use datafusion::arrow::datatypes::{DataType, Field, Fields};
use datafusion::sql::sqlparser::ast::{
    self, BinaryOperator, CastKind, ExactNumberInfo, Expr, FunctionArg, FunctionArgExpr,
    FunctionArguments, Query, SelectItem, SetExpr, UnaryOperator, Value,
};

use super::function_name;
use super::walk::{each_expr_in_scope, each_query};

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

/// Makes each value that `body` selects exact for the one of `columns` that it goes to.
pub fn keep_selected_digits(body: &mut SetExpr, columns: &Fields) {
    match body {
        SetExpr::Query(query) => keep_selected_digits(&mut query.body, columns),
        SetExpr::SetOperation { left, right, .. } => {
            keep_selected_digits(left, columns);
            keep_selected_digits(right, columns);
        }
        SetExpr::Select(select) => {
            for (item, column) in select.projection.iter_mut().zip(columns) {
                match item {
                    SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => {
                        keep_digits_for(expr, column.data_type())
                    }
                    // After a `*`, the positions are not known yet.
                    _ => break,
                }
            }
        }
        _ => {}
    }
}

/// The items of the select lists of `body`, and the cells of its `VALUES`.
fn selected_values(body: &mut SetExpr) -> Vec<&mut Expr> {
    match body {
        SetExpr::SetOperation { left, right, .. } => {
            let mut values = selected_values(left);
            values.extend(selected_values(right));
            values
        }
        SetExpr::Select(select) => {
            let items = select.projection.iter_mut().filter_map(|item| match item {
                SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => {
                    Some(expr)
                }
                _ => None,
            });
            items.collect()
        }
        SetExpr::Values(values) => values
            .rows
            .iter_mut()
            .flat_map(|row| &mut row.content)
            .collect(),
        _ => Vec::new(),
    }
}

/// Makes a decimal of each whole number that `body` selects and no integer type holds. Such a number is
/// most often a key, and as a `DOUBLE` it would equal its neighbours.
pub fn keep_whole_digits(body: &mut SetExpr) {
    for value in selected_values(body) {
        if digits_of(value).is_some_and(is_long_whole) {
            make_decimal(value);
        }
    }
}

fn is_long_whole(digits: &str) -> bool {
    !digits.contains('.') && digits.parse::<u64>().is_err()
}

/// The functions that drop digits, which may leave a long number the same `DOUBLE`.
pub const ROUNDING: [&str; 4] = ["ceil", "floor", "round", "trunc"];

/// The numbers of a statement.
#[derive(Debug, Default)]
pub struct WrittenNumbers {
    /// The digits of each, by the bits of the `DOUBLE` that it is read as.
    digits: BTreeMap<u64, BTreeSet<String>>,
    /// Whether the statement selects the result of a [`ROUNDING`] function.
    pub may_be_rounded: bool,
}

impl WrittenNumbers {
    /// Records the numbers in the select lists and the `VALUES` of `query`.
    pub fn of(query: &mut Query) -> Self {
        let mut numbers = Self::default();
        each_query(query, &mut |query| {
            for value in selected_values(&mut query.body) {
                each_expr_in_scope(value, &mut |part| numbers.record(part));
            }
        });
        numbers
    }

    fn record(&mut self, value: &Expr) {
        self.may_be_rounded |= match value {
            Expr::Function(call) => ROUNDING.contains(&&*function_name(call)),
            other => matches!(other, Expr::Ceil { .. } | Expr::Floor { .. }),
        };
        // A long whole number is selected as a decimal already.
        if let Some(digits) = digits_of(value).filter(|digits| !is_long_whole(digits))
            && let Ok(double) = digits.parse::<f64>()
        {
            let (whole, fraction) = significant(digits);
            let whole = if whole.is_empty() { "0" } else { whole };
            self.digits
                .entry(double.to_bits())
                .or_default()
                .insert(format!("{whole}.{fraction}"));
        }
    }

    /// For each `DOUBLE` that is not the number that was written, all the numbers that became it.
    pub fn changed(&self) -> impl Iterator<Item = (f64, &BTreeSet<String>)> {
        let numbers = self
            .digits
            .iter()
            .map(|(&bits, written)| (f64::from_bits(bits), written));
        numbers.filter(|(_, written)| {
            written
                .iter()
                .any(|digits| is_changed_as_double(digits.trim_end_matches('.')))
        })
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
        Expr::Subquery(query) => {
            let decimal = Field::new("", DataType::Decimal128(38, 0), true);
            keep_selected_digits(&mut query.body, &vec![decimal].into());
        }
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
