//! Runs one statement and prints what comes of it.

use std::io::{self, BufWriter};
use std::time::Instant;

use futures::TryStreamExt;
use tarn_engine::{Batches, Error, Session, Snippet};

use crate::output::{self, OutputFormat, Screen};
use crate::plot::Sample;
use crate::progress::watch;
use crate::report;
use crate::stop::EarlyExit;

/// A session, and the settings by which its results are printed.
pub struct Shell {
    pub session: Session,
    pub format: OutputFormat,
    /// Set in the REPL only.
    pub screen: Option<Screen>,
    /// Whether to print how long each statement took.
    pub timing: bool,
    /// A sample of the REPL's last result, for `\plot`.
    pub last: Sample,
}

impl Shell {
    pub fn new(session: Session, format: OutputFormat) -> Self {
        Self {
            session,
            format,
            screen: None,
            timing: false,
            last: Sample::default(),
        }
    }

    /// Runs `statement`, which is from the input called `source`.
    pub async fn run(&mut self, statement: &Snippet, source: &str) -> Result<(), EarlyExit> {
        let began = Instant::now();
        let failed = |error: Error| EarlyExit::Failed(report::placed(&error, statement, source));
        let batches = watch(&self.session, began, self.session.sql(&statement.text))
            .await
            .map_err(failed)?;
        match batches.status() {
            Some(status) => report::to_stderr(status),
            None => self.print(batches, began, failed).await?,
        }
        if self.timing {
            report::to_stderr(&format!("{:.3} s", began.elapsed().as_secs_f64()));
        }
        Ok(())
    }

    /// Prints a query's rows as they come. `failed` turns an error of the query into a report.
    async fn print(
        &mut self,
        mut batches: Batches,
        began: Instant,
        failed: impl Fn(Error) -> EarlyExit,
    ) -> Result<(), EarlyExit> {
        // A query that fails at once prints nothing, not even a header.
        let mut batch = watch(&self.session, began, batches.try_next())
            .await
            .map_err(&failed)?;
        let mut printer = output::printer(
            self.format,
            self.screen,
            batches.schema(),
            BufWriter::new(io::stdout()),
        )?;
        let mut sample = Sample::default();
        let take_all = async {
            while let Some(rows) = batch {
                printer.rows(&rows)?;
                if self.screen.is_some() {
                    sample.add(&rows);
                }
                // Lets Ctrl-C in when the query is always ahead of the printing.
                tokio::task::yield_now().await;
                batch = batches.try_next().await.map_err(&failed)?;
            }
            Ok::<_, EarlyExit>(())
        };
        // Only a table holds its rows back until the end; the bar would be drawn across the others.
        if self.format == OutputFormat::Table {
            watch(&self.session, began, take_all).await
        } else {
            take_all.await
        }?;
        self.last = sample;
        Ok(printer.finish()?)
    }
}
