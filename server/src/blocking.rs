//! Work that must not hold up the threads that answer requests.

use tarn_engine::{Error, Result};

use crate::failure::Failure;

/// Runs `work` where it may block.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Failure> + Send + 'static,
) -> Result<T, Failure> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(Error::from)?
}
