//! A local file that is written and synced under a temporary name, and then given its real one, so
//! that no reader sees half of a Delta commit.

use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::SystemTime;

use datafusion::object_store::{PutMode, PutPayload};
use tarn_common::logging::remove_file_or_log;
use tarn_common::threads::locked;

use crate::disk::{create_folder, folder_of, sync_folder};

/// Starts a temporary name. Digits follow, since listings of a store leave out names that end in
/// `#` and digits.
const PREFIX: &str = ".staged#";

/// Deletes the staged files that killed writers have left under `folder`, if they were last written
/// earlier than `before`.
pub fn remove_abandoned(folder: &Path, before: SystemTime) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            remove_abandoned(&entry.path(), before)?;
        } else if entry.file_name().to_string_lossy().starts_with(PREFIX)
            && entry.metadata()?.modified()? < before
        {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}

/// A file under a temporary name. It is deleted on drop, unless it has been published.
#[derive(Debug)]
pub struct Staged {
    /// The path that the file gets when it is published.
    pub target: PathBuf,
    path: PathBuf,
    file: File,
    /// Serializes writers, since they share the file's position.
    write_lock: Mutex<()>,
}

impl Staged {
    pub fn create(target: &Path) -> io::Result<Self> {
        create_folder(folder_of(target))?;
        let path = folder_of(target).join(format!("{PREFIX}{}", uuid::Uuid::new_v4().as_u128()));
        Ok(Self {
            target: target.into(),
            file: File::create_new(&path)?,
            path,
            write_lock: Mutex::default(),
        })
    }

    pub fn write(&self, offset: u64, payload: &PutPayload) -> io::Result<()> {
        let _guard = locked(&self.write_lock);
        let mut file = &self.file;
        file.seek(SeekFrom::Start(offset))?;
        payload.iter().try_for_each(|bytes| file.write_all(bytes))
    }

    pub fn sync(&self) -> io::Result<()> {
        self.file.sync_all()
    }

    /// Gives the file its real name, durably. `PutMode::Create` makes a hard link, which fails if
    /// the name is taken.
    pub fn publish(&self, mode: PutMode) -> io::Result<()> {
        self.sync()?;
        match mode {
            PutMode::Overwrite => fs::rename(&self.path, &self.target),
            PutMode::Create => fs::hard_link(&self.path, &self.target),
            PutMode::Update(_) => Err(io::ErrorKind::Unsupported.into()),
        }?;
        self.discard();
        sync_folder(folder_of(&self.target))
    }

    /// Removes the temporary name.
    pub fn discard(&self) {
        // It is gone already after a rename.
        remove_file_or_log(&self.path);
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        self.discard();
    }
}
