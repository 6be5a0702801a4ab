//! Creating and listing models and endpoints.

use tarn_catalog::{Id, Kind, Object};
use tarn_common::{Name, Outcome, Result, distinct_names, type_name};
use tarn_dialect::syntax::{CreateOptions, HelpTopic, Parser};
use tarn_feature_sql::{Detail, Feature, Host, OnlineLookup, find_all, parse_pattern};

use super::create::{Claim, NameSlot};
use super::kind::Allowed;
use super::model_recipe::Recipe;
use crate::access::Privilege;
use crate::models::{describe_endpoints, describe_models};
use crate::resolve::{Need, Resolver, features_named};
use crate::statement::kind::Statement;
use crate::warehouse::{Endpoint, Model, ModelVersion, conflict, definition, full_name, to_json};

pub enum ModelStatement {
    Create {
        kind: Kind,
        creation: CreateOptions,
        name: Name,
        comment: Option<String>,
        body: ModelBody,
    },
    Show(Kind, Option<Name>),
    Describe(Kind, Name),
}

/// What a `CREATE MODEL` or a `CREATE ENDPOINT` defines.
pub enum ModelBody {
    /// A model: the patterns of its features, and how it is made.
    Model(Vec<Name>, Recipe),
    /// An endpoint that serves the features that match these patterns.
    Features(Vec<Name>),
    /// An endpoint that serves a model, at the given version or else the latest.
    Served(Name, Option<i64>),
}

impl Statement for ModelStatement {
    const ALLOWED: Allowed = Allowed::ByPrivileges;

    fn help() -> Vec<HelpTopic> {
        vec![HelpTopic::new(
            "CREATE MODEL, score_batch, CREATE ENDPOINT",
            &[
                "CREATE [OR REPLACE] MODEL name FEATURES (feature, ...) USING",
                "  {k_means(name => value, ...) AS query | mlflow('folder')}",
                "score_batch(TABLE(input), 'model' [, version, timeseries_column])",
                "CREATE [OR REPLACE] ENDPOINT name",
                "  FOR {FEATURES (feature, ...) | MODEL model [VERSION n]}",
            ],
            &[
                "CREATE MODEL tiers FEATURES (spent) USING k_means(k => 2)",
                "  AS SELECT customer, DATE '2025-03-04' AS ts FROM orders;",
                "CREATE ENDPOINT tier FOR MODEL tiers;",
            ],
        )]
    }

    fn parse(parser: &mut Parser) -> Result<Option<Self>> {
        for kind in [Kind::Model, Kind::Endpoint] {
            if parser.take(&format!("SHOW {kind}s")) {
                return Ok(Some(Self::Show(kind, parser.scope()?)));
            }
            if parser.take_describe(kind.as_str()) {
                return Ok(Some(Self::Describe(kind, parser.name()?)));
            }
            let Some(creation) = parser.create(kind.as_str())? else {
                continue;
            };
            let name = parser.name()?;
            let comment = parser.string_after("COMMENT")?;
            if creation.temporary {
                return Err(name.error(format!("no {kind} can be TEMP")));
            }
            let body = if kind == Kind::Model {
                parser.expect("FEATURES")?;
                ModelBody::Model(parser.list(parse_pattern)?, Recipe::parse(parser)?)
            } else if parser.take("FOR FEATURES") {
                ModelBody::Features(parser.list(parse_pattern)?)
            } else if parser.take("FOR MODEL") {
                let model = parser.name()?;
                let version = if parser.take("VERSION") {
                    Some(parser.sql().parse_literal_uint()?.cast_signed())
                } else {
                    None
                };
                ModelBody::Served(model, version)
            } else {
                return Err(parser.expected("FOR FEATURES or FOR MODEL"));
            };
            return Ok(Some(Self::Create {
                kind,
                creation,
                name,
                comment,
                body,
            }));
        }
        Ok(None)
    }

    async fn run(self, names: &Resolver<'_>) -> Result<Outcome> {
        let describe = |kind: Kind, objects: &[Object]| match kind {
            Kind::Model => describe_models(names.context.warehouse(), objects, Detail::Plain),
            _ => describe_endpoints(objects),
        };
        let (kind, creation, name, comment, body) = match self {
            Self::Show(kind, schema) => return describe(kind, &names.list(kind, schema.as_ref())?),
            Self::Describe(kind, name) => {
                return describe(kind, &[names.resolve(kind, &name, Need::Describe)?]);
            }
            Self::Create {
                kind,
                creation,
                name,
                comment,
                body,
            } => (kind, creation, name, comment, body),
        };
        let slot = match NameSlot::claim(names, kind, &name, creation)? {
            Claim::Granted(slot) => slot,
            Claim::Exists(outcome) => return Ok(outcome),
        };
        let defined = match body {
            ModelBody::Model(features, recipe) => model(names, &slot, &features, recipe).await,
            ModelBody::Features(features) => {
                endpoint(names, &slot, find_all(names, &features)?, None).await
            }
            ModelBody::Served(model, number) => {
                let object = names.resolve(Kind::Model, &model, Need::Use)?;
                let (version, number) = Model::version(&object, number)?;
                endpoint(
                    names,
                    &slot,
                    features_named(names, &version.features)?,
                    Some((&object, number)),
                )
                .await
            }
        };
        let (definition, uses, detail) = defined.map_err(|error| error.at(name.position))?;

        // Replacing a model only adds a version, so the model keeps its comment.
        let comment = comment.or_else(|| {
            slot.old
                .as_ref()
                .filter(|_| kind == Kind::Model)?
                .comment
                .clone()
        });
        let change = slot.check(names, comment, definition, uses, None).await?;
        slot.fill(names, &change, &detail)
    }
}

/// A definition, what it depends on, and the end of the status line.
type NewDefinition = (String, Vec<Id>, String);

/// The catalog ids of the features with these full names.
fn feature_ids<'a>(
    names: &Resolver,
    features: impl IntoIterator<Item = &'a Name>,
) -> Result<Vec<Id>> {
    features
        .into_iter()
        .map(|name| Ok(names.context.feature(name)?.ok_or_else(conflict)?.id))
        .collect()
}

/// Defines an endpoint that serves `features`, or a version of a model that takes them.
async fn endpoint(
    names: &Resolver<'_>,
    slot: &NameSlot,
    features: Vec<Feature>,
    model: Option<(&Object, usize)>,
) -> Result<NewDefinition> {
    // A new endpoint takes the privilege to create what it serves.
    if let (None, Some(schema)) = (&slot.old, names.context.get(slot.parent)?) {
        names.rights().require(
            if model.is_some() {
                Privilege::CreateModel
            } else {
                Privilege::CreateFeature
            },
            &schema,
        )?;
    }

    // Check that the features can be looked up online.
    distinct_names(features.iter().map(|feature| feature.name.base()))?;
    let listed: Vec<Name> = features
        .iter()
        .map(|feature| feature.name.clone())
        .collect();
    OnlineLookup::prepare(names, features).await?;
    let uses = feature_ids(names, &listed)?
        .into_iter()
        .chain(model.map(|(object, _)| object.id))
        .collect();
    let detail = model.map_or(String::new(), |(_, number)| {
        format!(" for version {number}")
    });
    let endpoint = Endpoint {
        features: listed,
        model: model.map(|(object, number)| (full_name(object), number)),
    };
    Ok((to_json(&endpoint)?, uses, detail))
}

/// Trains or imports a version, and returns the model's definition with that version added.
async fn model(
    names: &Resolver<'_>,
    slot: &NameSlot,
    patterns: &[Name],
    recipe: Recipe,
) -> Result<NewDefinition> {
    let features = find_all(names, patterns)?;
    distinct_names(features.iter().map(|feature| feature.name.base()))?;
    features
        .iter()
        .try_for_each(|feature| names.may_read(feature))?;
    let listed = features
        .iter()
        .map(|feature| feature.name.clone())
        .collect();
    let (method, returns) = recipe.build(names, features).await?;

    // Earlier versions stay, so the model depends on their features too.
    let mut model: Model = slot
        .old
        .as_ref()
        .map(definition)
        .transpose()?
        .unwrap_or_default();
    model.versions.push(ModelVersion {
        features: listed,
        method,
        returns: type_name(&returns),
    });
    let uses = feature_ids(
        names,
        model.versions.iter().flat_map(|version| &version.features),
    )?;
    Ok((
        to_json(&model)?,
        uses,
        format!(" with version {}", model.versions.len()),
    ))
}
