//! Puts the rows of several arrays in a new order.

use bytes::Bytes;
use datafusion::arrow::array::{
    Array, ArrayData, ArrayRef, BooleanBufferBuilder, UInt32Array, make_array,
};
use datafusion::arrow::buffer::{Buffer, MutableBuffer, NullBuffer};
use datafusion::arrow::compute::{concat, take};
use memmap2::MmapOptions;
use tarn_common::Result;

/// A smaller array is not worth a call to the system.
const MAPPED_BYTES: usize = 128 << 10;

/// Where each row goes.
pub struct RowTargets {
    /// The output position of each row. Dropped rows all go to the one slot past the end, so that
    /// the copy needs no branch.
    pub positions: Vec<u32>,
    /// The number of rows that are not dropped.
    pub kept: usize,
    /// Whether large arrays get a mapping of their own. The system hands out fresh memory almost
    /// twice as fast in one call as it does a page at a time.
    pub mapped: bool,
}

impl RowTargets {
    /// Concatenates the parts of each column, with every row at its output position.
    pub fn scatter<'a>(
        &self,
        columns: impl Iterator<Item = Vec<&'a dyn Array>>,
    ) -> Result<Vec<ArrayRef>> {
        let mut order = None;
        let mut done = Vec::<(Vec<Buffer>, Buffer)>::new();
        let column = |parts: Vec<&dyn Array>| {
            let data_type = parts[0].data_type();

            // Values of 4 or 8 bytes are copied directly. Others go through `take`.
            let Some(width @ (4 | 8)) = data_type.primitive_width() else {
                return Ok(take(
                    &concat(&parts)?,
                    order.get_or_insert_with(|| self.order()),
                    None,
                )?);
            };
            let nulls = self.nulls(&parts);
            let bytes = |part: ArrayData| {
                part.buffers()[0].slice_with_length(part.offset() * width, part.len() * width)
            };
            let parts: Vec<Buffer> = parts.iter().map(|part| bytes(part.to_data())).collect();

            // A label's key and time are also among its own columns, so reuse a buffer that has
            // been scattered already.
            let values = match done
                .iter()
                .find(|(earlier, _)| earlier.iter().zip(&parts).all(|(a, b)| a.ptr_eq(b)))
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
                    .nulls(nulls)
                    .build()?,
            ))
        };
        columns.map(column).collect()
    }

    /// Which output positions are NULL, if any.
    fn nulls(&self, parts: &[&dyn Array]) -> Option<NullBuffer> {
        let mut valid = None;
        let mut first = 0;
        for part in parts {
            if let Some(nulls) = part.nulls().filter(|nulls| nulls.null_count() > 0) {
                let valid = valid.get_or_insert_with(|| {
                    let mut valid = BooleanBufferBuilder::new(self.kept + 1);
                    valid.append_n(self.kept + 1, true);
                    valid
                });
                for row in (!nulls.inner()).set_indices() {
                    valid.set_bit(self.positions[first + row] as usize, false);
                }
            }
            first += part.len();
        }
        Some(valid?.finish().slice(0, self.kept).into())
    }

    /// Scatters fixed-width values directly. That saves the copy that `concat` makes, and the order
    /// that `take` needs.
    fn numbers<const WIDTH: usize>(&self, parts: &[Buffer]) -> Result<Buffer> {
        let fill = |values: &mut [u8]| {
            let values = values.as_chunks_mut::<WIDTH>().0;
            let mut remaining = &self.positions[..];
            for part in parts.iter().map(|part| part.as_chunks::<WIDTH>().0) {
                let positions;
                (positions, remaining) = remaining.split_at(part.len());
                positions
                    .iter()
                    .zip(part)
                    .for_each(|(&position, &x)| values[position as usize] = x);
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

    /// The input row for each output position, which is what `take` needs.
    fn order(&self) -> UInt32Array {
        let mut order = vec![0; self.kept + 1];
        self.positions
            .iter()
            .zip(0..)
            .for_each(|(&position, row)| order[position as usize] = row);
        order.pop();
        order.into()
    }
}
