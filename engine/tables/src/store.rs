//! The local disk as an object store whose writes survive a power cut. DataFusion's and Delta's own
//! never sync.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::{Path as LocalPath, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use datafusion::object_store::local::LocalFileSystem;
use datafusion::object_store::path::Path;
use datafusion::object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, PutMode, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
    UploadPart,
};
use futures::stream::BoxStream;

use crate::disk::{folder_of, sync_folder};
use crate::staged::Staged;

/// Refuses a Delta commit that is too short to hold an action. No writer makes one, and delta-rs
/// would read it as changing nothing.
pub fn unless_emptied_commit(file: GetResult) -> Result<GetResult> {
    let name = file
        .meta
        .location
        .as_ref()
        .rsplit_once("_delta_log/")
        .map(|(_, name)| name);
    match name
        .filter(|name| file.meta.size < r#"{"txn":{}}"#.len() as u64 && name.ends_with(".json"))
    {
        Some(name) => Err(Error::Generic {
            store: "Delta",
            source: format!(
                "the commit {name} is empty or cut short, so the table's log is damaged"
            )
            .into(),
        }),
        None => Ok(file),
    }
}

/// The local file system. A write has reached the disk, name and all, when it returns.
#[derive(Debug, Default)]
pub struct SyncedStore(LocalFileSystem);

impl std::fmt::Display for SyncedStore {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("local disk")
    }
}

/// Runs `work` on the file at `path`, off the async threads.
async fn on_disk<T: Send + 'static>(
    path: PathBuf,
    work: impl FnOnce(&LocalPath) -> io::Result<T> + Send + 'static,
) -> Result<T> {
    let name = path.display().to_string();
    let done = tokio::task::spawn_blocking(move || work(&path)).await;
    done.map_err(io::Error::other)
        .flatten()
        .map_err(|error| match error.kind() {
            io::ErrorKind::AlreadyExists => Error::AlreadyExists {
                path: name,
                source: error.into(),
            },
            _ => Error::Generic {
                store: "disk",
                source: format!("{name}: {error}").into(),
            },
        })
}

/// Makes a file's content and its name durable.
fn sync_file(path: &LocalPath) -> io::Result<()> {
    File::options().write(true).open(path)?.sync_all()?;
    sync_folder(folder_of(path))
}

#[async_trait]
impl ObjectStore for SyncedStore {
    async fn put_opts(
        &self,
        location: &Path,
        payload: PutPayload,
        options: PutOptions,
    ) -> Result<PutResult> {
        let write = move |path: &LocalPath| {
            let file = Staged::create(path)?;
            file.write(0, &payload)?;
            file.publish(options.mode)
        };
        on_disk(self.0.path_to_filesystem(location)?, write).await?;
        Ok(PutResult {
            e_tag: None,
            version: None,
        })
    }

    async fn put_multipart_opts(
        &self,
        location: &Path,
        _: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        let file = on_disk(self.0.path_to_filesystem(location)?, Staged::create).await?;
        Ok(Box::new(StagedUpload {
            file: Arc::new(file),
            length: 0,
        }))
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.0.copy_opts(from, to, options).await?;
        on_disk(self.0.path_to_filesystem(to)?, sync_file).await
    }

    async fn get_opts(&self, location: &Path, options: GetOptions) -> Result<GetResult> {
        self.0
            .get_opts(location, options)
            .await
            .and_then(unless_emptied_commit)
    }

    async fn get_ranges(&self, location: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        self.0.get_ranges(location, ranges).await
    }

    fn delete_stream(
        &self,
        locations: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        self.0.delete_stream(locations)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.0.list(prefix)
    }

    fn list_with_offset(
        &self,
        prefix: Option<&Path>,
        offset: &Path,
    ) -> BoxStream<'static, Result<ObjectMeta>> {
        self.0.list_with_offset(prefix, offset)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.0.list_with_delimiter(prefix).await
    }
}

/// A multipart upload to the local disk. Its parts go into one staged file.
#[derive(Debug)]
struct StagedUpload {
    file: Arc<Staged>,
    /// The bytes of all parts so far, which is the offset of the next part.
    length: u64,
}

#[async_trait]
impl MultipartUpload for StagedUpload {
    /// Each part is synced while the next ones are made, which leaves little to wait for at the
    /// end.
    fn put_part(&mut self, data: PutPayload) -> UploadPart {
        let file = Arc::clone(&self.file);
        let offset = self.length;
        self.length += data.content_length() as u64;
        Box::pin(on_disk(file.target.clone(), move |_| {
            file.write(offset, &data).and_then(|()| file.sync())
        }))
    }

    async fn complete(&mut self) -> Result<PutResult> {
        let file = Arc::clone(&self.file);
        on_disk(file.target.clone(), move |_| {
            file.publish(PutMode::Overwrite)
        })
        .await?;
        Ok(PutResult {
            e_tag: None,
            version: None,
        })
    }

    async fn abort(&mut self) -> Result<()> {
        self.file.discard();
        Ok(())
    }
}
