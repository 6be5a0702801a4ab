//! `lag` and `lead`.

use datafusion::arrow::array::{ArrayRef, Scalar, UInt32Array};
use datafusion::arrow::compute::kernels::zip::zip;
use datafusion::arrow::compute::{is_not_null, take};
use datafusion::common::{Result, ScalarValue};
use datafusion::physical_expr::expressions::Literal;
use datafusion::physical_expr::window::StandardWindowFunctionExpr;
use datafusion::physical_plan::windows::WindowUDFExpr;

use super::frames::Groups;

pub struct Shift {
    /// How many rows after the current one the value is.
    offset: i64,
    /// The result where the partition has no such row.
    default: ScalarValue,
}

impl Shift {
    /// Returns `None` for a call with `IGNORE NULLS`, or with unusual arguments.
    pub fn of(call: &WindowUDFExpr) -> Option<Self> {
        let constant = |index: usize, if_absent| match call.args().get(index) {
            Some(argument) => Some(argument.downcast_ref::<Literal>()?.value().clone()),
            None => Some(if_absent),
        };
        let ScalarValue::Int64(Some(written)) = constant(1, 1_i64.into())? else {
            return None;
        };
        let distance = u32::try_from(written.unsigned_abs()).ok()?;
        let field = call.field().ok()?;
        let default = constant(2, ScalarValue::Null)?.cast_to(field.data_type());

        // Only the evaluator knows whether the optimizer has reversed the call, and whether it
        // ignores NULLs. Both show in the rows that it needs for a row amid a huge partition.
        let row = usize::MAX / 2;
        let evaluator = call.create_evaluator().ok()?;
        let needed = evaluator.get_range(row, usize::MAX).ok()?;
        let ignores_nulls = needed.len() > distance as usize + 1;
        if distance == 0 || ignores_nulls || field.data_type().is_null() {
            return None;
        }
        let direction = if needed.start < row { -1 } else { 1 };
        Some(Self {
            offset: direction * i64::from(distance),
            default: default.ok()?,
        })
    }

    pub fn apply(&self, values: &ArrayRef, partitions: &Groups) -> Result<ArrayRef> {
        let sources = (0..).zip(partitions.by_row()).map(|(row, partition)| {
            let source = usize::try_from(row + self.offset).ok()?;
            partition.contains(&source).then_some(source as u32)
        });
        let sources = UInt32Array::from_iter(sources);
        let shifted = take(values, &sources, None)?;
        if self.default.is_null() {
            return Ok(shifted);
        }
        let default = Scalar::new(self.default.to_array()?);
        Ok(zip(&is_not_null(&sources)?, &shifted, &default)?)
    }
}
