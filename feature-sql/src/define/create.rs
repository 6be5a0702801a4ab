//! `CREATE FEATURE` and `REGISTER FEATURE`.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::DFSchema;
use datafusion::logical_expr::{EmptyRelation, LogicalPlan};
use futures::future::BoxFuture;
use tarn_common::{Error, Name, Outcome, Result};
use tarn_dialect::syntax::{Snippet, parse, parse_expr};

use super::definition::{Definition, Feature, Kind, Source, Windowed, column_of};
use super::derived::{plan_derived, references, request_type};
use super::source::{SourcePlan, settled_type};
use super::syntax::{Body, CreateFeatures, From, Item};
use super::{find_one, stored};
use crate::host::Host;

impl CreateFeatures {
    pub async fn run(self, host: &dyn Host) -> Result<Outcome> {
        let source = match &self.from {
            Some(from) => Some(bind(host, from).await?),
            None => None,
        };
        let mut features: Vec<Feature> = Vec::new();
        let mut changed = Vec::new();
        for item in &self.items {
            let name = self.full_name(host, item).map_err(|error| error.at(item.position))?;
            if features.iter().any(|other| other.name == name) {
                return Err(name.error(format!("feature {name} is defined twice")).at(item.position));
            }
            let definition = Definition(
                define(host, &name, &item.body, source.as_ref(), &features)
                    .await
                    .map_err(|error| error.at(item.position))?,
            );
            let feature = Feature { name, comment: item.comment.clone(), definition };
            lasting_refers_to_lasting(&feature).map_err(|error| error.at(item.position))?;
            match host.feature(&feature.name)? {
                Some(old) if !self.replaces(host, item, &old, &feature).map_err(|error| error.at(item.position))? => {
                    features.push(old)
                }
                _ => {
                    changed.push(feature.clone());
                    features.push(feature);
                }
            }
        }
        if !changed.is_empty() {
            host.save_features(&changed)?;
        }
        Ok(Outcome::Done(match (&changed[..], &features[..]) {
            ([], [feature]) => format!("feature {} exists already", feature.name),
            ([feature], _) => format!("created feature {}", feature.name),
            _ => format!("created {} features", changed.len()),
        }))
    }

    fn full_name(&self, host: &dyn Host, item: &Item) -> Result<Name> {
        let name = item.name.clone().map_or_else(|| item.body.generated_name().map(|name| Name::new([name])), Ok)?;
        let name = self.schema.as_ref().map_or(name.clone(), |schema| schema.child(name.base()));
        match name.parts.len() {
            _ if name.base() == "*" => {
                Err(name.error("a feature cannot be called `*`, which stands for all in a schema"))
            }
            1 if self.creation.temporary => Ok(name),
            _ if self.creation.temporary => Err(name.error("a TEMP feature is in no schema, so its name has one part")),
            _ => host.full_name(&name),
        }
    }

    /// Whether `new` takes the place of `old`, which has its name.
    fn replaces(&self, host: &dyn Host, item: &Item, old: &Feature, new: &Feature) -> Result<bool> {
        let (name, same) = (&new.name, old.definition.same_as(&new.definition));
        if !same && item.name.is_none() {
            return Err(name
                .error(format!("the generated name {name} belongs to a different definition"))
                .with_help(host.may_read(old).ok().map(|()| format!("that is {}", old.definition)))
                .with_help(["give this one a name"]));
        }
        if !self.creation.replace {
            let exists = name.error(format!("feature {name} already exists"));
            return if self.creation.if_absent { Ok(false) } else { Err(exists) };
        }
        match host.dependants(old)? {
            dependants if same || dependants.is_empty() => Ok(true),
            dependants => Err(name
                .error(format!("feature {name} cannot change, because these depend on it: {}", dependants.join(", ")))
                .with_help(["create the new definition under another name, or DROP FEATURE ... CASCADE"])),
        }
    }
}

async fn bind<'a>(host: &'a dyn Host, from: &From) -> Result<(Source, SourcePlan<'a>)> {
    let placed = |error: Error| error.from_origin(from.relation_at);
    let (rows, mut bindings) = host.bind(from.source.query()?).await.map_err(placed)?;
    // A plain table's columns are used by name, so features of any age can share its scan.
    if parse(&from.source.relation, |parser| parser.name()).is_ok() {
        bindings.columns.clear();
    }
    let plan = SourcePlan::new(host.default_state(), rows).map_err(placed)?;
    plan.filter(&from.source).map_err(|error| error.from_origin(from.filter_at.unwrap_or(from.relation_at)))?;
    plan.check_columns(&from.source)?;
    Ok((Source { bindings, ..from.source.clone() }, plan))
}

async fn define(
    host: &dyn Host,
    name: &Name,
    body: &Body,
    source: Option<&(Source, SourcePlan<'_>)>,
    siblings: &[Feature],
) -> Result<Kind> {
    match (body, source) {
        (Body::Windowed { aggregate, input, window, .. }, Some((source, plan))) => {
            if source.bindings.targets_of("feature").any(|target| target.name == *name) {
                return Err(cycle(name));
            }
            let text = input.as_ref().map(|input| input.text.clone());
            let windowed = Windowed { aggregate: *aggregate, input: text, window: *window, source: source.clone() };
            plan.measure(&windowed)
                .map_err(|error| input.iter().fold(error, |error, input| error.from_origin(input.origin)))?;
            Ok(Kind::Windowed(Box::new(windowed)))
        }
        (Body::Request { column, data_type }, _) => {
            request_type(&data_type.text).map_err(|error| error.from_origin(data_type.origin))?;
            Ok(Kind::Request { column: column.base().into(), data_type: data_type.text.clone() })
        }
        (Body::Derived(expression), _) => {
            derive(host, name, expression, siblings).await.map_err(|error| error.from_origin(expression.origin))
        }
        (Body::Windowed { .. }, None) => Err(Error::new("an aggregate needs FROM")),
    }
}

fn cycle(name: &Name) -> Error {
    Error::new(format!("feature {name} would depend on itself, which is a cycle"))
}

async fn derive(host: &dyn Host, name: &Name, expression: &Snippet, siblings: &[Feature]) -> Result<Kind> {
    let mut written = Vec::new();
    references(&mut parse_expr(&expression.text)?, |name, _| written.push(name));
    let mut inputs = BTreeMap::new();
    for reference in &written {
        let is_local = |full: &Name| *full == *reference || Name::new([full.base()]) == *reference;
        let input = match siblings.iter().find(|sibling| is_local(&sibling.name)) {
            Some(sibling) => sibling.clone(),
            None => find_one(host, reference).map_err(|error| if is_local(name) { cycle(name) } else { error })?,
        };
        if depends_on(host, &input, name, siblings)? {
            return Err(cycle(name).at(reference.position));
        }
        inputs.insert(reference.key(), input.name);
    }
    let kind = Kind::Derived { expression: expression.text.clone(), inputs };
    type_of(host, &kind, siblings).await?;
    if written.is_empty() {
        return Err(Error::new("a derived feature is an expression over other features, and this names none"));
    }
    Ok(kind)
}

fn sibling_or_stored(host: &dyn Host, name: &Name, siblings: &[Feature]) -> Result<Feature> {
    siblings
        .iter()
        .find(|sibling| sibling.name == *name)
        .map_or_else(|| stored(host, name), |sibling| Ok(sibling.clone()))
}

fn depends_on(host: &dyn Host, feature: &Feature, name: &Name, siblings: &[Feature]) -> Result<bool> {
    let (mut seen, mut pending) = (vec![feature.name.clone()], vec![feature.clone()]);
    while let Some(feature) = pending.pop() {
        for input in feature.definition.inputs() {
            if !seen.contains(input) {
                seen.push(input.clone());
                pending.push(sibling_or_stored(host, input, siblings)?);
            }
        }
    }
    Ok(seen.contains(name))
}

/// The type of a feature's values. It makes every check of `CREATE FEATURE` that depends on other
/// objects, so it also tells whether the feature still works.
pub async fn value_type(host: &dyn Host, feature: &Feature) -> Result<DataType> {
    type_of(host, &feature.definition.0, &[]).await
}

fn type_of<'a>(host: &'a dyn Host, kind: &'a Kind, siblings: &'a [Feature]) -> BoxFuture<'a, Result<DataType>> {
    Box::pin(async move {
        match kind {
            Kind::Windowed(windowed) => {
                let plan = SourcePlan::of(host, &windowed.source).await?;
                plan.filter(&windowed.source)?;
                plan.check_columns(&windowed.source)?;
                Ok(plan.measure(windowed)?.1)
            }
            Kind::Request { data_type, .. } => request_type(data_type),
            Kind::Derived { expression, inputs } => {
                let mut fields = BTreeMap::new();
                for name in inputs.values() {
                    let input = sibling_or_stored(host, name, siblings)?;
                    fields.insert(column_of(name), type_of(host, &input.definition.0, siblings).await?);
                }
                let fields: Vec<Field> =
                    fields.into_iter().map(|(name, data_type)| Field::new(name, data_type, true)).collect();
                let schema = Arc::new(DFSchema::try_from(Schema::new(fields))?);
                let expr = plan_derived(host.default_state(), expression, inputs, &schema)?;
                settled_type(
                    host.default_state(),
                    &LogicalPlan::EmptyRelation(EmptyRelation { produce_one_row: false, schema }),
                    &expr,
                )
            }
        }
    })
}

fn lasting_refers_to_lasting(feature: &Feature) -> Result<()> {
    let sources = feature.definition.sources().into_iter().map(|target| &target.name);
    match sources.chain(feature.definition.inputs()).find(|name| name.parts.len() == 1) {
        Some(name) if !feature.is_temporary() => {
            Err(Error::new(format!("feature {} is stored, so it cannot refer to the TEMP object {name}", feature.name))
                .with_help([format!("store {name} too, or write CREATE TEMP FEATURE")]))
        }
        _ => Ok(()),
    }
}

/// Stores a copy of a `TEMP` feature in `schema`.
pub fn register(host: &dyn Host, temporary: &Name, schema: &Name) -> Result<Outcome> {
    let feature =
        host.feature(temporary)?.ok_or_else(|| temporary.error(format!("there is no TEMP feature {temporary}")))?;
    let mut feature = Feature { name: host.full_name(&schema.child(feature.name.base()))?, ..feature };
    // An input that was registered before is known by its stored name from here on.
    if let Kind::Derived { inputs, .. } = &mut feature.definition.0 {
        for input in inputs.values_mut().filter(|input| input.parts.len() == 1) {
            let registered = host.feature(&host.full_name(&schema.child(input.base()))?)?;
            if let Some(registered) =
                registered.filter(|registered| stored(host, input).is_ok_and(|own| is_copy(host, &own, registered)))
            {
                *input = registered.name;
            }
        }
    }
    lasting_refers_to_lasting(&feature)
        .map_err(|error| error.with_help(["REGISTER the features that it is derived from first"]))?;
    match host.feature(&feature.name)? {
        Some(old) if !old.definition.same_as(&feature.definition) => {
            Err(temporary.error(format!("feature {} already exists", feature.name)))
        }
        Some(_) => Ok(Outcome::Done(format!("feature {} exists already", feature.name))),
        None => host
            .save_features(std::slice::from_ref(&feature))
            .map(|()| Outcome::Done(format!("registered feature {}", feature.name))),
    }
}

/// Whether `registered` computes what `temporary` does.
fn is_copy(host: &dyn Host, temporary: &Feature, registered: &Feature) -> bool {
    match (&temporary.definition.0, &registered.definition.0) {
        (Kind::Derived { expression, inputs }, Kind::Derived { expression: other, inputs: others }) => {
            let same = |(a, b): (&Name, &Name)| {
                a == b || matches!((stored(host, a), stored(host, b)), (Ok(a), Ok(b)) if is_copy(host, &a, &b))
            };
            expression == other && inputs.values().zip(others.values()).all(same)
        }
        _ => temporary.definition.same_as(&registered.definition),
    }
}
