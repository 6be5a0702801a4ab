//! A value that several streams need, and that is computed only once.

use std::fmt;
use std::sync::{Arc, OnceLock};

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use tarn_common::Result;

/// The result of one computation. If the stream that started it is dropped, the next one carries it
/// on. To start again would run operators twice, which they do not allow.
pub struct Once<T>(OnceLock<Shared<BoxFuture<'static, Result<Arc<T>>>>>);

impl<T: Send + Sync> Once<T> {
    /// Waits for the result. Only the first caller's `compute` is run.
    pub async fn get(
        &self,
        compute: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<Arc<T>> {
        let start = || async { compute.await.map(Arc::new) }.boxed().shared();
        self.0.get_or_init(start).clone().await
    }
}

impl<T> Default for Once<T> {
    fn default() -> Self {
        Self(OnceLock::new())
    }
}

impl<T> fmt::Debug for Once<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Once")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_caller_finishes_what_a_dropped_one_started() {
        let once = Once::default();
        let (sender, receiver) = futures::channel::oneshot::channel();
        let first = once.get(async { Ok(receiver.await.unwrap()) });
        assert!(first.now_or_never().is_none());

        sender.send(1).unwrap();
        let second = once.get(async { Ok(2) }).now_or_never();
        assert_eq!(*second.unwrap().unwrap(), 1);
    }
}
