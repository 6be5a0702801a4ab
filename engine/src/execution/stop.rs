//! The signal that ends a background job.

use std::time::Duration;

use tokio::sync::watch;

/// A job's end of the stop signal. The value becomes `true` when the job should end.
#[derive(Clone)]
pub struct StopSignal(pub watch::Receiver<bool>);

impl StopSignal {
    /// Sleeps for `time`, and returns whether the job should go on. It returns `false` at once if
    /// the signal comes, or if its sender is dropped.
    pub async fn sleep_unless_stopped(&mut self, time: Duration) -> bool {
        tokio::time::timeout(time, self.0.wait_for(|stop| *stop))
            .await
            .is_err()
    }
}
