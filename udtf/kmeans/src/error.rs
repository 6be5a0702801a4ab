//! The kernel's error type.

/// Why there is no clustering.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// There are no columns, or their lengths differ, or there are 2^32 rows or more.
    #[error("k-means needs columns of one length, and fewer than 2^32 rows")]
    Shape,
    /// The column at this index holds NaN or an infinity.
    #[error("column {0} holds NaN or an infinity")]
    NotFinite(usize),
    /// The caller asked to stop.
    #[error("k-means was stopped")]
    Stopped,
}
