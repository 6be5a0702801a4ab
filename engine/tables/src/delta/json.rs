//! Conversions between types that have the same JSON.

use std::collections::{BTreeMap, HashMap};

use bytes::Bytes;
use deltalake::kernel::{Add, DeletionVectorDescriptor};
use object_store::path::Path;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tarn_common::Result;
use url::Url;

use crate::remote::store_error;

/// Converts between two types that stand for one action of the log.
pub fn through_json<T: DeserializeOwned>(action: &impl Serialize) -> Result<T> {
    serde_json::to_value(action)
        .and_then(serde_json::from_value)
        .map_err(store_error)
}
