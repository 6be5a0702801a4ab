//! Events that arrive in any order, kept so that any span of time folds in logarithmic time.

use crate::state::State;
use crate::window::{Frame, Micros};

/// The most entries of a node.
const WIDTH: usize = 32;

/// What is kept of some events. Unlike a [`State`], it takes them in any order.
pub trait Summary: Clone {
    /// Whether it stays small however many events it covers. One that does not is folded event by
    /// event.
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

#[derive(Debug)]
enum Node<S> {
    Leaf(Vec<(Micros, S)>),
    Branch(Vec<Child<S>>),
}

/// Never empty.
#[derive(Debug)]
struct Child<S> {
    first: Micros,
    last: Micros,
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
        self.0.span().is_none()
    }
}

fn add<S: Summary>(total: &mut Option<S>, part: &S) {
    match total {
        Some(total) => total.absorb(part),
        None => *total = Some(part.clone()),
    }
}

/// How many entries come before a new event. Mostly all do, and the last one alone shows that.
fn place<T>(entries: &[T], is_before: impl Fn(&T) -> bool) -> usize {
    if entries.last().is_some_and(&is_before) {
        entries.len()
    } else {
        entries.partition_point(is_before)
    }
}

/// The later entries of a node that has grown too wide. Events mostly come in order, and then the
/// earlier part stays full.
fn split<T>(entries: &mut Vec<T>, added_at: usize) -> Option<Vec<T>> {
    let later = (entries.len() > WIDTH)
        .then(|| entries.split_off(if added_at == WIDTH { WIDTH } else { WIDTH / 2 }))?;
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
        child.review();
        child
    }

    /// Works out what it says of its node, after events have left that.
    fn review(&mut self) {
        (self.first, self.last) = self.node.span().unwrap_or_default();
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
    fn span(&self) -> Option<(Micros, Micros)> {
        match self {
            Self::Leaf(events) => Some((events.first()?.0, events.last()?.0)),
            Self::Branch(children) => Some((children.first()?.first, children.last()?.last)),
        }
    }

    fn insert(&mut self, time: Micros, event: S) -> Option<Self> {
        match self {
            Self::Leaf(events) => {
                let at = place(events, |(own, _)| *own < time);
                match events.get_mut(at).filter(|(own, _)| *own == time) {
                    Some((_, same)) => same.absorb(&event),
                    None => events.insert(at, (time, event)),
                }
                split(events, at).map(Self::Leaf)
            }
            Self::Branch(children) => {
                let at = place(children, |child| child.first <= time).saturating_sub(1);
                let child = &mut children[at];
                (child.first, child.last) = (child.first.min(time), child.last.max(time));
                child
                    .summary
                    .iter_mut()
                    .for_each(|summary| summary.absorb(&event));
                let right = child.node.insert(time, event)?;
                child.review();
                children.insert(at + 1, Child::of(right));
                split(children, at + 1).map(Self::Branch)
            }
        }
    }

    fn fold(&self, frame: Frame, total: &mut Option<S>) {
        let inside = |time: Micros| (frame.start..frame.end).contains(&time);
        match self {
            Self::Leaf(events) => events
                .iter()
                .filter(|(time, _)| inside(*time))
                .for_each(|(_, event)| add(total, event)),
            Self::Branch(children) => {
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
                    .drain(..events.partition_point(|(own, _)| *own < time))
                    .for_each(|(_, event)| take(event));
                events.shrink_to(2 * events.len().max(1));
            }
            Self::Branch(children) => children.retain_mut(|child| {
                if child.first < time {
                    child.node.drain_before(time, take);
                    child.review();
                }
                child.node.span().is_some()
            }),
        }
    }
}
