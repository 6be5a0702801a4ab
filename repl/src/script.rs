//! Scripts: each statement runs as soon as it has been read, and the first error ends them.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::PathBuf;

use encoding_rs_io::DecodeReaderBytesBuilder;
use tarn_engine::{MAX_STATEMENT_BYTES, Position, Snippet, split};
use tokio::sync::mpsc;

use crate::shell::Shell;
use crate::stop::EarlyExit;

/// Runs the statements of `input` in order.
pub async fn run(shell: &mut Shell, input: &ScriptSource) -> Result<(), EarlyExit> {
    let (source, bytes): (String, io::Result<Box<dyn Read + Send>>) = match input {
        ScriptSource::Text(text) => (
            "<command>".into(),
            Ok(Box::new(io::Cursor::new(text.clone()))),
        ),
        ScriptSource::File(path) => (
            path.display().to_string(),
            File::open(path).map(|file| Box::new(file) as _),
        ),
        ScriptSource::Stdin => ("<stdin>".into(), Ok(Box::new(io::stdin()))),
    };
    let unreadable =
        |error: io::Error| EarlyExit::Failed(format!("error: cannot read {source}: {error}"));
    let text = DecodeReaderBytesBuilder::new()
        .strip_bom(true)
        .utf8_passthru(true)
        .build(bytes.map_err(unreadable)?);

    // Read on another thread, so that Ctrl-C is seen while a pipe is silent.
    let (sender, mut statements) = mpsc::channel(16);
    std::thread::spawn(move || {
        let read = read_statements(BufReader::new(text), |statement| {
            sender.blocking_send(Ok(statement)).is_ok()
        });
        read.or_else(|error| sender.blocking_send(Err(error)))
    });
    while let Some(statement) = statements.recv().await {
        shell.run(&statement.map_err(unreadable)?, &source).await?;
    }
    Ok(())
}

/// Reads `text` line by line, and passes each whole statement to `found` until that returns false.
fn read_statements(
    mut text: impl BufRead,
    mut found: impl FnMut(Snippet) -> bool,
) -> io::Result<()> {
    let mut pending = Snippet {
        text: String::new(),
        origin: Position::START,
    };
    let mut line = 1;
    // The length that `pending` must reach before it is split again. This keeps a long statement
    // with many semicolons inside its strings from being split anew at each.
    let mut split_at = 0;
    loop {
        let invalid =
            |why: &str| io::Error::new(io::ErrorKind::InvalidData, format!("line {line}: {why}"));
        let read = text
            .by_ref()
            .take(MAX_STATEMENT_BYTES as u64 + 1)
            .read_line(&mut pending.text);
        let at_end = read.map_err(|error| {
            if error.kind() == io::ErrorKind::InvalidData {
                invalid("the text is not in the UTF-8 encoding")
            } else {
                error
            }
        })? == 0;

        // Split off the whole statements when a line ends in a semicolon, or no more can be read.
        let is_too_long = pending.text.len() > MAX_STATEMENT_BYTES;
        if at_end
            || is_too_long
            || (pending.text.trim_end().ends_with(';') && pending.text.len() >= split_at)
        {
            let script = split(&pending.text);
            let origin = pending.origin;
            let placed = |statement: Snippet| Snippet {
                origin: statement.origin.from_origin(origin),
                ..statement
            };
            if is_too_long && script.statements.is_empty() {
                return Err(invalid(&format!(
                    "the statement is longer than the limit of {} MiB",
                    MAX_STATEMENT_BYTES >> 20
                )));
            }
            if !script.statements.into_iter().map(placed).all(&mut found) {
                return Ok(());
            }
            if at_end {
                // The last statement needs no semicolon.
                if let Some(rest) = script.rest {
                    found(placed(rest));
                }
                return Ok(());
            }

            // Carry the unfinished statement over to the next line.
            pending = script.rest.map_or(
                Snippet {
                    text: String::new(),
                    origin: Position {
                        line: line + 1,
                        column: 1,
                    },
                },
                placed,
            );
            split_at = if pending.text.len() > 1 << 16 {
                2 * pending.text.len()
            } else {
                0
            };
        }
        line += 1;
    }
}

/// Where statements come from.
pub enum ScriptSource {
    Text(String),
    File(PathBuf),
    Stdin,
}
