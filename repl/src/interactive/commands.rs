//! The backslash commands.

use std::io::Write;

use clap::ValueEnum;
use tarn_engine::{Position, Snippet, did_you_mean};

use super::help;
use crate::output::OutputFormat;
use crate::report;
use crate::script::{self, ScriptSource};
use crate::shell::Shell;
use crate::stop::EarlyExit;

fn refusal(why: impl std::fmt::Display) -> EarlyExit {
    EarlyExit::Failed(format!("error: {why}"))
}

/// Sets `flag` as `argument` says, or else flips it.
fn switch(flag: &mut bool, argument: &str, what: &str) -> Result<(), EarlyExit> {
    *flag = match argument.to_lowercase().as_str() {
        "" => !*flag,
        "on" => true,
        "off" => false,
        other => return Err(refusal(format_args!("expected on or off, found {other}"))),
    };
    report::to_stderr(&format!("{what} is {}", if *flag { "on" } else { "off" }));
    Ok(())
}

/// Runs what follows a backslash.
pub async fn run(shell: &mut Shell, line: &str) -> Result<(), EarlyExit> {
    let line = line.trim_end_matches(';');
    let (command, argument) = line
        .split_once(char::is_whitespace)
        .map_or((line, ""), |(command, rest)| (command, rest.trim()));
    let print = |text: String| Ok(writeln!(std::io::stdout(), "{}", text.trim_end())?);
    let Some(screen) = &mut shell.screen else {
        return Ok(());
    };

    // A command either stands for a statement, which runs below, or returns here.
    let text = match (command, argument) {
        ("d", "") => "SHOW TABLES".into(),
        ("d", table) => format!("DESCRIBE {table}"),
        ("df", "") => "SHOW FUNCTIONS".into(),
        ("df", function) => format!("DESCRIBE FUNCTION {function}"),
        ("features", "") => "SHOW FEATURES".into(),
        ("features", schema) => format!("SHOW FEATURES IN {schema}"),
        ("x", _) => return switch(&mut screen.expanded, argument, "expanded display"),
        ("timing", _) => return switch(&mut shell.timing, argument, "timing"),
        ("rows", count) => {
            let count = if count == "all" {
                Some(usize::MAX)
            } else {
                count.parse().ok().filter(|&count| count > 0)
            };
            screen.max_rows =
                count.ok_or_else(|| refusal("\\rows takes a number above 0, or all"))?;
            return Ok(());
        }
        ("format", name) => {
            shell.format = OutputFormat::from_str(name, true)
                .map_err(|_| refusal("\\format takes table, csv, json or markdown"))?;
            return Ok(());
        }
        ("i", "") => return Err(refusal("\\i takes the path of a script")),
        ("i", path) => {
            return script::run(
                shell,
                &ScriptSource::File(path.trim_matches(['\'', '"']).into()),
            )
            .await;
        }
        ("plot", columns) => {
            return print(
                shell
                    .last
                    .plot(columns, screen.width, has_colour())
                    .map_err(refusal)?,
            );
        }
        ("?", _) => return print(help::COMMANDS.into()),
        ("h", topic) => return print(help::statement(topic).map_err(refusal)?),
        _ => {
            let help =
                did_you_mean(command, help::commands()).unwrap_or_else(|| "\\? lists them".into());
            return Err(refusal(format_args!(
                "there is no command \\{command}\n  help: {help}"
            )));
        }
    };
    shell
        .run(
            &Snippet {
                text,
                origin: Position::START,
            },
            "<input>",
        )
        .await
}

/// Whether `input` asks to leave the REPL.
pub fn is_quit(input: &str) -> bool {
    ["\\q", "quit", "exit"].iter().any(|word| {
        input
            .trim()
            .trim_end_matches(';')
            .eq_ignore_ascii_case(word)
    })
}

/// Whether to use colour, which a non-empty `NO_COLOR` turns off.
pub fn has_colour() -> bool {
    std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}
