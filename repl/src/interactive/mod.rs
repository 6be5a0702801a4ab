//! The REPL.

mod commands;
mod complete;
mod editor;
mod help;
mod words;

use std::path::PathBuf;

use rustyline::error::ReadlineError;
use rustyline::history::FileHistory;
use rustyline::{ColorMode, CompletionType, Config, Editor};
use tarn_engine::split;

use self::commands::{has_colour, is_quit};
use self::editor::EditorHelper;
use crate::output::{Screen, printable};
use crate::report;
use crate::shell::Shell;
use crate::stop::{EarlyExit, Interrupts};

const HISTORY_LINES: usize = 10_000;
const SHOWN_ROWS: usize = 40;

fn history_file() -> Option<PathBuf> {
    std::env::var_os("TARN_HISTORY")
        .map(PathBuf::from)
        .or_else(|| Some(std::env::home_dir()?.join(".tarn_history")))
}

/// Whether `input` may hold a token or a password: as an option's value, or in a URL.
fn holds_secret(input: &str) -> bool {
    let input = input.to_lowercase();
    let is_token = |rest: &str| rest.bytes().take_while(u8::is_ascii_hexdigit).count() >= 12;
    let has_login = |rest: &str| {
        rest.split(['/', '\'', ' '])
            .next()
            .is_some_and(|host| host.contains('@'))
    };
    let names_one = ["password", "passwd", "secret", "token", "access_key"]
        .iter()
        .filter_map(|word| input.split_once(word));
    input.split("tarn_").skip(1).any(is_token)
        || input.split("://").skip(1).any(has_login)
        || names_one
            .into_iter()
            .any(|(_, rest)| rest.contains(['\'', '"']))
}

/// Runs what the user entered: a backslash command, or statements.
async fn enter(shell: &mut Shell, input: &str) -> Result<(), EarlyExit> {
    if let Some(command) = input.trim().strip_prefix('\\') {
        return commands::run(shell, command).await;
    }
    for statement in split(input).statements {
        shell.run(&statement, "<input>").await?;
    }
    Ok(())
}

/// Reads and runs input until the user leaves.
pub async fn run(shell: &mut Shell, interrupts: &mut Interrupts) -> Result<(), EarlyExit> {
    let broken = |error: ReadlineError| EarlyExit::Failed(format!("error: the terminal: {error}"));
    let config = Config::builder()
        .completion_type(CompletionType::List)
        .color_mode(if has_colour() {
            ColorMode::Enabled
        } else {
            ColorMode::Disabled
        });
    let config = config
        .max_history_size(HISTORY_LINES)
        .map_err(broken)?
        .build();
    let mut editor: Editor<EditorHelper, FileHistory> =
        Editor::with_config(config).map_err(broken)?;
    editor.set_helper(Some(EditorHelper(shell.session.clone())));
    // The REPL works without a history file, as in a home that cannot be written.
    let history = history_file();
    // There is no file yet at the first start.
    if let Some(file) = &history
        && let Err(error) = editor.load_history(file)
    {
        tracing::debug!(%error, "could not load the history");
    }
    report::to_stderr(&format!(
        "Tarn {}. End a statement with a semicolon. \\? is help, and Ctrl-D leaves.",
        env!("CARGO_PKG_VERSION")
    ));

    loop {
        let input =
            match editor.readline(&format!("{}> ", printable(&shell.session.current_schema()))) {
                Ok(input) if !is_quit(&input) => input,
                Err(ReadlineError::Interrupted) => continue,
                Ok(_) | Err(ReadlineError::Eof) => return Ok(()),
                Err(error) => return Err(broken(error)),
            };

        // Remember the input, unless that would put a secret on disk.
        if !holds_secret(&input) {
            let mut saved = editor.add_history_entry(&input).map(drop);
            if saved.is_ok()
                && let Some(file) = &history
            {
                saved = editor.append_history(file);
            }
            if let Err(error) = saved {
                tracing::warn!(%error, "could not save the history");
            }
        }

        // The terminal may have been resized since the last input.
        let width = editor.dimensions().map_or(u16::MAX, |(columns, _)| columns);
        shell
            .screen
            .get_or_insert(Screen {
                width,
                max_rows: SHOWN_ROWS,
                expanded: false,
            })
            .width = width;
        match interrupts.or(enter(shell, &input)).await.flatten() {
            Ok(()) => {}
            Err(EarlyExit::Failed(report)) => report::to_stderr(&report),
            Err(EarlyExit::Interrupted) => report::to_stderr("\ncancelled"),
            Err(EarlyExit::OutputClosed) => return Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tokens_and_passwords_stay_out_of_the_history() {
        assert!(holds_secret("SELECT 'tarn_0123456789ab'"));
        assert!(holds_secret("SELECT 'redis://ann:pw@localhost/0'"));
        assert!(holds_secret("OPTIONS (PASSWORD 'pw')"));
        assert!(!holds_secret("CREATE TOKEN FOR admin"));
        assert!(!holds_secret("SELECT 's3://bucket/a@b'"));
    }
}
