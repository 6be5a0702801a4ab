//! Runs one statement and prints what comes of it.

use std::io::{self, BufWriter};

use futures::TryStreamExt;
use futures::future::LocalBoxFuture;
use tarn_engine::{Error, Session, Snippet};

use crate::output::{self, Format};
use crate::report;

/// Why a run of statements ends early.
pub enum Stop {
    /// With this report for the user.
    Failed(String),
    /// By Ctrl-C.
    Interrupted,
    /// Nobody reads the output any more, as after `| head`.
    OutputClosed,
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::BrokenPipe {
            Self::OutputClosed
        } else {
            Self::Failed(format!("error: {error}"))
        }
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(report::unplaced(&error))
    }
}

/// Ctrl-C. It listens without a gap, since one that came between two listeners would be lost.
pub struct Interrupts(LocalBoxFuture<'static, io::Result<()>>);

impl Interrupts {
    /// Waits for `work`, unless Ctrl-C comes first.
    pub async fn or<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Stop> {
        let signal = tokio::select! {
            biased;
            signal = &mut self.0 => signal,
            done = work => return Ok(done),
        };
        self.0 = Box::pin(tokio::signal::ctrl_c());
        Err(signal.map_or_else(Stop::from, |()| Stop::Interrupted))
    }
}

pub struct Shell {
    pub session: Session,
    pub format: Format,
}

impl Shell {
    /// A shell, and what interrupts it.
    pub fn new(session: Session, format: Format) -> (Self, Interrupts) {
        (Self { session, format }, Interrupts(Box::pin(tokio::signal::ctrl_c())))
    }

    /// Runs `statement`, which is from the input called `source`.
    pub async fn run(&self, statement: &Snippet, source: &str) -> Result<(), Stop> {
        let failed = |error: Error| Stop::Failed(report::placed(&error, statement, source));
        let mut batches = self.session.sql(&statement.text).await.map_err(failed)?;
        if let Some(status) = batches.status() {
            report::to_stderr(status);
            return Ok(());
        }
        // A query that fails at once prints nothing, not even a header.
        let mut batch = batches.try_next().await.map_err(failed)?;
        let mut printer = output::printer(self.format, batches.schema(), BufWriter::new(io::stdout()))?;
        while let Some(rows) = batch {
            printer.rows(&rows)?;
            // Lets Ctrl-C in when the query is always ahead of the printing.
            tokio::task::yield_now().await;
            batch = batches.try_next().await.map_err(failed)?;
        }
        Ok(printer.finish()?)
    }
}
