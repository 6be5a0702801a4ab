//! The `AS OF` clause of `MATERIALIZE` and `REFRESH`.

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::TimestampMicrosecondType;
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::sql::sqlparser::ast::{Expr, Spanned};
use tarn_common::convert::exactly;
use tarn_common::{Error, Position, Result};
use tarn_dialect::planner::plan_constant;
use tarn_dialect::syntax::Parser;
use tarn_windows::Micros;

use super::report::instants;
use crate::host::Host;
use crate::join::instant_type;

/// Parses `AS OF time`, if that is next.
pub fn parse_as_of(parser: &mut Parser) -> Result<Option<Box<Expr>>> {
    if !parser.take("AS OF") {
        return Ok(None);
    }
    Ok(Some(Box::new(parser.expr()?)))
}

/// The time that a run's values stand for: the `AS OF` that was written, or else the present. It is
/// never before `last`, the time of the previous run.
pub fn as_of(host: &dyn Host, written: Option<&Expr>, last: Micros) -> Result<Micros> {
    let Some(written) = written else {
        return Ok(host.now().max(last));
    };
    let refuse = |error: Error| error.within("AS OF").at(Position::of(written.span()));
    let value = plan_constant(host.default_state(), written.clone())
        .and_then(|value| exactly(&value.to_array()?, &instant_type()))
        .map_err(refuse)?;
    let shown = |time: Micros| {
        array_value_to_string(&instants([Some(time)].into_iter()), 0)
            .unwrap_or_else(|_| time.to_string())
    };
    match value
        .as_primitive::<TimestampMicrosecondType>()
        .iter()
        .flatten()
        .next()
    {
        None => Err(refuse(Error::new("it cannot be NULL"))),
        Some(time) if time > host.now() => Err(refuse(Error::new(format!(
            "{} is in the future",
            shown(time)
        )))),
        Some(time) if time < last => Err(refuse(Error::new(format!(
            "{} is before the last run's {}",
            shown(time),
            shown(last)
        )))),
        Some(time) => Ok(time),
    }
}
