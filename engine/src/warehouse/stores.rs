//! Shared online stores: their definitions, and the connections to them.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};
use tarn_catalog::{Id, Object};
use tarn_common::threads::locked;
use tarn_common::{Error, Result};
use tarn_online::OnlineStore;

use super::stored::definition;

/// The definition of a shared online store. Its JSON is part of the warehouse format.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Store {
    pub url: String,
    /// `env:NAME`, never the password itself.
    pub password: Option<String>,
}

/// Resolves a setting: `env:NAME` stands for that environment variable, and any other text for
/// itself.
#[cfg(any(feature = "kafka", feature = "redis"))]
pub fn from_environment(value: &str) -> Result<String> {
    let Some(name) = value.strip_prefix("env:") else {
        return Ok(value.into());
    };
    std::env::var(name)
        .map_err(|_| Error::new(format!("the environment variable {name} is not set")))
}

impl Store {
    #[cfg(feature = "redis")]
    pub fn connect(&self) -> Result<tarn_online::RedisStore> {
        let password = self.password.as_deref().map(from_environment).transpose()?;
        tarn_online::RedisStore::at(&from_environment(&self.url)?, password.as_deref())
            .map_err(|error| Error::new(error.to_string()))
    }

    #[cfg(not(feature = "redis"))]
    pub fn connect(&self) -> Result<tarn_online::EmbeddedStore> {
        Err(Error::new(
            "this program was built without Tarn's `redis` feature",
        ))
    }
}

/// The clients of the stores that this process has used, by each store's id and revision.
#[derive(Default)]
pub struct SharedStores(Mutex<HashMap<(Id, i64), Arc<dyn OnlineStore>>>);

impl SharedStores {
    /// Returns the client of the store `object`, and creates it on first use.
    pub fn open(&self, object: &Object) -> Result<Arc<dyn OnlineStore>> {
        Ok(match locked(&self.0).entry((object.id, object.revision)) {
            Entry::Occupied(entry) => Arc::clone(entry.get()),
            Entry::Vacant(entry) => {
                let client = definition::<Store>(object)?.connect()?;
                Arc::clone(entry.insert(Arc::new(client)))
            }
        })
    }
}
