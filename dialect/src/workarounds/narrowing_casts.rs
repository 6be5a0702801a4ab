//! Casts that DataFusion computes wrongly, or reasons about as if they kept every value and its
//! order.

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{
    Cast, ColumnarValue, Expr, ExprSchemable, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature, TryCast, Volatility,
};
use tarn_common::convert::shortest_digits;

/// Puts [`Narrow`] in the place of a cast that DataFusion gets wrong.
///
/// It makes a decimal of a float by multiplying, so that 1.1 gains digits. It takes
/// `CAST(x AS INT) = 7` to mean `x = 7`, even where the cast drops a fraction or gives NULL. And it
/// skips a file by the casts of its least and greatest value, even to a time of day.
pub fn narrowed(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let (Expr::Cast(Cast { expr: value, field }) | Expr::TryCast(TryCast { expr: value, field })) =
        &expr
    else {
        return Ok(Transformed::no(expr));
    };
    let scale = |data_type: &DataType| match data_type {
        DataType::Decimal32(_, scale)
        | DataType::Decimal64(_, scale)
        | DataType::Decimal128(_, scale) => Some(*scale),
        other => other.is_integer().then_some(0),
    };
    let (to, or_null) = (field.data_type(), matches!(expr, Expr::TryCast(_)));
    let is_narrow = value
        .get_type(schema)
        .is_ok_and(|from| match scale(&from).zip(scale(to)) {
            Some((before, after)) => after < before || or_null,
            None => match (&from, to) {
                (DataType::Timestamp(..), DataType::Time32(_) | DataType::Time64(_)) => true,
                (_, DataType::Boolean) => from.is_numeric(),
                _ => from.is_floating() && to.is_decimal(),
            },
        });
    Ok(match is_narrow {
        true => {
            Transformed::yes(Narrow::function(to.clone(), or_null).call(vec![(**value).clone()]))
        }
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
        Self {
            to,
            or_null,
            signature: Signature::any(1, Volatility::Immutable),
        }
        .into()
    }
}

impl ScalarUDFImpl for Narrow {
    fn name(&self) -> &str {
        "narrow"
    }

    fn schema_name(&self, values: &[Expr]) -> Result<String> {
        Ok(format!(
            "{}CAST({} AS {})",
            if self.or_null { "TRY_" } else { "" },
            values[0].schema_name(),
            self.to
        ))
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.to.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let (values, options) = (
            call.args[0].to_array(call.number_rows)?,
            CastOptions {
                safe: self.or_null,
                ..CastOptions::default()
            },
        );
        let converted: ArrayRef = match shortest_digits(&values) {
            Some(text) => cast_with_options(&text, &self.to, &options)?,
            None => cast_with_options(&values, &self.to, &options)?,
        };
        Ok(converted.into())
    }
}
