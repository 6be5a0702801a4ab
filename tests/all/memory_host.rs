//! Runs the features' golden files on a `FeatureContext`, so that the two hosts cannot drift apart.
//!
//! A record that needs the engine, such as one about privileges, is marked `onlyif tarn`.

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use libtest_mimic::{Failed, Trial};
use sqllogictest::{AsyncDB, DBOutput, DefaultColumnType, Runner, strict_column_validator};
use tarn_feature_sql::FeatureContext;
use tarn_udtf::{Error, Functions};

use crate::{block_on, root};

/// The files that are about what only the engine has: models, triggers, streams, and the versions
/// of tables that an incremental refresh compares.
const ENGINE_ONLY: [&str; 4] = [
    "features/models.slt",
    "materialize/incremental.slt",
    "materialize/streaming.slt",
    "materialize/triggers.slt",
];

pub fn trials() -> Vec<Trial> {
    let golden = root().join("tests/golden");
    let mut trials = Vec::new();
    for folder in ["features", "materialize"] {
        for file in tarn::golden::files(&golden.join(folder)).unwrap() {
            let name = file.strip_prefix(&golden).unwrap().display().to_string();
            if !ENGINE_ONLY.contains(&name.as_str()) {
                let run = move || block_on(run_file(&file));
                trials.push(Trial::test(format!("memory_host::{name}"), run));
            }
        }
    }
    trials
}

async fn run_file(file: &Path) -> Result<(), Failed> {
    // A file's other connections stand for other processes, which here share the one context.
    let connection = MemoryConnection::new()?;
    let mut runner = Runner::new(|| async { Ok(connection.clone()) });
    runner.with_column_validator(strict_column_validator);

    // Go on after a failure, to show all that differs between the hosts at once.
    let mut failures = Vec::new();
    for record in sqllogictest::parse_file(file)? {
        if let Err(error) = runner.run_async(record).await {
            failures.push(error.display(false).to_string());
        }
    }
    if failures.is_empty() {
        Ok(())
    } else {
        Err(failures.join("\n").into())
    }
}

#[derive(Clone)]
struct MemoryConnection(Arc<FeatureContext>);

impl MemoryConnection {
    fn new() -> Result<Self, Error> {
        // The engine's names and defaults, which results and errors show.
        let config = SessionConfig::new()
            .with_default_catalog_and_schema("main", "default")
            .with_target_partitions(3);
        let builder = SessionStateBuilder::new_with_default_features().with_config(config);
        let state = tarn_feature_sql::install(builder, Vec::new()).build();
        let context = SessionContext::new_with_state(state);
        let features = FeatureContext::new(context, Functions::built_in())?;
        Ok(Self(Arc::new(features)))
    }
}

#[async_trait]
impl AsyncDB for MemoryConnection {
    type Error = Error;
    type ColumnType = DefaultColumnType;

    async fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>, Error> {
        let frame = self.0.sql(sql).await?;
        let schema = frame.schema().as_arrow().clone();
        let batches = frame.collect().await?;
        if schema.fields().is_empty() {
            return Ok(DBOutput::StatementComplete(0));
        }
        tarn::golden::output(&schema, &batches)
    }

    async fn shutdown(&mut self) {}

    fn engine_name(&self) -> &str {
        "memory"
    }
}
