//! What can stop a commit at the last moment.

use std::fmt;

use futures::future::BoxFuture;
use tarn_common::Result;

/// A last check before a commit, made when all its files are written.
pub trait Guard: fmt::Debug + Send + Sync {
    /// Returns an error to stop the commit. One commit may call this more than once.
    fn allow_commit(&self) -> BoxFuture<'_, Result<()>>;
}
