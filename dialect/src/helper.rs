//! The small scalar functions that Tarn's rewrites put into plans.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{
    Array, ArrayRef, ArrowPrimitiveType, AsArray, BinaryArray, downcast_integer, new_null_array,
};
use datafusion::arrow::compute::kernels::bitwise::bitwise_xor;
use datafusion::arrow::compute::kernels::numeric;
use datafusion::arrow::compute::{SortOptions, try_binary};
use datafusion::arrow::datatypes::{ArrowNativeType, DataType, Field, FieldRef};
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::common::{Result, internal_err};
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};
use serde::{Deserialize, Serialize};
use tarn_common::Error;
use tarn_common::convert::comparable;

use crate::clock::Clock;
use crate::interval_lengths::justified;

/// One of the functions. All but `SortKey` return the type of their first argument.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Helper {
    /// The first argument. The others only give the call a name, or have to be planned.
    First,
    /// The first argument, which the optimizer does not know. The others tell calls apart.
    Opaque,
    /// Its argument, in which floats that are equal have the same bits.
    Canonical,
    /// Bytes that sort as a nested value does, with the NULLs inside it last and intervals by length.
    SortKey,
    /// Its argument, which is not known to be free of NULLs if it is.
    Nullable,
    /// A timestamp plus an interval, by the clock of the timestamp's zone.
    AddByClock,
    /// The sort key of a window, which is a `BIGINT`. It fails if the key plus one of the other
    /// arguments overflows.
    FrameKey,
    Xor,
    ShiftLeft,
    ShiftRight,
}

impl Helper {
    pub fn call(self, arguments: impl Into<Vec<Expr>>) -> Expr {
        ScalarUDF::from(self).call(arguments.into())
    }

    /// Whether `expr` is a call of this function.
    pub fn is_called_by(self, expr: &Expr) -> bool {
        matches!(expr, Expr::ScalarFunction(call) if call.func.inner().downcast_ref() == Some(&self))
    }

    /// Applies an operator on bits to integers of one type.
    fn on_bits<T>(self, left: &ArrayRef, right: &ArrayRef) -> Result<ArrayRef>
    where
        T: ArrowPrimitiveType,
        T::Native: std::ops::BitXor<Output = T::Native>
            + std::ops::Shl<usize, Output = T::Native>
            + std::ops::Shr<usize, Output = T::Native>,
    {
        let left = left.as_primitive::<T>();
        let right = right.as_primitive::<T>();
        if self == Self::Xor {
            return Ok(Arc::new(bitwise_xor(left, right)?));
        }
        // A shift by the width or more moves every bit out. Rust allows that only in two steps.
        let last_bit = 8 * size_of::<T::Native>() - 1;
        let shifted = try_binary::<_, _, _, T>(left, right, |value, count| {
            let count = count.to_usize().ok_or_else(|| {
                ArrowError::ComputeError("cannot shift by a negative number of bits".into())
            })?;
            let rest = usize::from(count > last_bit);
            Ok(match self {
                Self::ShiftLeft => value << count.min(last_bit) << rest,
                _ => value >> count.min(last_bit) >> rest,
            })
        });
        Ok(Arc::new(shifted?))
    }
}

/// What [`Helper::SortKey`] computes.
pub fn sort_keys(values: &ArrayRef) -> Result<ArrayRef> {
    let options = SortOptions::default().asc().nulls_last();
    let field = SortField::new_with_options(values.data_type().clone(), options);
    let rows =
        RowConverter::new(vec![field])?.convert_columns(&[comparable(&justified(values)?)])?;
    let (offsets, bytes, _) = rows.try_into_binary()?.into_parts();
    let nulls = values.logical_nulls();
    Ok(Arc::new(BinaryArray::try_new(offsets, bytes, nulls)?))
}

impl ScalarUDFImpl for Helper {
    fn name(&self) -> &str {
        match self {
            Self::First => "#first",
            Self::Opaque => "opaque",
            Self::Canonical => "canonical",
            Self::SortKey => "sort_key",
            Self::Nullable => "nullable",
            Self::AddByClock => "add_by_clock",
            Self::FrameKey => "frame_key",
            Self::Xor => "xor",
            Self::ShiftLeft => "shift_left",
            Self::ShiftRight => "shift_right",
        }
    }

    fn signature(&self) -> &Signature {
        static ANY: LazyLock<Signature> =
            LazyLock::new(|| Signature::variadic_any(Volatility::Immutable));
        &ANY
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(match self {
            Self::SortKey => DataType::Binary,
            _ => types[0].clone(),
        })
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        let data_type = self.return_type(&[call.arg_fields[0].data_type().clone()])?;
        let nullable =
            *self == Self::Nullable || call.arg_fields.iter().any(|field| field.is_nullable());
        Ok(Arc::new(Field::new(self.name(), data_type, nullable)))
    }

    fn simplify(&self, mut args: Vec<Expr>, _: &SimplifyContext) -> Result<ExprSimplifyResult> {
        Ok(match self {
            Self::First => ExprSimplifyResult::Simplified(args.swap_remove(0)),
            _ => ExprSimplifyResult::Original(args),
        })
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let first = call.args[0].to_array(call.number_rows)?;
        macro_rules! on_bits {
            ($type:ty) => {
                self.on_bits::<$type>(&first, &call.args[1].to_array(call.number_rows)?)?
            };
        }
        Ok(ColumnarValue::Array(match self {
            Self::First | Self::Opaque | Self::Nullable => first,
            Self::Canonical => comparable(&first),
            Self::SortKey => sort_keys(&first)?,
            // The optimizer tries a condition on untyped NULLs, to see whether it rejects them.
            _ if call
                .args
                .iter()
                .any(|operand| operand.data_type().is_null()) =>
            {
                new_null_array(first.data_type(), first.len())
            }
            Self::FrameKey => {
                for distance in &call.args[1..] {
                    numeric::add(&first, &distance.to_array(call.number_rows)?).map_err(|_| {
                        Error::new("an edge of a RANGE frame overflows BIGINT")
                            .with_help(["cast the sort key to DECIMAL(38, 0)"])
                    })?;
                }
                first
            }
            Self::AddByClock => match Clock::of(first.data_type())? {
                Some(clock) => clock.add(&first, &call.args[1].to_array(call.number_rows)?)?,
                None => return internal_err!("{} of {}", self.name(), first.data_type()),
            },
            Self::Xor | Self::ShiftLeft | Self::ShiftRight => downcast_integer! {
                first.data_type() => (on_bits),
                other => return internal_err!("{} of {other}", self.name()),
            },
        }))
    }
}
