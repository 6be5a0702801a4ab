//! Which runs of a materialization queries are reading, in any process. A refresh keeps their
//! online values.
//!
//! Each such run has a file, named by its number, on which its readers share a lock.

use std::fs;
use std::fs::File;
use std::fs::TryLockError;
use std::io;
use std::path::Path;

/// Holds `run` until the file is closed. `folder` is the materialization's own.
pub fn hold(folder: &Path, run: u32) -> io::Result<File> {
    fs::create_dir_all(folder)?;
    let file = File::create(folder.join(run.to_string()))?;
    file.lock_shared()?;
    Ok(file)
}

/// The earliest run that is held. The files of the other runs before `latest`, which nobody can
/// take any more, are deleted. `latest` itself is left alone, and counts as not held.
pub fn oldest(folder: &Path, latest: u32) -> io::Result<Option<u32>> {
    let mut held = Vec::new();
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        entries => entries?,
    };
    for entry in entries {
        let entry = entry?;
        let run = entry
            .file_name()
            .to_str()
            .and_then(|name| name.parse().ok());
        let Some(run) = run.filter(|run: &u32| *run < latest) else {
            continue;
        };
        match File::open(entry.path())?.try_lock() {
            Ok(()) => fs::remove_file(entry.path())?,
            Err(TryLockError::WouldBlock) => held.push(run),
            Err(TryLockError::Error(error)) => return Err(error),
        }
    }
    Ok(held.into_iter().min())
}
