//! What stands in for the Kafka client in a build without it.

use std::sync::Arc;

use tarn_catalog::Object;
use tarn_common::{Error, Result};

use crate::execution::StopSignal;
use crate::warehouse::{StreamDefinition, Warehouse, full_name};

/// Refuses every stream.
pub fn check_settings(_: &StreamDefinition) -> Result<()> {
    Err(Error::new(
        "this program was built without Tarn's `kafka` feature",
    ))
}

/// Leaves the stream to another process.
pub async fn run_stream(_: Arc<Warehouse>, stream: Object, _: StopSignal) {
    let stream = full_name(&stream);
    tracing::warn!(%stream, "not running a stream: this build has no Kafka client");
}
