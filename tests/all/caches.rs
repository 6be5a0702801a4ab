//! What one engine has cached never hides what another has changed.

use std::fs::{self, File};
use std::path::Path;

use tarn_engine::{Engine, Session};

use crate::{error, rows, script, session};

crate::trials! {
    appends_follow_the_commits_of_another_engine,
    a_table_that_is_replaced_at_the_same_version_is_read_again,
    a_parquet_file_that_is_replaced_with_the_same_size_and_time_is_read_again,
}

async fn session_in(folder: &Path) -> Session {
    let engine = Engine::builder().warehouse(folder).open().await.unwrap();
    engine.session("admin").unwrap()
}

async fn appends_follow_the_commits_of_another_engine() {
    let folder = tempfile::tempdir().unwrap();
    let one = session_in(folder.path()).await;
    let other = session_in(folder.path()).await;
    script(&one, "CREATE TABLE t (x INT); INSERT INTO t VALUES (1)").await;
    script(
        &other,
        "INSERT INTO t VALUES (2); DELETE FROM t WHERE x = 1",
    )
    .await;
    script(&one, "INSERT INTO t VALUES (4); INSERT INTO t VALUES (8)").await;
    script(&one, "INSERT INTO t VALUES ((SELECT sum(x) FROM t))").await;
    assert_eq!(rows(&other, "SELECT sum(x) FROM t").await, [["28"]]);

    script(&other, "ALTER TABLE t ADD COLUMN y INT").await;
    let message = error(&one, "INSERT INTO t VALUES (0)").await.to_string();
    assert!(message.contains("cannot fill 2 columns"), "{message}");
}

async fn a_table_that_is_replaced_at_the_same_version_is_read_again() {
    let session = session().await;
    script(
        &session,
        "CREATE TABLE a AS SELECT 1 AS x; CREATE TABLE b AS SELECT 2 AS x",
    )
    .await;
    let a = rows(&session, "DESCRIBE DETAIL a").await[0][2].clone();
    let b = rows(&session, "DESCRIBE DETAIL b").await[0][2].clone();
    assert_eq!(rows(&session, "SELECT x FROM a").await, [["1"]]);
    fs::remove_dir_all(&a).unwrap();
    fs::rename(b, a).unwrap();
    assert_eq!(rows(&session, "SELECT x FROM a").await, [["2"]]);
}

async fn a_parquet_file_that_is_replaced_with_the_same_size_and_time_is_read_again() {
    let session = session().await;
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("t.parquet");
    for name in ["a", "b"] {
        let copy = format!("COPY (SELECT 1 AS {name}) TO '{}'", path.display());
        script(&session, &copy).await;
        let file = File::options().write(true).open(&path).unwrap();
        file.set_modified(std::time::UNIX_EPOCH).unwrap();
        let query = format!("SELECT {name} FROM '{}'", path.display());
        assert_eq!(rows(&session, &query).await, [["1"]]);
    }
}
