//! The end-to-end tests. `UPDATE_GOLDEN=1` rewrites the golden files with the actual results.
#![cfg(test)]
#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    reason = "these are tests"
)]

mod access;
mod caches;
mod cluster;
mod compaction;
mod delta_rs;
mod dropped;
mod embedding;
mod features;
mod formats;
mod json;
mod logs;
mod manual;
mod memory_host;
mod parser;
mod plans;
mod refresh;
mod serving;
mod triggers;
mod workarounds;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use libtest_mimic::{Arguments, Trial};
use proptest::test_runner::{Config, RngSeed, TestRunner};
use tarn_engine::arrow::util::display::array_value_to_string;
use tarn_engine::{Engine, Session};

/// Defines a module's `trials()`, with one trial for each async function, named after it.
macro_rules! trials {
    ($($test:ident),* $(,)?) => {
        pub fn trials() -> Vec<libtest_mimic::Trial> {
            let module = module_path!().trim_start_matches("all::");
            vec![$(
                libtest_mimic::Trial::test(
                    format!("{module}::{}", stringify!($test)),
                    || Ok(crate::block_on($test())),
                )
            ),*]
        }
    };
}
use trials;

fn main() -> ExitCode {
    // The manual's SQL reads `examples/` and writes files, so it gets a folder that has only that.
    let scratch = tempfile::tempdir().unwrap();
    let data = scratch.path().join("examples/data");
    std::fs::create_dir_all(&data).unwrap();
    let examples = root().join("examples/data").read_dir().unwrap();
    for file in examples.map(Result::unwrap) {
        std::fs::copy(file.path(), data.join(file.file_name())).unwrap();
    }
    std::env::set_current_dir(&scratch).unwrap();

    let trials = [
        golden("golden"),
        manual::trials(),
        access::trials(),
        caches::trials(),
        cluster::trials(),
        compaction::trials(),
        delta_rs::trials(),
        dropped::trials(),
        embedding::trials(),
        features::trials(),
        formats::trials(),
        json::trials(),
        logs::trials(),
        memory_host::trials(),
        parser::trials(),
        plans::trials(),
        refresh::trials(),
        serving::trials(),
        triggers::trials(),
        workarounds::trials(),
    ];
    libtest_mimic::run(
        &Arguments::from_args(),
        trials.into_iter().flatten().collect(),
    )
    .exit_code()
}

/// The root folder of the repository.
fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .parent()
        .unwrap()
        .into()
}

/// Runs `future` on a new runtime with two worker threads.
fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_multi_thread()
        .worker_threads(2)
        .enable_all()
        .build()
        .unwrap()
        .block_on(future)
}

/// A trial for each golden file in a folder of `tests`.
fn golden(folder: &str) -> Vec<Trial> {
    let tests = root().join("tests");
    let update = std::env::var_os("UPDATE_GOLDEN").is_some();
    let files = tarn::golden::files(&tests.join(folder)).unwrap();
    assert!(!files.is_empty());

    // The number of threads is fixed, because plans show it.
    let engine = || Engine::builder().threads(3).function(tarn_tests::Seen);
    let trial = |file: PathBuf| {
        Trial::test(
            file.strip_prefix(&tests).unwrap().display().to_string(),
            move || Ok(block_on(tarn::golden::run_file(&file, update, engine))?),
        )
    };
    files.into_iter().map(trial).collect()
}

/// A session in a throwaway warehouse.
async fn session() -> Session {
    Engine::builder()
        .temporary()
        .open()
        .await
        .unwrap()
        .session("admin")
        .unwrap()
}

/// Returns an engine, and the counter of seconds since 1970 that its clock reads.
async fn with_clock(seconds: u64) -> (Engine, Arc<AtomicU64>) {
    let counter = Arc::new(AtomicU64::new(seconds));
    let read = Arc::clone(&counter);
    let clock = move || SystemTime::UNIX_EPOCH + Duration::from_secs(read.load(Ordering::SeqCst));
    let engine = Engine::builder()
        .temporary()
        .clock(clock)
        .open()
        .await
        .unwrap();
    (engine, counter)
}

/// Runs several statements. Every semicolon ends one, even inside quotes.
async fn script(session: &Session, statements: &str) {
    for statement in statements.split(';') {
        rows(session, statement).await;
    }
}

/// The rows of a statement as text. NULL is empty.
async fn rows(session: &Session, sql: &str) -> Vec<Vec<String>> {
    let batches = async { session.sql(sql).await?.collect().await }
        .await
        .unwrap_or_else(|error| panic!("{sql}\n{error}"));
    let rows = batches.iter().flat_map(|batch| {
        (0..batch.num_rows()).map(move |row| {
            batch
                .columns()
                .iter()
                .map(|column| array_value_to_string(column, row).unwrap())
                .collect()
        })
    });
    rows.collect()
}

/// The error of a statement that must fail.
async fn error(session: &Session, sql: &str) -> tarn_engine::Error {
    async { session.sql(sql).await?.collect().await }
        .await
        .expect_err(sql)
}

/// A runner of property tests that makes the same cases each time.
fn seeded(cases: u32) -> TestRunner {
    TestRunner::new(Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 200,
        ..Config::default()
    })
}
