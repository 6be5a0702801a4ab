//! The Designer's files: embedded, or in a folder.

use std::collections::HashMap;
use std::path::Path;

use bytes::Bytes;
use tarn_engine::{Error, Result};

const EMBEDDED: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/page.rs"));

pub const INDEX: &str = "index.html";

/// The contents of the Designer's files, by name. A built page has no subfolders.
pub struct Page(pub HashMap<String, Bytes>);

impl Page {
    /// Reads the files in `folder`, which must have an index, or else takes the embedded ones.
    pub fn of(folder: Option<&Path>) -> Result<Self> {
        let Some(folder) = folder else {
            return Ok(Self(
                EMBEDDED
                    .iter()
                    .map(|&(name, bytes)| (name.into(), bytes.into()))
                    .collect(),
            ));
        };
        let file = |entry: std::fs::DirEntry| {
            Ok((
                entry.file_name().to_string_lossy().into(),
                std::fs::read(entry.path())?.into(),
            ))
        };
        let files = folder
            .join(INDEX)
            .metadata()
            .and_then(|_| folder.read_dir()?.map(|entry| file(entry?)).collect());
        files.map(Self).map_err(|error| {
            Error::from(error).within(format_args!(
                "cannot read a built page from {}",
                folder.display()
            ))
        })
    }

    /// Whether there is a Designer to serve.
    pub fn exists(&self) -> bool {
        self.0.contains_key(INDEX)
    }
}
