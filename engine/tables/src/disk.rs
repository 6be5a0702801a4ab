//! Local paths: resolving what a user wrote, and creating folders that survive a power cut.

use std::fs::{self, File};
use std::io;
use std::path::{Path as LocalPath, PathBuf};

/// The absolute path that a user's path or `file:` URL means, starting from `directory`.
pub fn locate(path: &str, directory: &LocalPath) -> tarn_common::Result<PathBuf> {
    let refuse =
        |why: &str| tarn_common::Error::new(format!("cannot use the path '{path}': {why}"));
    let path = match (
        path.split_once("://"),
        path.strip_prefix("~/").zip(std::env::home_dir()),
    ) {
        _ if path.is_empty() => return Err(refuse("it is empty")),
        (Some(("file", _)), _) => url::Url::parse(path)
            .ok()
            .and_then(|url| url.to_file_path().ok())
            .ok_or_else(|| refuse("it is not a file URL"))?,
        (Some(_), _) => {
            return Err(refuse(
                "the URLs that Tarn reads start with s3://, gs://, az://, abfss:// or file://",
            ));
        }
        (_, Some((rest, home))) => home.join(rest),
        _ => directory.join(path),
    };

    // Canonicalize the longest part of the path that exists. That resolves its symbolic links, and
    // its `..`, which an object store's paths cannot have.
    let existing = path.ancestors().find_map(|ancestor| {
        Some((
            ancestor.canonicalize().ok()?,
            path.strip_prefix(ancestor).ok()?,
        ))
    });
    Ok(match existing {
        // A file's own name stays, since that of a link's target may not tell its format.
        Some(_)
            if path.is_file()
                && let (Some(folder), Some(name)) = (path.parent(), path.file_name()) =>
        {
            folder.canonicalize()?.join(name)
        }
        Some((canonical, rest)) => canonical.components().chain(rest.components()).collect(),
        None => path,
    })
}

/// The folder that holds `path`.
pub fn folder_of(path: &LocalPath) -> &LocalPath {
    path.parent().unwrap_or(path)
}

/// Makes the entries of `folder` durable. Only Unix has a way to.
pub fn sync_folder(folder: &LocalPath) -> io::Result<()> {
    if cfg!(unix) {
        File::open(folder)?.sync_all()
    } else {
        Ok(())
    }
}

/// Creates `folder` and any missing parents, durably.
pub fn create_folder(folder: &LocalPath) -> io::Result<()> {
    let Some(parent) = folder.parent().filter(|_| !folder.is_dir()) else {
        return Ok(());
    };
    create_folder(parent)?;
    fs::create_dir_all(folder)?;
    sync_folder(parent)
}
