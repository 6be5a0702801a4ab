//! The values of one streaming set, behind a lock.

use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::Fields;
use tarn_common::{Error, ErrorKind, Result};
use tarn_windows::Micros;

use super::contents::{Contents, SLACK};
use crate::stored::{SourceState, TableVersion};

/// The values of one streaming set. Any number of threads may read them while one changes them.
#[derive(Default)]
pub struct StreamingValues(RwLock<Option<Result<Contents>>>);

fn unavailable() -> Error {
    Error::of_kind(ErrorKind::Storage, "the streaming values are not available")
        .with_help(["SHOW RUNS tells why"])
}

impl StreamingValues {
    /// The version of the table whose rows it holds, unless it has to be reloaded.
    pub fn table(&self) -> Option<TableVersion> {
        self.source()?.tables.pop()
    }

    /// Why it has stopped, if it has.
    pub fn error(&self) -> Option<Error> {
        self.shared().as_ref()?.as_ref().err().cloned()
    }

    /// Takes rows of its table ahead of their commit. From then on it cannot
    /// [`follow`](crate::follow) the table without an [`Self::invalidate`].
    pub fn take(&self, rows: &RecordBatch) -> Result<()> {
        self.change(|contents| contents.add_table_rows(rows))
    }

    /// Makes the next [`follow`](crate::follow) reload all state from the table. Until then it is
    /// read as it is.
    pub fn invalidate(&self) {
        if let Some(Ok(contents)) = &mut *self.exclusive() {
            contents.source = None;
        }
    }

    /// Frees the events that no window can hold again, in one share of the keys. Each `round` takes
    /// the next share.
    pub fn sweep(&self, round: usize, now: Micros) {
        if let Some(Ok(contents)) = &mut *self.exclusive() {
            contents.sweep(round, now - SLACK);
        }
    }

    /// Its columns, and how many of them are keys.
    pub(crate) fn columns(&self) -> Result<(Fields, usize)> {
        self.with(|contents| Ok((contents.fields.clone(), contents.key_columns().len())))
    }

    /// A column for each of the `chosen` features, with its value at `now` for each key. `fields`
    /// are the [`Self::columns`] that the caller has planned with.
    pub(crate) fn read(
        &self,
        fields: &Fields,
        keys: &[Vec<u8>],
        chosen: &[usize],
        now: Micros,
    ) -> Result<Vec<ArrayRef>> {
        self.with(|contents| {
            if contents.fields != *fields || now < contents.horizon {
                return Err(Error::of_kind(
                    ErrorKind::Conflict,
                    "the streaming values have moved on since this read began",
                ));
            }
            chosen
                .iter()
                .map(|&feature| contents.read(feature, keys, now))
                .collect()
        })
    }

    pub(crate) fn source(&self) -> Option<SourceState> {
        self.shared().as_ref()?.as_ref().ok()?.source.clone()
    }

    pub(crate) fn with<T>(&self, work: impl FnOnce(&Contents) -> Result<T>) -> Result<T> {
        match &*self.shared() {
            Some(Ok(contents)) => work(contents),
            // The cause is not passed on, since it may quote a row that the reader is not to see.
            _ => Err(unavailable()),
        }
    }

    /// A failure halfway leaves values that are of no set of rows, so it stops all reading.
    pub(crate) fn change(&self, work: impl FnOnce(&mut Contents) -> Result<()>) -> Result<()> {
        let mut guard = self.exclusive();
        let Some(Ok(contents)) = &mut *guard else {
            return Err(unavailable());
        };
        work(contents).inspect_err(|error| *guard = Some(Err(error.clone())))
    }

    /// Puts other contents in the place of its own, or the error that has stopped it.
    pub(crate) fn replace(&self, contents: Result<Contents>) {
        // Freeing the old takes long, so it comes after the lock is released.
        let old = self.exclusive().replace(contents);
        drop(old);
    }

    fn shared(&self) -> RwLockReadGuard<'_, Option<Result<Contents>>> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn exclusive(&self) -> RwLockWriteGuard<'_, Option<Result<Contents>>> {
        self.0.write().unwrap_or_else(PoisonError::into_inner)
    }
}
