//! What an embedder relies on, beyond the meaning of SQL.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use futures::StreamExt;
use futures::future::join_all;
use tarn_engine::arrow::array::new_null_array;
use tarn_engine::arrow::datatypes::{DataType, Field};
use tarn_engine::{
    Arguments, Binding, Engine, ErrorKind, Position, Result, Signature, TableFunction,
};

use crate::{error, rows, session};

crate::trials! {
    many_tasks_and_engines_share_a_warehouse,
    reading_creates_no_warehouse_and_a_failure_leaves_no_files,
    dropping_the_batches_stops_a_function,
    a_cancelled_dbscan_gives_its_thread_back,
    errors_have_a_kind_and_a_place,
    the_clock_can_be_set,
    a_wiped_online_store_is_an_error_that_a_refresh_mends,
    training_set_spills_and_k_means_says_what_it_needs,
}

async fn many_tasks_and_engines_share_a_warehouse() {
    let folder = tempfile::tempdir().unwrap();
    let open = || async {
        Engine::builder()
            .warehouse(folder.path())
            .open()
            .await
            .unwrap()
    };
    let engines = [open().await, open().await];

    // Every task inserts a row, and exactly one wins the race to create `once`.
    let tasks = (0..8).map(|number| {
        let session = engines[number % 2].session("admin").unwrap();
        tokio::spawn(async move {
            rows(&session, "CREATE TABLE IF NOT EXISTS t (n BIGINT)").await;
            rows(&session, &format!("INSERT INTO t VALUES ({number})")).await;
            session
                .sql("CREATE TABLE once AS SELECT 1 AS x")
                .await
                .is_ok()
        })
    });
    let outcomes = join_all(tasks).await.into_iter().map(|task| task.unwrap());
    assert_eq!(outcomes.filter(|created| *created).count(), 1);

    let reader = open().await.session("admin").unwrap();
    assert_eq!(
        rows(&reader, "SELECT count(*), sum(n) FROM t").await,
        [["8", "28"]]
    );
    assert_eq!(
        folder.path().join("tables").read_dir().unwrap().count(),
        2,
        "the losers' folders are gone"
    );
}

async fn reading_creates_no_warehouse_and_a_failure_leaves_no_files() {
    let folder = tempfile::tempdir().unwrap();
    let warehouse = folder.path().join("a b#c? 100% é/warehouse");
    let session = Engine::builder()
        .warehouse(&warehouse)
        .open()
        .await
        .unwrap()
        .session("admin")
        .unwrap();
    for statement in [
        "SELECT 1",
        "SHOW TABLES",
        "CREATE TEMP VIEW v AS SELECT 1 AS x",
        "DROP VIEW v",
        "DROP TABLE IF EXISTS t",
    ] {
        rows(&session, statement).await;
    }
    assert!(!warehouse.exists());

    let folders = || warehouse.join("tables").read_dir().unwrap().count();
    rows(&session, "CREATE TABLE t AS SELECT 1 AS x").await;
    error(
        &session,
        "CREATE OR REPLACE TABLE t (x BIGINT NOT NULL) AS SELECT nullif(value, 20000) \
         FROM range(30000)",
    )
    .await;
    rows(
        &session,
        "CREATE OR REPLACE TABLE t AS SELECT x + 1 AS x FROM t",
    )
    .await;
    assert_eq!(
        (rows(&session, "SELECT x FROM t").await, folders()),
        (vec![vec!["2".to_owned()]], 1)
    );
    rows(&session, "DROP TABLE t PURGE").await;
    assert_eq!(folders(), 0);
}

async fn dropping_the_batches_stops_a_function() {
    static STOPPED: AtomicBool = AtomicBool::new(false);

    /// Emits rows until `emit` fails, and then records whether it was cancelled.
    struct Forever;
    impl TableFunction for Forever {
        fn signature(&self) -> Signature {
            Signature::new("forever")
        }

        fn bind(&self, _: &Arguments) -> Result<Binding> {
            Ok(Binding::new(
                [Field::new("nothing", DataType::Null, true)],
                |partition| {
                    let nothing = new_null_array(&DataType::Null, 5000);
                    while partition.emit(vec![nothing.clone()]).is_ok() {}
                    STOPPED.store(partition.is_cancelled(), Ordering::SeqCst);
                    Ok(())
                },
            ))
        }
    }

    let session = Engine::builder()
        .temporary()
        .function(Forever)
        .open()
        .await
        .unwrap()
        .session("admin")
        .unwrap();

    // Read one batch, and drop the stream.
    session
        .sql("SELECT * FROM forever()")
        .await
        .unwrap()
        .next()
        .await
        .unwrap()
        .unwrap();
    let stopped = async {
        while !STOPPED.load(Ordering::SeqCst) {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(120), stopped)
        .await
        .expect("the function runs on");
}

async fn a_cancelled_dbscan_gives_its_thread_back() {
    let session = Engine::builder()
        .temporary()
        .threads(1)
        .open()
        .await
        .unwrap()
        .session("admin")
        .unwrap();
    // In 16 dimensions nearly every pair of points has to be compared, which takes minutes.
    let each = |text: fn(i32) -> String| Vec::from_iter((0..16).map(text)).join(", ");
    let coordinates = each(|index| format!("random() AS x{index}"));
    let names = each(|index| format!("'x{index}'"));
    let points = format!("TABLE(SELECT {coordinates} FROM range(300000))");
    let endless = format!(
        "SELECT count(cluster_id) FROM dbscan({points}, columns => array({names}), eps => 1.5, \
         min_points => 300000)"
    );
    tokio::time::timeout(Duration::from_secs(3), rows(&session, &endless))
        .await
        .unwrap_err();

    // The engine has one thread, so this query can finish only if dbscan has stopped.
    let next = "SELECT count(cluster_id) FROM k_means(TABLE(SELECT * FROM range(9)), \
                columns => array('value'), k => 2)";
    let counted = tokio::time::timeout(Duration::from_secs(120), rows(&session, next)).await;
    assert_eq!(counted.expect("dbscan runs on"), [["9"]]);
}

async fn errors_have_a_kind_and_a_place() {
    let session = session().await;
    rows(&session, "CREATE TABLE t (k INT, ts TIMESTAMP)").await;
    for (sql, line, column) in [
        ("SELECT 'é',\n  nope FROM t", 2, 3),
        ("SELECT * FROM t,\n nope", 2, 2),
        ("CREATE VIEW v AS SELECT nope FROM t", 1, 25),
        (
            "CREATE FEATURE f AS\n sum(k + nope) OVER ROLLING (1 DAY) FROM t \
             ENTITY (k) TIMESERIES ts",
            2,
            10,
        ),
        (
            "SELECT * FROM k_means(TABLE(t),\n colums => array('k'))",
            2,
            2,
        ),
        ("SELECT (1", 1, 10),
    ] {
        let error = error(&session, sql).await;
        let kind = if sql.ends_with(",\n nope") {
            ErrorKind::Missing
        } else {
            ErrorKind::Invalid
        };
        assert_eq!(
            (error.kind(), error.position()),
            (kind, Some(Position { line, column })),
            "{sql}: {error}"
        );
    }
}

async fn the_clock_can_be_set() {
    let engine = Engine::builder()
        .temporary()
        .clock(|| SystemTime::UNIX_EPOCH + Duration::from_secs(86_400));
    let session = engine.open().await.unwrap().session("admin").unwrap();
    assert_eq!(
        rows(&session, "SELECT now()").await,
        [["1970-01-02T00:00:00Z"]]
    );
}

async fn a_wiped_online_store_is_an_error_that_a_refresh_mends() {
    let folder = tempfile::tempdir().unwrap();
    let session = Engine::builder()
        .warehouse(folder.path())
        .open()
        .await
        .unwrap()
        .session("admin")
        .unwrap();
    rows(
        &session,
        "CREATE FEATURE f AS LATEST(x) FROM (SELECT 1 AS k, DATE '2024-01-01' AS day, 7 AS x) \
         ENTITY (k) TIMESERIES day",
    )
    .await;
    rows(&session, "MATERIALIZE FEATURES (f) INTO m ONLINE").await;
    std::fs::remove_dir_all(folder.path().join("online")).unwrap();

    let lookup = "SELECT f FROM online_features(TABLE(SELECT 1 AS k), array('f'))";
    assert_eq!(error(&session, lookup).await.kind(), ErrorKind::Storage);
    rows(&session, "REFRESH MATERIALIZATION m").await;
    assert_eq!(rows(&session, lookup).await, [["7"]]);
}

async fn training_set_spills_and_k_means_says_what_it_needs() {
    let session = Engine::builder()
        .temporary()
        .threads(2)
        .memory_limit(12 << 20)
        .open()
        .await
        .unwrap()
        .session("admin")
        .unwrap();
    let events = "SELECT concat('a rather long key ', value % 5000) AS k, \
                  CAST(value AS TIMESTAMP) AS ts, value AS x FROM range(300000)";
    rows(&session, &format!("CREATE VIEW e AS {events}")).await;
    rows(
        &session,
        "CREATE FEATURES (count(*) OVER ROLLING (UNBOUNDED) AS n, LATEST(x) AS before) FROM e \
         ENTITY (k) TIMESERIES ts",
    )
    .await;
    let check = "SELECT count(*), count(*) FILTER (WHERE n = x DIV 5000 AND coalesce(before, \
                 x - 5000) = x - 5000) FROM training_set(TABLE(e), array('n', 'before'))";
    assert_eq!(rows(&session, check).await, [["300000", "300000"]]);
    let plan = &rows(&session, &format!("EXPLAIN ANALYZE {check}")).await[0][1];
    assert!(
        plan.lines().any(|line| line.contains("PointInTimeExec")
            && !line.contains("spill_count=0")
            && line.contains("spill_count")),
        "{plan}"
    );

    let error = error(&session, "SELECT * FROM k_means(TABLE(e), 'x', array('x'))").await;
    assert!(
        error.kind() == ErrorKind::Resources && error.message().contains("k_means needs"),
        "{error}"
    );
}
