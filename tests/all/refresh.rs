//! A refresh gives the same result as a full recomputation, and is incremental where it can be.

use tarn_engine::{Engine, Session};

use crate::features::AGGREGATES;
use crate::{rows, script, session};

crate::trials! {
    every_aggregate_stays_right_through_seeded_changes,
    a_run_says_why_it_was_in_full,
    a_source_that_is_put_back_from_a_backup_is_read_afresh,
    a_statement_sees_one_run,
    training_set_reads_an_offline_table_only_where_it_answers,
}

/// The mode and the reason of the last run.
async fn last_run(session: &Session, name: &str) -> String {
    rows(session, &format!("SHOW RUNS FOR {name}")).await[0][3..5]
        .join(" ")
        .trim()
        .into()
}

/// Materializes two sums. Their windows differ, so each has its own offline table.
const SUMS: &str = "
    CREATE TABLE e AS SELECT 1 AS k, DATE '2024-01-01' AS ts, 1 AS x;
    CREATE FEATURES (sum(x) OVER TUMBLING (1 DAY) AS daily, \
        sum(x) OVER TUMBLING (12 HOURS) AS half) FROM e ENTITY (k) TIMESERIES ts;
    MATERIALIZE FEATURES (daily, half) INTO m OFFLINE ONLINE AS OF DATE '2024-01-02'";
const REFRESH: &str = "REFRESH MATERIALIZATION m AS OF DATE '2024-01-02'";

async fn a_source_that_is_put_back_from_a_backup_is_read_afresh() {
    // The new history ends at the version that was stored, or after it.
    for later in ["SELECT 1", "INSERT INTO e VALUES (2, DATE '2024-01-01', 0)"] {
        let folder = tempfile::tempdir().unwrap();
        let session = Engine::builder()
            .warehouse(folder.path())
            .open()
            .await
            .unwrap()
            .session("admin")
            .unwrap();
        script(
            &session,
            &format!("{SUMS}; INSERT INTO e VALUES (1, DATE '2024-01-01', 10); {REFRESH}"),
        )
        .await;

        // Imitate a restore from a backup, by deleting the source's commit of that insert.
        for table in folder.path().join("tables").read_dir().unwrap() {
            let commit = table
                .unwrap()
                .path()
                .join("_delta_log/00000000000000000001.json");
            if std::fs::read_to_string(&commit).is_ok_and(|commit| commit.contains(r#"\"x\":10"#)) {
                std::fs::remove_file(commit).unwrap();
            }
        }

        script(
            &session,
            &format!("INSERT INTO e VALUES (1, DATE '2024-01-01', 500); {later}"),
        )
        .await;
        let trained = "SELECT daily FROM training_set(TABLE(SELECT 1 AS k, \
                       DATE '2024-01-02' AS ts), array('daily'))";
        assert_eq!(rows(&session, trained).await, [["501"]]);
        rows(&session, REFRESH).await;
        assert_eq!(
            last_run(&session, "m").await,
            "full the history of a table of the source was rewritten"
        );
        assert_eq!(
            rows(&session, "SELECT daily FROM m_offline WHERE k = 1").await,
            [["501"]]
        );
    }
}

async fn a_statement_sees_one_run() {
    let writer = session().await;
    script(&writer, SUMS).await;
    let reader = writer.fresh();
    let refreshes = tokio::spawn(async move {
        for _ in 0..6 {
            script(&writer, &format!("UPDATE e SET x = x + 1; {REFRESH}")).await;
        }
    });
    let both = "SELECT a.daily, b.half, c.daily FROM m_offline a, m_offline_2 b, \
                online_features(TABLE(SELECT 1 AS k), array('daily')) c";
    while !refreshes.is_finished() {
        // A reader that falls two runs behind may be refused. That does not mix runs.
        if let Ok(batches) = async { reader.sql(both).await?.collect().await }.await {
            let values = batches
                .iter()
                .find(|batch| batch.num_rows() > 0)
                .unwrap()
                .columns();
            assert!(values.iter().all(|value| value == &values[0]), "{values:?}");
        }
    }
    refreshes.await.unwrap();
    assert_eq!(rows(&reader, both).await, [["7", "7", "7"]]);
}

async fn every_aggregate_stays_right_through_seeded_changes() {
    let session = session().await;

    // `below(limit)` draws a number under `limit` from a linear congruential generator.
    let mut seed = 1_u64;
    let mut below = |limit: u64| {
        seed = seed
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1_442_695_040_888_963_407);
        (seed >> 33) % limit
    };

    let define = |window: &str, prefix: &str| {
        let features = AGGREGATES
            .iter()
            .enumerate()
            .map(|(index, aggregate)| format!("{aggregate} OVER {window} AS {prefix}{index}"));
        format!(
            "({}) FROM joined ENTITY (k) TIMESERIES ts",
            features.collect::<Vec<_>>().join(", ")
        )
    };
    let setup = format!(
        "CREATE TABLE e (k BIGINT, ts TIMESTAMP, x DOUBLE, part BOOLEAN) PARTITIONED BY (part);
         CREATE TABLE known AS SELECT value AS k FROM range(5);
         CREATE VIEW joined AS SELECT e.* FROM e JOIN known USING (k) WHERE x IS DISTINCT FROM 3;
         CREATE SCHEMA grid; CREATE FEATURES IN grid {};
         CREATE SCHEMA rolling; CREATE FEATURES IN rolling {}; CREATE FEATURES IN rolling {};
         MATERIALIZE FEATURES (grid.*) INTO a OFFLINE ONLINE AS OF CAST(0 AS TIMESTAMP);
         MATERIALIZE FEATURES (rolling.*) INTO b ONLINE AS OF CAST(0 AS TIMESTAMP)",
        define(
            "SLIDING (7 SECONDS EVERY 3 SECONDS OFFSET 1 SECOND) DELAY 2 SECONDS",
            "s"
        ),
        define("ROLLING (9 SECONDS)", "r"),
        define("ROLLING (UNBOUNDED) DELAY 1 SECOND", "u"),
    );
    script(&session, &setup).await;

    // Each step changes the source, and checks that an incremental refresh gets it right.
    let mut now = 0;
    for step in 0..12 {
        now += below(8);
        let row = |_| {
            format!(
                "({}, CAST({} AS TIMESTAMP), {}, {})",
                below(6),
                (now + 65 - below(70) * below(2)) as i64 - 62,
                below(8),
                below(2) == 0
            )
        };
        let values = (0..12).map(row).collect::<Vec<_>>().join(", ");
        let change = match step % 6 {
            0 | 1 => format!("INSERT INTO e VALUES {values}"),
            2 => format!(
                "UPDATE e SET k = (k + 1) % 6, ts = ts - INTERVAL 11 SECONDS, \
                 x = nullif(x + 1, 5) WHERE k = {}; OPTIMIZE e",
                below(6)
            ),
            3 => format!(
                "MERGE INTO e USING (SELECT DISTINCT ON (k) * FROM VALUES {values} \
                 AS v(k, ts, x, part)) s ON e.k = s.k AND e.x = s.x
                 WHEN MATCHED AND s.part THEN DELETE WHEN MATCHED THEN UPDATE SET * \
                     WHEN NOT MATCHED THEN INSERT *"
            ),
            4 => "SELECT 'only the windows move'".into(),
            _ => format!(
                "DELETE FROM e WHERE k = {}; INSERT OVERWRITE e SELECT * FROM e WHERE x <> {}",
                below(6),
                below(8)
            ),
        };
        script(&session, &change).await;

        for name in ["a", "b"] {
            rows(
                &session,
                &format!("REFRESH MATERIALIZATION {name} AS OF CAST({now} AS TIMESTAMP)"),
            )
            .await;
            assert_eq!(last_run(&session, name).await, "incremental", "{change}");
            assert_eq!(
                rows(&session, &format!("CHECK MATERIALIZATION {name}")).await,
                [[""; 0]; 0],
                "{change}"
            );
        }
    }
    assert!(rows(&session, "SELECT * FROM a_offline").await.len() > 20);
}

/// Materializes a daily sum whose source is a view.
const DAILY: &str = "
    CREATE TABLE e AS SELECT 1 AS k, TIMESTAMP '2024-01-01 12:00:00' AS ts, 1 AS x;
    CREATE VIEW v AS SELECT * FROM e;
    CREATE FEATURE s AS sum(x) OVER TUMBLING (1 DAY) FROM v ENTITY (k) TIMESERIES ts;
    MATERIALIZE FEATURES (s) INTO m OFFLINE ONLINE AS OF TIMESTAMP '2024-01-02'";

async fn a_run_says_why_it_was_in_full() {
    let session = session().await;
    script(&session, DAILY).await;
    let vacuumed = "UPDATE e SET x = 2; \
                    ALTER TABLE e SET TBLPROPERTIES (delta.deletedFileRetentionDuration = \
                    '0 hours'); VACUUM e";
    for (change, expected) in [
        ("INSERT INTO e SELECT * FROM e", "incremental"),
        (vacuumed, "not found"),
        (
            "CREATE OR REPLACE TABLE e AS SELECT * FROM e",
            "incremental",
        ),
        (
            "ALTER TABLE e ADD COLUMN note STRING",
            "full the table's columns changed",
        ),
        (
            "RESTORE e TO VERSION AS OF 4",
            "full the table's columns changed",
        ),
        (
            "CREATE OR REPLACE VIEW v AS SELECT DISTINCT * FROM e",
            "full a view of the source was replaced",
        ),
        ("OPTIMIZE e", "incremental"),
        (
            "UPDATE e SET x = 3",
            "full the source's query combines the rows of a table that changed",
        ),
        (
            "COPY e TO 'refresh.parquet'; CREATE OR REPLACE VIEW v AS SELECT * \
             FROM 'refresh.parquet'",
            "no versions, such as files",
        ),
    ] {
        script(
            &session,
            &format!("{change}; REFRESH MATERIALIZATION m AS OF TIMESTAMP '2024-01-02'"),
        )
        .await;
        let run = last_run(&session, "m").await;
        assert!(run.contains(expected), "{change}: {run}");
        assert!(
            rows(&session, "CHECK MATERIALIZATION m").await.is_empty(),
            "{change}"
        );
    }
}

async fn training_set_reads_an_offline_table_only_where_it_answers() {
    let session = session().await;
    script(&session, DAILY).await;

    // Returns whether the plan reads the offline table in place of the source, and the value.
    let read = async |time: &str| {
        let query =
            format!("SELECT s FROM training_set(TABLE(SELECT 1 AS k, {time} AS ts), array('s'))");
        let plan = rows(&session, &format!("EXPLAIN {query}"))
            .await
            .concat()
            .concat();
        assert_ne!(
            plan.contains("m_offline"),
            plan.contains("main.default.e") || plan.contains("TableScan: e"),
            "{plan}"
        );
        (
            plan.contains("m_offline"),
            rows(&session, &query).await.concat().concat(),
        )
    };
    let covered = "TIMESTAMP '2024-01-02 23:59:59'";
    assert_eq!(read(covered).await, (true, "1".into()));
    assert_eq!(read("DATE '2024-01-03'").await, (false, String::new()));
    assert_eq!(
        read(&format!("CASE WHEN random() < 2 THEN {covered} END")).await,
        (false, "1".into())
    );
    rows(&session, "INSERT INTO e SELECT * FROM e").await;
    assert_eq!(read(covered).await, (false, "2".into()));
    script(
        &session,
        "REFRESH MATERIALIZATION m AS OF TIMESTAMP '2024-01-02'; OPTIMIZE e",
    )
    .await;
    assert_eq!(read(covered).await, (true, "2".into()));
}
