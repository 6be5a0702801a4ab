//! Tarn inside a service: one engine, and a session for each task.

use futures::TryStreamExt;
use tarn_engine::arrow::util::pretty::pretty_format_batches;
use tarn_engine::{Engine, Result};

const SETUP: &str = "
    CREATE TABLE purchases AS SELECT * FROM VALUES
        (1, TIMESTAMP '2024-03-01 09:00:00', 20.0),
        (1, TIMESTAMP '2024-03-05 18:30:00', 35.5),
        (2, TIMESTAMP '2024-03-06 12:00:00', 12.0) AS v(customer, paid_at, amount);
    CREATE FEATURE spend_7d AS sum(amount) OVER ROLLING (7 DAYS) FROM purchases \
        ENTITY (customer) TIMESERIES paid_at;
    MATERIALIZE FEATURES (spend_7d) INTO spending ONLINE AS OF DATE '2024-03-07';";

/// Defines a feature, and looks it up from several tasks at once.
#[tokio::main]
pub async fn main() -> Result<()> {
    // A temporary warehouse is deleted with the engine. `.warehouse("folder")` would keep it.
    let engine = Engine::builder().temporary().open().await?;
    let session = engine.session("admin")?;
    for statement in tarn_engine::split(SETUP).statements {
        session.sql(&statement.text).await?;
    }

    let tasks = [1, 2, 3].map(|customer| tokio::spawn(look_up(engine.clone(), customer)));
    for task in tasks {
        task.await??;
    }
    Ok(())
}

/// Prints one customer's online feature, in a new session.
async fn look_up(engine: Engine, customer: i64) -> Result<()> {
    let query = format!(
        "SELECT * FROM online_features(TABLE(SELECT {customer} AS customer), array('spend_7d'))"
    );
    let mut batches = engine.session("admin")?.sql(&query).await?;
    while let Some(batch) = batches.try_next().await? {
        println!("{}", pretty_format_batches(&[batch])?);
    }
    Ok(())
}
