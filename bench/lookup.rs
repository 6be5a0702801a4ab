//! The time of an online look-up inside the embedding process: one random key of a million, twelve
//! features.
//!
//! `cargo run --release --example lookup`

use std::sync::Arc;
use std::time::Instant;

use tarn_engine::arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray};
use tarn_engine::arrow::datatypes::Float64Type;
use tarn_engine::{Engine, Result};

const ENTITIES: usize = 1_000_000;
const READS: usize = 200_000;
/// A prime, so that stepping by it visits keys far apart and none twice.
const STRIDE: usize = 611_953;

#[tokio::main]
async fn main() -> Result<()> {
    // Define four aggregates over each of three windows, and materialize them online.
    let features = [1, 7, 30].into_iter().flat_map(|days| {
        ["sum", "count", "avg", "max"].map(|aggregate| {
            format!("{aggregate}(amount) OVER ROLLING ({days} DAYS) AS {aggregate}_{days}d")
        })
    });
    let features = features.collect::<Vec<_>>().join(", ");
    let engine = Engine::builder().temporary().open().await?;
    let session = engine.session("admin")?;
    for statement in [
        format!(
            "CREATE TABLE purchases AS SELECT 'user_' || value AS id, \
             TIMESTAMP '2024-01-31 12:00:00' AS ts,
             CAST(value AS DOUBLE) AS amount FROM range({ENTITIES})"
        ),
        format!("CREATE FEATURES ({features}) FROM purchases ENTITY (id) TIMESERIES ts"),
        "MATERIALIZE FEATURES (default.*) INTO latest ONLINE \
         AS OF TIMESTAMP '2024-02-01 00:00:00'"
            .to_owned(),
    ] {
        session.sql(&statement).await?;
    }

    // Time each read alone, without the building of its key, and check what it returns.
    let lookup = engine.lookup("admin", &["default.*"])?;
    let mut times = Vec::with_capacity(READS);
    for number in (0..READS).map(|read| read * STRIDE % ENTITIES) {
        let key: ArrayRef = Arc::new(StringArray::from(vec![format!("user_{number}")]));
        let keys = RecordBatch::try_from_iter([("id", key)])?;
        let start = Instant::now();
        let values = lookup.read(&keys)?;
        times.push(start.elapsed());
        assert_eq!(
            values["sum_7d"].as_primitive::<Float64Type>().value(0),
            number as f64
        );
    }

    times.sort();
    println!(
        "p50 {:.1?}, p99 {:.1?}",
        times[READS / 2],
        times[READS * 99 / 100]
    );
    Ok(())
}
