//! Tracks the runs of a materialization that queries are reading, in any process, so that a refresh
//! keeps their online values.
//!
//! Each such run has a file, named by its number, on which its readers share a lock.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::Path;

/// Holds `run` until the returned file is closed. Each materialization has its own `folder`.
pub fn hold(folder: &Path, run: u32) -> io::Result<File> {
    fs::create_dir_all(folder)?;
    let file = File::create(folder.join(run.to_string()))?;
    file.lock_shared()?;
    Ok(file)
}

/// Returns the earliest run before `latest` that is held. The files of the earlier runs that are
/// not held are deleted, since no new reader can take them. `latest` itself is left alone, and
/// counts as not held.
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

        // The exclusive lock is granted only if no reader has the shared one.
        match File::open(entry.path())?.try_lock() {
            Ok(()) => fs::remove_file(entry.path())?,
            Err(TryLockError::WouldBlock) => held.push(run),
            Err(TryLockError::Error(error)) => return Err(error),
        }
    }
    Ok(held.into_iter().min())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_held_run_is_never_the_latest() {
        let temporary = tempfile::tempdir().unwrap();
        let folder = temporary.path().join("runs");
        assert_eq!(oldest(&folder, 4).unwrap(), None);

        // Run 1 has a file but no reader.
        let _readers = [2, 3].map(|run| hold(&folder, run).unwrap());
        fs::write(folder.join("1"), "").unwrap();
        assert_eq!(oldest(&folder, 4).unwrap(), Some(2));
        assert!(!folder.join("1").exists());
        assert_eq!(oldest(&folder, 2).unwrap(), None);
    }
}
