//! The definitions of models and endpoints. Their JSON is part of the warehouse format.

use serde::{Deserialize, Serialize};
use tarn_catalog::Object;
use tarn_common::{Error, Name, Result};
use tarn_udtf::KMeansModel;

use super::stored::{definition, kind_and_name};

/// The definition of a model.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Model {
    /// The versions in order, starting with version 1.
    pub versions: Vec<ModelVersion>,
}

/// One version of a model: its input features, and how it predicts from them.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ModelVersion {
    /// The full names of the features, in the order in which the model takes them.
    pub features: Vec<Name>,
    pub method: Method,
    /// The type of a prediction, as SQL.
    pub returns: String,
}

/// How a version of a model predicts.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Method {
    KMeans(KMeansModel),
    /// An MLflow model, whose files are in this folder of the warehouse's `models`.
    Mlflow {
        folder: String,
    },
}

/// The definition of an endpoint, which serves either features or a model's predictions.
#[derive(Debug, Serialize, Deserialize)]
pub struct Endpoint {
    /// The full names of the features that it looks up.
    pub features: Vec<Name>,
    /// The model's full name, and its version.
    pub model: Option<(Name, usize)>,
}

impl Model {
    /// The folders of the versions that have files.
    pub fn folders(&self) -> impl Iterator<Item = &str> {
        self.versions.iter().filter_map(|version| {
            if let Method::Mlflow { folder } = &version.method {
                Some(folder.as_str())
            } else {
                None
            }
        })
    }

    /// Returns version `number` of the model `object`, or the latest if there is no number,
    /// together with the version's number.
    pub fn version(object: &Object, number: Option<i64>) -> Result<(ModelVersion, usize)> {
        let versions = definition::<Self>(object)?.versions;

        // Versions count from 1, so zero and negative numbers have no index.
        let index = match number {
            Some(number) => usize::try_from(number).ok().and_then(|n| n.checked_sub(1)),
            None => versions.len().checked_sub(1),
        };
        let found = index.and_then(|index| Some((versions.get(index)?.clone(), index + 1)));
        found.ok_or_else(|| {
            Error::new(format!(
                "{} has no version {}; its latest is {}",
                kind_and_name(object),
                number.unwrap_or(0),
                versions.len()
            ))
        })
    }
}
