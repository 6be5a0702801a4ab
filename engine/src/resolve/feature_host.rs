//! Implements [`Host`], through which `tarn-feature-sql` reads the warehouse. The side that writes
//! is in `features/writer.rs`.

use std::sync::Arc;

use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::Query;
use futures::future::BoxFuture;
use tarn_catalog::{Kind, Object, run_reports};
use tarn_common::removal::ObjectRef;
use tarn_common::{ErrorKind, Name, Result};
use tarn_dialect::planner::Bindings;
use tarn_feature_sql::{
    Feature, Host, Lease, Materialization, ObjectKind, OfflineTable, OnlineSet, RunReport,
    StreamingValues, Versions,
};
use tarn_online::OnlineStore;
use tarn_tables::Delta;
use tarn_tables::delta::{check_files, scan_table, was_changed_by_others};

use super::resolver::{Need, Resolver};
use crate::access::Privilege;
use crate::warehouse::{Context, conflict, definition, full_name, held_runs, to_feature};

/// The catalog's [`Kind`] for a kind of object of `tarn-feature-sql`.
pub fn catalog_kind(kind: ObjectKind) -> Kind {
    match kind {
        ObjectKind::Feature => Kind::Feature,
        ObjectKind::Materialization => Kind::Materialization,
    }
}

/// The catalog object of a feature or a materialization that the statement has already resolved. If
/// it is gone, a concurrent statement has dropped it, which is a conflict.
pub fn known_object(context: &Context, kind: ObjectKind, full_name: &Name) -> Result<Object> {
    let found = match kind {
        ObjectKind::Feature => context.feature(full_name)?,
        ObjectKind::Materialization => context.find_by_path(Kind::Materialization, full_name)?,
    };
    found.ok_or_else(conflict)
}

impl Host for Resolver<'_> {
    fn default_state(&self) -> &Arc<SessionState> {
        &self.context.defaults
    }

    fn bind(&self, query: Box<Query>) -> BoxFuture<'_, Result<(LogicalPlan, Bindings)>> {
        Box::pin(self.bind_query(query))
    }

    fn plan<'a>(
        &'a self,
        query: Box<Query>,
        bindings: &'a Bindings,
    ) -> BoxFuture<'a, Result<LogicalPlan>> {
        Box::pin(self.stored_query(query, bindings))
    }

    fn full_name(&self, name: &Name) -> Result<Name> {
        let schema = self
            .context
            .get(self.parent(Kind::Feature, name, false)?)?
            .ok_or_else(conflict)?;
        Ok(Name {
            position: name.position,
            ..full_name(&schema)
        }
        .child(name.base()))
    }

    fn find_features(&self, name: &Name) -> Result<Vec<Feature>> {
        if name.base() != "*" {
            return Ok(vec![to_feature(&self.resolve(
                Kind::Feature,
                name,
                Need::Use,
            )?)?]);
        }

        // In a stored definition, `*` stands for the features that it matched at creation.
        // Elsewhere it stands for all the features in the schema.
        let objects = match self
            .bound
            .and_then(|bindings| bindings.get(Kind::Feature.as_str(), name))
        {
            Some(targets) => targets
                .iter()
                .map(|target| self.target(target))
                .collect::<Result<_>>()?,
            None => {
                let schema = self.container(Kind::Schema, Some(&Name::new(name.qualifier())))?;
                let all = self.context.list(schema.id, Kind::Feature)?;

                // Leaving out the features that a user cannot see would give each user different
                // columns, so such a user is refused.
                if !all.iter().all(|feature| self.rights().sees(feature)) {
                    self.rights()
                        .require(Privilege::ReadFeature, &schema)
                        .map_err(|error| {
                            error.with_help([
                                "`*` takes READ FEATURE on every feature in the schema",
                            ])
                        })?;
                }
                all
            }
        };
        self.record(Kind::Feature, name, &objects);
        objects.iter().map(to_feature).collect()
    }

    fn feature(&self, full_name: &Name) -> Result<Option<Feature>> {
        self.context
            .feature(full_name)?
            .as_ref()
            .map(to_feature)
            .transpose()
    }

    fn list_features(&self, schema: Option<&Name>) -> Result<Vec<Feature>> {
        self.list(Kind::Feature, schema)?
            .iter()
            .map(to_feature)
            .collect()
    }

    fn may_read(&self, feature: &Feature) -> Result<()> {
        if self.user.is_admin() {
            Ok(())
        } else {
            self.rights().require_values_of(&feature.name)
        }
    }

    fn may_materialize(&self, feature: &Feature) -> Result<()> {
        self.may_read(feature)?;
        self.rights().require(
            Privilege::Manage,
            &self.context.feature(&feature.name)?.ok_or_else(conflict)?,
        )
    }

    fn clock(&self) -> i64 {
        self.context.warehouse().now()
    }

    fn materialization(&self, name: &Name) -> Result<Option<Materialization>> {
        self.look_up(Kind::Materialization, name, Need::Manage)?
            .as_ref()
            .map(definition)
            .transpose()
    }

    fn list_materializations(&self, schema: Option<&Name>) -> Result<Vec<Materialization>> {
        self.list(Kind::Materialization, schema)?
            .iter()
            .map(definition)
            .collect()
    }

    fn materializations_of(&self, feature: &Feature) -> Result<Vec<Materialization>> {
        let Some(object) = self.context.feature(&feature.name)? else {
            return Ok(Vec::new());
        };
        let dependants = self
            .context
            .read(|objects| objects.direct_dependants(object.id, Kind::Materialization))?;
        dependants
            .into_iter()
            .map(|object| definition(&self.context.pinned(object)?))
            .collect()
    }

    fn online_store(&self, name: Option<&str>) -> Result<Arc<dyn OnlineStore>> {
        self.context.online_store(name)
    }

    fn hold_run(&self, run: &Materialization) -> Result<Lease> {
        let hold = held_runs::hold(
            &self.context.warehouse().lock_file(&run.uid, "runs"),
            run.run,
        )?;

        // A refresh that committed before the hold began may not have seen the hold. So check that
        // the run is still the latest.
        let id = known_object(self.context, ObjectKind::Materialization, &run.name)?.id;
        let latest = self
            .context
            .read(|objects| objects.get(id))?
            .ok_or_else(conflict)?;
        if definition::<Materialization>(&latest)?.run == run.run {
            Ok(Box::new(hold))
        } else {
            Err(conflict())
        }
    }

    fn read_offline<'a>(
        &'a self,
        table: &'a OfflineTable,
        as_found: bool,
    ) -> BoxFuture<'a, Result<LogicalPlan>> {
        Box::pin(async move {
            let folder = self.context.warehouse().table_folder(&table.version.table);
            let version = table.version.version;
            let mut delta = Delta::open(&folder, Some(version)).await?;
            if as_found {
                let latest = delta.clone().advanced(None).await?;
                if was_changed_by_others(&latest, version).await? {
                    delta = latest;
                }
            }
            check_files(&delta).await?;
            scan_table(&delta, &table.name.to_string()).await
        })
    }

    fn runs(&self, name: &Name, limit: u32) -> Result<Vec<RunReport>> {
        let object = known_object(self.context, ObjectKind::Materialization, name)?;
        let reports = self
            .context
            .read(|objects| run_reports(objects, object.id, limit))?;

        // A report is stored as JSON, so it is decoded as if it were the object's definition.
        let reports = reports.into_iter().map(|report| {
            definition(&Object {
                definition: report,
                ..object.clone()
            })
        });
        let mut reports = reports.collect::<Result<Vec<RunReport>>>()?;

        // The error of another user's run may quote rows that a view hides from this user.
        if !self.user.is_admin() && !hides_no_rows(self, &object)? {
            let others = reports
                .iter_mut()
                .filter(|report| report.user.as_ref() != Some(&self.user.name));
            for report in others {
                report.withhold("only the user who ran it and admin are told why");
            }
        }
        Ok(reports)
    }

    fn dependants(&self, kind: ObjectKind, full_name: &Name) -> Result<Vec<ObjectRef>> {
        match known_object(self.context, kind, full_name) {
            Ok(object) => self.rights().dependants(&object),
            // It has just been dropped.
            Err(error) if error.kind() == ErrorKind::Conflict => Ok(Vec::new()),
            Err(error) => Err(error),
        }
    }

    fn versions(&self) -> Option<&dyn Versions> {
        Some(self)
    }

    fn streaming_values<'a>(
        &'a self,
        run: &'a Materialization,
        set: &'a OnlineSet,
        required: bool,
    ) -> BoxFuture<'a, Result<Option<Arc<StreamingValues>>>> {
        Box::pin(async move {
            let id = known_object(self.context, ObjectKind::Materialization, &run.name)?.id;
            let warehouse = &self.context.session.warehouse;
            warehouse
                .followers
                .values(warehouse, id, &set.token, required)
                .await
        })
    }
}

/// Whether the features of a materialization read tables as they are, so that whoever may see
/// their values may see every row that a run reads.
fn hides_no_rows(names: &Resolver<'_>, materialization: &Object) -> Result<bool> {
    for name in &definition::<Materialization>(materialization)?.features {
        let feature = to_feature(&names.context.feature(name)?.ok_or_else(conflict)?)?;
        for source in feature.definition.sources() {
            if names
                .context
                .get(source.id)?
                .is_none_or(|source| !matches!(source.kind, Kind::Table | Kind::Stream))
            {
                return Ok(false);
            }
        }
    }
    Ok(true)
}
