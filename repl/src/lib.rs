//! The Tarn command line: scripts, the interactive shell, the server, and the runner of golden
//! files.
//!
//! All of them go through [`tarn_engine::Session::sql`]. `shell` runs one statement and prints it
//! with `output` or `report`; `script` and `interactive` feed it.

mod arguments;
pub mod golden;
mod interactive;
mod logs;
#[cfg(feature = "cluster")]
mod nodes;
mod output;
mod plot;
mod progress;
mod report;
mod script;
mod serve;
mod shell;
mod stop;

use std::io::IsTerminal;
use std::process::ExitCode;

use arguments::{Command, CommandLine};
use shell::Shell;

use crate::script::ScriptSource;
use crate::stop::{EarlyExit, Interrupts};

/// Runs the program with the process's arguments.
pub fn main() -> ExitCode {
    let (arguments, inputs) = CommandLine::from_command_line();

    // Arrow can only report a column past 2 GiB by a panic. The engine makes that the statement's
    // error, so do not print it here too.
    let report_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if panic.payload_as_str() != Some("offset overflow") {
            report_panic(panic);
        }
    }));

    // The engine has threads of its own, so only the commands that listen need more than this one.
    let runtime = match arguments.command {
        None | Some(Command::Test { .. }) => tokio::runtime::Builder::new_current_thread(),
        Some(_) => tokio::runtime::Builder::new_multi_thread(),
    }
    .thread_name("tarn-http")
    .thread_stack_size(tarn_engine::STACK_BYTES)
    .enable_all()
    .build();
    match runtime
        .map_err(EarlyExit::from)
        .and_then(|runtime| runtime.block_on(run(arguments, inputs)))
    {
        Ok(()) | Err(EarlyExit::OutputClosed) => ExitCode::SUCCESS,
        Err(EarlyExit::Interrupted) => ExitCode::from(130),
        Err(EarlyExit::Failed(report)) => {
            report::to_stderr(&report);
            ExitCode::FAILURE
        }
    }
}

/// Runs the subcommand, the scripts or the REPL. `tarn serve` runs its scripts before it listens.
async fn run(arguments: CommandLine, inputs: Vec<ScriptSource>) -> Result<(), EarlyExit> {
    let _log = arguments.logs.start(arguments.default_log_level())?;
    match &arguments.command {
        Some(Command::Test { update, paths }) => {
            return golden::run_all(paths, *update, || arguments.engine()).await;
        }
        #[cfg(feature = "cluster")]
        Some(Command::Scheduler(scheduler)) => return scheduler.run().await,
        #[cfg(feature = "cluster")]
        Some(Command::Executor(executor)) => return executor.run(arguments.local_engine()).await,
        Some(Command::Serve(_)) | None => {}
    }
    let engine = arguments.engine().open().await?;
    let session = engine.session(&arguments.user)?;
    let mut shell = Shell::new(session.clone(), arguments.format);
    let mut interrupts = Interrupts::new();
    if inputs.is_empty() && arguments.command.is_none() && std::io::stdin().is_terminal() {
        let _jobs = engine.start_jobs();
        return interactive::run(&mut shell, &mut interrupts).await;
    }

    // With nothing else to do, run the script on standard input.
    let inputs = if inputs.is_empty() && arguments.command.is_none() {
        vec![ScriptSource::Stdin]
    } else {
        inputs
    };
    for input in inputs {
        interrupts.or(script::run(&mut shell, &input)).await??;
    }
    if let Some(Command::Serve(serve)) = arguments.command {
        serve.run(engine, &session, arguments.logs.log_format).await
    } else {
        Ok(())
    }
}
