//! The REPL.

use std::path::PathBuf;

use rustyline::error::ReadlineError;
use rustyline::history::FileHistory;
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use rustyline::{Config, Editor};
use tarn_engine::split;

use crate::report;
use crate::shell::{Interrupts, Shell, Stop};

const HISTORY_LINES: usize = 10_000;

/// Keeps the editor open until the last statement has its semicolon.
struct Lines;

impl Validator for Lines {
    fn validate(&self, context: &mut ValidationContext) -> rustyline::Result<ValidationResult> {
        let is_whole = is_quit(context.input()) || split(context.input()).rest.is_none();
        Ok(if is_whole { ValidationResult::Valid(None) } else { ValidationResult::Incomplete })
    }
}

impl rustyline::completion::Completer for Lines {
    type Candidate = String;
}

impl rustyline::hint::Hinter for Lines {
    type Hint = String;
}

impl rustyline::highlight::Highlighter for Lines {}

impl rustyline::Helper for Lines {}

fn is_quit(input: &str) -> bool {
    ["\\q", "quit", "exit"].iter().any(|word| input.trim().trim_end_matches(';').eq_ignore_ascii_case(word))
}

fn history_file() -> Option<PathBuf> {
    std::env::var_os("TARN_HISTORY").map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(".tarn_history")))
}

pub async fn run(shell: &mut Shell, interrupts: &mut Interrupts) -> Result<(), Stop> {
    let broken = |error: ReadlineError| Stop::Failed(format!("error: the terminal: {error}"));
    let config = Config::builder().max_history_size(HISTORY_LINES).map_err(broken)?.build();
    let mut editor: Editor<Lines, FileHistory> = Editor::with_config(config).map_err(broken)?;
    editor.set_helper(Some(Lines));
    // The REPL works without a history file, as in a home that cannot be written.
    let history = history_file();
    let _ = history.as_ref().map(|file| editor.load_history(file));
    report::to_stderr(&format!(
        "Tarn {}. End a statement with a semicolon; Ctrl-C cancels it, and Ctrl-D leaves.",
        env!("CARGO_PKG_VERSION")
    ));

    loop {
        let input = match editor.readline(&format!("{}> ", crate::output::printable(&shell.session.current_schema()))) {
            Ok(input) if !is_quit(&input) => input,
            Err(ReadlineError::Interrupted) => continue,
            Ok(_) | Err(ReadlineError::Eof) => return Ok(()),
            Err(error) => return Err(broken(error)),
        };
        let _ = editor.add_history_entry(&input).map(|_| history.as_ref().map(|file| editor.append_history(file)));
        for statement in split(&input).statements {
            match interrupts.or(shell.run(&statement, "<input>")).await.flatten() {
                Ok(()) => continue,
                Err(Stop::Failed(report)) => report::to_stderr(&report),
                Err(Stop::Interrupted) => report::to_stderr("\ncancelled"),
                Err(Stop::OutputClosed) => return Ok(()),
            }
            break;
        }
    }
}
