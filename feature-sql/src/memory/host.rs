//! Reading the features in memory. Tables, schemas and functions are those of the `SessionContext`.

use std::sync::{Arc, Mutex, MutexGuard};

use datafusion::common::TableReference;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::SessionContext;
use datafusion::sql::sqlparser::ast::Query;
use futures::future::BoxFuture;
use tarn_common::removal::ObjectRef;
use tarn_common::threads::locked;
use tarn_common::{Name, Result};
use tarn_dialect::planner::{Bindings, Call, Names, Target, plan_query};
use tarn_online::{MemoryStore, OnlineStore};
use tarn_udtf::{ContextNames, Functions};
use tarn_windows::Micros;

use super::objects::{MemoryObjects, StoredObject};
use crate::host::{Host, Lease, ObjectKind};
use crate::plan::stored_feature;
use crate::read::plan_feature_call;
use crate::stored::{Feature, Materialization, OfflineTable, RunReport};

/// All that a [`FeatureContext`](super::FeatureContext) keeps.
pub struct MemoryWarehouse {
    pub context: SessionContext,
    pub functions: Functions,
    pub objects: Mutex<MemoryObjects>,
    pub online: Arc<MemoryStore>,
}

/// The names of one piece of SQL: the caller's statement, or a stored definition.
pub struct MemoryHost<'a> {
    pub warehouse: &'a MemoryWarehouse,
    pub state: Arc<SessionState>,
    /// What the names of a stored definition were bound to.
    bound: Option<&'a Bindings>,
    /// What the names have stood for so far.
    seen: Mutex<Bindings>,
}

/// A full name as the `SessionContext` has it, in lower case.
pub fn table_reference(name: &Name) -> TableReference {
    TableReference::full(
        name.parts[0].to_lowercase(),
        name.parts[1].to_lowercase(),
        name.base().to_lowercase(),
    )
}

impl<'a> MemoryHost<'a> {
    pub fn new(
        warehouse: &'a MemoryWarehouse,
        state: Arc<SessionState>,
        bound: Option<&'a Bindings>,
    ) -> Self {
        Self {
            warehouse,
            state,
            bound,
            seen: Mutex::default(),
        }
    }

    pub fn objects(&self) -> MutexGuard<'_, MemoryObjects> {
        locked(&self.warehouse.objects)
    }

    /// The object that `name` stands for. A `TEMP` one hides one of the current schema.
    pub fn resolve(&self, kind: ObjectKind, name: &Name) -> Result<StoredObject> {
        if let Some(object) = self.objects().get(kind, name) {
            return Ok(object.clone());
        }
        let full_name = self.full_name(name)?;
        if let Some(object) = self.objects().get(kind, &full_name) {
            return Ok(object.clone());
        }
        let schema = (name.parts.len() > 1).then(|| Name::new(name.qualifier()));
        let others = self.list(kind, schema.as_ref())?;
        Err(ObjectRef::new(kind.as_str(), full_name)
            .missing(others.iter().map(|other| other.name().base())))
    }

    /// The objects of a schema, by name. Without one, the `TEMP` objects and then those of the
    /// current schema.
    fn list(&self, kind: ObjectKind, schema: Option<&Name>) -> Result<Vec<StoredObject>> {
        let any_name = schema.map_or(Name::new(["*"]), |schema| schema.child("*"));
        let full_schema = Name::new(self.full_name(&any_name)?.qualifier());
        let belongs = |name: &Name| {
            Name::new(name.qualifier()) == full_schema
                || (schema.is_none() && name.parts.len() == 1)
        };
        let mut found: Vec<_> = self
            .objects()
            .all
            .iter()
            .filter(|object| object.kind() == kind && belongs(object.name()))
            .cloned()
            .collect();
        found.sort_by_cached_key(|object| {
            (
                object.name().parts.len(),
                object.name().base().to_lowercase(),
            )
        });
        Ok(found)
    }

    fn context_names(&self) -> ContextNames<'_> {
        ContextNames {
            context: &self.warehouse.context,
            functions: &self.warehouse.functions,
        }
    }

    /// Notes what `name` has stood for. Objects here have no identity but their full names.
    fn record(&self, kind: &str, name: &Name, full_names: impl IntoIterator<Item = Name>) {
        let targets = full_names.into_iter().map(|name| Target { id: 0, name });
        locked(&self.seen).bind(kind, name, targets.collect());
    }
}

impl Names for MemoryHost<'_> {
    fn table<'a>(&'a self, name: &'a Name) -> BoxFuture<'a, Result<LogicalPlan>> {
        Box::pin(async move {
            let full_name = match self
                .bound
                .and_then(|bound| bound.get("table", name)?.first())
            {
                Some(target) => target.name.clone(),
                None => self.full_name(name)?,
            };
            self.record("table", name, [full_name.clone()]);
            self.context_names().table(&full_name).await
        })
    }

    fn file<'a>(&'a self, path: &'a str) -> BoxFuture<'a, Result<LogicalPlan>> {
        Box::pin(async move { self.context_names().file(path).await })
    }

    fn call(&self, call: Call) -> BoxFuture<'_, Result<LogicalPlan>> {
        Box::pin(async move {
            match plan_feature_call(self, &call).await? {
                Some(plan) => Ok(plan),
                None => self.context_names().call(call).await,
            }
        })
    }
}

impl Host for MemoryHost<'_> {
    fn default_state(&self) -> &Arc<SessionState> {
        &self.state
    }

    fn bind(&self, query: Box<Query>) -> BoxFuture<'_, Result<(LogicalPlan, Bindings)>> {
        Box::pin(async move {
            let recorder = MemoryHost::new(self.warehouse, Arc::clone(&self.state), None);
            let plan = plan_query(&self.state, &recorder, query).await?;
            Ok((plan, std::mem::take(&mut *locked(&recorder.seen))))
        })
    }

    fn plan<'a>(
        &'a self,
        query: Box<Query>,
        bindings: &'a Bindings,
    ) -> BoxFuture<'a, Result<LogicalPlan>> {
        Box::pin(async move {
            plan_query(
                &self.state,
                &MemoryHost::new(self.warehouse, Arc::clone(&self.state), Some(bindings)),
                query,
            )
            .await
        })
    }

    fn full_name(&self, name: &Name) -> Result<Name> {
        let defaults = &self.state.config_options().catalog;
        let left_out = 3_usize
            .checked_sub(name.parts.len())
            .ok_or_else(|| name.error(format!("{name} has too many parts")))?;
        let parts = [&defaults.default_catalog, &defaults.default_schema]
            .into_iter()
            .take(left_out)
            .chain(&name.parts);
        let full_name = Name {
            position: name.position,
            ..Name::new(parts)
        };
        if self
            .state
            .schema_for_ref(table_reference(&full_name))
            .is_err()
        {
            let schema = Name {
                position: name.position,
                ..Name::new(full_name.qualifier())
            };
            return Err(ObjectRef::new("schema", schema).missing(None::<&str>));
        }
        Ok(full_name)
    }

    fn find_features(&self, name: &Name) -> Result<Vec<Feature>> {
        let found: Vec<Feature> = match self.bound.and_then(|bound| bound.get("feature", name)) {
            Some(targets) => targets
                .iter()
                .map(|target| stored_feature(self, &target.name))
                .collect::<Result<_>>()?,
            None if name.base() == "*" => self.list_features(Some(&Name::new(name.qualifier())))?,
            None => Vec::from_iter(
                self.resolve(ObjectKind::Feature, name)?
                    .as_feature()
                    .cloned(),
            ),
        };
        self.record(
            "feature",
            name,
            found.iter().map(|feature| feature.name.clone()),
        );
        Ok(found)
    }

    fn feature(&self, full_name: &Name) -> Result<Option<Feature>> {
        Ok(self
            .objects()
            .get(ObjectKind::Feature, full_name)
            .and_then(StoredObject::as_feature)
            .cloned())
    }

    fn list_features(&self, schema: Option<&Name>) -> Result<Vec<Feature>> {
        Ok(self
            .list(ObjectKind::Feature, schema)?
            .iter()
            .filter_map(StoredObject::as_feature)
            .cloned()
            .collect())
    }

    fn materialization(&self, name: &Name) -> Result<Option<Materialization>> {
        let full_name = self.full_name(name)?;
        Ok(self
            .objects()
            .get(ObjectKind::Materialization, &full_name)
            .and_then(StoredObject::as_materialization)
            .cloned())
    }

    fn list_materializations(&self, schema: Option<&Name>) -> Result<Vec<Materialization>> {
        Ok(self
            .list(ObjectKind::Materialization, schema)?
            .iter()
            .filter_map(StoredObject::as_materialization)
            .cloned()
            .collect())
    }

    fn materializations_of(&self, feature: &Feature) -> Result<Vec<Materialization>> {
        let objects = self.objects();
        let all = objects
            .all
            .iter()
            .filter_map(StoredObject::as_materialization);
        Ok(all
            .filter(|stored| stored.features.contains(&feature.name))
            .cloned()
            .collect())
    }

    fn dependants(&self, kind: ObjectKind, full_name: &Name) -> Result<Vec<ObjectRef>> {
        let objects = self.objects();
        let dependants = objects.dependants(kind, full_name).into_iter();
        Ok(dependants
            .map(|object| ObjectRef::new(object.kind().as_str(), object.name().clone()))
            .collect())
    }

    fn runs(&self, full_name: &Name, limit: u32) -> Result<Vec<RunReport>> {
        let objects = self.objects();
        let reports = objects.runs.get(&full_name.key()).into_iter().flatten();
        Ok(reports.rev().take(limit as usize).cloned().collect())
    }

    fn read_offline<'a>(
        &'a self,
        table: &'a OfflineTable,
        _: bool,
    ) -> BoxFuture<'a, Result<LogicalPlan>> {
        Box::pin(async move {
            self.context_names()
                .table(&Name::new(table_reference(&table.name).to_vec()))
                .await
        })
    }

    fn online_store(&self, _: Option<&str>) -> Result<Arc<dyn OnlineStore>> {
        Ok(Arc::clone(&self.warehouse.online) as _)
    }

    fn hold_run(&self, run: &Materialization) -> Result<Lease> {
        let held = Arc::new((run.uid.clone(), run.run));
        let mut objects = self.objects();
        objects.held_runs.retain(|held| held.strong_count() > 0);
        objects.held_runs.push(Arc::downgrade(&held));
        Ok(Box::new(held))
    }

    fn clock(&self) -> Micros {
        chrono::Utc::now().timestamp_micros()
    }
}
