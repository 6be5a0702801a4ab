//! The definitions of models and endpoints. Their JSON is part of the warehouse format.

use serde::{Deserialize, Serialize};
use tarn_catalog::Object;
use tarn_common::{Error, Name, Result};
use tarn_udtf::KMeansModel;

use super::stored::{definition, titled};

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Model {
    /// Version 1 first.
    pub versions: Vec<ModelVersion>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ModelVersion {
    /// By full name, in the order in which the model takes them.
    pub features: Vec<Name>,
    pub method: Method,
    /// The type of a prediction, as SQL.
    pub returns: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Method {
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
    pub model: Option<(Name, usize)>,
}

impl Model {
    pub fn folders(&self) -> impl Iterator<Item = &str> {
        self.versions.iter().filter_map(|version| {
            if let Method::Mlflow { folder } = &version.method {
                Some(folder.as_str())
            } else {
                None
            }
        })
    }

    /// The version with this number, or else the latest, and its number.
    pub fn version(object: &Object, number: Option<i64>) -> Result<(ModelVersion, usize)> {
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
