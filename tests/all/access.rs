//! Which privileges each statement needs: it runs with all of its grants, and is refused if any
//! one of them is missing.

use tarn_engine::{Engine, ErrorKind, Session};

use crate::{error, rows};

crate::trials! {
    each_statement_takes_exactly_its_privileges,
    some_statements_are_the_admins_alone,
    a_token_opens_its_users_session_until_either_is_dropped,
}

/// Creates the user `ada`, and the objects that the statements under test refer to.
const OBJECTS: &str = "
    CREATE USER ada; CREATE CATALOG c; CREATE SCHEMA c.s; USE c.s;
    CREATE TABLE t AS SELECT 1 AS id, 2.5 AS x, TIMESTAMP '2024-01-01' AS ts;
    CREATE VIEW v AS SELECT id, ts FROM t;
    CREATE FUNCTION f (input_data TABLE, columns ARRAY<STRING>) RETURNS TABLE (cluster_id INT) \
        LANGUAGE RUST HANDLER 'k_means';
    CREATE FEATURES (sum(x) OVER TUMBLING (1 DAY) AS a, LATEST(x) AS b) FROM t \
        ENTITY (id) TIMESERIES ts;
    CREATE FEATURE d AS a + 1;
    MATERIALIZE FEATURES (a) INTO m OFFLINE ONLINE;
    CREATE MODEL k FEATURES (a) USING k_means() AS SELECT * FROM t;
    CREATE ENDPOINT p FOR MODEL k;
    CREATE FEATURE g AS max(x) OVER TUMBLING (1 DAY) FROM t ENTITY (id) TIMESERIES ts;
    MATERIALIZE FEATURES (g) INTO timed OFFLINE TRIGGER ON TABLE UPDATE;
    CREATE STREAM q (value INT) FROM KAFKA OPTIONS ('topic' 'q', \
        'bootstrap.servers' '127.0.0.1:1') FORMAT JSON;
    CREATE VIEW spare AS SELECT 1 AS one";

const SELECT: &str = "SELECT ON TABLE c.s.t";
const READ: &str = "READ FEATURE ON FEATURE c.s.a";
const MODIFY: &str = "MODIFY ON TABLE c.s.t";
const CREATE: &str = "CREATE TABLE ON SCHEMA c.s";

/// Each statement, with the grants that it needs besides `USE CATALOG` and `USE SCHEMA`. The
/// statements run in order in one session. `LABELS` stands for a table argument of constants.
const MATRIX: &[(&str, &[&str])] = &[
    ("USE c.s", &[]),
    ("SHOW TABLES IN c.s", &[]),
    ("SELECT * FROM c.s.t", &[SELECT]),
    ("WITH w AS (SELECT * FROM c.s.t) SELECT * FROM w", &[SELECT]),
    ("SELECT (SELECT max(x) FROM c.s.t)", &[SELECT]),
    ("SELECT 1 WHERE EXISTS (SELECT 1 FROM c.s.t)", &[SELECT]),
    (
        "SELECT * FROM k_means(TABLE(c.s.t), columns => array('x'))",
        &[SELECT],
    ),
    ("EXPLAIN SELECT * FROM c.s.t", &[SELECT]),
    ("EXPLAIN ANALYZE SELECT * FROM c.s.t", &[SELECT]),
    ("PREPARE p AS SELECT * FROM c.s.t", &[SELECT]),
    ("EXECUTE p", &[SELECT]),
    ("CREATE TEMP VIEW mine AS SELECT * FROM c.s.t", &[SELECT]),
    ("SELECT * FROM mine", &[SELECT]),
    ("DESCRIBE c.s.t", &[SELECT]),
    ("DESCRIBE DETAIL c.s.t", &[SELECT]),
    ("SHOW CREATE TABLE c.s.t", &[SELECT]),
    ("SHOW GRANTS ON TABLE c.s.t", &[SELECT]),
    ("SELECT * FROM c.s.v", &["SELECT ON VIEW c.s.v"]),
    ("SHOW CREATE VIEW c.s.v", &["MANAGE ON VIEW c.s.v"]),
    (
        "INSERT INTO c.s.t (id) VALUES (2)",
        &["MODIFY ON TABLE c.s.t"],
    ),
    (
        "INSERT INTO c.s.t SELECT * FROM c.s.t",
        &["MODIFY ON TABLE c.s.t", SELECT],
    ),
    ("UPDATE c.s.t SET x = 3", &[MODIFY, SELECT]),
    ("DELETE FROM c.s.t WHERE id = 2", &[MODIFY, SELECT]),
    (
        "MERGE INTO c.s.t USING c.s.v ON t.id = v.id WHEN NOT MATCHED THEN INSERT (id) VALUES \
         (v.id)",
        &[MODIFY, SELECT, "SELECT ON VIEW c.s.v"],
    ),
    ("OPTIMIZE c.s.t", &[MODIFY]),
    ("VACUUM c.s.t", &[MODIFY]),
    (
        "ALTER TABLE c.s.t SET TBLPROPERTIES (team = 'a')",
        &["MANAGE ON TABLE c.s.t"],
    ),
    (
        "ALTER TABLE c.s.t ADD COLUMN y INT",
        &["MANAGE ON TABLE c.s.t"],
    ),
    (
        "RESTORE c.s.t TO VERSION AS OF 0",
        &["MANAGE ON TABLE c.s.t", MODIFY],
    ),
    ("RESTORE c.s.t TO VERSION AS OF 0", &[MODIFY]),
    (
        "ALTER TABLE c.s.t RENAME TO T",
        &["MANAGE ON TABLE c.s.t", CREATE],
    ),
    (
        "ALTER TABLE c.s.t RENAME TO t",
        &["MANAGE ON TABLE c.s.t", CREATE],
    ),
    ("SHOW TBLPROPERTIES c.s.t", &[SELECT]),
    ("DESCRIBE HISTORY c.s.t", &[SELECT]),
    ("SELECT * FROM c.s.t VERSION AS OF 0", &[SELECT]),
    ("SELECT * FROM c.s.q", &["SELECT ON STREAM c.s.q"]),
    ("SELECT * FROM c.s.q_rejects", &["SELECT ON STREAM c.s.q"]),
    (
        "SELECT * FROM score_batch(LABELS, 'c.s.k')",
        &["EXECUTE ON MODEL c.s.k", READ, SELECT],
    ),
    ("DESCRIBE MODEL c.s.k", &["EXECUTE ON MODEL c.s.k"]),
    ("DESCRIBE ENDPOINT c.s.p", &["EXECUTE ON ENDPOINT c.s.p"]),
    (
        "CREATE MODEL c.s.k2 FEATURES (c.s.a) USING k_means() AS SELECT 1 AS id, now() AS ts",
        &["CREATE MODEL ON SCHEMA c.s", READ, SELECT],
    ),
    (
        "CREATE ENDPOINT c.s.p2 FOR MODEL c.s.k",
        &[
            "CREATE MODEL ON SCHEMA c.s",
            "EXECUTE ON MODEL c.s.k",
            READ,
            SELECT,
        ],
    ),
    (
        "CREATE ENDPOINT c.s.p3 FOR FEATURES (c.s.a)",
        &["CREATE FEATURE ON SCHEMA c.s", READ, SELECT],
    ),
    ("SHOW RUNS FOR c.s.m", &["MANAGE ON MATERIALIZATION c.s.m"]),
    (
        "CHECK MATERIALIZATION c.s.m",
        &["MANAGE ON MATERIALIZATION c.s.m", READ, SELECT],
    ),
    (
        "ALTER MATERIALIZATION c.s.timed PAUSE",
        &["MANAGE ON MATERIALIZATION c.s.timed"],
    ),
    (
        "SELECT * FROM c.s.f(TABLE(c.s.t), array('x'))",
        &["EXECUTE ON FUNCTION c.s.f", SELECT],
    ),
    ("DESCRIBE FUNCTION c.s.f", &["EXECUTE ON FUNCTION c.s.f"]),
    (
        "SELECT * FROM training_set(LABELS, array('c.s.a'))",
        &[READ, SELECT],
    ),
    (
        "SELECT * FROM training_set(LABELS, array('c.s.d'))",
        &["READ FEATURE ON FEATURE c.s.d", READ, SELECT],
    ),
    (
        "SELECT * FROM training_set(LABELS, array('c.s.*'))",
        &["READ FEATURE ON SCHEMA c.s", SELECT],
    ),
    (
        "SELECT * FROM compute_features(array('c.s.a'))",
        &[READ, SELECT],
    ),
    (
        "SELECT * FROM online_features(LABELS, array('c.s.a'))",
        &[READ, SELECT],
    ),
    ("SELECT * FROM c.s.m_offline", &[READ, SELECT]),
    ("DESCRIBE FEATURE c.s.a", &[READ]),
    (
        "REFRESH MATERIALIZATION c.s.m",
        &[
            "MANAGE ON MATERIALIZATION c.s.m",
            "MANAGE ON FEATURE c.s.a",
            READ,
            SELECT,
        ],
    ),
    (
        "MATERIALIZE FEATURES (c.s.b) INTO c.s.n ONLINE",
        &[
            "MANAGE ON FEATURE c.s.b",
            "READ FEATURE ON FEATURE c.s.b",
            SELECT,
        ],
    ),
    (
        "CREATE TABLE c.s.copied AS SELECT * FROM c.s.t",
        &[CREATE, SELECT],
    ),
    (
        "CREATE VIEW c.s.w AS SELECT * FROM c.s.t",
        &[CREATE, SELECT],
    ),
    (
        "CREATE FEATURE c.s.e AS LATEST(x) FROM c.s.t ENTITY (id) TIMESERIES ts",
        &["CREATE FEATURE ON SCHEMA c.s", SELECT],
    ),
    ("CREATE TEMP FEATURE own AS c.s.a * 2", &[READ, SELECT]),
    (
        "REGISTER FEATURE own IN c.s",
        &["CREATE FEATURE ON SCHEMA c.s"],
    ),
    (
        "CREATE FUNCTION c.s.g () RETURNS TABLE (n INT) \
         LANGUAGE PYTHON HANDLER 'G' AS 'class G: pass'",
        &["CREATE FUNCTION ON SCHEMA c.s", "USAGE ON LANGUAGE PYTHON"],
    ),
    (
        "CREATE OR REPLACE VIEW c.s.spare AS SELECT 2 AS one",
        &["MANAGE ON VIEW c.s.spare"],
    ),
    (
        "GRANT SELECT ON VIEW c.s.spare TO admin",
        &["MANAGE ON VIEW c.s.spare"],
    ),
    (
        "REVOKE SELECT ON VIEW c.s.spare FROM admin",
        &["MANAGE ON VIEW c.s.spare"],
    ),
    ("DROP VIEW c.s.spare", &["MANAGE ON SCHEMA c.s"]),
    ("DROP ENDPOINT c.s.p", &["MANAGE ON ENDPOINT c.s.p"]),
    ("DROP STREAM c.s.q", &["MANAGE ON STREAM c.s.q"]),
    ("DROP FEATURE c.s.d", &["MANAGE ON SCHEMA c.s"]),
    ("DROP MATERIALIZATION c.s.m", &["MANAGE ON CATALOG c"]),
];

/// Returns a new engine that holds `OBJECTS`, and the admin's session.
async fn warehouse() -> (Engine, Session) {
    let engine = Engine::builder().temporary().open().await.unwrap();
    let admin = engine.session("admin").unwrap();
    for statement in OBJECTS.split(';') {
        rows(&admin, statement).await;
    }
    (engine, admin)
}

async fn each_statement_takes_exactly_its_privileges() {
    let (engine, admin) = warehouse().await;
    let ada = engine.session("ada").unwrap();
    for (statement, specific_grants) in MATRIX {
        let statement = statement.replace("LABELS", "TABLE(SELECT 1 AS id, now() AS ts)");
        let grants = [
            &["USE CATALOG ON CATALOG c", "USE SCHEMA ON SCHEMA c.s"],
            *specific_grants,
        ]
        .concat();
        for grant in &grants {
            rows(&admin, &format!("GRANT {grant} TO ada")).await;
        }

        // Without any one of its grants, the statement is refused.
        for grant in &grants {
            rows(&admin, &format!("REVOKE {grant} FROM ada")).await;
            let refusal = error(&ada, &statement).await;
            assert_eq!(
                refusal.kind(),
                ErrorKind::Denied,
                "{statement} without {grant}: {refusal}"
            );
            // The refusal names the missing privilege. `SHOW CREATE` is the exception: a user with
            // no privilege on an object is told of the one that is needed to use it.
            let privilege = grant.split(" ON ").next().unwrap();
            assert!(
                refusal.message().contains(privilege) || statement.starts_with("SHOW CREATE"),
                "{statement}: {refusal}"
            );
            rows(&admin, &format!("GRANT {grant} TO ada")).await;
        }

        // With all of them, it runs.
        rows(&ada, &statement).await;

        // Revoke the grants for the next statement. Those on a dropped object are gone already.
        let dropped = |grant: &str| {
            statement
                .strip_prefix("DROP ")
                .is_some_and(|object| grant.ends_with(object))
        };
        for grant in grants.iter().filter(|grant| !dropped(grant)) {
            rows(&admin, &format!("REVOKE {grant} FROM ada")).await;
        }
    }
}

async fn some_statements_are_the_admins_alone() {
    let (engine, admin) = warehouse().await;
    rows(&admin, "GRANT ALL PRIVILEGES, MANAGE ON CATALOG c TO ada").await;
    let ada = engine.session("ada").unwrap();
    for statement in [
        "SELECT * FROM 'examples/data/flights.csv'",
        "SELECT * FROM read_csv('examples/data/flights.csv')",
        "SELECT * FROM k_means(TABLE(SELECT * FROM 'examples/data/flights.csv'), \
         columns => array('x'))",
        "DESCRIBE 'examples/data/flights.csv'",
        "CREATE VIEW c.s.w AS SELECT * FROM 'examples/data/flights.csv'",
        "CREATE EXTERNAL TABLE c.s.e STORED AS CSV LOCATION 'examples/data/flights.csv'",
        "COPY c.s.t TO 'refused.csv'",
        "SET datafusion.execution.target_partitions = 1000",
        "CREATE SCHEMA c.placed LOCATION 'folder'",
        "CREATE ONLINE STORE shared URL 'redis://127.0.0.1:1'",
        "CREATE STREAM c.s.r (value INT) FROM KAFKA OPTIONS ('topic' 'r', \
         'bootstrap.servers' '127.0.0.1:1') FORMAT JSON",
        "CREATE CATALOG d",
        "CREATE USER bob",
        "DROP USER admin",
        "SHOW USERS",
        "CREATE TOKEN FOR ada",
        "SHOW TOKENS",
        "ALTER TABLE c.s.t OWNER TO ada",
        "GRANT USAGE ON LANGUAGE PYTHON TO ada",
    ] {
        let refusal = error(&ada, statement).await;
        assert!(
            refusal.kind() == ErrorKind::Denied && refusal.message().contains("only admin"),
            "{statement}: {refusal}"
        );
    }
}

async fn a_token_opens_its_users_session_until_either_is_dropped() {
    let (engine, admin) = warehouse().await;
    let token = async || rows(&admin, "CREATE TOKEN FOR ada").await.concat().concat();
    let first = token().await;
    let second = token().await;
    let ada = engine.authenticate(&first).unwrap();
    assert_eq!(ada.user(), "ada");
    assert!(!rows(&admin, "SHOW TOKENS").await.concat().contains(&first));
    for wrong in ["", &first[..first.len() - 1], &format!("{first}0")] {
        assert_eq!(
            engine.authenticate(wrong).err().map(|error| error.kind()),
            Some(ErrorKind::Denied)
        );
    }

    rows(&admin, &format!("DROP TOKEN '{first}'")).await;
    assert!(engine.authenticate(&first).is_err() && engine.authenticate(&second).is_ok());
    rows(&admin, "DROP USER ada").await;
    rows(&admin, "CREATE USER ada").await;
    assert!(engine.authenticate(&second).is_err());
    assert_eq!(error(&ada, "SELECT 1").await.kind(), ErrorKind::Denied);
}
