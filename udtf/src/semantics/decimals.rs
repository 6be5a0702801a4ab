//! Decimals that meet floats, and casts that drop digits.

use datafusion::arrow::array::{ArrayRef, AsArray, StringArray};
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Float32Type, Float64Type};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{
    Cast, ColumnarValue, Expr, ExprSchemable, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, TryCast,
    Volatility, lit,
};
use datafusion::sql::sqlparser::ast::BinaryOperator;

/// `price + 0.1` is a decimal, and exact.
#[derive(Debug)]
pub struct DecimalLiterals;

impl ExprPlanner for DecimalLiterals {
    fn plan_binary_op(&self, mut expr: RawBinaryExpr, schema: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
        use BinaryOperator::{Minus, Modulo, Multiply, Plus};
        let exact = |literal: &Expr, other: &Expr| match (literal, other.get_type(schema)) {
            (Expr::Literal(ScalarValue::Float64(Some(x)), _), Ok(DataType::Decimal128(_, scale))) => {
                as_decimal(*x, scale)
            }
            _ => None,
        };
        if matches!(expr.op, Plus | Minus | Multiply | Modulo) {
            expr.left = exact(&expr.left, &expr.right).unwrap_or(expr.left);
            expr.right = exact(&expr.right, &expr.left).unwrap_or(expr.right);
        }
        Ok(PlannerResult::Original(expr))
    }
}

/// The shortest decimal that reads as `x`, unless it or a product with one of `scale` has too many digits.
fn as_decimal(x: f64, scale: i8) -> Option<Expr> {
    let text = x.to_string();
    let (whole, fraction) = text.split_once('.').unwrap_or((&text, ""));
    let (digits, places) = (whole.trim_start_matches('-').len() + fraction.len(), fraction.len());
    let fits = digits.max(places + scale.max(0) as usize) <= DECIMAL128_MAX_PRECISION.into();
    let value = format!("{whole}{fraction}").parse().ok().filter(|_| fits)?;
    Some(lit(ScalarValue::Decimal128(Some(value), digits as u8, places as i8)))
}

/// Puts [`Narrow`] in the place of a cast that DataFusion gets wrong.
///
/// It makes a decimal of a float by multiplying, so that 1.1 gains digits. And it takes
/// `CAST(x AS INT) = 7` to mean `x = 7`, even where the cast drops a fraction or gives NULL.
pub fn narrowed(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let (Expr::Cast(Cast { expr: value, field }) | Expr::TryCast(TryCast { expr: value, field })) = &expr else {
        return Ok(Transformed::no(expr));
    };
    let scale = |data_type: &DataType| match data_type {
        DataType::Decimal32(_, scale) | DataType::Decimal64(_, scale) | DataType::Decimal128(_, scale) => Some(*scale),
        other => other.is_integer().then_some(0),
    };
    let (to, or_null) = (field.data_type(), matches!(expr, Expr::TryCast(_)));
    let is_narrow = value.get_type(schema).is_ok_and(|from| match scale(&from).zip(scale(to)) {
        Some((before, after)) => after < before || or_null,
        None => from.is_floating() && to.is_decimal(),
    });
    Ok(match is_narrow {
        true => Transformed::yes(Narrow::function(to.clone(), or_null).call(vec![(**value).clone()])),
        false => Transformed::no(expr),
    })
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Narrow {
    pub to: DataType,
    /// Whether a value that does not fit gives NULL, and no error.
    pub or_null: bool,
    signature: Signature,
}

impl Narrow {
    pub fn function(to: DataType, or_null: bool) -> ScalarUDF {
        Self { to, or_null, signature: Signature::any(1, Volatility::Immutable) }.into()
    }
}

impl ScalarUDFImpl for Narrow {
    fn name(&self) -> &str {
        "narrow"
    }

    /// That of the cast, since other nodes of the plan know its column by that name.
    fn schema_name(&self, values: &[Expr]) -> Result<String> {
        Ok(values[0].schema_name().to_string())
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.to.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let (values, options) =
            (call.args[0].to_array(call.number_rows)?, CastOptions { safe: self.or_null, ..CastOptions::default() });
        let converted: ArrayRef = match shortest_digits(&values) {
            Some(text) => cast_with_options(&text, &self.to, &options)?,
            None => cast_with_options(&values, &self.to, &options)?,
        };
        Ok(converted.into())
    }
}

/// For each float, the shortest text that reads back as it. `None` for another type.
pub fn shortest_digits(values: &ArrayRef) -> Option<StringArray> {
    match values.data_type() {
        DataType::Float32 => {
            Some(values.as_primitive::<Float32Type>().iter().map(|x| x.map(|x| x.to_string())).collect())
        }
        DataType::Float64 => {
            Some(values.as_primitive::<Float64Type>().iter().map(|x| x.map(|x| x.to_string())).collect())
        }
        _ => None,
    }
}
