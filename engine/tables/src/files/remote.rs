//! Data files in an object store.

use std::collections::BTreeSet;
use std::io::{self, Read};
use std::sync::Arc;

use bytes::{Buf, Bytes};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt};
use tarn_common::Result;
use tokio::runtime::Handle;

use super::format::DELTA_LOG;
use crate::Location;
use crate::remote::store_error;

/// An object, as it was when it was listed.
#[derive(Debug, Clone)]
pub struct RemoteObject {
    store: Arc<dyn ObjectStore>,
    pub meta: ObjectMeta,
}

/// What a location in an object store stands for.
#[derive(Default)]
pub struct Found {
    pub objects: Vec<RemoteObject>,
    pub is_folder: bool,
    /// The Delta tables that the objects may be in.
    pub delta_tables: BTreeSet<Path>,
}

/// The one object at `location`, or those under it, or those that match it as a pattern.
pub async fn objects(location: &Location) -> Result<Found> {
    let (store, path) = location.open()?;
    let object = |meta| RemoteObject {
        store: Arc::clone(&store),
        meta,
    };
    let list = async |prefix: &Path| {
        store
            .list(Some(prefix))
            .map_ok(object)
            .try_collect::<Vec<_>>()
            .await
            .map_err(store_error)
    };
    if !path.as_ref().is_empty() {
        match store.head(&path).await {
            // Some stores answer for a folder as for an empty object.
            Ok(meta) if meta.size > 0 => {
                return Ok(Found {
                    objects: vec![object(meta)],
                    ..Found::default()
                });
            }
            Ok(_) | Err(object_store::Error::NotFound { .. }) => {}
            Err(error) => return Err(store_error(error)),
        }
    }

    // The path is a folder, unless nothing is under it and it is a valid pattern.
    let mut found = list(&path).await?;
    let key = path.as_ref();
    let (Some(wildcard), Ok(pattern), true) = (
        key.find(['*', '?', '[']),
        glob::Pattern::new(key),
        found.is_empty(),
    ) else {
        found.retain(|object| object.meta.size > 0);
        return Ok(Found {
            delta_tables: delta_tables(&*store, &path, &found).await,
            objects: found,
            is_folder: true,
        });
    };

    // List the deepest folder before the first wildcard, and match the pattern against that.
    let folder = &key[..key[..wildcard].rfind('/').unwrap_or(0)];
    let folder = Path::parse(folder).map_err(store_error)?;
    found = list(&folder).await?;
    let delta_tables = delta_tables(&*store, &folder, &found).await;
    let options = glob::MatchOptions {
        require_literal_separator: true,
        ..glob::MatchOptions::new()
    };
    found.retain(|object| {
        object.meta.size > 0 && pattern.matches_with(object.meta.location.as_ref(), options)
    });
    Ok(Found {
        objects: found,
        is_folder: false,
        delta_tables,
    })
}

/// The Delta tables among the objects `inside` a folder, and the one that it is a partition of.
async fn delta_tables(
    store: &dyn ObjectStore,
    folder: &Path,
    inside: &[RemoteObject],
) -> BTreeSet<Path> {
    let mut tables = BTreeSet::new();
    for object in inside {
        let parts = object.meta.location.parts();
        if let Some(depth) = parts
            .into_iter()
            .position(|part| part.as_ref() == DELTA_LOG)
        {
            tables.insert(object.meta.location.parts().take(depth).collect());
        }
    }

    let mut parts: Vec<_> = folder.parts().collect();
    while parts.pop_if(|part| part.as_ref().contains('=')).is_some() {
        // A user may have the right to list only the partition.
        let log: Path = parts.iter().cloned().chain([DELTA_LOG.into()]).collect();
        if let Some(Ok(_)) = store.list(Some(&log)).next().await {
            tables.insert(parts.iter().cloned().collect());
        }
    }
    tables
}

impl RemoteObject {
    /// Opens the object for reading on a blocking thread of the runtime. It is an error if the
    /// object has been replaced since it was listed.
    pub fn reader(&self) -> io::Result<impl Read + Send + use<>> {
        let runtime = Handle::current();
        let options = GetOptions::new().with_if_match(self.meta.e_tag.clone());
        let parts = runtime
            .block_on(self.store.get_opts(&self.meta.location, options))?
            .into_stream()
            .fuse()
            .boxed();
        Ok(BlockingReader {
            runtime,
            parts,
            unread: Bytes::new(),
        })
    }
}

/// Adapts an object's asynchronous body to `Read`.
struct BlockingReader {
    runtime: Handle,
    parts: BoxStream<'static, object_store::Result<Bytes>>,
    unread: Bytes,
}

impl Read for BlockingReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.unread.is_empty()
            && let Some(part) = self.runtime.block_on(self.parts.next())
        {
            self.unread = part?;
        }
        (&mut self.unread).reader().read(buffer)
    }
}
