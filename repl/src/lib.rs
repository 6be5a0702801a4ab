//! The Tarn command line: scripts, the interactive shell, and the runner of golden files.
//!
//! All of them go through [`tarn_engine::Session::sql`]. `shell` runs one statement and prints it
//! with `output` or `report`; `script` and `interactive` feed it.

mod arguments;
pub mod golden;
mod interactive;
mod output;
mod progress;
mod report;
mod script;
mod shell;

use std::io::IsTerminal;
use std::process::ExitCode;

use arguments::{Arguments, Command, Input};
use shell::{Shell, Stop};

/// Runs the program with the process's arguments.
pub fn main() -> ExitCode {
    let (arguments, inputs) = Arguments::from_command_line();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    match runtime.map_err(Stop::from).and_then(|runtime| runtime.block_on(run(arguments, inputs))) {
        Ok(()) | Err(Stop::OutputClosed) => ExitCode::SUCCESS,
        Err(Stop::Interrupted) => ExitCode::from(130),
        Err(Stop::Failed(report)) => {
            report::to_stderr(&report);
            ExitCode::FAILURE
        }
    }
}

async fn run(arguments: Arguments, inputs: Vec<Input>) -> Result<(), Stop> {
    if let Some(Command::Test { update, paths }) = &arguments.command {
        return golden::run_all(paths, *update).await;
    }
    let session = arguments.engine().open().await?.session(&arguments.user)?;
    let (mut shell, mut interrupts) = Shell::new(session, arguments.format);
    if inputs.is_empty() && std::io::stdin().is_terminal() {
        return interactive::run(&mut shell, &mut interrupts).await;
    }
    for input in if inputs.is_empty() { vec![Input::Stdin] } else { inputs } {
        interrupts.or(script::run(&mut shell, &input)).await??;
    }
    Ok(())
}
