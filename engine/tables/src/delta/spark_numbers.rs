//! Where Spark's arithmetic and casts differ from Tarn's. That depends on types, so this follows
//! `spark_sql`'s translation of the syntax.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::{
    BinaryExpr, Cast, Expr, ExprSchemable, LogicalPlan, Operator, TryCast, cast, lit,
};
use tarn_common::convert::is_text;
use tarn_common::{Result, type_name};

use super::spark_sql::unsupported;

/// The fewest decimal places that Spark gives a quotient.
const QUOTIENT_PLACES: i8 = 6;
/// The most digits that a decimal has in Spark.
const MAX_DIGITS: i8 = 38;

/// An operand that Spark takes for a decimal or an integer.
struct Exact {
    value: Expr,
    digits: i8,
    places: i8,
    is_decimal: bool,
}

impl Exact {
    fn of(expr: &Expr, schema: &DFSchema) -> Result<Option<Self>> {
        // To Spark a number with a point is a decimal, and a literal has just the digits that are
        // written.
        if let Expr::Literal(
            value @ (ScalarValue::Int64(Some(_)) | ScalarValue::Float64(Some(_))),
            _,
        ) = expr
        {
            let is_decimal = matches!(value, ScalarValue::Float64(_));
            let text = value.to_string();
            let (whole, fraction) = text
                .split_once('.')
                .unwrap_or((&text, if is_decimal { "0" } else { "" }));
            let digits = (whole.trim_start_matches(['-', '0']).len() + fraction.len()).max(1);
            let Some(digits) = i8::try_from(digits)
                .ok()
                .filter(|digits| *digits <= MAX_DIGITS)
            else {
                return Ok(None);
            };
            let places = fraction.len() as i8;
            let value = lit(ScalarValue::from(text.as_str())
                .cast_to(&DataType::Decimal128(digits as u8, places))?);
            return Ok(Some(Self {
                value,
                digits,
                places,
                is_decimal,
            }));
        }
        let (digits, places, is_decimal) = match expr.get_type(schema)? {
            DataType::Int8 => (3, 0, false),
            DataType::Int16 => (5, 0, false),
            DataType::Int32 => (10, 0, false),
            DataType::Int64 => (20, 0, false),
            DataType::Decimal128(digits, places) => (digits as i8, places, true),
            _ => return Ok(None),
        };
        Ok(Some(Self {
            value: expr.clone(),
            digits,
            places,
            is_decimal,
        }))
    }
}

/// Rewrites `expr` to compute with decimals where Spark would, and to round quotients as it does.
pub fn with_spark_decimals(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    let rewritten = expr.transform_up(|expr| {
        let Expr::BinaryExpr(BinaryExpr { left, op, right }) = &expr else {
            return Ok(Transformed::no(expr));
        };
        let (Some(left), Some(right)) = (Exact::of(left, schema)?, Exact::of(right, schema)?)
        else {
            return Ok(Transformed::no(expr));
        };
        Ok(match op {
            _ if !left.is_decimal && !right.is_decimal => Transformed::no(expr),
            Operator::Divide => Transformed::yes(quotient(left, right)),
            Operator::Plus | Operator::Minus | Operator::Multiply | Operator::Modulo => {
                Transformed::yes(Expr::BinaryExpr(BinaryExpr::new(
                    Box::new(left.value),
                    *op,
                    Box::new(right.value),
                )))
            }
            _ => Transformed::no(expr),
        })
    })?;
    Ok(rewritten.data)
}

/// Divides, with the precision and scale that Spark gives the result.
fn quotient(dividend: Exact, divisor: Exact) -> Expr {
    let whole_digits = dividend.digits - dividend.places + divisor.places;
    let places = (dividend.places + divisor.digits + 1).max(QUOTIENT_PLACES);
    // Past the most digits, Spark gives up places.
    let places = places.min((MAX_DIGITS - whole_digits).max(QUOTIENT_PLACES));
    // Arrow cuts a quotient off four places after its dividend's. The last cast rounds that.
    let wide = |value: Expr, places: i8| cast(value, DataType::Decimal256(76, places));
    let cut_off =
        wide(dividend.value, places.max(dividend.places)) / wide(divisor.value, divisor.places);
    cast(
        cut_off,
        DataType::Decimal128((whole_digits + places).min(MAX_DIGITS) as u8, places),
    )
}

/// Refuses a projection with a cast that Spark does in its own way: a time or a float to text, or
/// between a time and a number.
pub fn check_casts(plan: &LogicalPlan) -> Result<()> {
    let Some(input) = plan.inputs().first().map(|input| input.schema()) else {
        return Ok(());
    };
    let is_time = |data_type: &DataType| matches!(data_type, DataType::Timestamp(..));
    plan.apply_expressions(|expr| {
        expr.apply(|part| {
            if let Expr::Cast(Cast { expr, .. }) | Expr::TryCast(TryCast { expr, .. }) = part {
                let from = expr.get_type(input)?;
                let to = part.get_type(input)?;
                let is_spelled = is_text(&to) && (from.is_floating() || is_time(&from));
                if is_spelled
                    || (is_time(&from) && to.is_numeric())
                    || (from.is_numeric() && is_time(&to))
                {
                    return Err(unsupported(format!(
                        "a cast from {} to {}",
                        type_name(&from),
                        type_name(&to)
                    ))
                    .into());
                }
            }
            Ok(TreeNodeRecursion::Continue)
        })
    })?;
    Ok(())
}
