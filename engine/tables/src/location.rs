//! A place for files: on this machine, or in S3, Google Cloud Storage or Azure.

use std::fmt;
use std::path::{Path as LocalPath, PathBuf};
use std::sync::Arc;

use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::runtime_env::RuntimeEnv;
use futures::{StreamExt, TryStreamExt};
use object_store::ObjectStore;
use object_store::path::Path;
use serde::{Deserialize, Serialize};
use tarn_common::{Error, Result};
use url::Url;

use crate::disk::locate;
use crate::remote::{connect, store_error};
use crate::store::SyncedStore;

const SCHEMES: [&str; 6] = ["s3", "s3a", "gs", "az", "abfs", "abfss"];

/// A file, a folder or a pattern. It is stored as its text.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Location {
    /// An absolute path.
    Local(PathBuf),
    /// Objects of a store, whose keys and settings come from the environment.
    Remote {
        /// The URL without a path.
        bucket: Url,
        /// As written, with no escapes and no slash at either end.
        key: String,
    },
}

impl Location {
    /// What a user's path or URL means, starting from `directory`.
    pub fn resolve(text: &str, directory: &LocalPath) -> Result<Self> {
        Self::remote(text)?.map_or_else(|| locate(text, directory).map(Self::Local), Ok)
    }

    /// A location that [`Display`](fmt::Display) wrote.
    pub fn stored(text: &str) -> Self {
        Self::remote(text)
            .ok()
            .flatten()
            .unwrap_or_else(|| Self::Local(text.into()))
    }

    /// Parses the URL of an object store. Returns `None` if `text` has no such scheme.
    fn remote(text: &str) -> Result<Option<Self>> {
        let Some((scheme, rest)) = text
            .split_once("://")
            .filter(|(scheme, _)| SCHEMES.contains(scheme))
        else {
            return Ok(None);
        };
        let (authority, key) = rest.split_once('/').unwrap_or((rest, ""));
        // Only Azure has a container before the @. The text is not repeated, since it may hold a
        // secret.
        if authority.contains([':', '?', '#'])
            || (authority.contains('@') && !scheme.starts_with("abfs"))
        {
            return Err(Error::new(
                "the URL of an object store names a bucket, and no keys, port or options",
            )
            .with_help([
                "those come from the environment, such as AWS_ACCESS_KEY_ID and AWS_ENDPOINT_URL",
            ]));
        }
        let bucket = Url::parse(&format!("{scheme}://{authority}/"))
            .ok()
            .filter(|url| url.host_str().is_some());
        match (bucket, Path::parse(key)) {
            (Some(bucket), Ok(key)) => Ok(Some(Self::Remote {
                bucket,
                key: key.into(),
            })),
            _ => Err(Error::new(format!(
                "cannot use the URL '{text}': it needs a bucket, and a path without .. or //"
            ))),
        }
    }

    /// The location of `name` inside this folder.
    pub fn join(&self, name: &str) -> Self {
        match self {
            Self::Local(path) => Self::Local(path.join(name)),
            Self::Remote { bucket, key } => Self::Remote {
                bucket: bucket.clone(),
                key: format!("{key}/{name}").trim_start_matches('/').into(),
            },
        }
    }

    /// As a path, for looking at its parts.
    pub fn to_path(&self) -> PathBuf {
        if let Self::Local(path) = self {
            path.clone()
        } else {
            self.to_string().into()
        }
    }

    /// This location as a URL that ends in a slash.
    pub(crate) fn folder_url(&self) -> Option<Url> {
        match self {
            Self::Local(path) => Url::from_directory_path(path).ok(),
            Self::Remote { bucket, key } => {
                let mut url = bucket.clone();
                url.path_segments_mut()
                    .ok()?
                    .pop_if_empty()
                    .extend(key.split_terminator('/'))
                    .push("");
                Some(url)
            }
        }
    }

    /// Its store, and its path there.
    pub(crate) fn open(&self) -> Result<(Arc<dyn ObjectStore>, Path)> {
        match self {
            Self::Local(path) => Ok((
                Arc::new(SyncedStore::default()),
                Path::from_absolute_path(path).map_err(store_error)?,
            )),
            Self::Remote { bucket, key } => {
                Ok((connect(bucket)?, Path::parse(key).map_err(store_error)?))
            }
        }
    }

    /// Registers this location's store with `runtime`, and returns the URL that scans find it by.
    pub(crate) fn register(&self, runtime: &RuntimeEnv) -> Result<ObjectStoreUrl> {
        let Self::Remote { bucket, .. } = self else {
            return Ok(ObjectStoreUrl::local_filesystem());
        };
        let url = ObjectStoreUrl::parse(bucket.as_str().replace('@', "."))?;
        runtime.register_object_store(url.as_ref(), connect(bucket)?);
        Ok(url)
    }

    /// Refuses a store in which two writers could both create one file of this folder.
    pub(crate) async fn check_exclusive_writes(&self) -> Result<()> {
        let Self::Remote { bucket, key } = self else {
            return Ok(());
        };
        connect(bucket)?
            .check_exclusive_writes(&Path::parse(key).map_err(store_error)?)
            .await
    }

    /// Deletes this folder and all that is in it, if it is there.
    pub async fn remove_folder(&self) -> Result<()> {
        if let Self::Local(path) = self {
            return match tokio::fs::remove_dir_all(path).await {
                Err(error) if error.kind() != std::io::ErrorKind::NotFound => Err(error.into()),
                _ => Ok(()),
            };
        }
        let (store, prefix) = self.open()?;
        let paths = store
            .list(Some(&prefix))
            .map_ok(|object| object.location)
            .boxed();
        store
            .delete_stream(paths)
            .try_for_each(async |_| Ok(()))
            .await
            .map_err(store_error)
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Local(path) => path.display().fmt(f),
            Self::Remote { bucket, key } => write!(f, "{bucket}{key}"),
        }
    }
}

impl Serialize for Location {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.to_path().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Location {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(|text| Self::stored(&text))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_remote_key_has_no_slash_at_either_end() {
        let folder = Location::stored("s3://bucket/sales/");
        assert_eq!(folder.join("a.csv").to_string(), "s3://bucket/sales/a.csv");
        let root = Location::stored("s3://bucket");
        assert_eq!(root.join("a.csv").to_string(), "s3://bucket/a.csv");
    }
}
