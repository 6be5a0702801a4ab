//! A [`Fold`] without the type of its state, so that one list can hold all aggregates.

use datafusion::arrow::array::ArrayRef;
use tarn_common::Result;
use tarn_windows::Window;

use super::feature_state::{FeatureState, KeyTrees};
use super::fold::Fold;
use super::windows::Windows;

/// Computes one call of an aggregate. Every [`Fold`] is one.
pub trait Evaluator {
    /// The value of each window of a sorted batch.
    fn evaluate(&self, windows: &Windows) -> Result<ArrayRef>;

    /// The state of a streaming feature that has seen no event yet.
    fn stream(self: Box<Self>, window: Window) -> Box<dyn FeatureState>;

    /// The slow twin of [`Self::evaluate`].
    #[cfg(test)]
    fn evaluate_by_merging(&self, windows: &Windows) -> Result<ArrayRef>;
}

impl<F: Fold> Evaluator for F {
    fn evaluate(&self, windows: &Windows) -> Result<ArrayRef> {
        self.over_windows(windows)
    }

    fn stream(self: Box<Self>, window: Window) -> Box<dyn FeatureState> {
        Box::new(KeyTrees::new(*self, window))
    }

    #[cfg(test)]
    fn evaluate_by_merging(&self, windows: &Windows) -> Result<ArrayRef> {
        super::fold::merge_states(self, windows)
    }
}
