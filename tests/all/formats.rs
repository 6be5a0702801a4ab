//! What an earlier version stored opens whole, and what a later one stored is left alone.

use std::path::Path;

use tarn_engine::Engine;

use crate::{root, rows, script};

crate::trials! { a_warehouse_of_format_1_opens_whole, a_warehouse_of_a_newer_format_is_refused_untouched }

fn copy(from: &Path, to: &Path) {
    std::fs::create_dir_all(to).unwrap();
    for entry in from.read_dir().unwrap().map(Result::unwrap) {
        match entry.path() {
            path if path.is_dir() => copy(&path, &to.join(entry.file_name())),
            path => drop(std::fs::copy(path, to.join(entry.file_name())).unwrap()),
        }
    }
}

fn format_1() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    copy(&root().join("tests/fixtures/format-1"), folder.path());
    folder
}

async fn a_warehouse_of_format_1_opens_whole() {
    let folder = format_1();
    let engine = Engine::builder().warehouse(folder.path()).open().await.unwrap();
    let (admin, ada) = (engine.session("admin").unwrap(), engine.session("ada").unwrap());
    let online = "SELECT spent, recent, newest FROM online_features(TABLE(SELECT 'a' AS who), array('spent', 'recent', 'newest'))";
    for (session, query, expected) in [
        (&admin, "SELECT sum(amount) FROM purchases", "912.50"),
        (&admin, "SELECT sum(amount) FROM purchases VERSION AS OF 1", "903.50"),
        (&ada, "SELECT who FROM large", "c"),
        (&admin, "SELECT count(DISTINCT cluster_id) FROM segments(TABLE(purchases), array('amount'))", "3"),
        (&admin, "SELECT count(*), sum(spent) FROM daily_offline", "6 1825.00"),
        (&admin, online, "1.50 [1.50] 1.50"),
        (
            &admin,
            "SELECT half FROM training_set(TABLE(SELECT 'b' AS who, DATE '2024-01-02' AS ts, 2 AS parts), array('half'))",
            "5.500000",
        ),
        (&admin, "SELECT prediction FROM score_batch(TABLE(SELECT 'c' AS who, DATE '2024-01-02' AS ts), 'tiers')", "1"),
        (&admin, "SELECT name, version FROM information_schema.endpoints", "tier 1"),
        (
            &admin,
            "SELECT `trigger`, paused FROM information_schema.materializations WHERE name = 'daily'",
            "CRON '0 0 2 * * ?' TIME ZONE 'Europe/Lisbon' true",
        ),
        (&admin, "SELECT topic, (SELECT count(*) FROM clicks_rejects) FROM information_schema.streams", "clicks 0"),
        (&admin, "CHECK MATERIALIZATION daily", ""),
    ] {
        assert_eq!(rows(session, query).await.concat().join(" "), expected, "{query}");
    }
    assert_eq!((rows(&admin, "SHOW RUNS FOR daily").await.len(), rows(&admin, "SHOW TOKENS").await.len()), (2, 1));
    tokio::task::block_in_place(|| ada.endpoint("tier")).unwrap();

    script(
        &admin,
        "UPDATE purchases SET amount = 4 WHERE who = 'a'; REFRESH MATERIALIZATION daily AS OF TIMESTAMP '2024-01-03'",
    )
    .await;
    assert_eq!(rows(&admin, "SHOW RUNS FOR daily").await[0][3], "incremental");
    assert_eq!(rows(&admin, online).await, [["4.00", "[4.00]", "4.00"]]);
}

async fn a_warehouse_of_a_newer_format_is_refused_untouched() {
    let folder = format_1();
    let catalog = folder.path().join("catalog.db");
    let mut bytes = std::fs::read(&catalog).unwrap();
    // SQLite's `user_version`.
    bytes[60..64].copy_from_slice(&2_u32.to_be_bytes());
    std::fs::write(&catalog, &bytes).unwrap();
    let listing = || folder.path().read_dir().unwrap().count();
    let (before, refusal) = (listing(), Engine::builder().warehouse(folder.path()).open().await.err().unwrap());
    assert!(refusal.message().contains("needs a newer Tarn"), "{refusal}");
    assert!(listing() == before && std::fs::read(&catalog).unwrap() == bytes);
}
