//! Puts the rows of several arrays in a new order.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, PrimitiveArray, UInt32Array, downcast_primitive_array};
use datafusion::arrow::compute::{concat, take};
use datafusion::arrow::datatypes::ArrowPrimitiveType;
use tarn_udtf::Result;

/// Where each row goes.
pub struct Places {
    /// For each row. Those that are left out all have the one place after the last.
    pub places: Vec<u32>,
    pub kept: usize,
}

impl Places {
    /// One array for each column, which comes as its `parts`.
    pub fn scatter<'a>(&self, columns: impl Iterator<Item = Vec<&'a dyn Array>>) -> Result<Vec<ArrayRef>> {
        let mut order = None;
        let column = |parts: Vec<&dyn Array>| {
            let first = parts[0];
            if parts.iter().all(|part| part.null_count() == 0) {
                downcast_primitive_array!(first => return Ok(self.numbers(first, &parts)), _ => {});
            }
            Ok(take(&concat(&parts)?, order.get_or_insert_with(|| self.order()), None)?)
        };
        columns.map(column).collect()
    }

    /// Saves the copy that `concat` makes, and the order that `take` needs.
    fn numbers<T: ArrowPrimitiveType>(&self, first: &PrimitiveArray<T>, parts: &[&dyn Array]) -> ArrayRef {
        let (mut values, mut places) = (vec![T::default_value(); self.kept + 1], &self.places[..]);
        for part in parts {
            let own;
            (own, places) = places.split_at(part.len());
            own.iter().zip(part.as_primitive::<T>().values()).for_each(|(&place, &x)| values[place as usize] = x);
        }
        values.pop();
        Arc::new(PrimitiveArray::<T>::new(values.into(), None).with_data_type(first.data_type().clone()))
    }

    /// The row at each place.
    fn order(&self) -> UInt32Array {
        let mut order = vec![0; self.kept + 1];
        self.places.iter().zip(0..).for_each(|(&place, row)| order[place as usize] = row);
        order.pop();
        order.into()
    }
}
