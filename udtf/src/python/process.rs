//! A Python process, and the frames that go to and from it. `worker.py` describes them.

use std::ffi::OsString;
use std::io::{self, BufReader, Read, Write};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::time::Duration;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::arrow::ipc::writer::StreamWriter;
use tarn_common::threads::cancelled;
use tarn_common::{Error, Result};

/// `python -c` looks for modules in the current folder first, where anyone may have left one.
const PROGRAM: &str = concat!(
    "import sys; sys.path[:] = filter(None, sys.path)\n",
    include_str!("worker.py")
);

/// What Python needs to start and to find its packages. Tarn's own environment may hold secrets.
const KEPT: [&str; 14] = [
    "PATH",
    "HOME",
    "LANG",
    "LC_ALL",
    "LC_CTYPE",
    "TMPDIR",
    "VIRTUAL_ENV",
    "PYTHONPATH",
    "PYTHONHOME",
    "PYENV_ROOT",
    "PYENV_VERSION",
    "LD_LIBRARY_PATH",
    "SYSTEMROOT",
    "OMP_NUM_THREADS",
];

/// How often a wait for Python looks whether the query has been cancelled.
const PATIENCE: Duration = Duration::from_millis(25);

/// How Python ends its answer to a frame.
#[derive(PartialEq)]
pub enum Answer {
    Done,
    SkipRest,
}

/// Whoever waits for an answer.
pub trait Reader {
    fn is_cancelled(&self) -> bool;
    fn take(&mut self, rows: RecordBatch) -> Result<()>;
}

/// Killed when it is dropped.
pub struct Process {
    child: Child,
    input: ChildStdin,
    frames: Receiver<(u8, Vec<u8>)>,
}

impl Process {
    pub fn start() -> Result<Self> {
        let python = std::env::var_os("TARN_PYTHON")
            .filter(|python| !python.is_empty())
            .unwrap_or_else(|| OsString::from("python3"));
        let mut command = Command::new(&python);
        let kept = std::env::vars_os().filter(|(name, _)| {
            name.to_str()
                .is_some_and(|name| KEPT.contains(&name) || name.starts_with("OPENBLAS_"))
        });
        command
            .args(["-c", PROGRAM])
            .env_clear()
            .envs(kept)
            .env("TZ", "UTC")
            .env("PYTHONUTF8", "1")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        // Ctrl-C at the terminal is for Tarn, which then ends the process itself.
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut command, 0);

        // On Linux the process ends with the thread that started it, so that is the one that reads
        // from it.
        let ((started, child), (sender, frames)) = (sync_channel(1), sync_channel(1));
        std::thread::Builder::new()
            .name("tarn-python".into())
            .spawn(move || {
                let mut child = command.spawn();
                let output = child.as_mut().ok().and_then(|child| child.stdout.take());
                if let (Ok(()), Some(mut output)) =
                    (started.send(child), output.map(BufReader::new))
                {
                    while read_frame(&mut output).is_ok_and(|frame| sender.send(frame).is_ok()) {}
                }
            })?;
        let mut child = child.recv().map_err(io::Error::other).flatten().map_err(|error| {
            Error::new(format!("LANGUAGE PYTHON needs Python, and {} cannot be started: {error}", python.display()))
                .with_help(["install Python 3.10 or later with pyarrow, or set TARN_PYTHON to such a Python"])
        })?;
        let input = child.stdin.take().ok_or_else(cancelled)?;
        Ok(Self {
            child,
            input,
            frames,
        })
    }

    /// Sends a frame. If the process has gone, the wait for its answer tells why.
    pub fn send(&mut self, tag: u8, rows: Option<&RecordBatch>) -> Result<()> {
        let mut frame = vec![tag, 0, 0, 0, 0, 0, 0, 0, 0];
        if let Some(rows) = rows {
            let mut stream = StreamWriter::try_new(&mut frame, rows.schema_ref())?;
            stream.write(rows).and_then(|()| stream.finish())?;
        }
        let length = frame.len() as u64 - 9;
        frame[1..9].copy_from_slice(&length.to_le_bytes());
        let _ = self.input.write_all(&frame);
        Ok(())
    }

    /// Waits for the answer to the last frame, and hands `reader` the rows that come with it.
    pub fn answer(&mut self, reader: &mut impl Reader) -> Result<Answer> {
        loop {
            match self.frames.recv_timeout(PATIENCE) {
                _ if reader.is_cancelled() => return Err(cancelled()),
                Ok((b'K', _)) => return Ok(Answer::Done),
                Ok((b'X', _)) => return Ok(Answer::SkipRest),
                Ok((b'O', bytes)) => StreamReader::try_new(bytes.as_slice(), None)?
                    .try_for_each(|rows| reader.take(rows?))?,
                Ok((b'F', message)) => return Err(Error::new(String::from_utf8_lossy(&message))),
                // A process that the handler started may keep the pipe open.
                Err(RecvTimeoutError::Timeout) if self.child.try_wait()?.is_none() => {}
                Err(RecvTimeoutError::Timeout)
                    if let Ok((b'F', message)) = self.frames.recv_timeout(PATIENCE) =>
                {
                    return Err(Error::new(String::from_utf8_lossy(&message)));
                }
                _ => return Err(self.ended()),
            }
        }
    }

    fn ended(&mut self) -> Error {
        std::thread::sleep(PATIENCE);
        let _ = self.child.kill();
        let status = self
            .child
            .wait()
            .map_or_else(|error| error.to_string(), |status| status.to_string());
        Error::new(format!("the Python process ended unexpectedly ({status})"))
            .with_help(["its own messages are on standard error; it needs Python 3.10 or later"])
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // It may have ended already.
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

fn read_frame(output: &mut impl Read) -> io::Result<(u8, Vec<u8>)> {
    let mut header = [0; 9];
    output.read_exact(&mut header)?;
    let [tag, length @ ..] = header;
    // Such as the greeting of a program that is not Python.
    if !b"KXOF".contains(&tag) {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let (length, mut payload) = (u64::from_le_bytes(length), Vec::new());
    if output.take(length).read_to_end(&mut payload)? as u64 == length {
        Ok((tag, payload))
    } else {
        Err(io::ErrorKind::UnexpectedEof.into())
    }
}
