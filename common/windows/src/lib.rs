//! The point-in-time window kernel of Tarn: for each label, an aggregate over the events of its
//! key that fall in its window.
//!
//! 1. A [`Timeline`] orders the events by key and time, and another the labels.
//! 2. [`Timeline::spans`] finds the events in each label's [`Window`]. Both orders agree, so the
//!    spans only ever move forward.
//! 3. A [`Subset`] narrows the spans to the events that count, such as those that are not NULL.
//! 4. [`slide`] folds a [`State`] over the spans, merging each event at most twice. Distinct values
//!    ([`ValueClasses`]) and [`quantiles`] have no small state, and follow events in and out
//!    instead.
//!
//! After sorting, the cost is linear in events plus labels (times their logarithm for
//! quantiles), however they are spread over keys.
//!
//! A stream has no sorted input and no list of labels. Its events go into a [`Tree`] for each key.
//!
//! ```
//! use tarn_windows::{FloatSum, Timeline, Window, slide};
//!
//! let (events, order) = Timeline::new(&[0, 0, 0], &[30, 10, 20], 1);
//! let amounts: Vec<f64> = order.iter().map(|&row| [4.0, 1.0, 2.0][row as usize]).collect();
//! let (labels, _) = Timeline::new(&[0, 0], &[30, 31], 1);
//! let spans = events.spans(&labels, &[Window { duration: Some(20), grid: None, delay: 0 }]);
//! assert_eq!(slide(&spans[0], &amounts, |_, &x| FloatSum(x)), [FloatSum(3.0), FloatSum(6.0)]);
//! ```

mod distinct;
mod quantile;
mod slide;
mod state;
mod subset;
mod timeline;
mod tree;
mod window;

pub use distinct::{TopNPositions, ValueClasses};
pub use quantile::{nearest_rank, quantiles};
pub use slide::slide;
pub use state::{ExactSum, FloatSum, Greatest, Moments, State, TopRank, float_rank, ranked_float};
pub use subset::Subset;
pub use timeline::{Span, Timeline};
pub use tree::{Summary, Tree};
pub use window::{Frame, Grid, Micros, Window};
