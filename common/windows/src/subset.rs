//! The events that count for one aggregate's input, such as those that are not NULL.

use crate::timeline::Span;

/// Some positions of a timeline, renumbered without gaps. Aggregates run on the subset, so none
/// of them has to know about NULLs or filters.
#[derive(Debug)]
pub struct Subset {
    /// How many members precede each position, and then their total.
    before: Vec<u32>,
}

impl Subset {
    /// The positions for which `members` yields true.
    pub fn new(members: impl Iterator<Item = bool>) -> Self {
        let mut count = 0;
        let counts = members.map(|member| {
            count += u32::from(member);
            count
        });
        Self {
            before: std::iter::once(0).chain(counts).collect(),
        }
    }

    /// The members inside each of `spans`, in the subset's numbering.
    pub fn narrow(&self, spans: &[Span]) -> Vec<Span> {
        // A position's number in the subset is the number of members before it.
        spans
            .iter()
            .map(|span| Span {
                start: self.before[span.start as usize],
                end: self.before[span.end as usize],
            })
            .collect()
    }
}
