//! Models, and the endpoints that serve them or their features.
//!
//! A model is some features and a function of them. `score_batch` feeds it from `training_set`, and an
//! endpoint from the online stores; both call the same [`Predictor`].

mod files;
mod score;
mod statement;

use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch};
use datafusion::arrow::datatypes::DataType;
use serde::{Deserialize, Serialize};
use tarn_catalog::{Kind, Object};
use tarn_common::convert::exactly;
use tarn_common::{Error, Name, Outcome, Result, data_type, text_column, type_name};
use tarn_dialect::syntax::parse;
use tarn_feature_sql::value_type;
use tarn_udtf::{KMeansModel, MlflowModel};

pub use self::score::{score_batch, score_batch_signature};
pub use self::statement::ModelStatement;
use crate::context::Context;
use crate::resolve::{Need, Resolver};
use crate::stored::{definition, titled};

pub const PREDICTION: &str = "prediction";
/// How long an endpoint waits for Python, which may have to load the model first.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// The JSON of these types is part of the warehouse format.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Model {
    /// Version 1 first.
    versions: Vec<Version>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Version {
    /// By full name, in the order in which the model takes them.
    features: Vec<Name>,
    method: Method,
    /// The type of a prediction, as SQL.
    returns: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Method {
    KMeans(KMeansModel),
    /// In this folder of the warehouse's `models`.
    Mlflow {
        folder: String,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Endpoint {
    /// By full name.
    pub features: Vec<Name>,
    /// The model's full name, and its version.
    model: Option<(Name, usize)>,
}

impl Model {
    pub fn folders(&self) -> impl Iterator<Item = &str> {
        self.versions.iter().filter_map(|version| {
            if let Method::Mlflow { folder } = &version.method { Some(folder.as_str()) } else { None }
        })
    }

    /// The version with this number, or else the latest, and its number.
    fn version(object: &Object, number: Option<i64>) -> Result<(Version, usize)> {
        let versions = definition::<Self>(object)?.versions;
        let index = number
            .map_or(Some(versions.len()), |number| usize::try_from(number).ok())
            .and_then(|number| number.checked_sub(1));
        let found = index.and_then(|index| Some((versions.get(index)?.clone(), index + 1)));
        found.ok_or_else(|| {
            Error::new(format!(
                "{} has no version {}; its latest is {}",
                titled(object),
                number.unwrap_or(0),
                versions.len()
            ))
        })
    }
}

impl Endpoint {
    /// Its model, if it has one and the user may run that.
    pub fn predictor(&self, names: &Resolver) -> Result<Option<Predictor>> {
        let Some((name, number)) = &self.model else { return Ok(None) };
        let (version, _) = Model::version(&names.resolve(Kind::Model, name, Need::Use)?, Some(*number as i64))?;
        Predictor::new(names.context, &version).map(Some)
    }
}

/// One version of a model, ready to be asked.
pub struct Predictor {
    returns: DataType,
    runner: Runner,
}

enum Runner {
    KMeans(KMeansModel),
    Mlflow(String, MlflowModel),
}

impl Predictor {
    fn new(context: &Context, version: &Version) -> Result<Self> {
        let runner = match &version.method {
            Method::KMeans(model) => Runner::KMeans(model.clone()),
            Method::Mlflow { folder } => Runner::Mlflow(folder.clone(), MlflowModel::at(context.model_folder(folder))),
        };
        Ok(Self { returns: parse(&version.returns, |parser| data_type(&parser.sql().parse_data_type()?))?, runner })
    }

    /// Whether it waits for Python.
    pub fn blocks(&self) -> bool {
        matches!(self.runner, Runner::Mlflow(..))
    }

    /// Whether the process of `other` has this very model loaded.
    pub fn is_same_as(&self, other: &Self) -> bool {
        matches!((&self.runner, &other.runner), (Runner::Mlflow(own, _), Runner::Mlflow(other, _)) if own == other)
    }

    /// `features` has a column for each of the model's, in order.
    pub fn predict(&self, features: &RecordBatch, is_cancelled: &dyn Fn() -> bool) -> Result<ArrayRef> {
        match &self.runner {
            Runner::KMeans(model) => model.predict(features),
            Runner::Mlflow(_, model) => exactly(&model.predict(features, is_cancelled)?, &self.returns),
        }
    }
}

/// Refuses a change of the features' types that some version of `model` cannot take.
pub async fn check_feature_types(before: &Resolver<'_>, after: &Resolver<'_>, model: &Object) -> Result<()> {
    for version in definition::<Model>(model)?.versions {
        for feature in score::features_named(after, &version.features)? {
            let (Ok(had), has) = (value_type(before, &feature).await, value_type(after, &feature).await?) else {
                continue;
            };
            let fits = match version.method {
                Method::KMeans(_) => has.is_numeric(),
                // It converts numbers to the types of its signature, which fails for a fraction in an integer.
                Method::Mlflow { .. } => {
                    has.is_integer() && had.is_numeric() || has.is_numeric() && had.is_numeric() && !had.is_integer()
                }
            };
            let (had, has) = (type_name(&had), type_name(&has));
            if had != has && !fits {
                return Err(Error::new(format!("it takes feature {} as a {had}, not a {has}", feature.name)));
            }
        }
    }
    Ok(())
}

fn listed(names: &[Name]) -> String {
    names.iter().map(Name::to_string).collect::<Vec<_>>().join(", ")
}

fn schema_of(object: &Object) -> String {
    Name::new(&object.path[..2]).to_string()
}

/// A row for each version of each model.
pub fn describe_models(models: &[Object]) -> Result<Outcome> {
    let mut rows = Vec::new();
    for object in models {
        rows.extend(
            definition::<Model>(object)?
                .versions
                .into_iter()
                .zip(1_i64..)
                .map(|(version, number)| (object, number, version)),
        );
    }
    let method = |version: &Version| match &version.method {
        Method::KMeans(model) => format!("k_means(k => {})", model.k()),
        Method::Mlflow { .. } => "mlflow".into(),
    };
    Outcome::rows([
        ("name", text_column(&rows, |row| row.0.name().to_owned())),
        ("version", Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row.1)))),
        ("method", text_column(&rows, |row| method(&row.2))),
        ("features", text_column(&rows, |row| listed(&row.2.features))),
        ("returns", text_column(&rows, |row| row.2.returns.clone())),
        ("schema", text_column(&rows, |row| schema_of(row.0))),
        ("comment", text_column(&rows, |row| row.0.comment.clone())),
    ])
}

/// A row for each endpoint.
pub fn describe_endpoints(objects: &[Object]) -> Result<Outcome> {
    let endpoints = objects.iter().map(definition).collect::<Result<Vec<Endpoint>>>()?;
    let versions: Int64Array = endpoints.iter().map(|endpoint| Some(endpoint.model.as_ref()?.1 as i64)).collect();
    Outcome::rows([
        ("name", text_column(objects, |object| object.name().to_owned())),
        ("model", text_column(&endpoints, |endpoint| Some(endpoint.model.as_ref()?.0.to_string()))),
        ("version", Arc::new(versions)),
        ("features", text_column(&endpoints, |endpoint| listed(&endpoint.features))),
        ("schema", text_column(objects, schema_of)),
        ("owner", text_column(objects, |object| object.owner.clone())),
        ("comment", text_column(objects, |object| object.comment.clone())),
    ])
}
