//! The one mergeable state of an aggregate.

use datafusion::arrow::array::ArrayRef;
use tarn_common::Result;
use tarn_windows::{Frame, Summary, Tree};

use super::windows::Windows;

/// How an aggregate is computed: a state for each event, states merged over a window, and a value
/// for the merged state. Training sets, refreshes and streams all use it.
pub trait Fold: Send + Sync + 'static {
    /// What is kept of some events. It must come out the same in whatever order they are merged.
    type State: Summary + Send + Sync;

    /// The state of each event alone.
    fn lift(&self, events: &Events) -> Result<Vec<Self::State>>;

    /// The value of each window, from its merged state. An empty window has `None`.
    fn finish(&self, states: Vec<Option<Self::State>>) -> Result<ArrayRef>;

    /// The value of each window of a sorted batch. Override it only to be faster: the tests hold
    /// every override to [`merge_states`].
    fn over_windows(&self, windows: &Windows) -> Result<ArrayRef> {
        merge_states(self, windows)
    }
}

/// Events that count for a feature. Those that its filter rejects are left out, and so are NULLs
/// unless the aggregate respects them.
pub struct Events<'a> {
    /// The input of each. For `*` they are all NULL.
    pub values: &'a ArrayRef,
    /// Appends bytes for the event at an index, which sort as the events do: by time, then by
    /// `THEN BY`.
    pub write_order: &'a dyn Fn(usize, &mut Vec<u8>),
}

/// Computes each window with nothing but the fold's state, in logarithmic time for a small state.
pub fn merge_states<F: Fold + ?Sized>(fold: &F, windows: &Windows) -> Result<ArrayRef> {
    // The events are sorted already, so their positions serve as their times.
    let write_order = |position: usize, bytes: &mut Vec<u8>| bytes.extend(position.to_be_bytes());
    let states = fold.lift(&Events {
        values: &windows.input.values,
        write_order: &write_order,
    })?;
    let mut tree = Tree::default();
    for (position, state) in (0..).zip(states) {
        tree.insert(position, state);
    }
    let merged = windows.spans.iter().map(|span| {
        tree.fold(Frame {
            start: span.start.into(),
            end: span.end.into(),
        })
    });
    fold.finish(merged.collect())
}
