//! The REPL, through a real pseudo-terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;
use std::process::Child;
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use nix::pty::{Winsize, openpty};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

const PROMPT: &str = "main.default> ";

/// A running REPL, and our end of its pseudo-terminal.
struct Terminal {
    child: Child,
    keyboard: File,
    screen: Receiver<Vec<u8>>,
    /// Output that has arrived, and that `until` has not returned yet.
    unread: String,
}

impl Terminal {
    /// Starts the REPL in `folder`, and waits for its first prompt.
    fn open(folder: &Path, colour: bool) -> Self {
        let pty = openpty(
            &Winsize {
                ws_row: 40,
                ws_col: 80,
                ws_xpixel: 0,
                ws_ypixel: 0,
            },
            None,
        )
        .unwrap();
        let slave = || pty.slave.try_clone().unwrap();
        let mut command = super::command(folder);
        command
            .env("TERM", "xterm")
            .env("TARN_HISTORY", folder.join("history"))
            .env("NO_COLOR", if colour { "" } else { "1" });
        let child = command
            .stdin(slave())
            .stdout(slave())
            .stderr(slave())
            .spawn()
            .unwrap();

        // A thread forwards the output to a channel, so that a test can wait with a timeout.
        let keyboard = File::from(pty.master);
        let (sender, screen) = channel();
        let mut reader = keyboard.try_clone().unwrap();
        std::thread::spawn(move || {
            let mut buffer = [0; 1 << 16];
            while let Ok(length) = reader.read(&mut buffer) {
                if length == 0 || sender.send(buffer[..length].to_vec()).is_err() {
                    break;
                }
            }
        });

        let mut terminal = Self {
            child,
            keyboard,
            screen,
            unread: String::new(),
        };
        terminal.until(PROMPT);
        terminal
    }

    /// Waits for `text` to appear, and returns the unread output up to and including it.
    fn until(&mut self, text: &str) -> String {
        while !self.unread.contains(text) {
            let mut bytes = Vec::new();
            // A read may end inside a character.
            while bytes.is_empty()
                || str::from_utf8(&bytes).is_err_and(|error| error.error_len().is_none())
            {
                let more = self.screen.recv_timeout(Duration::from_secs(60));
                bytes.extend(more.unwrap_or_else(|_| panic!("no {text:?} in {:?}", self.unread)));
            }
            self.unread += &String::from_utf8_lossy(&bytes);
        }
        self.unread
            .drain(..self.unread.find(text).unwrap() + text.len())
            .collect()
    }

    fn press(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    /// Types `keys` and Enter, and returns what is printed before the next prompt. The editor turns
    /// bracketed paste off when it takes the input, and on when it wants more.
    fn enter(&mut self, keys: &str) -> String {
        self.press(&format!("{keys}\r"));
        self.until("\x1b[?2004l");
        let printed = self.until("\x1b[?2004h");
        self.until("> ");
        printed
    }

    /// Presses Ctrl-D, and checks that the program exits with success.
    fn leave(mut self) {
        self.press("\x04");
        assert!(self.child.wait().unwrap().success());
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

#[test]
fn statements_span_lines_survive_errors_and_are_remembered() {
    let folder = tempfile::tempdir().unwrap();
    let mut terminal = Terminal::open(folder.path(), false);
    assert!(
        terminal
            .enter("SELECT nope;")
            .contains("there is no column `nope`")
    );
    assert!(
        terminal
            .enter("SELECT 6 *\r7 AS answer, ';\r' AS open\r;")
            .contains("42")
    );
    terminal.leave();

    let mut terminal = Terminal::open(folder.path(), false);
    assert!(terminal.enter("\x1b[A").contains("42"));
    terminal.leave();
}

#[test]
fn ctrl_c_cancels_the_query_or_the_input_and_not_the_program() {
    let folder = tempfile::tempdir().unwrap();
    let mut terminal = Terminal::open(folder.path(), false);
    terminal.press(
        "CREATE TEMP VIEW kept AS SELECT 41 + 1; SELECT max(value % 7) \
         FROM range(1000000000000000);\r",
    );
    terminal.until("created view kept");
    kill(
        Pid::from_raw(terminal.child.id().cast_signed()),
        Signal::SIGINT,
    )
    .unwrap();
    terminal.until("cancelled");
    terminal.until(PROMPT);

    terminal.press("SELECT 'abandoned\x03");
    terminal.until("\x1b[?2004h");
    assert!(terminal.enter("SELECT * FROM kept;").contains("42"));
    terminal.leave();
}

#[test]
fn tab_completes_keywords_tables_columns_functions_arguments_and_features() {
    let folder = tempfile::tempdir().unwrap();
    let mut terminal = Terminal::open(folder.path(), false);
    terminal.enter(
        "CREATE TABLE purchases AS SELECT 1 AS buyer, 41 AS quantity, \
         TIMESTAMP '2024-01-01' AS ts;",
    );
    terminal.enter(
        "CREATE FEATURE bought AS LATEST(quantity) FROM purchases ENTITY (buyer) TIMESERIES ts;",
    );
    for typed in [
        "sele\t * FROM purc\t WHERE quan\t = greates\t(41, 0);",
        "SELECT * FROM k_means(TABLE(main.default.pu\t), columns => array('qua\t'), \
         standardi\ttrue);",
        "SELECT * FROM compute_f\t(array('bou\t'), '2025-01-01');",
    ] {
        let printed = terminal.enter(typed);
        assert!(
            printed.contains("41") && printed.contains("1 row"),
            "{typed}: {printed}"
        );
    }
}

#[test]
fn a_table_fits_the_terminal_and_commands_change_how_it_shows() {
    let folder = tempfile::tempdir().unwrap();
    let mut terminal = Terminal::open(folder.path(), false);
    let columns: String = (0..30)
        .map(|n| format!(", repeat('x', 99) AS c{n}"))
        .collect();
    let printed = terminal.enter(&format!(
        "SELECT value{columns} FROM range(100000) ORDER BY 1;"
    ));
    assert!(
        printed
            .lines()
            .filter(|line| line.contains('│'))
            .all(|line| line.trim_end().chars().count() <= 80),
        "{printed}"
    );
    for text in [
        "bigint",
        " 19 ",
        "99980",
        "100000 rows (40 shown",
        "31 columns (",
    ] {
        assert!(printed.contains(text), "{text}: {printed}");
    }

    std::fs::write(
        folder.path().join("script.sql"),
        "CREATE VIEW seven AS SELECT 7 AS n;",
    )
    .unwrap();
    for (typed, expected) in [
        ("\\i script.sql", "created view"),
        ("\\d", "seven"),
        ("\\d seven", "BIGINT"),
        ("\\df", "dbscan"),
        ("\\features", "0 rows"),
        ("\\?", "\\plot"),
        ("\\timng", "did you mean `timing`"),
        ("\\rows 2", ""),
        ("\\x", "is on"),
        ("FROM range(9) SELECT value;", "─ row 9 ─\r\nvalue │ 8"),
        ("\\format json", ""),
        ("\\timing", "is on"),
        ("SELECT * FROM seven;", "[{\"n\":7}]"),
    ] {
        let printed = terminal.enter(typed);
        assert!(printed.contains(expected), "{typed}: {printed}");
    }
    assert!(terminal.enter("SELECT 1;").contains(" s\r\n"));
}

#[test]
fn every_example_in_the_help_runs() {
    let folder = tempfile::tempdir().unwrap();
    let mut terminal = Terminal::open(folder.path(), false);
    assert!(terminal.enter("\\h materialize").contains("Example:"));
    let examples: Vec<&str> = tarn_engine::help()
        .iter()
        .flat_map(|topic| topic.example)
        .copied()
        .collect();
    let script = examples.join("\n");
    std::fs::write(folder.path().join("examples.sql"), script).unwrap();
    let printed = terminal.enter("\\i examples.sql");
    assert!(
        printed.contains("dropped table") && !printed.contains("error:"),
        "{printed}"
    );
}

#[test]
fn clusters_are_plotted_in_colour_unless_that_is_turned_off() {
    for colour in [true, false] {
        let folder = tempfile::tempdir().unwrap();
        let mut terminal = Terminal::open(folder.path(), colour);
        terminal.press(
            "SELECT * FROM k_means(TABLE(SELECT value % 2 AS x, value % 2 AS y \
             FROM range(50000)), columns => array('x'));\r",
        );
        assert_eq!(
            terminal.until("50000 rows").contains("\x1b[1;34mSELECT"),
            colour
        );
        terminal.until("\x1b[?2004h");
        let plot = terminal.enter("\\plot");
        assert_eq!(plot.contains("\x1b[31mo"), colour, "{plot}");
        assert!(
            colour || (plot.contains("0 │o") && plot.contains("cluster_id:  o 0  x 1")),
            "{plot}"
        );
    }
}

#[test]
fn long_work_shows_a_bar_and_secrets_stay_out_of_the_history() {
    let folder = tempfile::tempdir().unwrap();
    let mut terminal = Terminal::open(folder.path(), false);
    terminal.enter("DROP TOKEN 'tarn_0123456789ab_hunter2';");
    terminal.enter("SELECT 'redis://me:hunter2@localhost';");
    terminal.enter("SELECT 1 AS password, 'hunter2';");
    terminal.press("SELECT max(value % 7) FROM range(1000000000000000);\r");
    terminal.until("░");
    let history = std::fs::read_to_string(folder.path().join("history")).unwrap();
    assert!(
        history.contains("range(") && !history.contains("hunter2"),
        "{history}"
    );
}
