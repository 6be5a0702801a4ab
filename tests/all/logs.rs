//! What an embedding program's `tracing` subscriber hears.

use std::io::Write;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::Value;
use tarn_engine::Engine;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;

use crate::{error, script, trials};

trials![a_subscriber_hears_statements_and_runs_but_no_values];

/// Collects the lines of a log.
#[derive(Clone, Default)]
struct Captured(Arc<Mutex<Vec<u8>>>);

impl Write for Captured {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

async fn a_subscriber_hears_statements_and_runs_but_no_values() {
    // The subscriber is the whole process's, so it also hears the tests that run beside this one.
    let captured = Captured::default();
    let writer = captured.clone();
    let lines = tracing_subscriber::fmt::layer()
        .json()
        .flatten_event(true)
        .with_writer(move || writer.clone());
    let own_crates = Targets::new().with_target("tarn", tracing::Level::INFO);
    let subscriber = tracing_subscriber::registry().with(lines).with(own_crates);
    tracing::subscriber::set_global_default(subscriber).unwrap();

    let builder = Engine::builder().temporary().slow_statement(Duration::ZERO);
    let engine = builder.open().await.unwrap();
    let session = engine.session("admin").unwrap();
    script(
        &session,
        "CREATE TABLE logged AS SELECT 'confidential' AS who, DATE '2024-01-01' AS day;
         CREATE FEATURE logged_n AS count(*) OVER ROLLING (7 DAYS)
             FROM logged ENTITY (who) TIMESERIES day;
         MATERIALIZE FEATURES (logged_n) INTO logged_store ONLINE",
    )
    .await;
    let failure = error(&session, "SELECT CAST(who AS INT) FROM logged").await;
    assert!(failure.message().contains("confidential"), "{failure}");

    let log = String::from_utf8(captured.0.lock().unwrap().clone()).unwrap();
    assert!(!log.contains("confidential"), "{log}");
    let event = |message: &str, sql: &str| -> Value {
        log.lines()
            .map(|line| serde_json::from_str::<Value>(line).unwrap())
            .filter(|event| event["message"] == message)
            .find(|event| event["spans"].to_string().contains(sql))
            .unwrap_or_else(|| panic!("no '{message}' for {sql} in {log}"))
    };
    let created = event("slow statement", "CREATE TABLE logged");
    assert_eq!(created["span"]["name"], "statement");
    assert_eq!(created["span"]["user"], "admin");
    assert_eq!(created["status"], "succeeded");
    let run = event("run committed", "INTO logged_store");
    assert_eq!(run["materialization"], "main.default.logged_store");
    assert_eq!(run["mode"], "full");
    assert_eq!(event("statement failed", "FROM logged")["level"], "INFO");
}
