//! `x AT TIME ZONE zone`

use std::sync::Arc;

use datafusion::arrow::array::timezone::Tz;
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};
use datafusion::common::Result;
use datafusion::logical_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};
use datafusion::sql::sqlparser::ast;
use tarn_common::Error;

/// Turns `x AT TIME ZONE z` into a call. DataFusion would plan it as a cast, which could not be
/// told from those that `semantics::through_utc` corrects.
pub fn lower_time_zone(expr: &mut ast::Expr) {
    if let ast::Expr::AtTimeZone {
        timestamp,
        time_zone,
    } = expr
    {
        *expr = crate::syntax::call(
            "at_time_zone",
            [(**timestamp).clone(), (**time_zone).clone()],
        );
    }
}

/// `at_time_zone(x, zone)` casts `x` to a timestamp in the zone, whose name must be a constant.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct AtTimeZone(Signature);

impl ScalarUDFImpl for AtTimeZone {
    fn name(&self) -> &str {
        "at_time_zone"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Err(Error::new("AT TIME ZONE takes the name of a zone, such as 'Europe/Paris'").into())
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        let zone = call.scalar_arguments[1]
            .and_then(|zone| zone.try_as_str().flatten())
            .filter(|zone| zone.parse::<Tz>().is_ok());
        let data_type = match zone {
            Some(zone) => DataType::Timestamp(TimeUnit::Microsecond, Some(zone.into())),
            // This is the error for a zone that is not a constant, or not known.
            None => self.return_type(&[])?,
        };
        Ok(Arc::new(Field::new(self.name(), data_type, true)))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let strict = CastOptions {
            safe: false,
            ..CastOptions::default()
        };
        Ok(cast_with_options(
            &call.args[0].to_array(call.number_rows)?,
            call.return_type(),
            &strict,
        )?
        .into())
    }
}

/// The function that [`lower_time_zone`] calls.
pub fn function() -> ScalarUDF {
    AtTimeZone(Signature::any(2, Volatility::Immutable)).into()
}
