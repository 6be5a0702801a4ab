//! Look-ups, parameters and rows that an embedder brings.

use std::sync::Arc;

use tarn_engine::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use tarn_engine::arrow::util::display::array_value_to_string;
use tarn_engine::{Engine, ErrorKind, Literal, Lookup, Parameters, Result, Rows};

use crate::{rows, script, session};

crate::trials! {
    a_look_up_follows_refreshes_and_grants_of_another_engine,
    an_endpoints_error_quotes_no_value_that_the_caller_may_not_read,
    parameters_are_values_and_never_sql,
    appended_rows_match_by_name_and_take_defaults,
}

/// Looks up `columns`, and returns the first row as text, without its temporal columns.
fn read(lookup: &Lookup, columns: Vec<(&str, ArrayRef)>) -> Result<Vec<String>> {
    let result = lookup.read(&RecordBatch::try_from_iter(columns).unwrap())?;
    let values = result
        .columns()
        .iter()
        .filter(|column| !column.data_type().is_temporal());
    Ok(values
        .map(|column| array_value_to_string(column, 0).unwrap())
        .collect())
}

async fn a_look_up_follows_refreshes_and_grants_of_another_engine() {
    let folder = tempfile::tempdir().unwrap();
    let open = || async {
        Engine::builder()
            .warehouse(folder.path())
            .open()
            .await
            .unwrap()
    };
    let engine = open().await;
    let admin = open().await.session("admin").unwrap();
    let setup = "
        CREATE TABLE e AS SELECT 'a' AS who, 7 AS shop, DATE '2024-01-01' AS ts, 10 AS x;
        CREATE FEATURE newest AS LATEST(x) FROM e ENTITY (who, shop) TIMESERIES ts;
        CREATE FEATURE asked AS REQUEST (asked INT); CREATE FEATURE share AS asked / newest;
        MATERIALIZE FEATURES (newest) INTO m ONLINE; CREATE ENDPOINT f FOR FEATURES (newest, share);
        CREATE USER ada; GRANT USE SCHEMA ON SCHEMA default TO ada; \
            GRANT EXECUTE ON ENDPOINT f TO ada";
    script(&admin, setup).await;
    let number = |number: i64| Arc::new(Int64Array::from(vec![number])) as ArrayRef;
    let key = |shop| {
        vec![
            ("asked", number(5)),
            ("SHOP", number(shop)),
            ("who", Arc::new(StringArray::from(vec!["a"])) as ArrayRef),
        ]
    };

    assert_eq!(
        engine
            .lookup("ada", &["newest"])
            .err()
            .map(|error| error.kind()),
        Some(ErrorKind::Denied)
    );
    let direct = engine.lookup("admin", &["share"]).unwrap();
    let served = engine.session("ada").unwrap().endpoint("f").unwrap();
    assert_eq!(read(&direct, key(7)).unwrap(), ["0.5"]);
    assert_eq!(read(&served, key(8)).unwrap(), ["", ""]);
    assert_eq!(
        read(&served, vec![("asked", number(5)), ("newest", number(0))]).unwrap(),
        ["0", ""]
    );
    assert!(
        read(&served, vec![("asked", number(5))])
            .unwrap_err()
            .message()
            .contains("lacks the entity column `who`")
    );

    // Prepared look-ups see a refresh, a revoked grant and a lost store at their next read.
    script(&admin, "UPDATE e SET x = 20; REFRESH MATERIALIZATION m").await;
    assert_eq!(read(&served, key(7)).unwrap(), ["20", "0.25"]);
    rows(&admin, "REVOKE EXECUTE ON ENDPOINT f FROM ada").await;
    assert_eq!(read(&served, key(7)).unwrap_err().kind(), ErrorKind::Denied);
    std::fs::remove_dir_all(folder.path().join("online")).unwrap();
    assert_eq!(
        read(&direct, key(7)).unwrap_err().kind(),
        ErrorKind::Storage
    );
}

async fn an_endpoints_error_quotes_no_value_that_the_caller_may_not_read() {
    let engine = Engine::builder().temporary().open().await.unwrap();
    let setup = "
        CREATE TABLE e AS SELECT 1 AS who, DATE '2024-01-01' AS ts, 'card-4111' AS card;
        CREATE FEATURE newest AS LATEST(card) FROM e ENTITY (who) TIMESERIES ts;
        CREATE FEATURE valid AS CAST(newest AS INT) > 0;
        MATERIALIZE FEATURES (newest) INTO m ONLINE; CREATE ENDPOINT f FOR FEATURES (valid);
        CREATE USER ada; GRANT USE SCHEMA ON SCHEMA default TO ada; \
            GRANT EXECUTE ON ENDPOINT f TO ada";
    script(&engine.session("admin").unwrap(), setup).await;
    let error_for = |user| {
        let endpoint = engine.session(user).unwrap().endpoint("f").unwrap();
        read(
            &endpoint,
            vec![("who", Arc::new(Int64Array::from(vec![1])))],
        )
        .unwrap_err()
        .to_string()
    };
    assert!(error_for("admin").contains("card-4111"));
    assert_eq!(
        error_for("ada"),
        "the endpoint failed; only those who may read its features are told why"
    );
}

async fn parameters_are_values_and_never_sql() {
    let session = session().await;
    let text = "'); DROP TABLE t; -- ? \\' $1";
    rows(
        &session,
        "CREATE TABLE t (s STRING, n BIGINT, d DECIMAL(30, 2))",
    )
    .await;
    let positional = vec![
        Literal::Text(text.into()),
        Literal::Integer(i64::MIN),
        Literal::Decimal("123456789012345678901.23".into()),
    ];
    session
        .sql_with(
            "INSERT INTO t VALUES (?, ?, $3)",
            Parameters {
                positional,
                named: Vec::new(),
            },
        )
        .await
        .unwrap();
    let named = vec![
        ("least".into(), Literal::Double(-1e300)),
        ("text".into(), Literal::Text(text.into())),
    ];
    let query = "UPDATE t SET n = n + 1 WHERE n > :least AND s = $text";
    session
        .sql_with(
            query,
            Parameters {
                positional: Vec::new(),
                named,
            },
        )
        .await
        .unwrap();
    assert_eq!(
        rows(&session, "SELECT * FROM t").await,
        [[text, "-9223372036854775807", "123456789012345678901.23"]]
    );
    for query in ["SELECT ?, ?", "SELECT 1"] {
        let parameters = Parameters {
            positional: vec![Literal::Null],
            named: Vec::new(),
        };
        assert!(
            session.sql_with(query, parameters).await.is_err(),
            "{query}"
        );
    }
}

async fn appended_rows_match_by_name_and_take_defaults() {
    let session = session().await;
    rows(
        &session,
        "CREATE TABLE t (n INT NOT NULL, s STRING DEFAULT 'none')",
    )
    .await;
    let lines = |text: &str| Rows::JsonLines(text.into());
    assert_eq!(
        session
            .append(
                "t",
                lines("\u{feff}{\"N\": 1}\r\n\n{\"s\": null, \"n\": 2.0}")
            )
            .await
            .unwrap(),
        2
    );
    assert_eq!(
        session
            .append("main.default.t", Rows::Csv("s;n\nthree;3".into()))
            .await
            .unwrap(),
        1
    );
    for (text, expected) in [
        ("{\"n\": 4}\n{\"n\": 4.5}", "line 2"),
        ("{\"n\": 4, \"z\": 1}", "`z`"),
        ("{}", "NOT NULL"),
    ] {
        let refusal = session.append("t", lines(text)).await.unwrap_err();
        assert!(refusal.message().contains(expected), "{refusal}");
    }
    session
        .upload(
            "mine",
            lines("{\"n\": 1}\n{\"n\": 2}\n{\"n\": 3}\n{\"n\": 4}"),
        )
        .await
        .unwrap();
    assert_eq!(
        rows(
            &session,
            "SELECT n, s FROM t JOIN mine USING (n) ORDER BY n"
        )
        .await,
        [["1", "none"], ["2", ""], ["3", "three"]]
    );
    assert!(session.fresh().sql("SELECT * FROM mine").await.is_err());
}
