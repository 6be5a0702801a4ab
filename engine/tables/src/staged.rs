//! A local file that is on the disk before it gets its name: a Delta commit must never be seen half
//! there.

use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::SystemTime;

use datafusion::object_store::{PutMode, PutPayload};
use tarn_common::threads::locked;

use crate::disk::{create_folder, folder_of, sync_folder};

/// Listings of a store leave out names that end in # and digits.
const PREFIX: &str = ".staged#";

/// Deletes the files under `folder` that killed writers have left, and that were last written
/// `before` then.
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

/// It goes when it is dropped, unless it has been published.
#[derive(Debug)]
pub struct Staged {
    pub target: PathBuf,
    path: PathBuf,
    file: File,
    /// Writers take turns, since they share the file's position.
    turn: Mutex<()>,
}

impl Staged {
    pub fn create(target: &Path) -> io::Result<Self> {
        create_folder(folder_of(target))?;
        let path = folder_of(target).join(format!("{PREFIX}{}", uuid::Uuid::new_v4().as_u128()));
        Ok(Self {
            target: target.into(),
            file: File::create_new(&path)?,
            path,
            turn: Mutex::default(),
        })
    }

    pub fn write(&self, offset: u64, payload: &PutPayload) -> io::Result<()> {
        let (_turn, mut file) = (locked(&self.turn), &self.file);
        file.seek(SeekFrom::Start(offset))?;
        payload.iter().try_for_each(|bytes| file.write_all(bytes))
    }

    pub fn sync(&self) -> io::Result<()> {
        self.file.sync_all()
    }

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

    pub fn discard(&self) {
        // It is gone already after a rename.
        let _ = fs::remove_file(&self.path);
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        self.discard();
    }
}
