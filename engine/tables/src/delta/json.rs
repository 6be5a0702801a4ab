//! Conversions between types that have the same JSON.

use serde::Serialize;
use serde::de::DeserializeOwned;
use tarn_common::Result;

use crate::remote::store_error;

/// Converts between two types that stand for one action of the log.
pub fn through_json<T: DeserializeOwned>(action: &impl Serialize) -> Result<T> {
    serde_json::to_value(action)
        .and_then(serde_json::from_value)
        .map_err(store_error)
}
