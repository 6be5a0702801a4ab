//! Seeded fuzzing of the parsers. `FUZZ_CASES` sets how many statements are tried.

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use tarn_engine::{ErrorKind, split};
use tokio::runtime::Handle;

use crate::{error, rows, seeded, session};

crate::trials! {
    a_script_splits_into_the_statements_that_it_was_joined_from,
    damaged_statements_fail_cleanly,
    long_statements_work_up_to_the_limits,
    a_declared_type_comes_back_from_the_log,
    a_duration_is_the_sum_of_its_parts,
}

async fn a_script_splits_into_the_statements_that_it_was_joined_from() {
    let pieces = [
        "SELECT",
        "é",
        "'a;''b'",
        "\"c;\"",
        "`d;`",
        "$$ e;\n'$$",
        "$x$;$$$x$",
        "/* ; /* ; */ */ 1",
        "-- ;\n2",
        "\r\n3",
        "(",
        "🙂",
    ];
    let statement = prop::collection::vec(prop::sample::select(pieces.to_vec()), 0..6)
        .prop_map(|pieces| format!("x {}", pieces.join(" ")));
    let checked = seeded(500).run(&prop::collection::vec(statement, 1..5), |statements| {
        let script = split(&format!(
            "-- first\n{}",
            statements.join(";; /* between */\n")
        ));
        let found = script.statements.into_iter().chain(script.rest);
        let texts: Vec<_> = found.map(|statement| statement.text).collect();
        prop_assert_eq!(texts, statements);
        Ok(())
    });
    checked.unwrap();
}

/// The statements that the fuzzer damages. Spaces separate the words that it may replace.
const VALID: [&str; 16] = [
    "SELECT * FROM k_means ( input_data => TABLE ( t ) PARTITION BY ( k , x % 2 ) \
     ORDER BY ( ts DESC , x ) , columns => array ( 'x' ) , k => 2 )",
    "SELECT * FROM training_set ( TABLE ( SELECT k , ts FROM t ) WITH SINGLE PARTITION , \
     array ( 'f' , 'default.*' ) , label => NULL )",
    "SELECT * FROM compute_features ( array ( 'f' ) , as_of => now ( ) ) \
     JOIN online_features ( TABLE ( t ) , array ( 'f' ) ) USING ( k )",
    "SELECT k DIV 2 , x / 3 AS `Y` , ts AT TIME ZONE 'UTC' , CAST ( array ( k ) AS ARRAY < LONG > \
     ) FROM t",
    "CREATE OR REPLACE TEMP FEATURE g COMMENT 'c' AS last_n ( x , 2 ) OVER SLIDING ( 2 DAYS EVERY \
     1 DAY OFFSET 1 HOUR ) DELAY 1 WEEK FROM t WHERE x > 0 ENTITY ( k ) TIMESERIES ts THEN BY x",
    "CREATE OR REPLACE FEATURES IN default ( LATEST ( x ) , first ( x ) IGNORE NULLS OVER ROLLING \
     ( UNBOUNDED ) AS h ) FROM ( SELECT * FROM t ) ENTITY ( k ) TIMESERIES ts",
    "CREATE OR REPLACE TEMP FEATURES ( REQUEST ( r DECIMAL ( 5 , 2 ) ) , f / r AS d )",
    "MATERIALIZE FEATURES ( f ) INTO m OFFLINE ONLINE AS OF DATE '2024-01-02'",
    "REFRESH MATERIALIZATION m FULL AS OF now ( )",
    "CREATE OR REPLACE TEMP FUNCTION p ( input_data TABLE , columns ARRAY < STRING > DEFAULT \
     array ( 'x' ) ) RETURNS TABLE ( cluster_id INT ) LANGUAGE RUST HANDLER 'k_means' AS $$ $$",
    "CREATE OR REPLACE TABLE u ( a INT NOT NULL DEFAULT 1 COMMENT 'c' , s STRUCT < b STRING > ) \
     USING DELTA AS VALUES ( 1 , NULL )",
    "CREATE OR REPLACE TEMP VIEW v ( a ) AS WITH c AS ( SELECT k FROM t ) SELECT * FROM c",
    "CREATE EXTERNAL TABLE e ( a INT ) STORED AS CSV LOCATION 'none.csv' PARTITIONED BY ( a ) \
     OPTIONS ( header = true )",
    "DROP VIEW IF EXISTS v , main . default . w CASCADE",
    "SHOW CREATE FEATURE f",
    "DESCRIBE DETAIL main . default . t",
];

async fn damaged_statements_fail_cleanly() {
    let session = session().await;
    let runtime = Handle::current();
    rows(
        &session,
        "CREATE TABLE t AS SELECT 1 AS k, TIMESTAMP '2024-01-01 00:00:00' AS ts, 2.5 AS x",
    )
    .await;
    rows(
        &session,
        "CREATE FEATURE f AS sum(x) OVER TUMBLING (1 DAY) FROM t ENTITY (k) TIMESERIES ts",
    )
    .await;

    // An edit inserts or replaces one word, taken from the valid statements or from this list.
    let odd = [
        "",
        "",
        "",
        "'",
        "\"\"",
        "``",
        "''",
        "é",
        "-1",
        "0",
        "99999999999999999999",
        "1e999",
        "*",
        ";",
        "$1",
        "\n",
        "/*",
        "@",
    ];
    let words: Vec<&str> = VALID
        .iter()
        .flat_map(|statement| statement.split(' '))
        .chain(odd.into_iter().cycle().take(200))
        .collect();
    let edits = prop::collection::vec(
        (
            any::<prop::sample::Index>(),
            prop::sample::select(words),
            any::<bool>(),
        ),
        0..3,
    );

    // A damaged statement may succeed or fail, but never with an internal error.
    let cases = std::env::var("FUZZ_CASES").map_or(1500, |cases| cases.parse().unwrap());
    let checked = tokio::task::block_in_place(|| {
        seeded(cases).run(
            &(prop::sample::select(VALID.to_vec()), edits),
            |(valid, edits)| {
                let mut words: Vec<&str> = valid.split(' ').collect();
                for (position, word, replaces) in edits {
                    let position = position.index(words.len());
                    words.splice(position..position + usize::from(replaces), [word]);
                }
                let sql = words.join(" ");
                let ended = runtime.block_on(async { session.sql(&sql).await?.collect().await });
                let is_internal =
                    matches!(&ended, Err(error) if error.kind() == ErrorKind::Internal);
                prop_assert!(!is_internal, "{sql}: {ended:?}");
                Ok(())
            },
        )
    });
    checked.unwrap();
}

async fn long_statements_work_up_to_the_limits() {
    let session = session().await;
    let terms = |count: usize, term: fn(usize) -> String, between: &str| {
        (0..count).map(term).collect::<Vec<_>>().join(between)
    };
    let counted = |condition: String| format!("SELECT count(*) FROM range(3) WHERE {condition}");
    assert_eq!(
        rows(
            &session,
            &counted(format!(
                "value IN ({})",
                terms(100_000, |n| (2 * n).to_string(), ",")
            ))
        )
        .await,
        [["2"]]
    );
    assert_eq!(
        rows(
            &session,
            &counted(terms(2000, |n| format!("value > {n}"), " OR "))
        )
        .await,
        [["2"]]
    );

    let nested = format!("SELECT {}1{}", "(".repeat(1000), ")".repeat(1000));
    for sql in [
        counted(terms(100_000, |_| "true".into(), " OR ")),
        terms(100_000, |_| "SELECT 1, 2".into(), " UNION ALL "),
        nested,
    ] {
        assert!(error(&session, &sql).await.message().contains("limit"));
    }
}

async fn a_declared_type_comes_back_from_the_log() {
    let leaf = prop::sample::select(vec![
        "INT",
        "STRING",
        "DECIMAL(5, 2)",
        "VARCHAR(3)",
        "TIMESTAMP",
        "VARCHAR(10)",
    ]);
    let types = leaf
        .prop_map(String::from)
        .prop_recursive(3, 12, 3, |inner| {
            let names = prop::sample::subsequence(vec!["a", "b", "\"c:d\"", "\"e,f>\""], 1..=3);
            prop_oneof![
                inner.clone().prop_map(|item| format!("ARRAY<{item} >")),
                inner
                    .clone()
                    .prop_map(|value| format!("MAP<VARCHAR(2), {value} >")),
                (names, prop::collection::vec(inner, 3)).prop_map(|(names, types)| {
                    let fields = names
                        .iter()
                        .zip(types)
                        .map(|(name, data_type)| format!("{name} {data_type}"));
                    format!("STRUCT<{} >", fields.collect::<Vec<_>>().join(", "))
                }),
            ]
        });
    let session = session().await;
    let mut runner = seeded(0);
    let plain = |sql: &str| sql.replace([' ', '"', '`'], "");
    for _ in 0..25 {
        let declared = types.new_tree(&mut runner).unwrap().current();
        rows(
            &session,
            &format!("CREATE OR REPLACE TABLE t (x {declared})"),
        )
        .await;
        let shown = &rows(&session, "SHOW CREATE TABLE t").await[0][0];
        assert_eq!(
            plain(shown),
            plain(&format!("CREATE TABLE main.default.t (x {declared})"))
        );
    }
}

async fn a_duration_is_the_sum_of_its_parts() {
    let units = prop::sample::select(vec![
        ("hour", 1),
        ("HOURS", 1),
        ("Day", 24),
        ("days", 24),
        ("weeks", 168),
    ]);
    let durations = (
        prop::sample::select(vec!["", "interval ", "INTERVAL  "]),
        prop::collection::vec((1..50, units), 1..4),
    );
    let session = session().await;
    let mut runner = seeded(0);
    rows(&session, "CREATE TABLE t (x INT)").await;
    for _ in 0..15 {
        let (prefix, parts) = durations.new_tree(&mut runner).unwrap().current();
        let text: String = parts
            .iter()
            .map(|(count, (unit, _))| format!("{count} {unit} "))
            .collect();
        let hours: i32 = parts.iter().map(|(count, (_, hours))| count * hours).sum();
        let set = format!(
            "ALTER TABLE t SET TBLPROPERTIES (delta.deletedFileRetentionDuration = \
             '{prefix}{text}')"
        );
        rows(&session, &set).await;
        let refusal = error(&session, "VACUUM t RETAIN 0 HOURS").await;
        assert!(
            refusal.message().contains(&format!("for {hours} hours")),
            "{text}: {refusal}"
        );
    }
}
