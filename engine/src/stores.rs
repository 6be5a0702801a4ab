//! Shared online stores: their statements, and the connections to them.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};
use tarn_catalog::{Id, Kind, Object, ROOT};
use tarn_common::threads::{locked, on_thread};
use tarn_common::{Error, ErrorKind, Name, Outcome, Result, text_column};
use tarn_dialect::syntax::{Creation, Parser};
use tarn_online::OnlineStore;

use crate::context::Context;
use crate::objects::conflict;
use crate::resolve::Resolver;
use crate::statement::Slot;
use crate::stored::{definition, to_json};

/// Its JSON is part of the warehouse format.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Store {
    url: String,
    /// `env:NAME`, never the password itself.
    password: Option<String>,
}

/// A setting's value: `env:NAME` stands for that variable of the environment.
#[cfg(any(feature = "kafka", feature = "redis"))]
pub fn from_environment(value: &str) -> Result<String> {
    let Some(name) = value.strip_prefix("env:") else { return Ok(value.into()) };
    std::env::var(name).map_err(|_| Error::new(format!("the environment variable {name} is not set")))
}

impl Store {
    #[cfg(feature = "redis")]
    fn connect(&self) -> Result<tarn_online::RedisStore> {
        let password = self.password.as_deref().map(from_environment).transpose()?;
        tarn_online::RedisStore::at(&from_environment(&self.url)?, password.as_deref())
            .map_err(|error| Error::new(error.to_string()))
    }

    #[cfg(not(feature = "redis"))]
    fn connect(&self) -> Result<tarn_online::EmbeddedStore> {
        Err(Error::new("this program was built without Tarn's `redis` feature"))
    }
}

/// The stores that this process has used, by identity and revision.
#[derive(Default)]
pub struct SharedStores(Mutex<HashMap<(Id, i64), Arc<dyn OnlineStore>>>);

impl SharedStores {
    pub fn open(&self, object: &Object) -> Result<Arc<dyn OnlineStore>> {
        Ok(match locked(&self.0).entry((object.id, object.revision)) {
            std::collections::hash_map::Entry::Occupied(known) => Arc::clone(known.get()),
            std::collections::hash_map::Entry::Vacant(new) => {
                Arc::clone(new.insert(Arc::new(definition::<Store>(object)?.connect()?)))
            }
        })
    }
}

impl Context {
    /// The shared store called `name`, or else the embedded one.
    pub fn online_store(&self, name: Option<&str>) -> Result<Arc<dyn OnlineStore>> {
        let Some(name) = name else { return Ok(Arc::clone(&self.warehouse().online) as _) };
        self.warehouse().stores.open(&self.find(ROOT, Kind::OnlineStore, name)?.ok_or_else(conflict)?)
    }
}

pub enum StoreStatement {
    Create { creation: Creation, name: Name, store: Store, comment: Option<String> },
    Show,
}

impl StoreStatement {
    pub fn parse(parser: &mut Parser) -> Result<Option<Self>> {
        if parser.take("SHOW ONLINE STORES") {
            return Ok(Some(Self::Show));
        }
        let Some(creation) = parser.create("ONLINE STORE")? else { return Ok(None) };
        let name = parser.identifier()?;
        let url = parser.string_after("URL")?.ok_or_else(|| parser.expected("URL"))?;
        let store = Store { url, password: parser.string_after("PASSWORD")? };
        Ok(Some(Self::Create { creation, name, store, comment: parser.string_after("COMMENT")? }))
    }

    pub async fn run(self, names: &Resolver<'_>) -> Result<Outcome> {
        let Self::Create { creation, name, store, comment } = self else {
            let stores = names.children(ROOT, Kind::OnlineStore)?;
            let url =
                |store: &Object| definition(store).ok().filter(|_| names.user.is_admin()).map(|store: Store| store.url);
            return Outcome::rows([
                ("name", text_column(&stores, |store| store.name().to_owned())),
                ("url", text_column(&stores, url)),
                ("comment", text_column(&stores, |store| store.comment.clone())),
            ]);
        };
        names.require_admin("create an online store")?;
        // These errors have no place, since a report would quote the line with the password.
        let login = store.url.split_once("://").and_then(|(_, rest)| rest.rsplit_once('@')).map(|(login, _)| login);
        if login.is_some_and(|login| login.contains(':'))
            || store.url.contains('?')
            || store.password.as_ref().is_some_and(|password| !password.starts_with("env:"))
        {
            return Err(Error::new("a password is never stored: it comes from the environment")
                .with_help(["leave it out of the URL, and write PASSWORD 'env:NAME'"]));
        }
        if !["redis://", "rediss://", "env:"].iter().any(|start| store.url.starts_with(start)) || creation.temporary {
            return Err(Error::new("an online store is not TEMP, and its URL starts with redis:// or rediss://"));
        }
        let slot = match Slot::claim(names, Kind::OnlineStore, &name, creation)? {
            Ok(slot) => slot,
            Err(outcome) => return Ok(outcome),
        };
        let (server, probe) = (store.connect()?, tarn_online::Set { owner: "probe".into(), token: String::new() });
        on_thread(move || match server.get(&probe, &[]) {
            Err(error @ tarn_online::Error::Storage(_)) => Err(Error::of_kind(ErrorKind::Storage, error.to_string())),
            _ => Ok(()),
        })
        .await?;
        let change = slot.check(names, comment, to_json(&store)?, Vec::new(), None).await?;
        slot.fill(names, &change, "")
    }
}
