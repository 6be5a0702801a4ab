//! An object store that reports a failed write as a success, and keeps the error for later.
//!
//! When a file cannot be finished, delta-rs aborts an upload that has ended, which panics. It
//! catches that, but the panic has been printed by then, and the cause comes back as one of parsing
//! Parquet.

use std::fmt;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use futures::stream::BoxStream;
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, Result, UploadPart,
};

use crate::remote::store_error;

/// Wraps a store, and records its first failed write instead of returning the error.
#[derive(Debug, Clone)]
pub struct Deferred {
    store: Arc<dyn ObjectStore>,
    failure: Arc<OnceLock<String>>,
}

impl Deferred {
    pub fn new(store: Arc<dyn ObjectStore>) -> Self {
        Self {
            store,
            failure: Arc::default(),
        }
    }

    /// Returns the first failure so far, if any. Call this before committing any file.
    pub fn check(&self) -> tarn_common::Result<()> {
        self.failure.get().map_or(Ok(()), |failure| {
            Err(store_error(failure).within("cannot write a data file"))
        })
    }

    /// Records the error of `result`, if it is the first, and reports success either way.
    fn defer(&self, result: Result<PutResult>) -> Result<PutResult> {
        result.or_else(|error| {
            self.failure.get_or_init(|| error.to_string());
            Ok(PutResult {
                e_tag: None,
                version: None,
            })
        })
    }
}

impl fmt::Display for Deferred {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(&self.store, f)
    }
}

#[async_trait]
impl ObjectStore for Deferred {
    async fn put_opts(
        &self,
        location: &Path,
        payload: PutPayload,
        options: PutOptions,
    ) -> Result<PutResult> {
        self.defer(self.store.put_opts(location, payload, options).await)
    }

    async fn put_multipart_opts(
        &self,
        location: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        Ok(Box::new(DeferredUpload {
            upload: self.store.put_multipart_opts(location, options).await?,
            store: self.clone(),
        }))
    }

    async fn get_opts(&self, location: &Path, options: GetOptions) -> Result<GetResult> {
        self.store.get_opts(location, options).await
    }

    fn delete_stream(
        &self,
        locations: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        self.store.delete_stream(locations)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.store.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.store.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.store.copy_opts(from, to, options).await
    }
}

/// A multipart upload whose failures `store` records. After one, completing it aborts it.
#[derive(Debug)]
struct DeferredUpload {
    upload: Box<dyn MultipartUpload>,
    store: Deferred,
}

#[async_trait]
impl MultipartUpload for DeferredUpload {
    fn put_part(&mut self, data: PutPayload) -> UploadPart {
        let part = self.upload.put_part(data);
        let store = self.store.clone();
        Box::pin(async move {
            store
                .defer(part.await.map(|()| PutResult {
                    e_tag: None,
                    version: None,
                }))
                .map(drop)
        })
    }

    async fn complete(&mut self) -> Result<PutResult> {
        let aborted = PutResult {
            e_tag: None,
            version: None,
        };
        let result = if self.store.check().is_ok() {
            self.upload.complete().await
        } else {
            self.upload.abort().await.map(|()| aborted)
        };
        self.store.defer(result)
    }

    async fn abort(&mut self) -> Result<()> {
        self.upload.abort().await
    }
}
