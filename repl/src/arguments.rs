//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use tarn_engine::{Engine, EngineBuilder};

use crate::logs::{LogLevel, LogOptions};
use crate::output::OutputFormat;
use crate::script::ScriptSource;
use crate::serve::Serve;

/// SQL with table functions and point-in-time features.
///
/// With neither -c nor -f, starts a REPL on a terminal, and otherwise runs the script on standard
/// input.
#[derive(Parser)]
#[command(name = "tarn", version)]
pub struct CommandLine {
    /// Run these statements; may be repeated and mixed with -f
    #[arg(
        short = 'c',
        long = "command",
        value_name = "SQL",
        allow_hyphen_values = true
    )]
    sql: Vec<String>,
    /// Run this script; - is standard input
    #[arg(short, long = "file", value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Where the catalog and the tables are kept; created at the first write
    #[arg(
        long,
        global = true,
        value_name = "DIR",
        env = "TARN_WAREHOUSE",
        default_value = "tarn-warehouse"
    )]
    warehouse: PathBuf,
    /// Use a throwaway warehouse
    #[arg(long, global = true)]
    temp: bool,
    /// How results are printed
    #[arg(long, value_enum, default_value_t)]
    pub format: OutputFormat,
    /// Act as this user
    #[arg(long, global = true, value_name = "NAME", default_value = "admin")]
    pub user: String,
    /// Threads to work on [default: all cores]
    #[arg(
        long,
        global = true,
        value_name = "N",
        value_parser = clap::value_parser!(u16).range(1..=1024)
    )]
    threads: Option<u16>,
    /// Memory for queries, such as 2G [default: 70% of what the process may use]
    #[arg(long, global = true, value_name = "SIZE", value_parser = size)]
    memory_limit: Option<usize>,
    /// Run training sets, materializations and partitioned table functions on this scheduler's
    /// executors
    #[cfg(feature = "cluster")]
    #[arg(long, global = true, value_name = "URL", value_parser = tarn_cluster::Cluster::at)]
    cluster: Option<tarn_cluster::Cluster>,
    /// Log a statement that takes at least this long
    #[arg(long, global = true, value_name = "SECONDS", default_value = "1", value_parser = seconds)]
    slow_statement: Duration,
    #[command(flatten)]
    pub logs: LogOptions,
    #[command(subcommand)]
    pub command: Option<Command>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Answer HTTP requests, and run triggers and streams
    Serve(Serve),
    /// Hand out the work of callers that name it with --cluster
    #[cfg(feature = "cluster")]
    Scheduler(crate::nodes::SchedulerCommand),
    /// Do a scheduler's work
    #[cfg(feature = "cluster")]
    Executor(crate::nodes::ExecutorCommand),
    /// Check sqllogictest files, each in a throwaway warehouse
    Test {
        /// Rewrite the files with the results that they give now
        #[arg(long)]
        update: bool,
        /// .slt files, or folders of them
        #[arg(required = true)]
        paths: Vec<PathBuf>,
    },
}

impl CommandLine {
    /// The arguments, and the inputs in the order in which they were given. Wrong usage exits with
    /// 2.
    pub fn from_command_line() -> (Self, Vec<ScriptSource>) {
        let matches = Self::command().get_matches();
        let arguments = Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
        // $TARN_WAREHOUSE gives way to --temp, but --warehouse contradicts it.
        if arguments.temp
            && matches.value_source("warehouse") == Some(clap::parser::ValueSource::CommandLine)
        {
            Self::command()
                .error(
                    clap::error::ErrorKind::ArgumentConflict,
                    "--temp cannot be used with --warehouse",
                )
                .exit();
        }

        // Interleave the values of -c and -f by their positions on the command line.
        let positions = |name: &str| matches.indices_of(name).into_iter().flatten();
        let file = |path: &PathBuf| {
            if path.as_os_str() == "-" {
                ScriptSource::Stdin
            } else {
                ScriptSource::File(path.clone())
            }
        };
        let mut inputs: Vec<_> = positions("sql")
            .zip(arguments.sql.iter().cloned().map(ScriptSource::Text))
            .collect();
        inputs.extend(positions("files").zip(arguments.files.iter().map(file)));
        inputs.sort_by_key(|(position, _)| *position);
        (
            arguments,
            inputs.into_iter().map(|(_, input)| input).collect(),
        )
    }

    /// The log level unless the user gives one. It is off where a person or a program reads the
    /// errors themselves.
    pub fn default_log_level(&self) -> LogLevel {
        match &self.command {
            None | Some(Command::Test { .. }) => LogLevel::Off,
            Some(Command::Serve(serve)) if serve.private => LogLevel::Off,
            Some(_) => LogLevel::Info,
        }
    }

    /// The engine that the options describe, with the cluster if one is given.
    pub fn engine(&self) -> EngineBuilder {
        #[cfg(feature = "cluster")]
        if let Some(cluster) = &self.cluster {
            return self.local_engine().placement(cluster.clone());
        }
        self.local_engine()
    }

    /// The engine that the options describe, without a cluster.
    pub fn local_engine(&self) -> EngineBuilder {
        let builder = if self.temp {
            Engine::builder().temporary()
        } else {
            Engine::builder().warehouse(&self.warehouse)
        };
        let mut builder = builder.slow_statement(self.slow_statement);
        if let Some(threads) = self.threads {
            builder = builder.threads(threads.into());
        }
        if let Some(bytes) = self.memory_limit {
            builder = builder.memory_limit(bytes);
        }
        builder
    }
}

fn seconds(text: &str) -> Result<Duration, String> {
    let seconds = text
        .parse()
        .ok()
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.ok_or_else(|| "expected a number of seconds, such as 0.5".into())
}

/// Parses a size such as `512M`, `1.5GB` or `2GiB`. All units are powers of 1024.
fn size(text: &str) -> Result<usize, String> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let power = ["", "K", "M", "G", "T"].iter().position(|prefix| {
        ["", "B", "iB"]
            .iter()
            .any(|rest| unit.eq_ignore_ascii_case(&format!("{prefix}{rest}")))
    });
    let bytes = number
        .trim()
        .parse::<f64>()
        .ok()
        .zip(power)
        .map(|(number, power)| number * 1024_f64.powi(power as i32));
    bytes
        .filter(|bytes| (1e6..1e18).contains(bytes))
        .map(|bytes| bytes as usize)
        .ok_or_else(|| "expected a size of at least 1M, such as 512M or 2G".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_unit_of_size_is_a_power_of_1024() {
        assert_eq!(size("512M"), Ok(512 << 20));
        assert_eq!(size("1.5gb"), Ok(3 << 29));
        assert_eq!(size("2 GiB"), Ok(2 << 30));
    }

    #[test]
    fn a_size_needs_a_known_unit_and_about_a_megabyte() {
        for text in ["512", "900K", "-1G", "2X", "G"] {
            assert!(size(text).is_err(), "{text}");
        }
    }
}
