//! The merging of small files in the background.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use tarn_engine::arrow::array::Int64Array;
use tarn_engine::arrow::datatypes::{DataType, Field};
use tarn_engine::{Arguments, Binding, Engine, Result, Session, Signature, TableFunction};

use crate::{rows, script};

crate::trials! {
    appends_are_merged_within_partitions_unless_the_table_forbids_it,
    a_merge_waits_for_a_slow_update,
    only_statements_that_replace_files_pause_merging,
}

async fn history(session: &Session, table: &str) -> String {
    rows(session, &format!("DESCRIBE HISTORY {table}"))
        .await
        .concat()
        .join(" ")
}

async fn append_to(session: &Session, table: &str) {
    for x in 0..32 {
        rows(
            session,
            &format!("INSERT INTO {table} VALUES ({x}, {x} % 2)"),
        )
        .await;
    }
}

async fn wait_for_merge(session: &Session, table: &str) {
    for _ in 0..1200 {
        if history(session, table).await.contains("OPTIMIZE") {
            return;
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    panic!("the files of {table} were not merged");
}

async fn appends_are_merged_within_partitions_unless_the_table_forbids_it() {
    let engine = Engine::builder().temporary().open().await.unwrap();
    let session = engine.session("admin").unwrap();
    let tables = "
        CREATE TABLE merged (x INT, part INT) PARTITIONED BY (part);
        CREATE TABLE scattered (x INT, part INT) PARTITIONED BY (x);
        CREATE TABLE forbidding (x INT, part INT);
        ALTER TABLE forbidding SET TBLPROPERTIES ('delta.autoOptimize.autoCompact' = 'false');
        CREATE TABLE later (x INT, part INT)";
    script(&session, tables).await;
    for table in ["merged", "scattered", "forbidding"] {
        append_to(&session, table).await;
    }
    let jobs = engine.start_jobs();
    wait_for_merge(&session, "merged").await;
    let totals = "SELECT part, count(*), sum(x) FROM merged GROUP BY part ORDER BY part";
    assert_eq!(
        rows(&session, totals).await,
        [["0", "16", "240"], ["1", "16", "256"]]
    );

    // This table's turn comes in a later round, so the others have had theirs by then.
    append_to(&session, "later").await;
    wait_for_merge(&session, "later").await;
    jobs.stop().await;
    for table in ["scattered", "forbidding"] {
        assert!(
            !history(&session, table).await.contains("OPTIMIZE"),
            "{table}"
        );
    }
}

/// A table function that returns the number 100 once it has been opened.
#[derive(Clone, Default)]
struct Gate {
    is_open: Arc<AtomicBool>,
    runs: Arc<AtomicUsize>,
}

impl TableFunction for Gate {
    fn signature(&self) -> Signature {
        Signature::new("gate")
    }

    fn bind(&self, _: &Arguments) -> Result<Binding> {
        let gate = self.clone();
        let fields = [Field::new("n", DataType::Int64, false)];
        Ok(Binding::new(fields, move |partition| {
            gate.runs.fetch_add(1, Ordering::SeqCst);
            while !gate.is_open.load(Ordering::SeqCst) && !partition.is_cancelled() {
                std::thread::sleep(Duration::from_millis(5));
            }
            partition.emit(vec![Arc::new(Int64Array::from(vec![100]))])
        }))
    }
}

async fn a_merge_waits_for_a_slow_update() {
    let gate = Gate::default();
    let engine = Engine::builder().temporary().function(gate.clone());
    let engine = engine.open().await.unwrap();
    let session = engine.session("admin").unwrap();
    let tables = "CREATE TABLE edited (x INT, part INT); CREATE TABLE other (x INT, part INT)";
    script(&session, tables).await;
    append_to(&session, "edited").await;

    let editor = engine.session("admin").unwrap();
    let update = rows(&editor, "UPDATE edited SET x = x + (SELECT n FROM gate())");
    let meanwhile = async {
        while gate.runs.load(Ordering::SeqCst) == 0 {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        let jobs = engine.start_jobs();
        append_to(&session, "edited").await;
        append_to(&session, "other").await;
        wait_for_merge(&session, "other").await;
        assert!(!history(&session, "edited").await.contains("OPTIMIZE"));
        gate.is_open.store(true, Ordering::SeqCst);
        jobs
    };
    let (_, jobs) = tokio::join!(update, meanwhile);
    wait_for_merge(&session, "edited").await;
    jobs.stop().await;
    assert_eq!(
        rows(&session, "SELECT count(*), sum(x) FROM edited").await,
        [["64", "4192"]]
    );
}

async fn only_statements_that_replace_files_pause_merging() {
    let folder = tempfile::tempdir().unwrap();
    let engine = Engine::builder().warehouse(folder.path());
    let session = engine.open().await.unwrap().session("admin").unwrap();
    let has_paused = || {
        let locks = folder.path().join("locks").read_dir().into_iter().flatten();
        locks
            .map(|lock| lock.unwrap().path())
            .any(|lock| lock.extension() == Some("rewrite".as_ref()))
    };
    let others = "
        CREATE TABLE t (x INT); INSERT INTO t SELECT 1;
        DESCRIBE HISTORY t; SHOW TBLPROPERTIES t; VACUUM t";
    script(&session, others).await;
    assert!(!has_paused());
    script(&session, "TRUNCATE TABLE t").await;
    assert!(has_paused());
}
