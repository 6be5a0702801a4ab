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

struct Terminal {
    child: Child,
    keyboard: File,
    screen: Receiver<Vec<u8>>,
    unread: String,
}

impl Terminal {
    fn open(folder: &Path, colour: bool) -> Self {
        let pty = openpty(&Winsize { ws_row: 40, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 }, None).unwrap();
        let side = || pty.slave.try_clone().unwrap();
        let mut command = super::command(folder);
        command
            .env("TERM", "xterm")
            .env("TARN_HISTORY", folder.join("history"))
            .env("NO_COLOR", if colour { "" } else { "1" });
        let child = command.stdin(side()).stdout(side()).stderr(side()).spawn().unwrap();
        let (keyboard, (sender, screen)) = (File::from(pty.master), channel());
        let mut reader = keyboard.try_clone().unwrap();
        std::thread::spawn(move || {
            let mut buffer = [0; 1 << 16];
            while reader
                .read(&mut buffer)
                .is_ok_and(|length| length > 0 && sender.send(buffer[..length].to_vec()).is_ok())
            {}
        });
        let mut terminal = Self { child, keyboard, screen, unread: String::new() };
        terminal.until(PROMPT);
        terminal
    }

    /// What appears up to and including `text`.
    fn until(&mut self, text: &str) -> String {
        while !self.unread.contains(text) {
            let bytes = self
                .screen
                .recv_timeout(Duration::from_secs(60))
                .unwrap_or_else(|_| panic!("no {text:?} in {:?}", self.unread));
            self.unread += &String::from_utf8_lossy(&bytes);
        }
        self.unread.drain(..self.unread.find(text).unwrap() + text.len()).collect()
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
    assert!(terminal.enter("SELECT nope;").contains("there is no column `nope`"));
    assert!(terminal.enter("SELECT 6 *\r7 AS answer, ';\r' AS open\r;").contains("42"));
    terminal.leave();

    let mut terminal = Terminal::open(folder.path(), false);
    assert!(terminal.enter("\x1b[A").contains("42"));
    terminal.leave();
}

#[test]
fn ctrl_c_cancels_the_query_or_the_input_and_not_the_program() {
    let folder = tempfile::tempdir().unwrap();
    let mut terminal = Terminal::open(folder.path(), false);
    terminal.press("CREATE TEMP VIEW kept AS SELECT 41 + 1; SELECT max(value % 7) FROM range(1000000000000000);\r");
    terminal.until("created view kept");
    kill(Pid::from_raw(terminal.child.id().cast_signed()), Signal::SIGINT).unwrap();
    terminal.until("cancelled");
    terminal.until(PROMPT);

    terminal.press("SELECT 'abandoned\x03");
    terminal.until("\x1b[?2004h");
    assert!(terminal.enter("SELECT * FROM kept;").contains("42"));
    terminal.leave();
}
