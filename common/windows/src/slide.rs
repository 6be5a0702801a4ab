//! Aggregates over spans that move forward, without ever subtracting.

use std::ops::Range;

use crate::state::State;
use crate::timeline::Span;

/// Calls `step` with the positions that leave and those that enter as each span follows the last.
pub fn follow(spans: &[Span], mut step: impl FnMut(Span, Range<usize>, Range<usize>)) {
    let mut last = Span { start: 0, end: 0 };
    for &span in spans {
        let (leaving, entering) = (
            last.start..span.start.min(last.end),
            span.start.max(last.end)..span.end,
        );
        step(
            span,
            leaving.start as usize..leaving.end as usize,
            entering.start as usize..entering.end as usize,
        );
        last = span;
    }
}

/// Folds `lift(position, value)` over each span. Neither end of a span may lie before that of the
/// one before it.
///
/// A span is cut at a pivot. Folds from each position up to the pivot are stored, and the fold
/// from the pivot on grows with the span's end; once the start passes the pivot, the pivot jumps
/// to the end. So a result holds only values that are inside its span, and a NaN or a 1e20 that
/// has left it leaves no trace.
pub fn slide<T, S: State>(spans: &[Span], values: &[T], lift: impl Fn(u32, &T) -> S) -> Vec<S> {
    let lifted = |start: u32, end: u32| {
        (start..end)
            .zip(&values[start as usize..end as usize])
            .map(|(at, value)| lift(at, value))
    };
    // `to_pivot[n]` covers the n + 1 positions before the pivot.
    let mut to_pivot: Vec<S> = Vec::new();
    let (mut pivot, mut end, mut from_pivot) = (0, 0, S::EMPTY);
    let fold = |span: &Span| {
        if span.is_empty() {
            return S::EMPTY;
        }
        if span.start >= pivot {
            let mut later = S::EMPTY;
            to_pivot.clear();
            to_pivot.extend(lifted(span.start, span.end).rev().map(|state| {
                later = state.merge(later);
                later
            }));
            (pivot, from_pivot) = (span.end, S::EMPTY);
        } else {
            from_pivot = lifted(end, span.end).fold(from_pivot, S::merge);
        }
        end = span.end;
        to_pivot[(pivot - 1 - span.start) as usize].merge(from_pivot)
    };
    spans.iter().map(fold).collect()
}
