//! Whether what depends on an object goes on working after a change to it.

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
use crate::resolve::{Resolver, features_named, object_rows};
use crate::warehouse::{Context, Method, Model, definition, titled, to_feature};

/// An object as it is to be.
pub struct Proposal<'a> {
    pub object: Object,
    pub rows: ProposedRows<'a>,
    /// What is done to it, as in "cannot be replaced".
    pub verb: &'static str,
}

pub enum ProposedRows<'a> {
    /// They follow from its definition.
    Defined,
    /// They have the columns of this plan.
    Like(&'a LogicalPlan),
    /// It stays the same Delta table.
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
    // One that is broken already, say by another program, must not stand in the way of a repair.
    // But one whose owner only lacks a privilege works again after a GRANT.
    for rights in [Rights::AsGranted, Rights::All] {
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
    let [(first, cause), others @ ..] = &broken[..] else {
        return Ok(dependants);
    };
    let mut message = format!(
        "{} cannot be {}, because {} would stop working",
        titled(old),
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
    Err(Error::new(message).with_help(
        names
            .rights()
            .require(Privilege::Manage, first)
            .is_ok()
            .then(|| cause.message()),
    ))
}

/// What the owners of the dependants are taken to be allowed.
enum Rights {
    AsGranted,
    All,
}

/// The warehouse before and after a change, for planning alone.
struct Trial {
    before: Context,
    after: Context,
    lost: Option<LostColumns>,
    /// Whether the table's values stay what they were, so that their meaning should too.
    keeps_rows: bool,
}

/// The columns that go, and the means to see who reads them.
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
        rights: Rights,
    ) -> Result<Self> {
        let admin = context.user(ADMIN)?;
        let promoted = match rights {
            Rights::AsGranted => Vec::new(),
            Rights::All => context.read(|objects| objects.all(Kind::User))?,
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
        let (before, after) = (fresh(), fresh());
        locked(&after.objects).insert(old.id, proposal.object.clone());
        match proposal.rows {
            ProposedRows::Defined => {}
            ProposedRows::Like(rows) => drop(locked(&after.plans).insert(old.id, rows.clone())),
            ProposedRows::After(change) => {
                let location = change.before().location();
                locked(&before.deltas).insert(location.clone(), change.before().clone());
                locked(&after.deltas).insert(location.clone(), change.preview());
            }
        }

        let mut lost = None;
        if let (Some(had), Some(has)) = (
            columns_of(&before, old).await,
            columns_of(&after, &proposal.object).await,
        ) {
            let names = had.fields().iter().map(|field| field.name().clone());
            let names: Vec<String> = names
                .filter(|name| column_index(&has, name).is_err())
                .collect();
            if !names.is_empty() {
                let stand_in = provider_as_source(Arc::new(EmptyTable::new(had)));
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

    async fn check(&self, dependant: &Object) -> Result<()> {
        works(&self.after, dependant).await?;
        let (before, after) = (as_admin(&self.before)?, as_admin(&self.after)?);
        match dependant.kind {
            Kind::Model => check_feature_types(&before, &after, dependant).await?,
            Kind::Feature if self.keeps_rows => check_time_type(&before, &after, dependant).await?,
            _ => {}
        }
        self.check_lost_columns(dependant).await
    }

    /// A query may still plan without a column that it reads, and mean something else: in a
    /// subquery the name falls to the outer table, and a `NATURAL JOIN` has one key less.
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

/// A source's `DATE` stands for the last instant of its day, and is widened to the first.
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
            "as a TIMESTAMP, each DATE would be its day's start, and labels would see the rest of their day",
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
        for feature in features_named(after, &version.features)? {
            let (Ok(had), has) = (
                value_type(before, &feature).await,
                value_type(after, &feature).await?,
            ) else {
                continue;
            };
            let fits = match version.method {
                Method::KMeans(_) => has.is_numeric(),
                // It converts numbers to the types of its signature, which fails for a fraction in
                // an integer.
                Method::Mlflow { .. } => {
                    has.is_integer() && had.is_numeric()
                        || has.is_numeric() && had.is_numeric() && !had.is_integer()
                }
            };
            let (had, has) = (type_name(&had), type_name(&has));
            if had != has && !fits {
                return Err(Error::new(format!(
                    "it takes feature {} as a {had}, not a {has}",
                    feature.name
                )));
            }
        }
    }
    Ok(())
}
