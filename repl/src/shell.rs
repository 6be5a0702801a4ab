//! Runs one statement and prints what comes of it.

use std::io::{self, BufWriter};
use std::time::Instant;

use futures::TryStreamExt;
use futures::future::LocalBoxFuture;
use tarn_engine::{Batches, Error, Session, Snippet};

use crate::output::{self, Format, Screen};
use crate::plot::Sample;
use crate::progress::watch;
use crate::report;
use crate::stop::{Interrupts, Stop};

pub struct Shell {
    pub session: Session,
    pub format: Format,
    /// Set in the REPL only.
    pub screen: Option<Screen>,
    pub timing: bool,
    /// The REPL's last result.
    pub last: Sample,
}

impl Shell {
    /// A shell, and what interrupts it.
    pub fn new(session: Session, format: Format) -> (Self, Interrupts) {
        (
            Self {
                session,
                format,
                screen: None,
                timing: false,
                last: Sample::default(),
            },
            Interrupts::new(),
        )
    }

    /// Runs `statement`, which is from the input called `source`.
    pub async fn run(&mut self, statement: &Snippet, source: &str) -> Result<(), Stop> {
        let (began, failed) = (Instant::now(), |error: Error| {
            Stop::Failed(report::placed(&error, statement, source))
        });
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

    async fn print(
        &mut self,
        mut batches: Batches,
        began: Instant,
        failed: impl Fn(Error) -> Stop,
    ) -> Result<(), Stop> {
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
                self.screen.inspect(|_| sample.add(&rows));
                // Lets Ctrl-C in when the query is always ahead of the printing.
                tokio::task::yield_now().await;
                batch = batches.try_next().await.map_err(&failed)?;
            }
            Ok::<_, Stop>(())
        };
        // Only a table holds its rows back until the end; the bar would be drawn across the others.
        if self.format == Format::Table {
            watch(&self.session, began, take_all).await
        } else {
            take_all.await
        }?;
        self.last = sample;
        Ok(printer.finish()?)
    }
}
