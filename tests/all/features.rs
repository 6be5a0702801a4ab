//! Compares every aggregate over every kind of window, through SQL, with a slow and obvious
//! implementation of the rules.

use std::cmp::Ordering;

use proptest::prelude::*;
use tarn_engine::Session;
use tokio::runtime::Handle;

use crate::{rows, script, seeded, session, with_clock};

crate::trials! {
    every_aggregate_matches_the_slow_way_in_training_sets_and_online,
    every_aggregate_streams_what_training_set_gives,
}

pub const AGGREGATES: [&str; 20] = [
    "count(*)",
    "count(x)",
    "sum(x)",
    "avg(x)",
    "min(x)",
    "max(x)",
    "var_pop(x)",
    "var_samp(x)",
    "stddev_pop(x)",
    "stddev_samp(x)",
    "first(x)",
    "last(x)",
    "first(x) IGNORE NULLS",
    "last(x) IGNORE NULLS",
    "first_n(x, 3)",
    "last_n(x, 3)",
    "first_distinct(x, 3)",
    "last_distinct(x, 3)",
    "approx_count_distinct(x)",
    "approx_percentile(x, 0.3)",
];

/// A key, a time in seconds and a value, each of which may be NULL.
type Event = (Option<i64>, Option<i64>, Option<f64>);

/// A feature's window, with all lengths in seconds.
#[derive(Debug, Clone, Copy)]
struct Window {
    /// `None` for an unbounded window.
    duration: Option<i64>,
    /// The period and the offset of the boundaries, or `None` for a rolling window.
    grid: Option<(i64, i64)>,
    delay: i64,
}

impl Window {
    fn sql(self) -> String {
        let shape = match (self.duration, self.grid) {
            (None, _) => "ROLLING (UNBOUNDED)".into(),
            (Some(duration), None) => format!("ROLLING ({duration} SECONDS)"),
            (Some(duration), Some((period, offset))) if period == duration => {
                format!("TUMBLING ({duration} SECONDS OFFSET {offset} SECONDS)")
            }
            (Some(duration), Some((period, offset))) => {
                format!(
                    "SLIDING ({duration} SECONDS EVERY {period} SECONDS OFFSET {offset} SECONDS)"
                )
            }
        };
        format!("{shape} DELAY {} SECONDS", self.delay)
    }

    /// Whether an event at `time` is inside the window as of `t`.
    fn holds(self, t: i64, time: i64) -> bool {
        // The window ends at the last boundary at or before the delayed time.
        let end = (i64::MIN..=t - self.delay)
            .rev()
            .find(|end| {
                self.grid
                    .is_none_or(|(period, offset)| (end - offset) % period == 0)
            })
            .unwrap();
        time < end && self.duration.is_none_or(|duration| time >= end - duration)
    }
}

/// Generates one window of each kind: unbounded, rolling, tumbling and sliding.
fn windows() -> impl Strategy<Value = [Window; 4]> {
    (1..9_i64, 1..25_i64, 0..8_i64, 0..4_i64).prop_map(|(period, more, offset, delay)| {
        let grid = Some((period, offset % period));
        [
            (None, None),
            (Some(more), None),
            (Some(period), grid),
            (Some(period + more), grid),
        ]
        .map(|(duration, grid)| Window {
            duration,
            grid,
            delay,
        })
    })
}

/// Generates events whose values are mostly small, sometimes large and close, and rarely extreme.
fn events() -> impl Strategy<Value = Vec<Event>> {
    let extreme = prop::sample::select(vec![f64::NAN, f64::INFINITY, 1e20, -1e100]);
    let value = prop_oneof![
        20 => (-4..5).prop_map(f64::from),
        8 => (0..9).prop_map(|x| 1e12 + f64::from(x) / 8.0),
        1 => extreme,
    ];
    let mostly = |range| prop::option::weighted(0.95, range);
    prop::collection::vec(
        (
            mostly(0..3_i64),
            mostly(-20..20_i64),
            prop::option::weighted(0.85, value),
        ),
        1..120,
    )
}

/// Orders numbers with NaN last, and equal to itself.
fn ascending(a: &f64, b: &f64) -> Ordering {
    a.partial_cmp(b).unwrap_or(a.is_nan().cmp(&b.is_nan()))
}

/// Keeps the first occurrence of each value.
fn distinct(values: impl Iterator<Item = f64>) -> Vec<f64> {
    let mut seen: Vec<f64> = Vec::new();
    for x in values {
        if !seen.iter().any(|y| ascending(&x, y).is_eq()) {
            seen.push(x);
        }
    }
    seen
}

/// Computes an aggregate the slow way. Returns no number for NULL, and several for an array.
fn slow(aggregate: &str, window: &[Option<f64>]) -> Vec<f64> {
    let values: Vec<f64> = window.iter().flatten().copied().collect();
    let n = values.len() as f64;
    let mut sorted = values.clone();
    sorted.sort_by(ascending);
    let sum = (n > 0.0).then(|| values.iter().sum::<f64>());

    // The variance is half the mean squared difference of all pairs, which a large mean does not
    // disturb.
    let pairs: f64 = values
        .iter()
        .flat_map(|a| values.iter().map(move |b| (a - b) * (a - b)))
        .sum();
    let variance = |correction: f64| (n > correction).then(|| pairs / (2.0 * n * (n - correction)));
    let last_three = |values: Vec<f64>| values[values.len().saturating_sub(3)..].to_vec();

    let one = match aggregate {
        "count(*)" => Some(window.len() as f64),
        "count(x)" => Some(n),
        "sum(x)" => sum,
        "avg(x)" => sum.map(|sum| sum / n),
        "min(x)" => sorted.first().copied(),
        "max(x)" => sorted.last().copied(),
        "var_pop(x)" => variance(0.0),
        "var_samp(x)" => variance(1.0),
        "stddev_pop(x)" => variance(0.0).map(f64::sqrt),
        "stddev_samp(x)" => variance(1.0).map(f64::sqrt),
        "first(x)" => window.first().copied().flatten(),
        "last(x)" => window.last().copied().flatten(),
        "first(x) IGNORE NULLS" => values.first().copied(),
        "last(x) IGNORE NULLS" => values.last().copied(),
        "first_n(x, 3)" => return values.into_iter().take(3).collect(),
        "last_n(x, 3)" => return last_three(values),
        "first_distinct(x, 3)" => {
            return distinct(values.into_iter()).into_iter().take(3).collect();
        }
        "last_distinct(x, 3)" => {
            return last_three(
                distinct(values.into_iter().rev())
                    .into_iter()
                    .rev()
                    .collect(),
            );
        }
        "approx_count_distinct(x)" => Some(distinct(values.into_iter()).len() as f64),
        // `approx_percentile(x, 0.3)`, by nearest rank.
        _ => (1..=sorted.len())
            .find(|rank| 10 * rank >= 3 * sorted.len())
            .map(|rank| sorted[rank - 1]),
    };
    one.into_iter().collect()
}

/// Checks a row against the slow way. Its cells are `k`, a time in seconds, and the features.
fn check(row: &[String], events: &[Event], features: &[(&str, Window)]) {
    let key = row[0].parse::<i64>().ok();
    let t = row[1].parse::<i64>().ok();
    for ((aggregate, window), cell) in features.iter().zip(&row[2..]) {
        let is_inside = |event: &&Event| {
            key.is_some()
                && event.0 == key
                && t.zip(event.1)
                    .is_some_and(|(t, time)| window.holds(t, time))
        };
        let inside: Vec<Option<f64>> = events
            .iter()
            .filter(is_inside)
            .map(|event| event.2)
            .collect();
        let expected = slow(aggregate, &inside);
        let got: Vec<f64> = cell
            .split(['[', ',', ' ', ']'])
            .filter(|part| !part.is_empty())
            .map(|part| part.parse().unwrap())
            .collect();

        // Sums and variances may differ by rounding. A sum's error grows with its terms.
        let size: f64 = if ["sum(x)", "avg(x)"].contains(aggregate) {
            inside.iter().flatten().map(|x| x.abs()).sum()
        } else {
            0.0
        };
        let rounds = size > 0.0 || aggregate.starts_with("var") || aggregate.starts_with("stddev");
        let same = |(a, b): (&f64, &f64)| {
            ascending(a, b).is_eq()
                || (rounds && b.is_finite() && (a - b).abs() <= 1e-9 * size.max(b.abs()))
        };
        assert!(
            got.len() == expected.len() && got.iter().zip(&expected).all(same),
            "{aggregate} {window:?} at {key:?}, {t:?}: {got:?}, not {expected:?}"
        );
    }
}

/// Builds a query that returns the events as the columns `k`, `ts` and `x`.
fn select(events: &[Event]) -> String {
    let sql = |value: Option<String>| value.map_or("NULL".into(), |value| format!("'{value}'"));
    let values = events.iter().map(|(k, t, x)| {
        format!(
            "({}, {}, {})",
            sql(k.map(|k| k.to_string())),
            sql(t.map(|t| t.to_string())),
            sql(x.map(|x| x.to_string()))
        )
    });
    let columns =
        "CAST(a AS INT) AS k, CAST(CAST(b AS BIGINT) AS TIMESTAMP) AS ts, CAST(c AS DOUBLE) AS x";
    format!(
        "SELECT {columns} FROM VALUES {} AS v(a, b, c)",
        values.collect::<Vec<_>>().join(", ")
    )
}

/// Makes the table `e`, and a feature for each aggregate and window.
async fn define(
    session: &Session,
    events: &[Event],
    windows: &[Window],
) -> Vec<(&'static str, Window)> {
    script(
        session,
        &format!(
            "DROP TABLE IF EXISTS e CASCADE; CREATE TABLE e AS {}",
            select(events)
        ),
    )
    .await;
    let features: Vec<_> = AGGREGATES
        .into_iter()
        .flat_map(|aggregate| windows.iter().map(move |&window| (aggregate, window)))
        .collect();
    let definitions = features
        .iter()
        .enumerate()
        .map(|(index, (aggregate, window))| {
            format!("{aggregate} OVER {} AS f{index:02}", window.sql())
        });
    rows(
        session,
        &format!(
            "CREATE FEATURES ({}) FROM e ENTITY (k) TIMESERIES ts",
            definitions.collect::<Vec<_>>().join(", ")
        ),
    )
    .await;
    features
}

/// Sorts events by time and then by value, with NULL first.
fn in_order(events: &[Event]) -> Vec<Event> {
    let mut events = events.to_vec();
    events.sort_by(|a, b| {
        a.1.cmp(&b.1)
            .then(a.2.is_some().cmp(&b.2.is_some()))
            .then(ascending(&a.2.unwrap_or(0.0), &b.2.unwrap_or(0.0)))
    });
    events
}

/// Checks a training set with one label for each event, and then the online values at second 7.
async fn check_case(session: &Session, events: Vec<Event>, windows: [Window; 4]) {
    let features = define(session, &events, &windows).await;
    let events = in_order(&events);

    let labels = "SELECT k, CAST(ts AS BIGINT) DIV 1000000 AS t, ts FROM e";
    let found = rows(
        session,
        &format!(
            "SELECT * FROM training_set(TABLE({labels}), array('default.*'), \
             exclude_columns => array('ts'))"
        ),
    )
    .await;
    assert_eq!(found.len(), events.len());
    for row in &found {
        check(row, &events, &features);
    }

    rows(
        session,
        "MATERIALIZE FEATURES (default.*) INTO m ONLINE AS OF CAST(7 AS TIMESTAMP)",
    )
    .await;
    let found = rows(
        session,
        "SELECT * FROM online_features(TABLE(SELECT value AS k, 7 AS t FROM range(4)), \
         array('default.*'))",
    )
    .await;
    assert_eq!(found.len(), 4);
    for row in &found {
        check(row, &events, &features);
    }
}

async fn every_aggregate_matches_the_slow_way_in_training_sets_and_online() {
    let session = session().await;
    let runtime = Handle::current();
    tokio::task::block_in_place(|| {
        let checked = seeded(8).run(&(events(), windows()), |(events, windows)| {
            runtime.block_on(check_case(&session, events, windows));
            Ok(())
        });
        checked.unwrap();
    });
}

/// Checks a streaming materialization and `training_set` while the clock moves. The events arrive
/// in four commits, in no order of time.
async fn check_stream(events: Vec<Event>, windows: [Window; 4]) {
    let (engine, clock) = with_clock(0).await;
    let session = engine.session("admin").unwrap();
    let mut parts = events.chunks(events.len().div_ceil(4));
    let mut seen = parts.next().unwrap().to_vec();
    let features = define(&session, &seen, &windows[..2]).await;
    rows(
        &session,
        "MATERIALIZE FEATURES (default.*) INTO m ONLINE TRIGGER STREAMING",
    )
    .await;

    // At the last time, a refresh finds events so old that it folds them together.
    for (now, change) in [
        (3, None),
        (9, Some("DELETE FROM e WHERE x = 1")),
        (16, None),
        (70, Some("REFRESH MATERIALIZATION m")),
    ] {
        clock.store(now, std::sync::atomic::Ordering::SeqCst);
        if let Some(change) = change {
            rows(&session, change).await;
            seen.retain(|event| now != 9 || event.2 != Some(1.0));
        }

        // A look-up makes the engine keep the values in memory, where SQL then reads them.
        tokio::task::block_in_place(|| session.lookup(&["default.*"])).unwrap();
        if let Some(part) = parts.next() {
            rows(&session, &format!("INSERT INTO e {}", select(part))).await;
            seen.extend(part);
        }

        let keys = format!("SELECT value AS k, {now} AS t");
        let online = format!(
            "SELECT * FROM online_features(TABLE({keys} FROM range(4)), array('default.*'))"
        );
        let offline = format!(
            "SELECT * FROM training_set(TABLE({keys}, now() AS ts FROM range(4)), \
             array('default.*'), exclude_columns => array('ts'))"
        );
        let plan = rows(&session, &format!("EXPLAIN {online}")).await;
        assert!(!plan.concat().concat().contains("PointInTime"));
        let found = [
            rows(&session, &online).await,
            rows(&session, &offline).await,
        ]
        .concat();
        assert_eq!(found.len(), 8);
        let ordered = in_order(&seen);
        for row in &found {
            check(row, &ordered, &features);
        }
    }
}

async fn every_aggregate_streams_what_training_set_gives() {
    let runtime = Handle::current();
    tokio::task::block_in_place(|| {
        let checked = seeded(4).run(&(events(), windows()), |(events, windows)| {
            runtime.block_on(check_stream(events, windows));
            Ok(())
        });
        checked.unwrap();
    });
}
