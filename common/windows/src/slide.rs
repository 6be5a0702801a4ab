//! Aggregates over spans that move forward, without ever subtracting.

use std::ops::Range;

use crate::state::State;
use crate::timeline::Span;

/// Calls `step` with each span, the positions that have left since the previous span, and those
/// that have entered. Positions in a gap between two spans do neither.
pub fn follow(spans: &[Span], mut step: impl FnMut(Span, Range<usize>, Range<usize>)) {
    let mut previous = Span { start: 0, end: 0 };
    for &span in spans {
        let leaving = previous.start..span.start.min(previous.end);
        let entering = span.start.max(previous.end)..span.end;
        step(
            span,
            leaving.start as usize..leaving.end as usize,
            entering.start as usize..entering.end as usize,
        );
        previous = span;
    }
}

/// Folds `lift(position, value)` over each span. The spans must move forward: neither the start nor
/// the end of one may be less than that of the previous one.
///
/// This is the two-stack algorithm for sliding windows. A span is cut in two at a pivot. The fold
/// from each position up to the pivot is stored, and the fold from the pivot on grows with the
/// span's end. The result is one merge of the two. Once the start reaches the pivot, the pivot
/// jumps to the end, and the stored folds are rebuilt.
///
/// Nothing is ever subtracted. So a result holds only values that are inside its span, and a NaN or
/// a 1e20 that has left the span leaves no trace.
pub fn slide<T, S: State>(spans: &[Span], values: &[T], lift: impl Fn(u32, &T) -> S) -> Vec<S> {
    let lifted = |start: u32, end: u32| {
        (start..end)
            .zip(&values[start as usize..end as usize])
            .map(|(at, value)| lift(at, value))
    };
    // `to_pivot[n]` covers the n + 1 positions before the pivot.
    let mut to_pivot: Vec<S> = Vec::new();
    let mut pivot = 0;
    // `from_pivot` covers the positions from the pivot up to `end`, the previous span's end.
    let mut end = 0;
    let mut from_pivot = S::EMPTY;
    let fold = |span: &Span| {
        if span.is_empty() {
            return S::EMPTY;
        }
        if span.start >= pivot {
            // No stored fold is of use. Move the pivot to the end, and fold backwards from there.
            let mut later = S::EMPTY;
            to_pivot.clear();
            to_pivot.extend(lifted(span.start, span.end).rev().map(|state| {
                later = state.merge(later);
                later
            }));
            pivot = span.end;
            from_pivot = S::EMPTY;
        } else {
            // A stored fold covers the start, so only the events that enter need merging.
            from_pivot = lifted(end, span.end).fold(from_pivot, S::merge);
        }
        end = span.end;
        to_pivot[(pivot - 1 - span.start) as usize].merge(from_pivot)
    };
    spans.iter().map(fold).collect()
}
