//! The least and the greatest of intervals, which go by length, and of nested values, in which a NULL
//! is greater than every value.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BinaryArray, UInt32Array};
use datafusion::arrow::compute::{cast, take};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, ColumnarValue, ScalarFunctionArgs, ScalarUDF,
    Signature, Volatility,
};

use crate::helper::sort_keys;

/// The aggregates that stand in for `min` and `max`.
pub fn extremes() -> [Arc<AggregateUDF>; 2] {
    [false, true].map(|is_greatest| {
        let extreme = Extreme {
            is_greatest,
            signature: Signature::any(1, Volatility::Immutable),
        };
        Arc::new(extreme.into())
    })
}

/// The one that stands in for `function`, if there is one.
pub fn extreme_for(function: &AggregateUDF) -> Option<Arc<AggregateUDF>> {
    let [least, greatest] = extremes();
    match function.name() {
        "min" => Some(least),
        "max" => Some(greatest),
        _ => None,
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Extreme {
    is_greatest: bool,
    signature: Signature,
}

impl AggregateUDFImpl for Extreme {
    fn name(&self) -> &str {
        if self.is_greatest {
            "greatest_value"
        } else {
            "least_value"
        }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(types[0].clone())
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Best {
            is_greatest: self.is_greatest,
            key: None,
            value: ScalarValue::try_from(call.return_type())?,
        }))
    }
}

/// Whether DataFusion puts values of this type in another order than Tarn.
pub(super) fn has_own_order(data_type: &DataType) -> bool {
    data_type.is_nested() || matches!(data_type, DataType::Interval(_))
}

/// Bytes that sort as `values` do.
fn keys_of(values: &ArrayRef) -> Result<BinaryArray> {
    Ok(sort_keys(values)?.as_binary().clone())
}

/// The one of `rows` that has the greatest or the least key.
fn best_row(keys: &BinaryArray, rows: Range<usize>, is_greatest: bool) -> Option<usize> {
    let rows = rows.filter(|&row| keys.is_valid(row));
    if is_greatest {
        rows.max_by_key(|&row| keys.value(row))
    } else {
        rows.min_by_key(|&row| keys.value(row))
    }
}

/// Computes `array_min` or `array_max`.
pub(super) fn best_item(stock: &ScalarUDF, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
    let list_type = DataType::new_list(call.return_type().clone(), true);
    let lists = cast(&call.args[0].to_array(call.number_rows)?, &list_type)?;
    let lists = lists.as_list::<i32>();
    let keys = keys_of(lists.values())?;
    let best = lists
        .value_offsets()
        .windows(2)
        .enumerate()
        .map(|(row, ends)| {
            let items = ends[0] as usize..ends[1] as usize;
            let best = best_row(&keys, items, stock.name() == "array_max");
            best.filter(|_| lists.is_valid(row)).map(|item| item as u32)
        });
    Ok(take(lists.values(), &UInt32Array::from_iter(best), None)?.into())
}

/// The greatest or the least value so far, and its key.
#[derive(Debug)]
struct Best {
    is_greatest: bool,
    key: Option<Vec<u8>>,
    value: ScalarValue,
}

impl Accumulator for Best {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let keys = keys_of(&values[0])?;
        let Some(row) = best_row(&keys, 0..keys.len(), self.is_greatest) else {
            return Ok(());
        };
        let key = keys.value(row);
        let is_better = |best: &[u8]| {
            if self.is_greatest {
                key > best
            } else {
                key < best
            }
        };
        if self.key.as_deref().is_none_or(is_better) {
            self.key = Some(key.to_vec());
            self.value = ScalarValue::try_from_array(&values[0], row)?.compacted();
        }
        Ok(())
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok(self.value.clone())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![self.evaluate()?])
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.update_batch(states)
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.value.size() + self.key.as_ref().map_or(0, Vec::capacity)
    }
}
