//! `CREATE ONLINE STORE` and `SHOW ONLINE STORES`.

use tarn_catalog::{Kind, Object, ROOT};
use tarn_common::threads::on_thread;
use tarn_common::{Error, ErrorKind, Name, Outcome, Result, text_column};
use tarn_dialect::syntax::{CreateOptions, HelpTopic, Parser};

use super::create::{Claim, NameSlot};
use super::kind::Allowed;
use crate::resolve::Resolver;
use crate::statement::kind::Statement;
use crate::warehouse::{Store, definition, to_json};

pub enum StoreStatement {
    Create {
        creation: CreateOptions,
        name: Name,
        store: Store,
        comment: Option<String>,
    },
    Show,
}

impl Statement for StoreStatement {
    const ALLOWED: Allowed = Allowed::ByPrivileges;

    fn help() -> Vec<HelpTopic> {
        vec![HelpTopic::new(
            "CREATE ONLINE STORE",
            &[
                "CREATE ONLINE STORE store URL 'redis://host' [PASSWORD 'env:NAME']",
                "SHOW ONLINE STORES",
            ],
            &["SHOW ONLINE STORES;"],
        )]
    }

    fn parse(parser: &mut Parser) -> Result<Option<Self>> {
        if parser.take("SHOW ONLINE STORES") {
            return Ok(Some(Self::Show));
        }
        let Some(creation) = parser.create("ONLINE STORE")? else {
            return Ok(None);
        };
        let name = parser.identifier()?;
        let url = parser
            .string_after("URL")?
            .ok_or_else(|| parser.expected("URL"))?;
        let store = Store {
            url,
            password: parser.string_after("PASSWORD")?,
        };
        Ok(Some(Self::Create {
            creation,
            name,
            store,
            comment: parser.string_after("COMMENT")?,
        }))
    }

    async fn run(self, names: &Resolver<'_>) -> Result<Outcome> {
        let Self::Create {
            creation,
            name,
            store,
            comment,
        } = self
        else {
            let stores = names.children(ROOT, Kind::OnlineStore)?;
            let url = |store: &Object| {
                definition(store)
                    .ok()
                    .filter(|_| names.user.is_admin())
                    .map(|store: Store| store.url)
            };
            return Outcome::rows([
                (
                    "name",
                    text_column(&stores, |store| store.name().to_owned()),
                ),
                ("url", text_column(&stores, url)),
                (
                    "comment",
                    text_column(&stores, |store| store.comment.clone()),
                ),
            ]);
        };
        names.rights().require_admin("create an online store")?;

        // Refuse a password in the statement. These errors have no position, since a report would
        // quote the line with the password.
        let login = store
            .url
            .split_once("://")
            .and_then(|(_, rest)| rest.rsplit_once('@'))
            .map(|(login, _)| login);
        if login.is_some_and(|login| login.contains(':'))
            || store.url.contains('?')
            || store
                .password
                .as_ref()
                .is_some_and(|password| !password.starts_with("env:"))
        {
            return Err(
                Error::new("a password is never stored: it comes from the environment")
                    .with_help(["leave it out of the URL, and write PASSWORD 'env:NAME'"]),
            );
        }
        if !store.has_known_scheme() || creation.temporary {
            let schemes = Store::known_schemes();
            return Err(Error::new(format!(
                "an online store is not TEMP, and its URL starts with {schemes}"
            )));
        }
        let slot = match NameSlot::claim(names, Kind::OnlineStore, &name, creation)? {
            Claim::Granted(slot) => slot,
            Claim::Exists(outcome) => return Ok(outcome),
        };

        // Check that the server can be reached. Any answer will do, even that there is no such set.
        let server = store.connect()?;
        let probe = tarn_online::Set {
            owner: "probe".into(),
            token: String::new(),
        };
        on_thread(move || match server.get(&probe, &[]) {
            Err(error @ tarn_online::Error::Storage(_)) => {
                Err(Error::of_kind(ErrorKind::Storage, error.to_string()))
            }
            _ => Ok(()),
        })
        .await?;
        let change = slot
            .check(names, comment, to_json(&store)?, Vec::new(), None)
            .await?;
        slot.fill(names, &change, "")
    }
}
