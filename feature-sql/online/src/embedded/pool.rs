//! The open connections to the files of sets. Each call takes its own, so that reads wait neither for
//! each other nor for a write.

use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::set_file::SetFile;
use crate::{Error, Set};

/// The most connections that stay open while unused. Each holds two file descriptors, and each set a
/// third, so this leaves most of the usual 1,024 to the rest of the process.
const MAX_IDLE: usize = 128;

/// The idle connections, the most recently used last.
#[derive(Debug, Default)]
pub struct Pool(Mutex<Vec<OpenSet>>);

/// A connection, with the state of its file when it was last used.
#[derive(Debug)]
pub struct OpenSet {
    pub file: SetFile,
    set: Set,
    path: PathBuf,
    seen: FileState,
}

impl OpenSet {
    /// Opens the file of `set`, or fails with [`Error::Missing`].
    pub fn new(set: &Set, path: PathBuf) -> Result<Self, Error> {
        let file = SetFile::open(&path);
        // Look afterwards, since a file that was deleted meanwhile may have been read without its log.
        let seen = FileState::of(&path).ok_or(Error::Missing)?;
        Ok(Self {
            file: file?,
            set: set.clone(),
            path,
            seen,
        })
    }

    /// Whether the file has been neither deleted, replaced nor truncated since the last use.
    fn is_current(&mut self) -> bool {
        let now = FileState::of(&self.path).filter(|now| now.is_continuation_of(self.seen));
        now.map(|now| self.seen = now).is_some()
    }
}

impl Pool {
    fn idle(&self) -> MutexGuard<'_, Vec<OpenSet>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// An idle connection to the file of `set`.
    pub fn take(&self, set: &Set) -> Option<OpenSet> {
        let mut idle = self.idle();
        let index = idle.iter().rposition(|open| open.set == *set)?;
        let mut open = idle.remove(index);
        drop(idle);
        open.is_current().then_some(open)
    }

    /// Keeps a connection for the next call.
    pub fn give_back(&self, open: OpenSet) {
        let mut idle = self.idle();
        idle.push(open);
        // Closing the oldest would make a look-up of slightly more sets than fit reopen them all.
        let evicted = (idle.len() > MAX_IDLE)
            .then(|| idle.remove(RandomState::new().hash_one(()) as usize % MAX_IDLE));
        // Closing may write to the disk, so it happens outside the lock.
        drop(idle);
        drop(evicted);
    }

    /// Closes the connections to deleted files, which would keep their space on the disk.
    pub fn close_deleted(&self) {
        let _closed: Vec<_> = self
            .idle()
            .extract_if(.., |open| !open.is_current())
            .collect();
    }
}

/// Enough about the database file to notice that it has been replaced or truncated.
#[derive(Debug, Clone, Copy, Default)]
struct FileState {
    inode: u64,
    bytes: u64,
}

impl FileState {
    fn of(path: &Path) -> Option<Self> {
        let file = path.metadata().ok()?;
        #[cfg(unix)]
        let inode = std::os::unix::fs::MetadataExt::ino(&file);
        // Elsewhere an open file cannot be deleted.
        #[cfg(not(unix))]
        let inode = 0;
        Some(Self {
            inode,
            bytes: file.len(),
        })
    }

    /// Whether this is still the file that was seen `earlier`. The store never shrinks its file, so
    /// a shorter one was truncated from outside, and reading a mapped page past its end would kill
    /// the process.
    fn is_continuation_of(self, earlier: Self) -> bool {
        self.inode == earlier.inode && self.bytes >= earlier.bytes
    }
}
