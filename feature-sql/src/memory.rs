//! Features on a `SessionContext` of your own, kept in memory.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use async_trait::async_trait;
use datafusion::common::TableReference;
use datafusion::dataframe::DataFrame;
use datafusion::datasource::MemTable;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::collect;
use datafusion::prelude::SessionContext;
use datafusion::sql::sqlparser::ast::Query;
use tarn_common::threads::locked;
use tarn_common::{Error, ErrorKind, Name, Outcome, Result};
use tarn_dialect::planner::{Bindings, Call, Names, Target, plan_query, plan_statement};
use tarn_dialect::syntax::{Removal, parse};
use tarn_online::{EmbeddedStore, OnlineStore};
use tarn_udtf::{ContextNames, Functions};

use crate::host::{Materializations, Registry, Sources, Versions};
use crate::{
    Feature, FeatureStatement, Materialization, OfflineRows, OfflineTable, Run, TableVersion, plan_feature_call,
};

/// Runs Tarn's SQL on a context that [`install`](crate::install) has prepared.
///
/// Features, materializations and their values last as long as this does. Offline tables become
/// memory tables of the context. The context's tables stay yours: nothing stops you from dropping
/// or replacing one that a feature reads. Every refresh is in full, and there are no triggers.
pub struct FeatureContext {
    context: SessionContext,
    functions: Functions,
    objects: Mutex<Objects>,
    online: Arc<EmbeddedStore>,
}

/// By the keys of their full names.
#[derive(Default)]
struct Objects {
    features: BTreeMap<String, Feature>,
    materializations: BTreeMap<String, Materialization>,
    runs: BTreeMap<String, Vec<Run>>,
    /// The identity of a materialization and one of its runs, for each query that reads it.
    held_runs: Vec<std::sync::Weak<(String, u32)>>,
}

impl FeatureContext {
    /// Starts with no features.
    pub fn new(context: SessionContext, functions: Functions) -> Result<Self> {
        let online =
            EmbeddedStore::in_memory().map_err(|error| Error::of_kind(ErrorKind::Storage, error.to_string()))?;
        Ok(Self { context, functions, objects: Mutex::default(), online: Arc::new(online) })
    }

    /// Like `SessionContext::sql`, with table arguments, features and materializations.
    pub async fn sql(&self, sql: &str) -> Result<DataFrame> {
        let host = self.host(Arc::new(self.context.state()), None);
        let parsed = parse(sql, |parser| {
            FeatureStatement::parse(parser)?.map_or_else(|| parser.statement().map(Err), |own| Ok(Ok(own)))
        })?;
        Ok(match parsed {
            Ok(statement) => match statement.run(&host).await? {
                Outcome::Rows(rows) => self.context.read_batch(rows)?,
                Outcome::Done(_) => self.context.read_empty()?.limit(0, Some(0))?,
            },
            Err(statement) => {
                self.context.execute_logical_plan(plan_statement(&host.state, &host, statement).await?).await?
            }
        })
    }

    fn host<'a>(&'a self, state: Arc<SessionState>, bound: Option<&'a Bindings>) -> MemoryHost<'a> {
        MemoryHost { owner: self, state, bound, seen: Mutex::default(), written: Mutex::default() }
    }
}

struct MemoryHost<'a> {
    owner: &'a FeatureContext,
    state: Arc<SessionState>,
    /// What names stand for, in a stored definition.
    bound: Option<&'a Bindings>,
    seen: Mutex<Bindings>,
    /// Offline tables that wait for their commit; a table's version is its index here.
    written: Mutex<Vec<Arc<MemTable>>>,
}

fn reference(name: &Name) -> TableReference {
    TableReference::full(name.parts[0].to_lowercase(), name.parts[1].to_lowercase(), name.base().to_lowercase())
}

impl MemoryHost<'_> {
    fn objects(&self) -> MutexGuard<'_, Objects> {
        locked(&self.owner.objects)
    }

    fn names(&self) -> ContextNames<'_> {
        ContextNames { context: &self.owner.context, functions: &self.owner.functions }
    }

    fn in_schema<T: Clone>(
        &self,
        objects: &BTreeMap<String, T>,
        schema: Option<&Name>,
        name: fn(&T) -> &Name,
    ) -> Result<Vec<T>> {
        let home = Name::new(self.full_name(&schema.map_or(Name::new(["*"]), |schema| schema.child("*")))?.qualifier());
        let belongs = |name: &Name| Name::new(name.qualifier()) == home || (schema.is_none() && name.parts.len() == 1);
        Ok(objects.values().filter(|object| belongs(name(object))).cloned().collect())
    }

    /// The features and materializations that refer to a feature directly.
    fn users(&self, name: &Name) -> (Vec<Name>, Vec<Name>) {
        let objects = self.objects();
        let uses = |user: &&Feature| {
            user.definition.inputs().contains(&name)
                || user.definition.sources().iter().any(|target| target.name == *name)
        };
        let materializations = objects.materializations.values().filter(|user| user.features.contains(name));
        (
            objects.features.values().filter(uses).map(|user| user.name.clone()).collect(),
            materializations.map(|user| user.name.clone()).collect(),
        )
    }

    fn remove_feature(&self, name: &Name) -> Result<()> {
        let (features, materializations) = self.users(name);
        self.objects().features.remove(&name.key());
        materializations.iter().try_for_each(|user| self.remove_materialization(user))?;
        features.iter().try_for_each(|user| self.remove_feature(user))
    }

    fn remove_materialization(&self, name: &Name) -> Result<()> {
        let Some(removed) = self.objects().materializations.remove(&name.key()) else { return Ok(()) };
        self.objects().runs.remove(&name.key());
        removed
            .offline
            .iter()
            .try_for_each(|table| self.owner.context.deregister_table(reference(&table.name)).map(drop))?;
        self.owner
            .online
            .remove(&removed.uid, &|_| true)
            .map_err(|error| Error::of_kind(ErrorKind::Storage, error.to_string()))
    }
}

#[async_trait]
impl Names for MemoryHost<'_> {
    async fn table(&self, name: &Name) -> Result<LogicalPlan> {
        let bound = self.bound.and_then(|bound| bound.get("table", name)?.first());
        let full = bound.map_or_else(|| self.full_name(name), |target| Ok(target.name.clone()))?;
        locked(&self.seen).bind("table", name, vec![Target { id: 0, name: full.clone() }]);
        self.names().table(&full).await
    }

    async fn file(&self, path: &str) -> Result<LogicalPlan> {
        self.names().file(path).await
    }

    async fn call(&self, call: Call) -> Result<LogicalPlan> {
        match plan_feature_call(self, &call).await? {
            Some(plan) => Ok(plan),
            None => self.names().call(call).await,
        }
    }
}

#[async_trait]
impl Sources for MemoryHost<'_> {
    fn default_state(&self) -> &Arc<SessionState> {
        &self.state
    }

    async fn bind(&self, query: Box<Query>) -> Result<(LogicalPlan, Bindings)> {
        let host = self.owner.host(Arc::clone(&self.state), None);
        let plan = plan_query(&self.state, &host, query).await?;
        Ok((plan, std::mem::take(&mut locked(&host.seen))))
    }

    async fn plan(&self, query: Box<Query>, bindings: &Bindings) -> Result<LogicalPlan> {
        plan_query(&self.state, &self.owner.host(Arc::clone(&self.state), Some(bindings)), query).await
    }
}

impl Versions for MemoryHost<'_> {}

impl Registry for MemoryHost<'_> {
    fn full_name(&self, name: &Name) -> Result<Name> {
        let defaults = &self.state.config_options().catalog;
        let missing =
            3_usize.checked_sub(name.parts.len()).ok_or_else(|| name.error(format!("{name} has too many parts")))?;
        let full = Name::new(
            [&defaults.default_catalog, &defaults.default_schema].into_iter().take(missing).chain(&name.parts),
        );
        self.state.schema_for_ref(reference(&full)).map_err(|error| Error::from(error).at(name.position))?;
        Ok(full)
    }

    fn find_features(&self, name: &Name) -> Result<Vec<Feature>> {
        let found = match self.bound.and_then(|bound| bound.get("feature", name)) {
            Some(targets) => {
                targets.iter().map(|target| crate::define::stored(self, &target.name)).collect::<Result<_>>()?
            }
            None if name.base() == "*" => self.list_features(Some(&Name::new(name.qualifier())))?,
            None => {
                let feature = self.feature(name)?.or(self.feature(&self.full_name(name)?)?);
                vec![feature.ok_or_else(|| name.error(format!("feature {name} does not exist")))?]
            }
        };
        locked(&self.seen).bind(
            "feature",
            name,
            found.iter().map(|feature| Target { id: 0, name: feature.name.clone() }).collect(),
        );
        Ok(found)
    }

    fn feature(&self, full_name: &Name) -> Result<Option<Feature>> {
        Ok(self.objects().features.get(&full_name.key()).cloned())
    }

    fn list_features(&self, schema: Option<&Name>) -> Result<Vec<Feature>> {
        self.in_schema(&self.objects().features, schema, |feature| &feature.name)
    }

    fn dependants(&self, feature: &Feature) -> Result<Vec<String>> {
        let (features, materializations) = self.users(&feature.name);
        Ok(features
            .iter()
            .map(|name| format!("feature {name}"))
            .chain(materializations.iter().map(|name| format!("materialization {name}")))
            .collect())
    }

    fn save_features(&self, features: &[Feature]) -> Result<()> {
        self.objects().features.extend(features.iter().map(|feature| (feature.name.key(), feature.clone())));
        Ok(())
    }

    fn drop_features(&self, removal: &Removal) -> Result<Outcome> {
        let mut doomed = Vec::new();
        for name in &removal.names {
            doomed.extend(
                self.find_features(name)
                    .or_else(|error| if removal.if_present { Ok(Vec::new()) } else { Err(error) })?,
            );
        }
        for feature in doomed.iter().filter(|_| !removal.cascade) {
            if let dependants @ [_, ..] = &self.dependants(feature)?[..] {
                return Err(Error::new(format!("these depend on feature {}: {}", feature.name, dependants.join(", ")))
                    .with_help(["CASCADE drops them too"]));
            }
        }
        doomed.iter().try_for_each(|feature| self.remove_feature(&feature.name))?;
        Ok(Outcome::Done(format!("dropped {} features", doomed.len())))
    }
}

#[async_trait]
impl Materializations for MemoryHost<'_> {
    fn now(&self) -> i64 {
        chrono::Utc::now().timestamp_micros()
    }

    fn clock(&self) -> i64 {
        self.now()
    }

    fn materialization(&self, name: &Name) -> Result<Option<Materialization>> {
        Ok(self.objects().materializations.get(&self.full_name(name)?.key()).cloned())
    }

    fn list_materializations(&self, schema: Option<&Name>) -> Result<Vec<Materialization>> {
        self.in_schema(&self.objects().materializations, schema, |materialization| &materialization.name)
    }

    fn storing(&self, feature: &Feature) -> Result<Vec<Materialization>> {
        Ok(self
            .objects()
            .materializations
            .values()
            .filter(|each| each.features.contains(&feature.name))
            .cloned()
            .collect())
    }

    fn online_store(&self, _: Option<&str>) -> Result<Arc<dyn OnlineStore>> {
        Ok(Arc::clone(&self.owner.online) as _)
    }

    fn hold_run(&self, run: &Materialization) -> Result<crate::Lease> {
        let held = Arc::new((run.uid.clone(), run.run));
        let mut objects = self.objects();
        objects.held_runs.retain(|held| held.strong_count() > 0);
        objects.held_runs.push(Arc::downgrade(&held));
        Ok(Box::new(held))
    }

    fn oldest_held_run(&self, committed: &Materialization) -> Result<Option<u32>> {
        let objects = self.objects();
        let held = objects.held_runs.iter().filter_map(std::sync::Weak::upgrade);
        Ok(held.filter(|held| held.0 == committed.uid && held.1 < committed.run).map(|held| held.1).min())
    }

    async fn read_offline(&self, table: &OfflineTable, _: bool) -> Result<LogicalPlan> {
        self.names().table(&Name::new(reference(&table.name).to_vec())).await
    }

    fn alter(&self, name: &Name, change: &(dyn Fn(&mut Materialization) + Sync)) -> Result<()> {
        self.objects().materializations.get_mut(&name.key()).into_iter().for_each(change);
        Ok(())
    }

    fn report(&self, name: &Name, report: &Run) -> Result<()> {
        self.objects().runs.entry(name.key()).or_default().push(report.clone());
        Ok(())
    }

    fn runs(&self, name: &Name, limit: u32) -> Result<Vec<Run>> {
        Ok(self.objects().runs.get(&name.key()).into_iter().flatten().rev().take(limit as usize).cloned().collect())
    }

    async fn write_offline(&self, _: &Name, _: Option<&TableVersion>, rows: OfflineRows) -> Result<TableVersion> {
        let (Some(rows), None) = (rows.rows, rows.replacing) else {
            return Err(Error::new("a table in memory is written whole"));
        };
        let plan = self.state.create_physical_plan(&rows).await?;
        let table = MemTable::try_new(plan.schema(), vec![collect(plan, self.state.task_ctx()).await?])?;
        let mut written = locked(&self.written);
        written.push(Arc::new(table));
        Ok(TableVersion { table: "memory".into(), version: written.len() as u64 - 1 })
    }

    fn commit(&self, run: &Materialization, report: &Run) -> Result<()> {
        if run.trigger.is_some() {
            return Err(Error::new("triggers need an engine to run them").with_help(["leave out TRIGGER"]));
        }
        let (mut objects, context) = (self.objects(), &self.owner.context);
        let is_rival = |other: &Materialization| {
            other.uid != run.uid && other.is_online() && run.features.iter().any(|name| other.features.contains(name))
        };
        let last = objects.materializations.get(&run.name.key()).map_or(0, |last| last.run);
        if last + 1 != run.run || (run.is_online() && objects.materializations.values().any(is_rival)) {
            return Err(Error::of_kind(
                ErrorKind::Conflict,
                format!("another run of {} or its features came first", run.name),
            ));
        }
        if let Some(taken) =
            run.offline.iter().find(|table| last == 0 && context.table_exist(reference(&table.name)).unwrap_or(false))
        {
            return Err(Error::new(format!("table {} already exists", taken.name)));
        }
        for table in &run.offline {
            context.deregister_table(reference(&table.name))?;
            context.register_table(
                reference(&table.name),
                Arc::clone(&locked(&self.written)[table.version.version as usize]) as _,
            )?;
        }
        objects.materializations.insert(run.name.key(), run.clone());
        objects.runs.entry(run.name.key()).or_default().push(report.clone());
        Ok(())
    }

    fn drop_materializations(&self, removal: &Removal) -> Result<Outcome> {
        let mut doomed = Vec::new();
        for name in &removal.names {
            match self.materialization(name)? {
                None if !removal.if_present => return Err(name.error(format!("materialization {name} does not exist"))),
                found => doomed.extend(found),
            }
        }
        doomed.iter().try_for_each(|materialization| self.remove_materialization(&materialization.name))?;
        Ok(Outcome::Done(format!("dropped {} materializations", doomed.len())))
    }
}
