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

/// The worker's code, after a line that takes the current folder off the module path. `python -c`
/// looks for modules there first, where anyone may have left one.
const PROGRAM: &str = concat!(
    "import sys; sys.path[:] = filter(None, sys.path)\n",
    include_str!("worker.py")
);

/// The environment variables that Python needs to start and to find its packages. No others are
/// passed on, since Tarn's own environment may hold secrets.
const KEPT_VARIABLES: [&str; 14] = [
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

/// How often a wait for Python checks whether the query has been cancelled.
const POLL_INTERVAL: Duration = Duration::from_millis(25);

/// How Python ends its answer to a frame.
#[derive(PartialEq)]
pub enum Answer {
    /// The frame has been handled.
    Done,
    /// The handler wants no more rows of this partition.
    SkipRest,
}

/// The caller's side of a wait for Python's answer.
pub trait AnswerReceiver {
    /// Whether to stop waiting.
    fn is_cancelled(&self) -> bool;
    /// Receives a batch of the answer's rows.
    fn take(&mut self, rows: RecordBatch) -> Result<()>;
}

/// A Python process that runs `worker.py`. It is killed when this is dropped.
pub struct Process {
    child: Child,
    input: ChildStdin,
    /// The tag and the payload of each frame that the process writes.
    frames: Receiver<(u8, Vec<u8>)>,
}

impl Process {
    /// Starts the Python that `TARN_PYTHON` names, or else `python3`.
    pub fn start() -> Result<Self> {
        let python = std::env::var_os("TARN_PYTHON")
            .filter(|python| !python.is_empty())
            .unwrap_or_else(|| OsString::from("python3"));
        let mut command = Command::new(&python);
        let kept = std::env::vars_os().filter(|(name, _)| {
            name.to_str()
                .is_some_and(|name| KEPT_VARIABLES.contains(&name) || name.starts_with("OPENBLAS_"))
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

        // On Linux the process is killed when the thread that started it ends. So the thread that
        // reads its output starts it, and hands the child back.
        let (started, child) = sync_channel(1);
        let (sender, frames) = sync_channel(1);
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
        let spawned = child.recv().map_err(io::Error::other).flatten();
        let mut child = spawned.map_err(|error| {
            let message = format!(
                "LANGUAGE PYTHON needs Python, and {} cannot be started: {error}",
                python.display()
            );
            let help = "install Python 3.10 or later with pyarrow, \
                        or set TARN_PYTHON to such a Python";
            Error::new(message).with_help([help])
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
        // The header is the tag and 8 bytes of length, which are filled in after the rows.
        let mut frame = vec![tag, 0, 0, 0, 0, 0, 0, 0, 0];
        if let Some(rows) = rows {
            let mut stream = StreamWriter::try_new(&mut frame, rows.schema_ref())?;
            stream.write(rows).and_then(|()| stream.finish())?;
        }
        let length = frame.len() as u64 - 9;
        frame[1..9].copy_from_slice(&length.to_le_bytes());

        // A write fails if the process has gone, which `answer` then reports with its cause.
        let _ = self.input.write_all(&frame);
        Ok(())
    }

    /// Waits for the answer to the last frame, and hands `reader` the rows that come with it.
    pub fn answer(&mut self, reader: &mut impl AnswerReceiver) -> Result<Answer> {
        loop {
            match self.frames.recv_timeout(POLL_INTERVAL) {
                _ if reader.is_cancelled() => return Err(cancelled()),
                Ok((b'K', _)) => return Ok(Answer::Done),
                Ok((b'X', _)) => return Ok(Answer::SkipRest),
                Ok((b'O', bytes)) => StreamReader::try_new(bytes.as_slice(), None)?
                    .try_for_each(|rows| reader.take(rows?))?,
                Ok((b'F', message)) => return Err(Error::new(String::from_utf8_lossy(&message))),
                // On a timeout, check that the process is alive. The pipe alone would not show its
                // end, since a process that the handler started may keep that open.
                Err(RecvTimeoutError::Timeout) if self.child.try_wait()?.is_none() => {}

                // The process has ended, but its last message may still be on its way.
                Err(RecvTimeoutError::Timeout)
                    if let Ok((b'F', message)) = self.frames.recv_timeout(POLL_INTERVAL) =>
                {
                    return Err(Error::new(String::from_utf8_lossy(&message)));
                }
                _ => return Err(self.ended()),
            }
        }
    }

    /// The error for a process that has stopped answering, with its exit status.
    fn ended(&mut self) -> Error {
        // Give it a moment to exit by itself, so that the status is its own. The kill is for one
        // that has not, and the wait below reports any failure.
        std::thread::sleep(POLL_INTERVAL);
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

/// Reads one frame, and returns its tag and its payload.
fn read_frame(output: &mut impl Read) -> io::Result<(u8, Vec<u8>)> {
    let mut header = [0; 9];
    output.read_exact(&mut header)?;
    let [tag, length @ ..] = header;

    // An unknown tag is other output, such as the greeting of a program that is not Python.
    if !b"KXOF".contains(&tag) {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let length = u64::from_le_bytes(length);
    let mut payload = Vec::new();
    if output.take(length).read_to_end(&mut payload)? as u64 == length {
        Ok((tag, payload))
    } else {
        Err(io::ErrorKind::UnexpectedEof.into())
    }
}
