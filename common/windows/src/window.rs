//! Which stretch of time a feature sees.

/// An instant, counted from the Unix epoch in UTC, or a length of time.
pub type Micros = i64;

/// The half-open span of event time that a feature sees.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Frame {
    /// The first instant inside.
    pub start: Micros,
    /// The first instant after.
    pub end: Micros,
}

/// The boundaries on which tumbling and sliding windows end.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Grid {
    /// The time between boundaries; positive.
    pub period: Micros,
    /// The first boundary at or after the epoch; less than the period.
    pub offset: Micros,
}

impl Grid {
    /// The last boundary at or before `t`, also for times before 1970.
    pub fn floor(self, t: Micros) -> Micros {
        t.saturating_sub(t.saturating_sub(self.offset).rem_euclid(self.period))
    }
}

/// A rule that gives every instant a [`Frame`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Window {
    /// How far back from its end the window reaches; `None` is without limit.
    pub duration: Option<Micros>,
    /// Where the window may end; `None` is anywhere, a rolling window.
    pub grid: Option<Grid>,
    /// How long after its own time an event becomes visible.
    pub delay: Micros,
}

impl Window {
    /// What the window holds at `t`. Neither end moves back as `t` grows.
    #[inline]
    pub fn frame(self, t: Micros) -> Frame {
        let seen = t.saturating_sub(self.delay);
        let end = self.grid.map_or(seen, |grid| grid.floor(seen));
        Frame {
            start: self
                .duration
                .map_or(Micros::MIN, |duration| end.saturating_sub(duration)),
            end,
        }
    }
}
