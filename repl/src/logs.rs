//! Writes Tarn's logs to standard error.

use clap::ValueEnum;
use tracing::level_filters::LevelFilter;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::{Layer, fmt};

const MAX_WAITING_LINES: usize = 10_000;

#[derive(clap::Args)]
pub struct LogOptions {
    /// What to log to standard error [default: info for a server or a cluster, and else off]
    #[arg(
        long,
        global = true,
        value_enum,
        value_name = "LEVEL",
        env = "TARN_LOG_LEVEL"
    )]
    log_level: Option<LogLevel>,
    /// How to write each line of the log
    #[arg(
        long,
        global = true,
        value_enum,
        value_name = "FORMAT",
        env = "TARN_LOG_FORMAT",
        default_value_t
    )]
    pub log_format: LogFormat,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum LogLevel {
    Off,
    Warn,
    Info,
    Debug,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

impl LogOptions {
    /// Starts logging for the rest of the process, at the level that was asked for or else at
    /// `default`.
    /// Dropping the guard writes the lines that are still waiting.
    pub fn start(&self, default: LogLevel) -> std::io::Result<Option<WorkerGuard>> {
        let level = match self.log_level.unwrap_or(default) {
            LogLevel::Off => return Ok(None),
            LogLevel::Warn => LevelFilter::WARN,
            LogLevel::Info => LevelFilter::INFO,
            LogLevel::Debug => LevelFilter::DEBUG,
        };

        // A log that cannot be written must not stop the work: the program that started this one
        // may never read the pipe. So another thread writes, and lines are dropped when it falls
        // behind.
        let (writer, guard) = NonBlockingBuilder::default()
            .buffered_lines_limit(MAX_WAITING_LINES)
            .finish(std::io::stderr());
        let lines = fmt::layer()
            .with_writer(writer)
            .with_ansi(false)
            .with_target(false)
            .log_internal_errors(false);
        let lines = match self.log_format {
            LogFormat::Text => lines.boxed(),
            LogFormat::Json => lines
                .json()
                .flatten_event(true)
                .with_span_list(false)
                .boxed(),
        };

        // Only Tarn's own crates are heard: its libraries may log rows. Spans pass at any level,
        // so that a warning still says which statement it is about.
        let own_crates = Targets::new().with_target("tarn", level.max(LevelFilter::INFO));
        let by_level = tracing_subscriber::filter::filter_fn(move |metadata| {
            metadata.is_span() || *metadata.level() <= level
        });
        let subscriber = tracing_subscriber::registry()
            .with(lines)
            .with(own_crates)
            .with(by_level);
        tracing::subscriber::set_global_default(subscriber).map_err(std::io::Error::other)?;
        Ok(Some(guard))
    }
}
