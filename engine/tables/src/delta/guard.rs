//! What can stop a commit at the last moment.

use std::fmt;

use async_trait::async_trait;
use tarn_common::Result;

/// A last check before a commit, made when all its files are written.
#[async_trait]
pub trait Guard: fmt::Debug + Send + Sync {
    /// Returns an error to stop the commit. One commit may call this more than once.
    async fn allow_commit(&self) -> Result<()>;
}
