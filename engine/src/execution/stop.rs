//! The signal that ends a background job.

use std::time::Duration;

use tokio::sync::watch;

/// Tells a job to end.
#[derive(Clone)]
pub struct Stop(pub watch::Receiver<bool>);

impl Stop {
    /// Waits for `time`, and returns whether to go on.
    pub async fn allows_after(&mut self, time: Duration) -> bool {
        tokio::time::timeout(time, self.0.wait_for(|stop| *stop))
            .await
            .is_err()
    }
}
