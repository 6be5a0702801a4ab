//! The merging of small files in the background.

use std::time::Duration;

use tarn_engine::{Engine, Session};

use crate::{rows, script};

crate::trials! {
    appends_are_merged_within_partitions_unless_the_table_forbids_it,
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
