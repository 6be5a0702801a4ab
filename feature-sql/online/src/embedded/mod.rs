//! The online store inside a warehouse: a folder with an SQLite file for each set.
//!
//! A new set is staged under another name, where it needs no journal, and is synced before it gets
//! its own. Removing a set deletes its file, however large that is.

mod block;
mod format_1;
mod pool;
mod set_file;

use std::fs::{self, File};
use std::panic::resume_unwind;
use std::path::PathBuf;
use std::thread;

use self::format_1::OldSet;
use self::pool::{OpenSet, Pool};
use self::set_file::{SetFile, remove_if_present};
use crate::{Entry, Error, Found, OnlineStore, Set};

/// The extensions of a published file and of a staged one.
const PUBLISHED: &str = "db";
const STAGED: &str = "new";

/// An [`OnlineStore`] in a folder that several processes may share.
#[derive(Debug)]
pub struct EmbeddedStore {
    folder: PathBuf,
    pool: Pool,
}

impl EmbeddedStore {
    /// The store in `folder`, which the first write creates.
    pub fn at(folder: impl Into<PathBuf>) -> Self {
        Self {
            folder: folder.into(),
            pool: Pool::default(),
        }
    }

    /// The file `<owner>.<token>.<extension>`.
    fn path(&self, set: &Set, extension: &str) -> Result<PathBuf, Error> {
        let Set { owner, token } = set;
        // Tarn makes both names. One that is a path has come from a changed warehouse.
        if !(owner.chars().chain(token.chars())).all(|c| c.is_ascii_alphanumeric() || c == '-') {
            return Err(Error::Damaged);
        }
        Ok(self.folder.join(format!("{owner}.{token}.{extension}")))
    }

    /// The token and the path of each file of `owner`. A set's file comes before its log.
    fn files_of(&self, owner: &str) -> Result<Vec<(String, PathBuf)>, Error> {
        let mut files = Vec::new();
        if !self.folder.try_exists()? {
            return Ok(files);
        }
        for file in self.folder.read_dir()? {
            let file = file?;
            if let Some(name) = file.file_name().to_str()
                && let [file_owner, token, _] = Vec::from_iter(name.split('.'))[..]
                && file_owner == owner
            {
                files.push((token.to_owned(), file.path()));
            }
        }
        files.sort();
        Ok(files)
    }

    /// Runs `work` on the published file of `set`.
    fn with_file<T>(
        &self,
        set: &Set,
        work: impl FnOnce(&mut SetFile) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut open = match self.pool.take(set) {
            Some(open) => open,
            None => {
                self.migrate()?;
                self.close_deleted();
                OpenSet::new(set, self.path(set, PUBLISHED)?)?
            }
        };
        let result = work(&mut open.file);
        self.pool.give_back(open);
        result
    }

    /// Makes an empty staged file for `set`.
    fn begin(&self, set: &Set) -> Result<(), Error> {
        if self.path(set, PUBLISHED)?.try_exists()? {
            return Err(Error::Diverged);
        }
        // A new set replaces the owner's others, which must not be those of a newer Tarn.
        for (_, path) in self.files_of(&set.owner)? {
            if path.extension() == Some(PUBLISHED.as_ref())
                && let Err(newer @ Error::Format(_)) = SetFile::open(&path)
            {
                return Err(newer);
            }
        }
        fs::create_dir_all(&self.folder)?;
        File::create(self.path(set, STAGED)?)?;
        Ok(())
    }

    /// Opens the staged file of `set`, which is gone if the set has been removed.
    fn staged(&self, set: &Set) -> Result<SetFile, Error> {
        let path = self.path(set, STAGED)?;
        if !path.try_exists()? {
            return Err(Error::Diverged);
        }
        SetFile::open_staged(&path)
    }

    /// Makes a staged set durable, and then readable.
    fn publish(&self, set: &Set) -> Result<(), Error> {
        self.staged(set)?.seal()?;
        let staged = self.path(set, STAGED)?;
        File::options().write(true).open(&staged)?.sync_all()?;
        fs::rename(&staged, self.path(set, PUBLISHED)?)?;

        // Make the rename durable, and the folder's entry in its parent too. Only Unix can sync a
        // folder.
        if cfg!(unix) {
            File::open(&self.folder)?.sync_all()?;
            File::open(self.folder.join(".."))?.sync_all()?;
        }
        Ok(())
    }

    fn remove_files(&self, owner: &str, unused: &dyn Fn(&str) -> bool) -> Result<(), Error> {
        for (token, path) in self.files_of(owner)? {
            if unused(&token) {
                remove_if_present(&path)?;
            }
        }
        self.close_deleted();
        Ok(())
    }

    /// Closes the files of sets that any process has removed, which frees their space on the disk.
    pub fn close_deleted(&self) {
        self.pool.close_deleted();
    }

    /// Moves the sets of a warehouse of format 1 into files of their own.
    fn migrate(&self) -> Result<(), Error> {
        format_1::migrate(&self.folder.with_extension("db"), &|old: &OldSet| {
            // The set has a file if a migration was cut short, or if a backup has been put back.
            self.remove_files(&old.set.owner, &|token| token == old.set.token)?;
            self.begin(&old.set)?;
            let mut file = self.staged(&old.set)?;
            file.put(None, &old.state, &[])?;
            old.each_batch(&mut |entries| file.put(Some(&old.state), &old.state, entries))?;
            drop(file);
            self.publish(&old.set)
        })
    }
}

impl OnlineStore for EmbeddedStore {
    fn get(&self, set: &Set, keys: &[&[u8]]) -> Result<Found, Error> {
        self.with_file(set, |file| file.get(keys))
    }

    fn stage(
        &self,
        set: &Set,
        expected: Option<&[u8]>,
        next: &[u8],
        entries: &[Entry],
    ) -> Result<(), Error> {
        if expected.is_none() {
            self.migrate()?;
            self.begin(set)?;
        }
        let mut file = self.staged(set)?;
        if expected.is_none() || entries.is_empty() {
            return file.put(expected, next, entries);
        }

        // The disk takes the earlier batches while the processor writes this one, so that little is
        // left to sync at the end.
        let written = File::options().write(true).open(self.path(set, STAGED)?)?;
        thread::scope(|scope| {
            let sync = thread::Builder::new().spawn_scoped(scope, || written.sync_data())?;
            file.put(expected, next, entries)?;
            Ok(sync.join().unwrap_or_else(|panic| resume_unwind(panic))?)
        })
    }

    fn put(
        &self,
        set: &Set,
        expected: Option<&[u8]>,
        next: &[u8],
        entries: &[Entry],
    ) -> Result<(), Error> {
        self.migrate()?;
        if expected.is_some() && !self.path(set, STAGED)?.try_exists()? {
            return self.with_file(set, |file| file.put(expected, next, entries));
        }
        self.stage(set, expected, next, entries)?;
        self.publish(set)
    }

    fn scan(&self, set: &Set, visit: &mut dyn FnMut(&[u8], &[u8])) -> Result<(), Error> {
        self.with_file(set, |file| file.scan(visit))
    }

    fn remove(&self, owner: &str, unused: &dyn Fn(&str) -> bool) -> Result<(), Error> {
        self.migrate()?;
        self.remove_files(owner, unused)
    }

    fn is_remote(&self) -> bool {
        false
    }
}
