//! A warehouse that an earlier version wrote opens with nothing lost, and one that a later version
//! wrote is refused and left unchanged.

use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use tarn_engine::{Engine, Session};

use crate::{root, rows, script};

crate::trials! {
    a_warehouse_of_format_1_opens_whole,
    a_table_of_format_1_keeps_its_defaults_through_changes,
    a_warehouse_of_format_2_opens_whole,
    a_warehouse_of_a_newer_format_is_refused_untouched,
}

/// Copies a folder and everything in it.
fn copy(from: &Path, to: &Path) {
    std::fs::create_dir_all(to).unwrap();
    for entry in from.read_dir().unwrap().map(Result::unwrap) {
        let source = entry.path();
        let target = to.join(entry.file_name());
        if source.is_dir() {
            copy(&source, &target);
        } else {
            std::fs::copy(source, target).unwrap();
        }
    }
}

/// Returns a temporary copy of a warehouse in `tests/fixtures`.
fn fixture(name: &str) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    copy(&root().join("tests/fixtures").join(name), folder.path());
    folder
}

async fn a_warehouse_of_format_1_opens_whole() {
    let folder = fixture("format-1");
    let engine = Engine::builder()
        .warehouse(folder.path())
        .open()
        .await
        .unwrap();
    let admin = engine.session("admin").unwrap();
    let ada = engine.session("ada").unwrap();
    let online = "SELECT spent, recent, newest FROM online_features(TABLE(SELECT 'a' AS who), \
                  array('spent', 'recent', 'newest'))";
    for (session, query, expected) in [
        (&admin, "SELECT sum(amount) FROM purchases", "912.50"),
        (
            &admin,
            "SELECT sum(amount) FROM purchases VERSION AS OF 1",
            "903.50",
        ),
        (&ada, "SELECT who FROM large", "c"),
        (
            &admin,
            "SELECT count(DISTINCT cluster_id) FROM segments(TABLE(purchases), array('amount'))",
            "3",
        ),
        (
            &admin,
            "SELECT count(*), sum(spent) FROM daily_offline",
            "6 1825.00",
        ),
        (&admin, online, "1.50 [1.50] 1.50"),
        (
            &admin,
            "SELECT half FROM training_set(TABLE(SELECT 'b' AS who, DATE '2024-01-02' AS ts, \
             2 AS parts), array('half'))",
            "5.500000",
        ),
        (
            &admin,
            "SELECT prediction FROM score_batch(TABLE(SELECT 'c' AS who, \
             DATE '2024-01-02' AS ts), 'tiers')",
            "1",
        ),
        (
            &admin,
            "SELECT name, version FROM information_schema.endpoints",
            "tier 1",
        ),
        (
            &admin,
            "SELECT `trigger`, paused FROM information_schema.materializations \
             WHERE name = 'daily'",
            "CRON '0 0 2 * * ?' TIME ZONE 'Europe/Lisbon' true",
        ),
        (
            &admin,
            "SELECT topic, (SELECT count(*) FROM clicks_rejects) FROM information_schema.streams",
            "clicks 0",
        ),
        (&admin, "CHECK MATERIALIZATION daily", ""),
    ] {
        assert_eq!(
            rows(session, query).await.concat().join(" "),
            expected,
            "{query}"
        );
    }
    assert_eq!(
        (
            rows(&admin, "SHOW RUNS FOR daily").await.len(),
            rows(&admin, "SHOW TOKENS").await.len()
        ),
        (2, 1)
    );
    tokio::task::block_in_place(|| ada.endpoint("tier")).unwrap();

    script(
        &admin,
        "UPDATE purchases SET amount = 4 WHERE who = 'a'; \
         REFRESH MATERIALIZATION daily AS OF TIMESTAMP '2024-01-03'",
    )
    .await;
    check_first_refresh(&admin, "daily").await;
    assert_eq!(rows(&admin, online).await, [["4.00", "[4.00]", "4.00"]]);
}

/// The first refresh after an upgrade is a full one, and the next builds on it.
async fn check_first_refresh(session: &Session, name: &str) {
    let runs = format!("SHOW RUNS FOR {name}");
    let first = rows(session, &runs).await.remove(0);
    assert_eq!(first[3], "full");
    assert!(
        first.concat().contains("another version of Tarn"),
        "{first:?}"
    );
    script(
        session,
        &format!("REFRESH MATERIALIZATION {name} AS OF '{}'", first[5]),
    )
    .await;
    assert_eq!(rows(session, &runs).await[0][3], "incremental");
}

async fn a_table_of_format_1_keeps_its_defaults_through_changes() {
    let folder = fixture("format-1");
    let admin = Engine::builder()
        .warehouse(folder.path())
        .open()
        .await
        .unwrap()
        .session("admin")
        .unwrap();
    let default = async || {
        script(
            &admin,
            "DELETE FROM purchases WHERE who = 'new'; INSERT INTO purchases (who) VALUES ('new')",
        )
        .await;
        rows(&admin, "SELECT amount FROM purchases WHERE who = 'new'")
            .await
            .concat()
            .concat()
    };
    assert!(rows(&admin, "SHOW TABLES DROPPED").await.is_empty());
    for (change, expected) in [
        ("SELECT 1", "0.00"),
        ("ALTER TABLE purchases ADD COLUMN note STRING", "0.00"),
        ("ALTER TABLE purchases ALTER COLUMN amount DROP DEFAULT", ""),
        ("RESTORE purchases TO VERSION AS OF 2", "0.00"),
        (
            "CREATE OR REPLACE TABLE purchases AS SELECT * FROM purchases",
            "",
        ),
        (
            "RESTORE purchases TO VERSION AS OF 2; DROP TABLE purchases CASCADE; \
             UNDROP TABLE purchases",
            "0.00",
        ),
    ] {
        script(&admin, change).await;
        assert_eq!(default().await, expected, "{change}");
    }
    assert_eq!(
        rows(&admin, "SELECT sum(amount) FROM purchases").await,
        [["912.50"]]
    );
}

async fn a_warehouse_of_format_2_opens_whole() {
    let folder = fixture("format-2");
    // The clock stands at a time before the fixture's dropped table expires.
    let clock = || UNIX_EPOCH + Duration::from_secs(1_750_000_000);
    let engine = Engine::builder()
        .warehouse(folder.path())
        .clock(clock)
        .open()
        .await
        .unwrap();
    let admin = engine.session("admin").unwrap();
    let ada = engine.session("ada").unwrap();
    let stored = "SELECT spent FROM online_features(TABLE(SELECT 'a' AS who), array('spent'))";
    assert_eq!(rows(&admin, stored).await, [["1"]]);
    script(
        &admin,
        "UNDROP TABLE scraps; INSERT INTO sales (who, ts) VALUES ('c', '2024-01-01')",
    )
    .await;
    script(
        &admin,
        "REFRESH MATERIALIZATION totals AS OF TIMESTAMP '2024-01-03'",
    )
    .await;
    for (session, query, expected) in [
        (&ada, "SELECT x FROM scraps", "1"),
        (
            &admin,
            "SELECT who, amount FROM paid ORDER BY who",
            "a 1 c 7",
        ),
        (
            &admin,
            "SELECT spent FROM online_features(TABLE(SELECT who FROM sales), array('spent')) \
             ORDER BY 1",
            "1 7",
        ),
        (&admin, "CHECK MATERIALIZATION totals", ""),
    ] {
        assert_eq!(
            rows(session, query).await.concat().join(" "),
            expected,
            "{query}"
        );
    }
    assert!(
        admin
            .sql("INSERT INTO sales (who) VALUES ('long')")
            .await
            .is_err()
    );
}

async fn a_warehouse_of_a_newer_format_is_refused_untouched() {
    let folder = fixture("format-1");
    let catalog = folder.path().join("catalog.db");
    let mut bytes = std::fs::read(&catalog).unwrap();
    // These bytes are SQLite's `user_version`, which holds the warehouse's format.
    bytes[60..64].copy_from_slice(&3_u32.to_be_bytes());
    std::fs::write(&catalog, &bytes).unwrap();
    let listing = || folder.path().read_dir().unwrap().count();
    let before = listing();

    let opened = Engine::builder().warehouse(folder.path()).open().await;
    let refusal = opened.err().unwrap();
    assert!(
        refusal.message().contains("needs a newer Tarn"),
        "{refusal}"
    );
    assert!(listing() == before && std::fs::read(&catalog).unwrap() == bytes);
}
