//! The JSON in which the parts of a plan travel.

use datafusion::common::{DataFusionError, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Appends `value` to `bytes`.
pub fn write_json(value: &impl Serialize, bytes: &mut Vec<u8>) -> Result<()> {
    serde_json::to_writer(bytes, value).map_err(|error| DataFusionError::External(error.into()))
}

pub fn from_json<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    serde_json::from_slice(bytes).map_err(|error| DataFusionError::External(error.into()))
}
