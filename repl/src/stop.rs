//! Ending early: the reasons for it, and the signals that ask for it.

use std::io;

use futures::future::LocalBoxFuture;
use tarn_engine::Error;

use crate::report;

/// Why a run of statements ends early.
pub enum EarlyExit {
    /// Something failed, and this is the report for the user.
    Failed(String),
    /// The user pressed Ctrl-C.
    Interrupted,
    /// Nobody reads the output any more, as after `| head`.
    OutputClosed,
}

impl From<io::Error> for EarlyExit {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::BrokenPipe {
            Self::OutputClosed
        } else {
            Self::Failed(format!("error: {error}"))
        }
    }
}

impl From<Error> for EarlyExit {
    fn from(error: Error) -> Self {
        Self::Failed(report::unplaced(&error))
    }
}

/// A listener for Ctrl-C. One serves all statements, since a Ctrl-C between two listeners would be
/// lost.
pub struct Interrupts(LocalBoxFuture<'static, io::Result<()>>);

impl Interrupts {
    /// Starts listening.
    pub fn new() -> Self {
        Self(Box::pin(tokio::signal::ctrl_c()))
    }

    /// Waits for `work`, unless Ctrl-C comes first.
    pub async fn or<T>(&mut self, work: impl Future<Output = T>) -> Result<T, EarlyExit> {
        let signal = tokio::select! {
            biased;
            signal = &mut self.0 => signal,
            done = work => return Ok(done),
        };
        self.0 = Box::pin(tokio::signal::ctrl_c());
        Err(signal.map_or_else(EarlyExit::from, |()| EarlyExit::Interrupted))
    }
}

/// A future that completes at the first SIGTERM or Ctrl-C. It listens from the moment that it is
/// made.
pub fn signal() -> std::io::Result<impl Future<Output = ()>> {
    #[cfg(unix)]
    let mut signals = {
        use tokio::signal::unix::{SignalKind, signal};
        [
            signal(SignalKind::terminate())?,
            signal(SignalKind::interrupt())?,
        ]
    };
    #[cfg(windows)]
    let mut signals = [tokio::signal::windows::ctrl_c()?];
    Ok(async move {
        drop(
            futures::future::select_all(signals.iter_mut().map(|signal| Box::pin(signal.recv())))
                .await,
        )
    })
}
