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
pub fn from_environment(value: &str) -> Result<String> {
    let Some(name) = value.strip_prefix("env:") else {
        return Ok(value.into());
    };
    std::env::var(name)
        .map_err(|_| Error::new(format!("the environment variable {name} is not set")))
}

/// A kind of shared store.
struct StoreKind {
    /// How its URLs start.
    schemes: &'static [&'static str],
    connect: Connect,
}

type Connect = fn(url: &str, password: Option<&str>) -> Result<Arc<dyn OnlineStore>>;

/// A URL from the environment that has none of these schemes goes to the first kind, whose client
/// knows further ones.
const STORE_KINDS: &[StoreKind] = &[StoreKind {
    schemes: &["redis://", "rediss://"],
    connect: connect_to_redis,
}];

impl StoreKind {
    fn of(url: &str) -> Option<&'static Self> {
        STORE_KINDS
            .iter()
            .find(|kind| kind.schemes.iter().any(|scheme| url.starts_with(scheme)))
    }
}

impl Store {
    /// The URL schemes of all kinds, as in "redis:// or rediss://".
    pub fn known_schemes() -> String {
        let schemes: Vec<_> = STORE_KINDS
            .iter()
            .flat_map(|kind| kind.schemes)
            .copied()
            .collect();
        schemes.join(" or ")
    }

    /// Whether its URL has a known scheme, or comes from the environment.
    pub fn has_known_scheme(&self) -> bool {
        self.url.starts_with("env:") || StoreKind::of(&self.url).is_some()
    }

    pub fn connect(&self) -> Result<Arc<dyn OnlineStore>> {
        let password = self.password.as_deref().map(from_environment).transpose()?;
        let url = from_environment(&self.url)?;
        let kind = StoreKind::of(&url).unwrap_or(&STORE_KINDS[0]);
        (kind.connect)(&url, password.as_deref())
    }
}

#[cfg(feature = "redis")]
fn connect_to_redis(url: &str, password: Option<&str>) -> Result<Arc<dyn OnlineStore>> {
    let store = tarn_online::RedisStore::at(url, password)
        .map_err(|error| Error::new(error.to_string()))?;
    Ok(Arc::new(store))
}

#[cfg(not(feature = "redis"))]
fn connect_to_redis(_: &str, _: Option<&str>) -> Result<Arc<dyn OnlineStore>> {
    Err(Error::new(
        "this program was built without Tarn's `redis` feature",
    ))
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
                Arc::clone(entry.insert(client))
            }
        })
    }
}
