//! What can stop a commit at the last moment.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use chrono::{TimeDelta, Utc};
use object_store::{ObjectStoreExt, PutMode};
use serde_json::Value;
use tarn_common::Result;
use uuid::Uuid;

/// A last check before a commit, made when all its files are written.
#[async_trait]
pub trait Guard: fmt::Debug + Send + Sync {
    /// Returns an error to stop the commit. One commit may call this more than once.
    async fn allow_commit(&self) -> Result<()>;
}
