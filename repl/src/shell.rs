//! Runs one statement and prints what comes of it.

use std::io::{self, BufWriter};

use futures::TryStreamExt;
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

pub struct Shell {
    pub session: Session,
    pub format: Format,
}

impl Shell {
    pub fn new(session: Session, format: Format) -> Self {
        Self { session, format }
    }

    /// Runs `statement`, which is from the input called `source`, until it ends or Ctrl-C does.
    pub async fn run(&mut self, statement: &Snippet, source: &str) -> Result<(), Stop> {
        tokio::select! {
            biased;
            Ok(()) = tokio::signal::ctrl_c() => Err(Stop::Interrupted),
            ended = self.print(statement, source) => ended,
        }
    }

    async fn print(&self, statement: &Snippet, source: &str) -> Result<(), Stop> {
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
