//! What an embedder of `tarn-cluster` relies on. The suite `cluster` tests nodes as processes.

use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{LogicalPlan, UserDefinedLogicalNode};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_planner::{ExtensionPlanner, PhysicalPlanner};
use tarn_cluster::{Cluster, Executor, Listen, Reach, Scheduler};
use tarn_engine::{Engine, EngineBuilder, Placement};
use tarn_tests::Seen;

use crate::{error, rows, script};

crate::trials! {
    a_programs_own_function_goes_only_where_it_is_said_to_be,
    a_materialization_leaves_none_of_its_source_to_the_caller,
}

/// Starts a scheduler and one executor that runs `engine`, and returns the scheduler's URL.
async fn start_cluster(engine: EngineBuilder) -> String {
    let listen = Listen::on("127.0.0.1:0", Reach::Loopback).await.unwrap();
    let scheduler = Scheduler::bind(listen).unwrap();
    let url = scheduler.url().unwrap();
    tokio::spawn(scheduler.run());

    let executor = Executor {
        scheduler: url.clone(),
        listen,
        advertise: None,
    };
    let engine = engine.temporary().open().await.unwrap();
    let (joined, has_joined) = tokio::sync::oneshot::channel();
    tokio::spawn(executor.run(engine, || joined.send(()).unwrap()));
    has_joined.await.unwrap();
    url
}

async fn a_programs_own_function_goes_only_where_it_is_said_to_be() {
    let query = "SELECT rows FROM seen(TABLE(t) PARTITION BY x % 2 ORDER BY x DESC, \
                 separator => '+') ORDER BY 1";
    let caller = async |cluster: Cluster| {
        let engine = Engine::builder()
            .temporary()
            .function(Seen)
            .placement(cluster)
            .open()
            .await
            .unwrap();
        let session = engine.session("admin").unwrap();
        rows(
            &session,
            "CREATE TABLE t AS SELECT value AS x FROM range(5)",
        )
        .await;
        session
    };
    let with = Cluster::at(&start_cluster(Engine::builder().function(Seen)).await).unwrap();
    let without = Cluster::at(&start_cluster(Engine::builder()).await).unwrap();

    // The function runs on the cluster only if the caller declares that the executors have it.
    for (cluster, expected_in_plan) in [
        (with.with_function("Seen"), "ClusterExec"),
        (without.clone(), "not known to have"),
    ] {
        let session = caller(cluster).await;
        assert_eq!(rows(&session, query).await, [["3+1"], ["4+2+0"]]);
        let plan = rows(&session, &format!("EXPLAIN {query}")).await;
        assert!(plan.concat().concat().contains(expected_in_plan));
    }

    // A false declaration is an error.
    let refusal = error(&caller(without.with_function("seen")).await, query).await;
    assert_eq!(
        refusal.message(),
        "an executor has not registered the function seen"
    );
}

/// Records where a cluster would put each plan, and runs the plan locally.
#[derive(Debug)]
struct DryRunPlacement {
    cluster: Cluster,
    plans: Arc<Mutex<String>>,
}

impl Placement for DryRunPlacement {
    fn place(&self, plan: LogicalPlan, session: &dyn Session) -> Result<LogicalPlan> {
        let placed = self.cluster.place(plan.clone(), session)?;
        *self.plans.lock().unwrap() += &format!("{}\n", placed.display_indent());
        Ok(plan)
    }
}

#[async_trait]
impl ExtensionPlanner for DryRunPlacement {
    async fn plan_extension(
        &self,
        _: &dyn PhysicalPlanner,
        _: &dyn UserDefinedLogicalNode,
        _: &[&LogicalPlan],
        _: &[Arc<dyn ExecutionPlan>],
        _: &dyn Session,
        _: &PhysicalPlanningContext,
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        Ok(None)
    }
}

async fn a_materialization_leaves_none_of_its_source_to_the_caller() {
    let plans = Arc::new(Mutex::default());
    let dry_run = DryRunPlacement {
        cluster: Cluster::at("http://127.0.0.1:1").unwrap(),
        plans: Arc::clone(&plans),
    };
    let session = Engine::builder()
        .temporary()
        .placement(dry_run)
        .open()
        .await
        .unwrap()
        .session("admin")
        .unwrap();
    let definitions = "CREATE TABLE e AS SELECT 'ann' AS who, DATE '2024-01-02' AS day, 5 AS x;
        CREATE FEATURES (sum(x) OVER SLIDING (3 DAYS EVERY 1 DAY) AS s) FROM e \
            ENTITY (who) TIMESERIES day;
        CREATE FEATURE n AS count(*) OVER TUMBLING (1 DAY) FROM e WHERE x > 1 \
            ENTITY (who) TIMESERIES day";
    script(&session, definitions).await;
    for statement in [
        "MATERIALIZE FEATURES (s, n) INTO m OFFLINE AS OF '2024-01-04'",
        "MATERIALIZE FEATURES (s, n) INTO o ONLINE AS OF '2024-01-04'",
        "INSERT INTO e VALUES ('bob', DATE '2024-01-03', 2); \
         REFRESH MATERIALIZATION m AS OF '2024-01-05'",
        "REFRESH MATERIALIZATION o AS OF '2024-01-05'",
    ] {
        script(&session, statement).await;
        // A join that makes its own labels is sent an empty relation in their place.
        let no_labels = "Local: its rows are constants\nEmptyRelation: rows=0";
        let plans = std::mem::take(&mut *plans.lock().unwrap());
        let plans: Vec<_> = plans.lines().map(str::trim).collect();
        let plans = plans.join("\n").replace(no_labels, "");
        assert!(
            plans.contains("Cluster") && !plans.contains("Local") && !plans.contains("PointInTime"),
            "{plans}"
        );
    }
}
