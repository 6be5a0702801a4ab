//! Checks that the objects that depend on another still work after a change to it, by planning each
//! of them against the warehouse as it would be.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::datasource::empty::EmptyTable;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, TableSource};
use tarn_catalog::{ADMIN, Kind, Object};
use tarn_common::threads::locked;
use tarn_common::wording::listed;
use tarn_common::{Error, Result, column_index, type_name};
use tarn_feature_sql::{Materialization, SourceUse, check_trigger, scans, value_type};
use tarn_tables::Redefinition;

use crate::access::Privilege;
use crate::models::open_model;
use crate::resolve::{Resolver, features_named, object_rows};
use crate::warehouse::{Context, Model, definition, kind_and_name, to_feature};

/// An object as it would be after a change.
pub struct Proposal<'a> {
    pub object: Object,
    pub rows: ProposedRows<'a>,
    /// What is done to it, as in "cannot be replaced".
    pub verb: &'static str,
}

/// Where the rows of the changed object come from.
pub enum ProposedRows<'a> {
    /// The rows follow from the object's definition.
    Defined,
    /// The rows have the columns of this plan.
    Like(&'a LogicalPlan),
    /// The object stays the same Delta table, with this change made to it.
    After(&'a Redefinition),
}

/// Refuses the proposal, naming each dependant of `old` that it would break. Returns all the
/// dependants.
pub async fn check_dependants(
    names: &Resolver<'_>,
    old: &Object,
    proposal: Proposal<'_>,
) -> Result<Vec<Object>> {
    let dependants = names.context.dependants(old)?;
    if dependants.is_empty() {
        return Ok(dependants);
    }
    let mut broken = Vec::new();
    let mut undecided: Vec<&Object> = dependants.iter().collect();

    // A dependant that is broken already, say by another program, must not stand in the way of a
    // repair. But one whose owner only lacks a privilege would work again after a GRANT. So those
    // that fail both before and after the change are tried again with all privileges.
    for rights in [AssumedRights::AsGranted, AssumedRights::All] {
        if undecided.is_empty() {
            break;
        }
        let trial = Trial::new(names.context, old, &proposal, rights).await?;
        for dependant in std::mem::take(&mut undecided) {
            match trial.check(dependant).await {
                Ok(()) => {}
                Err(error) if works(&trial.before, dependant).await.is_ok() => {
                    broken.push((dependant, error))
                }
                Err(_) => undecided.push(dependant),
            }
        }
    }

    // Name every broken dependant. Only a user who manages the first is told why it would fail.
    let [(first, cause), others @ ..] = &broken[..] else {
        return Ok(dependants);
    };
    let mut message = format!(
        "{} cannot be {}, because {} would stop working",
        kind_and_name(old),
        proposal.verb,
        names.rights().object_ref(first)
    );
    if !others.is_empty() {
        let others: Vec<String> = others
            .iter()
            .map(|(dependant, _)| names.rights().object_ref(dependant).to_string())
            .collect();
        message += &format!(", as would {}", listed(&others));
    }
    let may_see_cause = names.rights().require(Privilege::Manage, first).is_ok();
    Err(Error::new(message).with_help(may_see_cause.then(|| cause.message())))
}

/// The privileges that a trial gives to the owners of the dependants.
enum AssumedRights {
    AsGranted,
    All,
}

/// The warehouse before and after a change. Both are only planned against, and never written.
struct Trial {
    before: Context,
    after: Context,
    lost: Option<LostColumns>,
    /// Whether the table's values stay what they were, so that their meaning should too.
    keeps_rows: bool,
}

/// The columns that a change removes, and what it takes to find out who reads them.
struct LostColumns {
    names: Vec<String>,
    /// The warehouse before the change, where `stand_in` takes the place of the object.
    context: Context,
    stand_in: Arc<dyn TableSource>,
}

impl Trial {
    async fn new(
        context: &Context,
        old: &Object,
        proposal: &Proposal<'_>,
        rights: AssumedRights,
    ) -> Result<Self> {
        // To give every user all privileges, a context's cache of users maps each name to the
        // admin.
        let admin = context.user(ADMIN)?;
        let promoted = match rights {
            AssumedRights::AsGranted => Vec::new(),
            AssumedRights::All => context.read(|objects| objects.all(Kind::User))?,
        };
        let fresh = || {
            let fresh = Context::new(context.session.clone());
            locked(&fresh.users).extend(
                promoted
                    .iter()
                    .map(|user| (user.name().into(), Arc::clone(&admin))),
            );
            fresh
        };

        // Simulate the change by putting its outcome into the caches of `after`.
        let before = fresh();
        let after = fresh();
        locked(&after.objects).insert(old.id, proposal.object.clone());
        match proposal.rows {
            ProposedRows::Defined => {}
            ProposedRows::Like(rows) => {
                locked(&after.plans).insert(old.id, rows.clone());
            }
            ProposedRows::After(change) => {
                let location = change.before().location();
                locked(&before.deltas).insert(location.clone(), change.before().clone());
                locked(&after.deltas).insert(location.clone(), change.preview());
            }
        }

        // If columns are removed, set up a third context in which an empty table with the old
        // columns stands in for the object, so that its scans can be recognized in a plan.
        let mut lost = None;
        if let (Some(old_columns), Some(new_columns)) = (
            columns_of(&before, old).await,
            columns_of(&after, &proposal.object).await,
        ) {
            let names = old_columns
                .fields()
                .iter()
                .map(|field| field.name().clone());
            let names: Vec<String> = names
                .filter(|name| column_index(&new_columns, name).is_err())
                .collect();
            if !names.is_empty() {
                let stand_in = provider_as_source(Arc::new(EmptyTable::new(old_columns)));
                let context = fresh();
                let rows =
                    LogicalPlanBuilder::scan("changed", Arc::clone(&stand_in), None)?.build()?;
                locked(&context.plans).insert(old.id, rows);
                lost = Some(LostColumns {
                    names,
                    context,
                    stand_in,
                });
            }
        }
        let keeps_rows =
            matches!(proposal.rows, ProposedRows::After(change) if change.keeps_rows());
        Ok(Self {
            before,
            after,
            lost,
            keeps_rows,
        })
    }

    /// Fails if `dependant` would stop working, or would mean something else, after the change.
    async fn check(&self, dependant: &Object) -> Result<()> {
        works(&self.after, dependant).await?;
        let before = as_admin(&self.before)?;
        let after = as_admin(&self.after)?;
        match dependant.kind {
            Kind::Model => check_feature_types(&before, &after, dependant).await?,
            Kind::Feature if self.keeps_rows => check_time_type(&before, &after, dependant).await?,
            _ => {}
        }
        self.check_lost_columns(dependant).await
    }

    /// Fails if `dependant` reads a column that is removed. A query may still plan without the
    /// column, and mean something else: in a subquery the name resolves to the outer table, and a
    /// `NATURAL JOIN` has one key less.
    async fn check_lost_columns(&self, dependant: &Object) -> Result<()> {
        let Some(LostColumns {
            names: lost,
            context,
            stand_in,
        }) = &self.lost
        else {
            return Ok(());
        };
        let names = as_admin(context)?;
        let rows = match dependant.kind {
            Kind::View => object_rows(&names, dependant).await.ok(),
            Kind::Feature => source_use(&names, dependant)
                .await
                .map(|source| source.rows),
            _ => None,
        };
        // The optimizer cuts each scan down to the columns that are needed.
        let Some(rows) = rows.and_then(|rows| context.defaults.optimize(&rows).ok()) else {
            return Ok(());
        };
        for scan in scans(&rows)?
            .iter()
            .filter(|scan| Arc::ptr_eq(&scan.source, stand_in))
        {
            if let Some(field) = scan
                .projected_schema
                .fields()
                .iter()
                .find(|field| lost.contains(field.name()))
            {
                return Err(Error::new(format!(
                    "it reads the column `{}`",
                    field.name()
                )));
            }
        }
        Ok(())
    }
}

fn as_admin(context: &Context) -> Result<Resolver<'_>> {
    Ok(Resolver::new(context, context.user(ADMIN)?))
}

/// The columns of a table or a view. `None` for any other object, or one that cannot be planned.
async fn columns_of(context: &Context, object: &Object) -> Option<SchemaRef> {
    if object.kind.namespace() != Kind::Table {
        return None;
    }
    Some(Arc::clone(
        object_rows(&as_admin(context).ok()?, object)
            .await
            .ok()?
            .schema()
            .inner(),
    ))
}

/// How a feature reads its source, if it has one and can be planned.
async fn source_use(names: &Resolver<'_>, feature: &Object) -> Option<SourceUse> {
    SourceUse::of(names, &to_feature(feature).ok()?)
        .await
        .ok()?
}

/// Plans what `dependant` does, with the rights that it runs with.
async fn works(context: &Context, dependant: &Object) -> Result<()> {
    match dependant.kind {
        Kind::View => object_rows(&as_admin(context)?, dependant).await.map(drop),
        Kind::Feature => value_type(&as_admin(context)?, &to_feature(dependant)?)
            .await
            .map(drop),
        Kind::Materialization => {
            let owner = Resolver::new(context, context.user(&dependant.owner)?);
            check_trigger(&owner, &definition::<Materialization>(dependant)?).await
        }
        _ => Ok(()),
    }
}

/// Refuses to widen a feature's time column from `DATE` to `TIMESTAMP`. In a source, a date stands
/// for the last instant of its day, but widening makes it the first.
async fn check_time_type(
    before: &Resolver<'_>,
    after: &Resolver<'_>,
    feature: &Object,
) -> Result<()> {
    let is_date = async |names| {
        source_use(names, feature)
            .await
            .map(|source| source.time_type == DataType::Date32)
    };
    match (is_date(before).await, is_date(after).await) {
        (Some(true), Some(false)) => Err(Error::new(
            "as a TIMESTAMP, each DATE would be its day's start, and labels would see the \
             rest of their day",
        )),
        _ => Ok(()),
    }
}

/// Refuses a change of the features' types that some version of `model` cannot take.
async fn check_feature_types(
    before: &Resolver<'_>,
    after: &Resolver<'_>,
    model: &Object,
) -> Result<()> {
    for version in definition::<Model>(model)?.versions {
        let model = open_model(after.context.warehouse(), &version.method);
        for feature in features_named(after, &version.features)? {
            let old_type = value_type(before, &feature).await;
            let new_type = value_type(after, &feature).await?;
            let Ok(old_type) = old_type else { continue };
            let fits = model.takes_changed_type(&old_type, &new_type);
            let old_type = type_name(&old_type);
            let new_type = type_name(&new_type);
            if old_type != new_type && !fits {
                return Err(Error::new(format!(
                    "it takes feature {} as a {old_type}, not a {new_type}",
                    feature.name
                )));
            }
        }
    }
    Ok(())
}
