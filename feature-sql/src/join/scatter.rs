//! Puts the rows of several arrays in a new order.

use bytes::Bytes;
use datafusion::arrow::array::{Array, ArrayData, ArrayRef, UInt32Array, make_array};
use datafusion::arrow::buffer::{Buffer, MutableBuffer};
use datafusion::arrow::compute::{concat, take};
use memmap2::MmapOptions;
use tarn_common::Result;

/// A smaller array is not worth a call to the system.
const MAPPED_BYTES: usize = 128 << 10;

/// Where each row goes.
pub struct Places {
    /// For each row. Those that are left out all have the one place after the last.
    pub places: Vec<u32>,
    pub kept: usize,
    /// Whether large arrays get a mapping of their own. The system hands out fresh memory almost
    /// twice as fast in one call as it does a page at a time.
    pub mapped: bool,
}

impl Places {
    /// One array for each column, which comes as its `parts`.
    pub fn scatter<'a>(
        &self,
        columns: impl Iterator<Item = Vec<&'a dyn Array>>,
    ) -> Result<Vec<ArrayRef>> {
        let (mut order, mut done) = (None, Vec::<(Vec<Buffer>, Buffer)>::new());
        let column = |parts: Vec<&dyn Array>| {
            let data_type = parts[0].data_type();
            let width = data_type
                .primitive_width()
                .filter(|_| parts.iter().all(|part| part.null_count() == 0));
            let Some(width @ (4 | 8)) = width else {
                return Ok(take(
                    &concat(&parts)?,
                    order.get_or_insert_with(|| self.order()),
                    None,
                )?);
            };
            let bytes = |part: ArrayData| {
                part.buffers()[0].slice_with_length(part.offset() * width, part.len() * width)
            };
            let parts: Vec<Buffer> = parts.iter().map(|part| bytes(part.to_data())).collect();
            // A label's key and time are also among its own columns.
            let values = match done
                .iter()
                .find(|(own, _)| own.iter().zip(&parts).all(|(a, b)| a.ptr_eq(b)))
            {
                Some((_, values)) => values.clone(),
                None if width == 4 => self.numbers::<4>(&parts)?,
                None => self.numbers::<8>(&parts)?,
            };
            done.push((parts, values.clone()));
            Ok(make_array(
                ArrayData::builder(data_type.clone())
                    .len(self.kept)
                    .add_buffer(values)
                    .build()?,
            ))
        };
        columns.map(column).collect()
    }

    /// Saves the copy that `concat` makes, and the order that `take` needs.
    fn numbers<const WIDTH: usize>(&self, parts: &[Buffer]) -> Result<Buffer> {
        let fill = |values: &mut [u8]| {
            let (values, mut places) = (values.as_chunks_mut::<WIDTH>().0, &self.places[..]);
            for part in parts.iter().map(|part| part.as_chunks::<WIDTH>().0) {
                let own;
                (own, places) = places.split_at(part.len());
                own.iter()
                    .zip(part)
                    .for_each(|(&place, &x)| values[place as usize] = x);
            }
        };
        let size = (self.kept + 1) * WIDTH;
        if self.mapped && size >= MAPPED_BYTES {
            let mut values = MmapOptions::new().len(size).populate().map_anon()?;
            fill(&mut values);
            return Ok(Bytes::from_owner(values).into());
        }
        let mut values = MutableBuffer::from_len_zeroed(size);
        fill(&mut values);
        Ok(values.into())
    }

    /// The row at each place.
    fn order(&self) -> UInt32Array {
        let mut order = vec![0; self.kept + 1];
        self.places
            .iter()
            .zip(0..)
            .for_each(|(&place, row)| order[place as usize] = row);
        order.pop();
        order.into()
    }
}
