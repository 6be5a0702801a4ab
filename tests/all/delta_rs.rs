//! What delta-rs gets wrong about tables that Spark writes, and Tarn gets right with code of its
//! own. Once an upgrade makes a test here fail on delta-rs's side, that code can go.

use std::path::Path;

use datafusion::prelude::{SessionContext, col, ident, lit};
use deltalake::table::config::TablePropertiesExt;
use deltalake::{DeltaTable, ensure_table_uri};
use serde_json::{Value, json};
use tarn_engine::Session;

use crate::{error, rows, script, session};

crate::trials! {
    its_delete_misses_a_path_as_spark_spells_it,
    it_takes_defaults_for_properties_as_spark_spells_them,
    it_refuses_a_feature_that_asks_nothing_of_readers,
    it_reads_an_emptied_commit_as_no_change,
    it_reads_nulls_if_the_mapping_mode_has_a_capital,
    it_reads_nulls_for_a_column_in_other_letter_case,
    it_reads_nulls_for_a_column_that_is_known_by_its_field_id,
    a_binary_partition_is_not_written,
    a_rename_follows_the_columns_with_statistics_whatever_the_partitions,
    a_regular_expression_is_javas,
    a_gap_in_the_log_is_an_error,
}

/// Creates a table `t` with the ids 1 and 2, and returns its folder. `edit` rewrites each action of
/// the table's one commit, to imitate what Spark writes.
async fn spark_table(session: &Session, edit: impl Fn(&mut Value)) -> String {
    script(
        session,
        "CREATE TABLE t PARTITIONED BY (city) AS SELECT * FROM VALUES (1, 'x'), (2, 'x') \
         AS v(id, city)",
    )
    .await;
    let folder = rows(session, "DESCRIBE DETAIL t").await[0][2].clone();
    let commit = Path::new(&folder).join("_delta_log/00000000000000000000.json");
    let text = std::fs::read_to_string(&commit).unwrap();
    let actions = text.lines().map(|line| {
        let mut action = serde_json::from_str(line).unwrap();
        edit(&mut action);
        format!("{action}\n")
    });
    std::fs::write(commit, actions.collect::<String>()).unwrap();
    folder
}

/// Opens a table with delta-rs alone.
async fn open(folder: &str) -> DeltaTable {
    deltalake::open_table(ensure_table_uri(folder).unwrap())
        .await
        .unwrap()
}

/// The number of values other than NULL that delta-rs reads in a column.
async fn count_values(folder: &str, column: &str) -> usize {
    let table = open(folder).await.table_provider().await.unwrap();
    let rows = SessionContext::new().read_table(table).unwrap();
    rows.filter(ident(column).is_not_null())
        .unwrap()
        .count()
        .await
        .unwrap()
}

/// Replaces a text in each of a table's commits.
fn replace_in_log(folder: &str, from: &str, to: &str) {
    for commit in std::fs::read_dir(format!("{folder}/_delta_log")).unwrap() {
        let path = commit.unwrap().path();
        std::fs::write(
            &path,
            std::fs::read_to_string(&path).unwrap().replace(from, to),
        )
        .unwrap();
    }
}

/// The ids that Tarn reads in `t`, in order and separated by spaces.
async fn ids(session: &Session) -> String {
    rows(session, "SELECT id FROM t ORDER BY id")
        .await
        .concat()
        .join(" ")
}

async fn its_delete_misses_a_path_as_spark_spells_it() {
    let in_sao_paulo = async |session: &Session| {
        let folder = spark_table(session, |action| {
            if let Some(path) = action.pointer_mut("/add/path") {
                *path = path
                    .as_str()
                    .unwrap()
                    .replace("city=x", "São%20Paulo")
                    .into();
            }
        });
        let folder = folder.await;
        std::fs::rename(format!("{folder}/city=x"), format!("{folder}/São Paulo")).unwrap();
        folder
    };

    // delta-rs adds the rewritten file, but fails to remove the original.
    let theirs = session().await;
    open(&in_sao_paulo(&theirs).await)
        .await
        .delete()
        .with_predicate(col("id").eq(lit(1_i64)))
        .await
        .unwrap();
    assert_eq!(ids(&theirs).await, "1 2 2");

    let ours = session().await;
    in_sao_paulo(&ours).await;
    script(&ours, "DELETE FROM t WHERE id = 1").await;
    assert_eq!(ids(&ours).await, "2");
}

async fn it_takes_defaults_for_properties_as_spark_spells_them() {
    let session = session().await;
    let folder = spark_table(&session, |action| {
        if let Some(properties) = action.pointer_mut("/metaData/configuration") {
            *properties = json!({
                "delta.appendOnly": "True",
                "delta.deletedFileRetentionDuration": "30 days 12 hours",
            });
        }
    });
    let table = open(&folder.await).await;
    let properties = table.snapshot().unwrap().table_config();
    assert!(!properties.append_only());
    assert_eq!(
        properties.deleted_file_retention_duration().as_secs(),
        7 * 24 * 3600
    );

    assert!(
        error(&session, "DELETE FROM t")
            .await
            .message()
            .contains("appendOnly")
    );
    assert!(
        error(&session, "VACUUM t RETAIN 30 DAYS")
            .await
            .message()
            .contains("for 732 hours")
    );
}

async fn it_refuses_a_feature_that_asks_nothing_of_readers() {
    let session = session().await;
    let folder = spark_table(&session, |action| {
        if let Some(protocol) = action.get_mut("protocol") {
            *protocol = json!({
                "minReaderVersion": 3, "readerFeatures": ["vacuumProtocolCheck"],
                "minWriterVersion": 7, "writerFeatures": ["vacuumProtocolCheck", "changeDataFeed"],
            });
        }
    });
    assert!(open(&folder.await).await.table_provider().await.is_err());

    script(&session, "UPDATE t SET id = 3 WHERE id = 1; VACUUM t").await;
    assert_eq!(ids(&session).await, "2 3");
}

async fn it_reads_an_emptied_commit_as_no_change() {
    let session = session().await;
    let folder = spark_table(&session, |_| {}).await;
    let commit = format!("{folder}/_delta_log/00000000000000000001.json");
    std::fs::write(&commit, "").unwrap();
    assert_eq!(open(&folder).await.version(), Some(1));

    for contents in ["", "\n", "{}\n", "{\"add\": {\"pa"] {
        std::fs::write(&commit, contents).unwrap();
        let refusal = error(&session, "SELECT * FROM t").await;
        assert!(
            refusal.message().contains("00000000000000000001.json"),
            "{refusal}"
        );
    }
}

async fn it_reads_nulls_if_the_mapping_mode_has_a_capital() {
    let session = session().await;
    let folder = spark_table(&session, |action| {
        if let Some(protocol) = action.get_mut("protocol") {
            *protocol = json!({"minReaderVersion": 2, "minWriterVersion": 5});
        }
        // The metadata is what Spark leaves after it turns mapping on and renames a column.
        if let Some(metadata) = action.get_mut("metaData") {
            let column = |name: &str, physical: &str, data_type: &str, id: u32| {
                let mapping = json!({
                    "delta.columnMapping.id": id,
                    "delta.columnMapping.physicalName": physical,
                });
                json!({"name": name, "type": data_type, "nullable": true, "metadata": mapping})
            };
            let fields = [
                column("n", "id", "long", 1),
                column("city", "city", "string", 2),
            ];
            metadata["schemaString"] = json!({"type": "struct", "fields": fields})
                .to_string()
                .into();
            metadata["configuration"] =
                json!({"delta.columnMapping.mode": "Name", "delta.columnMapping.maxColumnId": "2"});
        }
    });
    assert_eq!(count_values(&folder.await, "n").await, 0);

    script(&session, "UPDATE t SET n = 3 WHERE n = 1 AND city = 'x'").await;
    assert_eq!(
        rows(&session, "SELECT * FROM t ORDER BY n").await,
        [["2", "x"], ["3", "x"]]
    );
}

const WITH_A_STRUCT: &str =
    "CREATE TABLE t AS SELECT * FROM VALUES (1, {low: 10}), (2, {low: 20}) AS v(low, s)";

async fn it_reads_nulls_for_a_column_in_other_letter_case() {
    let session = session().await;
    script(&session, WITH_A_STRUCT).await;
    let folder = rows(&session, "DESCRIBE DETAIL t").await[0][2].clone();
    replace_in_log(&folder, r#"\"low\""#, r#"\"LOW\""#);
    assert_eq!(count_values(&folder, "LOW").await, 0);

    assert_eq!(
        rows(&session, "SELECT low FROM t WHERE s.low = 20 AND low > 0").await,
        [["2"]]
    );
    script(&session, "UPDATE t SET low = 3 WHERE low = 1").await;
    assert_eq!(
        rows(&session, "SELECT low, s.low AS inner_low FROM t ORDER BY 1").await,
        [["2", "20"], ["3", "10"]]
    );
}

async fn it_reads_nulls_for_a_column_that_is_known_by_its_field_id() {
    let session = session().await;
    let column = |name: &str, data_type: Value, id: u32| {
        let mapping = json!({
            "delta.columnMapping.id": id,
            "delta.columnMapping.physicalName": format!("before-{id}"),
        });
        json!({"name": name, "type": data_type, "nullable": true, "metadata": mapping})
    };
    let inner = json!({"type": "struct", "fields": [column("x", json!("long"), 4)]});
    let fields = [
        column("id", json!("long"), 1),
        column("n", json!("long"), 2),
        column("s", inner, 3),
    ];
    let folder = spark_table(&session, |action| {
        if let Some(protocol) = action.get_mut("protocol") {
            *protocol = json!({"minReaderVersion": 2, "minWriterVersion": 5});
        } else if let Some(metadata) = action.get_mut("metaData") {
            metadata["schemaString"] = json!({"type": "struct", "fields": fields})
                .to_string()
                .into();
            metadata["partitionColumns"] = json!([]);
            metadata["configuration"] =
                json!({"delta.columnMapping.mode": "id", "delta.columnMapping.maxColumnId": "4"});
        } else if action.get("add").is_some() {
            *action = json!({"txn": {"appId": "nothing", "version": 1}});
        }
    });
    let folder = folder.await;
    script(
        &session,
        "INSERT INTO t VALUES (1, 5, {x: 10}), (2, 6, {x: 20})",
    )
    .await;
    // The log's name for `n` becomes the file's name for `id`.
    for (from, to) in [
        ("before-1", "after-1"),
        ("before-2", "before-1"),
        ("before-4", "after-4"),
    ] {
        replace_in_log(&folder, from, to);
    }
    assert_eq!(count_values(&folder, "id").await, 0);

    assert_eq!(
        rows(&session, "SELECT id FROM t WHERE n = 6 AND s.x = 20").await,
        [["2"]]
    );
    script(&session, "UPDATE t SET id = 3 WHERE id = 1").await;
    assert_eq!(
        rows(&session, "SELECT id, n, s.x FROM t ORDER BY id").await,
        [["2", "6", "20"], ["3", "5", "10"]]
    );
}

async fn a_binary_partition_is_not_written() {
    let session = session().await;
    replace_in_log(
        &spark_table(&session, |_| {}).await,
        r#"\"string\""#,
        r#"\"binary\""#,
    );
    assert!(
        error(&session, "UPDATE t SET id = 3 WHERE id = 1")
            .await
            .message()
            .contains("a BINARY")
    );
    assert_eq!(
        rows(&session, "SELECT DISTINCT CAST(city AS STRING) FROM t").await,
        [["x"]]
    );
}

async fn a_rename_follows_the_columns_with_statistics_whatever_the_partitions() {
    let session = session().await;
    let folder = spark_table(&session, |action| {
        if let Some(properties) = action.pointer_mut("/metaData/configuration") {
            *properties = json!({"delta.dataSkippingStatsColumns": "ID,more"});
        } else if let Some(value) = action.pointer_mut("/add/partitionValues/city") {
            *value = "1.5".into();
        }
    });
    replace_in_log(&folder.await, r#"\"string\""#, r#"\"double\""#);
    script(
        &session,
        "ALTER TABLE t ADD COLUMN more INT; ALTER TABLE t RENAME id TO n; \
         ALTER TABLE t DROP COLUMN more",
    )
    .await;
    assert_eq!(
        rows(&session, "SHOW TBLPROPERTIES t").await,
        [["delta.dataSkippingStatsColumns", "`n`"]]
    );
    assert_eq!(
        rows(&session, "SELECT * FROM t ORDER BY n").await,
        [["1", "1.5"], ["2", "1.5"]]
    );
}

async fn a_regular_expression_is_javas() {
    let session = session().await;
    let constrained = |action: &mut Value| {
        if let Some(properties) = action.pointer_mut("/metaData/configuration") {
            *properties = json!({"delta.constraints.shape": r"city RLIKE '^\\d[\\w.].$'"});
        }
    };
    spark_table(&session, constrained).await;
    script(
        &session,
        "INSERT INTO t VALUES (3, '1.é'), (4, '1ab' || chr(10))",
    )
    .await;
    for city in ["'١ab'", "'1éb'", "'1a' || chr(13)"] {
        let refusal = error(&session, &format!("INSERT INTO t VALUES (5, {city})")).await;
        assert!(refusal.message().contains("shape"), "{refusal}");
    }
}

async fn a_gap_in_the_log_is_an_error() {
    let session = session().await;
    let folder = spark_table(&session, |_| {}).await;
    script(
        &session,
        "INSERT INTO t VALUES (3, 'x'); INSERT INTO t VALUES (4, 'x')",
    )
    .await;
    std::fs::remove_file(format!("{folder}/_delta_log/00000000000000000001.json")).unwrap();
    assert!(
        error(&session, "SELECT * FROM t")
            .await
            .message()
            .contains("a commit is missing")
    );
}
