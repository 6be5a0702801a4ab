//! Triggers, on a clock that the tests set.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tarn_engine::{Engine, Session};

use crate::{rows, script, with_clock};

crate::trials! {
    an_hourly_job_runs_25_times_on_the_long_day,
    a_job_in_the_skipped_hour_runs_once_right_after_it,
    missed_runs_are_made_up_by_one_and_a_pause_holds_them,
    a_quiet_tables_windows_move_on,
    a_run_has_its_owners_present_rights_and_backs_off,
}

const HOUR: u64 = 3600;
/// Midnight in New York on 2024-11-03, a day of 25 hours.
const LONG_DAY: u64 = 1_730_606_400;
/// Midnight in New York on 2024-03-10, a day of 23 hours.
const SHORT_DAY: u64 = 1_710_046_800;

const FEATURES: &str = "
    CREATE TABLE e AS SELECT 1 AS k, now() - INTERVAL 1 SECOND AS ts, 1 AS x;
    CREATE FEATURES (sum(x) OVER TUMBLING (1 HOUR) AS tumbling, \
        sum(x) OVER ROLLING (1 HOUR) AS rolling, LATEST(x) AS newest)
    FROM e ENTITY (k) TIMESERIES ts";

/// An engine, the clock that it reads, and the admin's session.
struct ClockedEngine {
    engine: Engine,
    clock: Arc<AtomicU64>,
    session: Session,
}

impl ClockedEngine {
    /// Sets the clock to `start`, and runs `FEATURES` and then `statements`.
    async fn new(start: u64, statements: &str) -> Self {
        let (engine, clock) = with_clock(start).await;
        let session = engine.session("admin").unwrap();
        script(&session, &format!("{FEATURES}; {statements}")).await;
        Self {
            engine,
            clock,
            session,
        }
    }

    /// Sets the clock to `time`, and runs the triggers that are due.
    async fn at(&self, time: u64) {
        self.clock.store(time, Ordering::SeqCst);
        self.engine.run_due_triggers().await.unwrap();
    }

    /// The times of day at which the trigger of `name` has run, the earliest first, with a `!`
    /// after each failure.
    async fn runs(&self, name: &str) -> Vec<String> {
        let runs = rows(&self.session, &format!("SHOW RUNS FOR {name}")).await;

        // The earliest run is that of `MATERIALIZE` itself.
        let mut times = Vec::new();
        for run in runs.iter().rev().skip(1) {
            let time_of_day = &run[6][11..19];
            let mark = if run[1] == "failed" { "!" } else { "" };
            times.push(format!("{time_of_day}{mark}"));
        }
        times
    }

    /// The online value of `feature` for the key 1.
    async fn online(&self, feature: &str) -> String {
        rows(
            &self.session,
            &format!(
                "SELECT {feature} FROM online_features(TABLE(SELECT 1 AS k), array('{feature}'))"
            ),
        )
        .await
        .concat()
        .concat()
    }
}

/// Builds the statement that materializes `feature` on a schedule in New York's time.
fn cron(feature: &str, schedule: &str) -> String {
    format!(
        "MATERIALIZE FEATURES ({feature}) INTO {feature} ONLINE \
         TRIGGER CRON '{schedule}' TIME ZONE 'America/New_York'"
    )
}

async fn an_hourly_job_runs_25_times_on_the_long_day() {
    let test = ClockedEngine::new(
        LONG_DAY - 1,
        &format!(
            "{}; {}",
            cron("tumbling", "0 0 * * * ?"),
            cron("newest", "0 30 1 * * ?")
        ),
    )
    .await;
    for quarter in 0..100 {
        test.at(LONG_DAY + quarter * HOUR / 4).await;
    }
    assert_eq!(test.runs("tumbling").await.len(), 25);
    assert_eq!(
        test.runs("newest").await,
        ["05:30:00"],
        "01:30 comes twice, and is run once"
    );
}

async fn a_job_in_the_skipped_hour_runs_once_right_after_it() {
    let test = ClockedEngine::new(
        SHORT_DAY - 1,
        &format!(
            "{}; {}",
            cron("tumbling", "0 0 * * * ?"),
            cron("newest", "0 30 2 * * ?")
        ),
    )
    .await;
    for quarter in 0..92 {
        test.at(SHORT_DAY + quarter * HOUR / 4).await;
    }
    assert_eq!(test.runs("tumbling").await.len(), 23);
    assert_eq!(
        test.runs("newest").await,
        ["07:00:00"],
        "which is 03:00 there"
    );
}

async fn missed_runs_are_made_up_by_one_and_a_pause_holds_them() {
    let test = ClockedEngine::new(LONG_DAY, &cron("newest", "0 0/5 * * * ?")).await;
    for time in [LONG_DAY + 3 * HOUR + 1, LONG_DAY + 3 * HOUR + 2] {
        test.at(time).await;
    }
    rows(&test.session, "ALTER MATERIALIZATION newest PAUSE").await;
    test.at(LONG_DAY + 4 * HOUR).await;
    rows(&test.session, "ALTER MATERIALIZATION newest RESUME").await;
    test.at(LONG_DAY + 5 * HOUR + 7).await;
    assert_eq!(test.runs("newest").await, ["07:00:01", "09:00:07"]);
}

async fn a_quiet_tables_windows_move_on() {
    let watch = ["tumbling", "rolling", "newest"].map(|name| {
        format!("MATERIALIZE FEATURES ({name}) INTO {name} ONLINE TRIGGER ON TABLE UPDATE")
    });
    let test = ClockedEngine::new(LONG_DAY + 600, &watch.join(";")).await;
    let online = async || {
        [
            test.online("tumbling").await,
            test.online("rolling").await,
            test.online("newest").await,
        ]
    };
    script(
        &test.session,
        "INSERT INTO e VALUES (1, now() + INTERVAL 3 HOURS, 5); OPTIMIZE e",
    )
    .await;
    for (time, expected) in [
        (601, ["", "1", "1"]),
        (HOUR, ["1", "1", "1"]),
        (HOUR + 600, ["1", "", "1"]),
        (3 * HOUR + 601, ["", "5", "5"]),
    ] {
        test.at(LONG_DAY + time).await;
        assert_eq!(online().await, expected, "at {time}");
    }
    assert_eq!(
        test.runs("newest").await,
        ["04:10:01", "07:10:01"],
        "nothing else could change it"
    );
}

async fn a_run_has_its_owners_present_rights_and_backs_off() {
    let grants = "CREATE USER ada; GRANT ALL PRIVILEGES, MANAGE ON SCHEMA main.default TO ada";
    let test = ClockedEngine::new(LONG_DAY, grants).await;
    rows(
        &test.engine.session("ada").unwrap(),
        &cron("newest", "* * * * * ?"),
    )
    .await;
    rows(
        &test.session,
        "REVOKE MANAGE ON SCHEMA main.default FROM ada",
    )
    .await;
    for second in 1..=8 {
        test.at(LONG_DAY + second).await;
    }
    assert!(rows(&test.session, "SHOW RUNS FOR newest").await[0][8].contains("ada lacks MANAGE"));
    rows(&test.session, "GRANT MANAGE ON SCHEMA main.default TO ada").await;
    for second in 15..=17 {
        test.at(LONG_DAY + second).await;
    }
    assert_eq!(
        test.runs("newest").await,
        [
            "04:00:01!",
            "04:00:02!",
            "04:00:04!",
            "04:00:08!",
            "04:00:16",
            "04:00:17"
        ]
    );
}
