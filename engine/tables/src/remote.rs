//! Clients of S3, Google Cloud Storage and Azure, with support for slow networks.
//!
//! A broken download is resumed, a large upload gets more time, and a server without conditional
//! writes is refused for commits.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{env, fmt};

use async_trait::async_trait;
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::BoxStream;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::path::Path;
use object_store::{
    ClientConfigKey, CopyOptions, GetOptions, GetResult, GetResultPayload, ListResult,
    MultipartUpload, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, PutMultipartOptions,
    PutOptions, PutPayload, PutResult, Result, RetryConfig,
};
use tarn_common::logging::OrLog;
use tarn_common::threads::locked;
use tarn_common::{Error, ErrorKind};
use tokio::sync::OnceCell;
use url::Url;

use crate::store::unless_emptied_commit;

/// The client cuts off a request after 30 seconds, however well it is going. A download can go on
/// from where it was, but an upload cannot, so one of at least this size is given longer.
const LARGE_UPLOAD_BYTES: usize = 256 << 10;
const LARGE_UPLOAD_TIMEOUT: &str = "30m";

/// A bucket of an object store.
#[derive(Debug)]
pub struct Bucket {
    client: Arc<dyn ObjectStore>,
    for_large_uploads: Arc<dyn ObjectStore>,
    /// Set once the server has shown that it refuses to create a file twice.
    has_exclusive_writes: OnceCell<()>,
}

/// The client of the bucket at `url`. It is cached, so that statements share connections and
/// credentials.
pub fn connect(url: &Url) -> tarn_common::Result<Arc<Bucket>> {
    static BUCKETS: Mutex<BTreeMap<Url, Arc<Bucket>>> = Mutex::new(BTreeMap::new());
    let mut buckets = locked(&BUCKETS);
    if let Some(bucket) = buckets.get(url) {
        return Ok(Arc::clone(bucket));
    }
    let bucket = Arc::new(Bucket {
        client: client(url, None)?,
        for_large_uploads: client(url, Some(LARGE_UPLOAD_TIMEOUT))?,
        has_exclusive_writes: OnceCell::new(),
    });
    buckets.insert(url.clone(), Arc::clone(&bucket));
    Ok(bucket)
}

/// Builds a client from the environment. `timeout` replaces the default limit on each request.
fn client(url: &Url, timeout: Option<&str>) -> tarn_common::Result<Arc<dyn ObjectStore>> {
    // The stock setting tries for three minutes before it reports a store that is down.
    let retry = RetryConfig {
        max_retries: 5,
        retry_timeout: Duration::from_secs(20),
        ..RetryConfig::default()
    };
    let key = ClientConfigKey::Timeout;
    Ok(match url.scheme() {
        "s3" | "s3a" => {
            refuse_aws_profile()?;
            let mut builder = AmazonS3Builder::from_env()
                .with_url(url.as_str())
                .with_retry(retry);
            if let Some(timeout) = timeout {
                builder = builder.with_config(AmazonS3ConfigKey::Client(key), timeout);
            }
            Arc::new(builder.build().map_err(store_error)?)
        }
        "gs" => {
            let mut builder = GoogleCloudStorageBuilder::from_env()
                .with_url(url.as_str())
                .with_retry(retry);
            if let Some(timeout) = timeout {
                builder = builder.with_config(GoogleConfigKey::Client(key), timeout);
            }
            Arc::new(builder.build().map_err(store_error)?)
        }
        _ => {
            let mut builder = MicrosoftAzureBuilder::from_env()
                .with_url(url.as_str())
                .with_retry(retry);
            if let Some(timeout) = timeout {
                builder = builder.with_config(AzureConfigKey::Client(key), timeout);
            }
            Arc::new(builder.build().map_err(store_error)?)
        }
    })
}

/// Fails if the environment names an AWS profile and holds no keys. The client reads no profiles,
/// and would act with the machine's role instead. Keys in the environment come before a profile in
/// AWS's own tools too.
fn refuse_aws_profile() -> tarn_common::Result<()> {
    let is_set = |name: &str| env::var_os(name).is_some_and(|value| !value.is_empty());
    match ["AWS_PROFILE", "AWS_DEFAULT_PROFILE"]
        .into_iter()
        .find(|name| is_set(name))
    {
        Some(name) if !is_set("AWS_ACCESS_KEY_ID") => Err(Error::new(format!(
            "{name} is set, and Tarn reads no AWS profiles"
        ))
        .with_help([
            "put the profile's keys in the environment: eval \"$(aws configure \
                 export-credentials --format env)\""
                .into(),
            format!("or unset {name}, to use the machine's role"),
        ])),
        _ => Ok(()),
    }
}

impl Bucket {
    /// Checks that the server refuses to create a file that exists. Of two concurrent commits, the
    /// one that creates the log's next file wins, so a server that ignores the condition would let
    /// the second overwrite the first. The probe file goes in `folder`, which the caller must be
    /// able to write to. A success is remembered.
    pub async fn check_exclusive_writes(&self, folder: &Path) -> tarn_common::Result<()> {
        let probe = async || {
            let path = folder
                .clone()
                .join(format!("_probe-{}", uuid::Uuid::new_v4().simple()));
            self.client
                .put(&path, "first".into())
                .await
                .map_err(store_error)?;
            let second = self
                .client
                .put_opts(&path, "second".into(), PutMode::Create.into())
                .await;
            // A probe file that stays behind is hidden, and takes only a few bytes.
            self.client
                .delete(&path)
                .await
                .map_err(store_error)
                .or_log("delete the probe file");
            match second {
                Err(object_store::Error::AlreadyExists { .. }) => Ok(()),
                Err(error) => Err(store_error(error).within("cannot write with If-None-Match")),
                Ok(_) => Err(Error::of_kind(
                    ErrorKind::Invalid,
                    "the object store ignores If-None-Match, so two writers \
                     could overwrite each other's commits",
                )
                .with_help(["Tarn only reads from such a server; \
                 a later version of it may have conditional writes"])),
            }
        };
        self.has_exclusive_writes
            .get_or_try_init(probe)
            .await
            .copied()
    }
}

/// The body of an object. When a request breaks off, the rest is requested again, for as long as
/// each request brings some bytes.
struct ResumableDownload {
    client: Arc<dyn ObjectStore>,
    object: ObjectMeta,
    /// The bytes that have not arrived yet.
    missing: Range<u64>,
    body: BoxStream<'static, Result<Bytes>>,
    /// Whether the present request has brought any bytes.
    has_advanced: bool,
}

impl ResumableDownload {
    /// The next bytes of the body, and the state to continue from. `None` at the end.
    async fn next(mut self) -> Result<Option<(Bytes, Self)>> {
        while let Some(part) = self.body.next().await {
            match part {
                Ok(bytes) => {
                    self.missing.start += bytes.len() as u64;
                    self.has_advanced |= !bytes.is_empty();
                    return Ok(Some((bytes, self)));
                }
                Err(_) if self.missing.is_empty() => break,
                // Without an ETag, the rest could come from another version of the object.
                Err(_) if self.has_advanced && self.object.e_tag.is_some() => {
                    let rest = GetOptions::new()
                        .with_range(Some(self.missing.clone()))
                        .with_if_match(self.object.e_tag.clone());
                    self.body = self
                        .client
                        .get_opts(&self.object.location, rest)
                        .await?
                        .into_stream();
                    self.has_advanced = false;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    }
}

impl fmt::Display for Bucket {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(&self.client, f)
    }
}

#[async_trait]
impl ObjectStore for Bucket {
    async fn get_opts(&self, location: &Path, options: GetOptions) -> Result<GetResult> {
        let GetResult {
            payload,
            meta,
            range,
            attributes,
        } = unless_emptied_commit(self.client.get_opts(location, options).await?)?;
        let GetResultPayload::Stream(body) = payload else {
            return Ok(GetResult {
                payload,
                meta,
                range,
                attributes,
            });
        };
        let download = ResumableDownload {
            client: Arc::clone(&self.client),
            object: meta.clone(),
            missing: range.clone(),
            body,
            has_advanced: false,
        };
        let payload = GetResultPayload::Stream(
            futures::stream::try_unfold(download, ResumableDownload::next).boxed(),
        );
        Ok(GetResult {
            payload,
            meta,
            range,
            attributes,
        })
    }

    async fn put_opts(
        &self,
        location: &Path,
        payload: PutPayload,
        options: PutOptions,
    ) -> Result<PutResult> {
        let client = if payload.content_length() < LARGE_UPLOAD_BYTES {
            &self.client
        } else {
            &self.for_large_uploads
        };
        client.put_opts(location, payload, options).await
    }

    async fn put_multipart_opts(
        &self,
        location: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.for_large_uploads
            .put_multipart_opts(location, options)
            .await
    }

    fn delete_stream(
        &self,
        locations: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        self.client.delete_stream(locations)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.client.list(prefix)
    }

    fn list_with_offset(
        &self,
        prefix: Option<&Path>,
        offset: &Path,
    ) -> BoxStream<'static, Result<ObjectMeta>> {
        self.client.list_with_offset(prefix, offset)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.client.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.client.copy_opts(from, to, options).await
    }
}

/// Turns an object store's failure into an error of the storage kind.
pub(crate) fn store_error(error: impl fmt::Display) -> Error {
    Error::of_kind(ErrorKind::Storage, error.to_string())
}
