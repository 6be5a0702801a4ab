//! Tarn's SQL on your own DataFusion `SessionContext`, with no warehouse.

use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::SessionContext;
use tarn_feature_sql::FeatureContext;
use tarn_udtf::{Functions, Result};

/// Runs k-means, defines a feature and materializes it, all over a table in the context.
#[tokio::main]
pub async fn main() -> Result<()> {
    // For table functions alone, `tarn_udtf::install` and `Functions::sql` are enough.
    let state = tarn_feature_sql::install(SessionStateBuilder::new_with_default_features(), vec![]);
    let context = SessionContext::new_with_state(state.build());
    context
        .sql(
            "CREATE TABLE readings AS SELECT value % 3 AS meter, DATE '2024-03-01' AS day, \
             value * value AS kwh FROM range(9)",
        )
        .await?;

    let tarn = FeatureContext::new(context.clone(), Functions::built_in())?;
    for statement in [
        "SELECT * FROM k_means(TABLE(readings), columns => array('kwh'), k => 2)",
        "CREATE FEATURE daily_kwh AS sum(kwh) OVER TUMBLING (1 DAY) FROM readings \
         ENTITY (meter) TIMESERIES day",
        "MATERIALIZE FEATURES (daily_kwh) INTO meters OFFLINE ONLINE AS OF DATE '2024-03-02'",
        "SELECT * FROM online_features(TABLE(SELECT 1 AS meter), array('daily_kwh'))",
    ] {
        println!("{}", tarn.sql(statement).await?.to_string().await?);
    }

    // The offline table is a table of the context like any other.
    let offline = context
        .sql("SELECT * FROM meters_offline ORDER BY meter")
        .await?;
    println!("{}", offline.to_string().await?);
    Ok(())
}
