//! `DROP`

use std::collections::HashSet;

use tarn_catalog::{DEFAULT_CATALOG, DEFAULT_SCHEMA, DroppedTable, Id, Kind, Object};
use tarn_common::removal::{DropTarget, ObjectRef, check_drop};
use tarn_common::wording::counted;
use tarn_common::{Name, Outcome, Result};
use tarn_dialect::syntax::{DropOptions, HelpTopic, Parser};

use super::kind::Allowed;
use super::schema::CONTAINERS;
use crate::resolve::{Need, Resolver, dropped_tables};
use crate::statement::kind::Statement;
use crate::warehouse::{DropScope, TEMPORARY, full_name, kind_and_name, remove_objects};

pub struct DropStatement {
    kind: Kind,
    removal: DropOptions,
    /// `PURGE`: the files of tables are deleted at once, so `UNDROP` cannot bring them back.
    purges: bool,
}

impl Statement for DropStatement {
    const ALLOWED: Allowed = Allowed::ByPrivileges;

    fn help() -> Vec<HelpTopic> {
        vec![HelpTopic::new(
            "DROP",
            &[
                "DROP {CATALOG | SCHEMA | TABLE} [IF EXISTS] name, ... [CASCADE] [PURGE]",
                "DROP {VIEW | FUNCTION | STREAM | MODEL | ENDPOINT | ONLINE STORE | USER}",
                "  [IF EXISTS] name, ... [CASCADE]",
                "DROP TEMP {TABLE | VIEW | FUNCTION | FEATURE} never drops a stored object.",
            ],
            &["DROP TABLE orders CASCADE;"],
        )]
    }

    fn parse(parser: &mut Parser) -> Result<Option<Self>> {
        if !parser.take("DROP") {
            return Ok(None);
        }
        let only_temporary = parser.take("TEMP") || parser.take("TEMPORARY");
        if !only_temporary {
            parser.take("EXTERNAL");
        }
        let mut kinds = CONTAINERS.into_iter().chain(
            [
                Kind::Table,
                Kind::View,
                Kind::Function,
                Kind::Stream,
                Kind::Model,
                Kind::Endpoint,
                Kind::OnlineStore,
            ]
            .map(|kind| (kind.as_str(), kind)),
        );
        let Some((_, kind)) = kinds.find(|(word, _)| parser.take(word)) else {
            if only_temporary {
                return Err(parser.expected("TABLE, VIEW, FUNCTION or FEATURE"));
            }
            return Err(parser.expected(
                "CATALOG, SCHEMA, TABLE, VIEW, FUNCTION, FEATURE, MATERIALIZATION, STREAM, \
                     MODEL, ENDPOINT, ONLINE STORE, USER or TOKEN",
            ));
        };
        let mut removal = DropOptions {
            only_temporary,
            ..parser.removal()?
        };
        let purges =
            matches!(kind, Kind::Catalog | Kind::Schema | Kind::Table) && parser.take("PURGE");
        removal.cascade |= purges && parser.take("CASCADE");
        Ok(Some(Self {
            kind,
            removal,
            purges,
        }))
    }

    async fn run(self, names: &Resolver<'_>) -> Result<Outcome> {
        let Self {
            kind,
            removal,
            purges,
        } = self;
        let recoverable = if purges && !removal.only_temporary {
            dropped_tables(names)?
        } else {
            Vec::new()
        };

        // Resolve each name. PURGE also covers tables that were dropped earlier: those that had the
        // name, and those that were in the catalog or schema that has it.
        let mut named = Vec::new();
        let mut targets = Vec::new();
        let mut purged_ids = HashSet::new();
        for name in &removal.names {
            let Some(object) = names.look_up(kind, name, Need::Manage)? else {
                let full = names.qualified(kind, name)?;
                let mut under_name = recoverable
                    .iter()
                    .filter(|table| Name::new(&table.path[..full.parts.len()]) == full)
                    .peekable();
                if under_name.peek().is_none() && !removal.if_present {
                    return Err(names.missing(kind, name));
                }
                purged_ids.extend(under_name.map(|table| table.id));
                continue;
            };
            if !removal.admits(kind.as_str(), name, object.parent == TEMPORARY)? {
                continue;
            }
            let object = droppable(object, kind, name)?;
            if purges {
                let inside: HashSet<Id> = names
                    .context
                    .dependants(&object)?
                    .iter()
                    .chain([&object])
                    .map(|object| object.id)
                    .collect();
                purged_ids.extend(
                    recoverable
                        .iter()
                        .filter(|table| inside.contains(&table.parent))
                        .map(|table| table.id),
                );
            }
            let shown = ObjectRef::new(
                kind.as_str(),
                Name {
                    position: name.position,
                    ..full_name(&object)
                },
            );
            targets.push(DropTarget {
                object: shown,
                dependants: names.rights().dependants(&object)?,
            });
            named.push(object);
        }
        let purged: Vec<DroppedTable> = recoverable
            .into_iter()
            .filter(|table| purged_ids.contains(&table.id))
            .collect();

        // Without CASCADE, refuse to drop anything that other objects depend on.
        let mut status = check_drop(&targets, removal.cascade)?;
        if named.is_empty() && !purged.is_empty() {
            status = format!("purged {}", counted(purged.len() as u64, "dropped table"));
        }
        remove_objects(
            names.context,
            &named,
            DropScope {
                cascade: removal.cascade,
                purge: purges,
                dropped_before: &purged,
            },
        )?;

        // A user who purges wants the data gone, so the status says if some of it is not.
        if purges && let Err(error) = names.context.folders.delete_held(true).await {
            status = format!(
                "{status}, but some files stay until a later try: {}",
                error.message()
            );
        }
        Ok(Outcome::Done(status))
    }
}

/// Returns `object`, unless `DROP kind` may not remove it.
fn droppable(object: Object, kind: Kind, name: &Name) -> Result<Object> {
    let refuse = |why: &str, help: Option<String>| {
        Err(name
            .error(format!("{} {why}", kind_and_name(&object)))
            .with_help(help))
    };
    match full_name(&object) {
        _ if object.kind != kind => refuse(
            &format!("is not a {kind}"),
            Some(format!(
                "write DROP {}",
                object.kind.as_str().to_uppercase()
            )),
        ),
        _ if kind == Kind::Table && object.part_of.is_some() => refuse(
            "belongs to a materialization or a stream",
            Some("write DROP MATERIALIZATION or DROP STREAM".into()),
        ),
        full if kind == Kind::Catalog && full == Name::new([DEFAULT_CATALOG]) => {
            refuse("is where sessions start, and stays", None)
        }
        full if kind == Kind::Schema && full == Name::new([DEFAULT_CATALOG, DEFAULT_SCHEMA]) => {
            refuse("is where sessions start, and stays", None)
        }
        _ => Ok(object),
    }
}
