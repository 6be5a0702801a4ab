//! The plans that make slow ways of writing a query fast.

use tarn_engine::Session;

use crate::{rows, script, session};

crate::trials! {
    a_many_to_many_join_goes_last,
    a_subquery_on_an_inequality_is_a_join,
}

/// The lines of the physical plan of `query` that have `word`, from the top.
async fn operators(session: &Session, query: &str, word: &str) -> Vec<String> {
    let plans = rows(session, &format!("EXPLAIN {query}")).await;
    let lines = plans[1][1].lines().filter(|line| line.contains(word));
    lines.map(String::from).collect()
}

async fn a_many_to_many_join_goes_last() {
    let session = session().await;
    script(
        &session,
        "CREATE TABLE sales AS SELECT value % 5 AS item, value AS shop FROM range(9000);
         CREATE TABLE stock AS SELECT value % 5 AS item FROM range(9000);
         CREATE TABLE shops AS SELECT value AS shop FROM range(50)",
    )
    .await;
    let query = "SELECT count(*) FROM sales JOIN stock ON sales.item = stock.item
        JOIN shops ON sales.shop = shops.shop";
    let joins = operators(&session, query, "JoinExec").await;
    assert!(joins[0].contains("on=[(item"), "{joins:?}");
    assert!(joins[1].contains("on=[(shop"), "{joins:?}");
    assert_eq!(rows(&session, query).await, [["90000"]]);
}

async fn a_subquery_on_an_inequality_is_a_join() {
    let session = session().await;
    script(
        &session,
        "CREATE TABLE t AS SELECT value % 3 AS k, value AS x FROM range(9)",
    )
    .await;
    for (subquery, runs_for_each_row) in [
        ("count(*) FROM t WHERE x < o.x", false),
        (
            "x FROM t WHERE k = o.k AND x < o.x ORDER BY x DESC LIMIT 1",
            false,
        ),
        ("x FROM t WHERE x < o.x ORDER BY x DESC LIMIT 1", false),
        ("x FROM t WHERE x < o.x ORDER BY x LIMIT 1 OFFSET 1", true),
        ("median(x) FROM t WHERE x < o.x", true),
    ] {
        let query = format!("SELECT (SELECT {subquery}) FROM t AS o");
        let found = operators(&session, &query, "ApplyExec").await;
        assert_eq!(!found.is_empty(), runs_for_each_row, "{query}");
    }
}
