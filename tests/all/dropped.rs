//! What becomes of a dropped table's files as time passes, and of queries that are still running
//! when their data changes.

use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::time::{Duration, SystemTime};

use futures::TryStreamExt;
use tarn_engine::arrow::array::RecordBatch;
use tarn_engine::{Batches, Session};

use crate::{error, rows, script, session, with_clock};

crate::trials! {
    a_dropped_table_stays_for_seven_days,
    nothing_else_is_kept_in_a_folder_that_goes_with_a_table,
    vacuum_deletes_a_half_written_file_once_it_is_a_day_old,
    a_query_that_has_begun_finishes_whatever_happens_to_its_table,
    a_query_that_has_begun_keeps_its_online_values_through_refreshes,
}

const WEEK: u64 = 7 * 24 * 3600;

async fn a_dropped_table_stays_for_seven_days() {
    let (engine, clock) = with_clock(1_700_000_000).await;
    let session = engine.session("admin").unwrap();
    script(&session, "CREATE TABLE t AS SELECT 1 AS x").await;
    let folder = PathBuf::from(&rows(&session, "DESCRIBE DETAIL t").await[0][2]);
    let unrecorded = folder.with_file_name("not-tarns");
    std::fs::create_dir(&unrecorded).unwrap();

    script(&session, "DROP TABLE t").await;
    clock.fetch_add(WEEK, Ordering::SeqCst);
    script(&session, "SELECT 1; UNDROP TABLE t; DROP TABLE t").await;
    assert!(folder.exists());

    clock.fetch_add(WEEK + 1, Ordering::SeqCst);
    assert!(
        error(&session, "UNDROP TABLE t")
            .await
            .message()
            .contains("no dropped table")
    );
    assert!(!folder.exists() && unrecorded.exists());
}

async fn nothing_else_is_kept_in_a_folder_that_goes_with_a_table() {
    let session = session().await;
    let lake = tempfile::tempdir().unwrap();
    let create = format!(
        "CREATE SCHEMA s LOCATION '{}'; CREATE TABLE s.t AS SELECT 1 AS x",
        lake.path().display()
    );
    script(&session, &create).await;
    let folder = rows(&session, "DESCRIBE DETAIL s.t").await[0][2].clone();
    for before in ["SELECT 1", "DROP TABLE s.t"] {
        script(&session, before).await;
        for statement in [
            format!("CREATE OR REPLACE EXTERNAL TABLE s.t STORED AS DELTA LOCATION '{folder}'"),
            format!("CREATE SCHEMA inside LOCATION '{folder}/inside'"),
        ] {
            assert!(
                error(&session, &statement)
                    .await
                    .message()
                    .contains("belongs to a managed table")
            );
        }
    }
}

async fn vacuum_deletes_a_half_written_file_once_it_is_a_day_old() {
    let session = session().await;
    script(&session, "CREATE TABLE t AS SELECT 1 AS x").await;
    let path = PathBuf::from(&rows(&session, "DESCRIBE DETAIL t").await[0][2]).join(".staged#1");
    let file = std::fs::File::create(&path).unwrap();
    script(&session, "VACUUM t").await;
    assert!(path.exists());

    file.set_modified(SystemTime::now() - Duration::from_secs(25 * 3600))
        .unwrap();
    script(&session, "VACUUM t").await;
    assert!(!path.exists());
}

/// Starts `query`, runs `change` after the first batch, and returns all of the query's batches.
async fn read_across(session: &Session, query: &str, change: &str) -> Vec<RecordBatch> {
    let mut batches: Batches = session.sql(query).await.unwrap();
    let first = batches.try_next().await.unwrap().unwrap();
    script(session, change).await;
    [vec![first], batches.collect().await.unwrap()].concat()
}

async fn a_query_that_has_begun_finishes_whatever_happens_to_its_table() {
    let session = session().await;
    script(
        &session,
        "CREATE TABLE t PARTITIONED BY (p) AS SELECT value AS id, 0 AS x, value % 40 AS p \
         FROM range(400)",
    )
    .await;
    for change in [
        "CREATE OR REPLACE TABLE t AS SELECT 1 AS y; RESTORE t TO VERSION AS OF 0",
        "ALTER TABLE t DROP COLUMN x",
        "DROP TABLE t",
    ] {
        let batches = read_across(&session, "SELECT * FROM t", change).await;
        assert_eq!(
            batches.iter().map(|batch| batch.num_rows()).sum::<usize>(),
            400,
            "{change}"
        );
    }
}

async fn a_query_that_has_begun_keeps_its_online_values_through_refreshes() {
    let session = session().await;
    let setup = "CREATE TABLE e AS SELECT 1 AS k, TIMESTAMP '2024-01-01' AS ts, 5 AS x;
        CREATE FEATURE f AS LATEST(x) FROM e ENTITY (k) TIMESERIES ts;
        MATERIALIZE FEATURES (f) INTO m ONLINE";
    script(&session, setup).await;
    let query =
        "SELECT f FROM online_features(TABLE(SELECT 1 AS k FROM range(200000)), array('f'))";
    let changes = "DELETE FROM e; REFRESH MATERIALIZATION m; REFRESH MATERIALIZATION m;
        REFRESH MATERIALIZATION m FULL; REFRESH MATERIALIZATION m FULL";
    let batches = read_across(&session, query, changes).await;
    let found = batches
        .iter()
        .map(|batch| batch.num_rows() - batch.column(0).null_count());
    assert_eq!(found.sum::<usize>(), 200_000);
}
