//! A limit on what `array_agg` and `string_agg` return over windows. Each row gets a copy of its frame,
//! and DataFusion does not count those against the memory limit.

use std::sync::Mutex;

use datafusion::catalog::Session;
use datafusion::common::{DataFusionError, Result, ScalarValue, human_readable_size};
use datafusion::logical_expr::expr::WindowFunction;
use tarn_common::limits::memory_limit;
use tarn_common::threads::locked;

/// The results of one call that are in memory together.
#[derive(Debug)]
pub struct HeldResults {
    max_bytes: usize,
    /// After how many rows the operator passes its results on.
    batch_rows: usize,
    held: Mutex<Held>,
}

#[derive(Debug, Default)]
struct Held {
    rows: usize,
    bytes: usize,
}

impl HeldResults {
    /// `None` if the results of `call` are small.
    pub fn of(call: &WindowFunction, session: &dyn Session) -> Option<Self> {
        let batch_rows = if call.params.window_frame.end_bound.is_unbounded() {
            usize::MAX
        } else {
            session.config().batch_size()
        };
        ["array_agg", "string_agg"]
            .contains(&call.fun.name())
            .then(|| Self {
                // The operator copies them into an array, and the next may copy that.
                max_bytes: memory_limit(&session.task_ctx()) / 4,
                batch_rows,
                held: Mutex::default(),
            })
    }

    /// Counts a copy of `result` for each of `rows`.
    pub fn add(&self, rows: usize, result: &ScalarValue) -> Result<()> {
        let bytes = match result {
            ScalarValue::List(list) => list.values().to_data().get_slice_memory_size()?,
            text => text.try_as_str().flatten().map_or(0, str::len),
        };
        let mut held = locked(&self.held);
        if held.rows >= self.batch_rows {
            *held = Held::default();
        }
        held.rows += rows;
        held.bytes = held.bytes.saturating_add(rows.saturating_mul(bytes));
        if held.bytes > self.max_bytes {
            let size = human_readable_size(held.bytes);
            let message = format!("the frames of {} rows take {size}", held.rows);
            return Err(DataFusionError::ResourcesExhausted(message));
        }
        Ok(())
    }
}
