//! Events that arrive in any order, kept so that any span of time folds in logarithmic time.

use crate::state::State;
use crate::window::{Frame, Micros};

/// The most entries of a node.
const WIDTH: usize = 32;

/// An aggregate's summary of some events. Unlike a [`State`], it accepts events in any order.
pub trait Summary: Clone {
    /// Whether the summary stays small however many events it covers. If it does not, branches
    /// store no summaries, and a fold visits every event.
    const IS_SMALL: bool = true;

    /// Adds the events of `other`.
    fn absorb(&mut self, other: &Self);
}

/// A number of events, and a state whose merging is commutative.
impl<S: State> Summary for (u64, S) {
    #[inline]
    fn absorb(&mut self, other: &Self) {
        *self = (self.0 + other.0, self.1.merge(other.1));
    }
}

impl Summary for u64 {
    #[inline]
    fn absorb(&mut self, other: &Self) {
        *self += other;
    }
}

/// A B-tree by time, whose branches hold the summary of each child.
#[derive(Debug)]
pub struct Tree<S>(Node<S>);

/// A node of a [`Tree`]. Its entries ascend in time.
#[derive(Debug)]
enum Node<S> {
    /// One entry for each distinct time, which summarizes the events at that time.
    Leaf(Vec<(Micros, S)>),
    Branch(Vec<Child<S>>),
}

/// A branch's entry for one subtree, which is never empty.
#[derive(Debug)]
struct Child<S> {
    /// The times of the subtree's first and last events.
    first: Micros,
    last: Micros,
    /// The summary of the whole subtree, or `None` if summaries are not small.
    summary: Option<S>,
    node: Node<S>,
}

impl<S: Summary> Default for Tree<S> {
    fn default() -> Self {
        // Most keys hold one event, or few.
        Self(Node::Leaf(Vec::with_capacity(1)))
    }
}

impl<S: Summary> Tree<S> {
    /// Adds an event.
    pub fn insert(&mut self, time: Micros, event: S) {
        // If the root splits, the tree grows a new root above the two halves.
        if let Some(right) = self.0.insert(time, event) {
            let left = std::mem::replace(&mut self.0, Node::Leaf(Vec::new()));
            self.0 = Node::Branch(vec![Child::of(left), Child::of(right)]);
        }
    }

    /// The summary of the events in `frame`, if it has any. No event outside it has a part in the
    /// result.
    pub fn fold(&self, frame: Frame) -> Option<S> {
        let mut total = None;
        self.0.fold(frame, &mut total);
        total
    }

    /// Removes the events before `time`, and hands them to `take`, oldest first.
    pub fn drain_before(&mut self, time: Micros, take: &mut impl FnMut(S)) {
        self.0.drain_before(time, take);

        // Remove the levels at the top that are left with one child or none.
        while let Node::Branch(children) = &mut self.0
            && children.len() <= 1
        {
            self.0 = children
                .pop()
                .map_or(Node::Leaf(Vec::new()), |child| child.node);
        }
    }

    /// Whether it holds no event.
    pub fn is_empty(&self) -> bool {
        self.0.time_range().is_none()
    }
}

/// Adds `part` to a total that is `None` until its first part.
fn add<S: Summary>(total: &mut Option<S>, part: &S) {
    match total {
        Some(total) => total.absorb(part),
        None => *total = Some(part.clone()),
    }
}

/// How many entries come before a new event. Events mostly arrive in order, so the last entry is
/// checked before any search.
fn insertion_point<T>(entries: &[T], is_before: impl Fn(&T) -> bool) -> usize {
    if entries.last().is_some_and(&is_before) {
        entries.len()
    } else {
        entries.partition_point(is_before)
    }
}

/// Splits a node that has grown too wide, and returns its later entries.
///
/// If the new entry is the last, it alone is split off. Events mostly arrive in order, and this
/// leaves full nodes behind them. Otherwise the node is cut in half.
fn split<T>(entries: &mut Vec<T>, added_at: usize) -> Option<Vec<T>> {
    if entries.len() <= WIDTH {
        return None;
    }
    let later = entries.split_off(if added_at == WIDTH { WIDTH } else { WIDTH / 2 });
    entries.shrink_to_fit();
    Some(later)
}

impl<S: Summary> Child<S> {
    fn of(node: Node<S>) -> Self {
        let mut child = Self {
            first: 0,
            last: 0,
            summary: None,
            node,
        };
        child.recompute();
        child
    }

    /// Recomputes the time range and the summary from the node, after events have left it.
    fn recompute(&mut self) {
        (self.first, self.last) = self.node.time_range().unwrap_or_default();
        self.summary = None;
        if S::IS_SMALL {
            self.node.fold(
                Frame {
                    start: Micros::MIN,
                    end: Micros::MAX,
                },
                &mut self.summary,
            );
        }
    }
}

impl<S: Summary> Node<S> {
    /// The times of the first and the last event, or `None` if the node is empty.
    fn time_range(&self) -> Option<(Micros, Micros)> {
        match self {
            Self::Leaf(events) => Some((events.first()?.0, events.last()?.0)),
            Self::Branch(children) => Some((children.first()?.first, children.last()?.last)),
        }
    }

    /// Adds an event. If the node has to split, returns its new right sibling.
    fn insert(&mut self, time: Micros, event: S) -> Option<Self> {
        match self {
            Self::Leaf(events) => {
                let at = insertion_point(events, |(event_time, _)| *event_time < time);
                match events
                    .get_mut(at)
                    .filter(|(event_time, _)| *event_time == time)
                {
                    Some((_, same)) => same.absorb(&event),
                    None => events.insert(at, (time, event)),
                }
                split(events, at).map(Self::Leaf)
            }
            Self::Branch(children) => {
                // The event goes to the last child that starts at or before it, or else the first.
                let at = insertion_point(children, |child| child.first <= time).saturating_sub(1);
                let child = &mut children[at];
                child.first = child.first.min(time);
                child.last = child.last.max(time);
                if let Some(summary) = &mut child.summary {
                    summary.absorb(&event);
                }

                // That is all, unless the child splits. Its new sibling may then split this node.
                let right = child.node.insert(time, event)?;
                child.recompute();
                children.insert(at + 1, Child::of(right));
                split(children, at + 1).map(Self::Branch)
            }
        }
    }

    /// Adds the events inside `frame` to `total`.
    fn fold(&self, frame: Frame, total: &mut Option<S>) {
        let inside = |time: Micros| (frame.start..frame.end).contains(&time);
        match self {
            Self::Leaf(events) => events
                .iter()
                .filter(|(time, _)| inside(*time))
                .for_each(|(_, event)| add(total, event)),
            Self::Branch(children) => {
                // A child that lies wholly inside the frame contributes its stored summary. Only
                // those across an end of the frame, or without a summary, are descended into.
                for child in children
                    .iter()
                    .filter(|child| child.last >= frame.start && child.first < frame.end)
                {
                    match child
                        .summary
                        .as_ref()
                        .filter(|_| inside(child.first) && inside(child.last))
                    {
                        Some(summary) => add(total, summary),
                        None => child.node.fold(frame, total),
                    }
                }
            }
        }
    }

    fn drain_before(&mut self, time: Micros, take: &mut impl FnMut(S)) {
        match self {
            Self::Leaf(events) => {
                events
                    .drain(..events.partition_point(|(event_time, _)| *event_time < time))
                    .for_each(|(_, event)| take(event));

                // Give back memory, but leave room to grow.
                events.shrink_to(2 * events.len().max(1));
            }
            Self::Branch(children) => children.retain_mut(|child| {
                if child.first < time {
                    child.node.drain_before(time, take);
                    child.recompute();
                }
                child.node.time_range().is_some()
            }),
        }
    }
}
