//! `DROP`

use std::collections::HashSet;

use tarn_catalog::{DEFAULT_CATALOG, DEFAULT_SCHEMA, Dropped, Kind, Object, Objects};
use tarn_common::{Name, Outcome, Result};
use tarn_dialect::syntax::{Parser, Removal};
use tarn_tables::Location;

use super::schema::CONTAINERS;
use super::{counted, listed};
use crate::access::unseen;
use crate::context::Context;
use crate::folders::managed_folder;
use crate::models::Model;
use crate::objects::{Abort, TEMPORARY, conflict};
use crate::resolve::{Need, Resolver, dropped_tables};
use crate::stored::{definition, full_name, titled};

pub struct DropObjects {
    kind: Kind,
    removal: Removal,
    /// Whether the files of tables go at once.
    purges: bool,
}

impl DropObjects {
    pub fn parse(parser: &mut Parser) -> Result<Option<Self>> {
        if !parser.take("DROP") {
            return Ok(None);
        }
        let _ = parser.take("TEMP") || parser.take("TEMPORARY") || parser.take("EXTERNAL");
        let mut kinds = CONTAINERS.into_iter().chain(
            [Kind::Table, Kind::View, Kind::Function, Kind::Stream, Kind::Model, Kind::Endpoint, Kind::OnlineStore]
                .map(|kind| (kind.as_str(), kind)),
        );
        let Some((_, kind)) = kinds.find(|(word, _)| parser.take(word)) else {
            return Err(
                parser.expected("CATALOG, SCHEMA, TABLE, VIEW, FUNCTION, FEATURE, MATERIALIZATION, STREAM, MODEL, ENDPOINT, ONLINE STORE, USER or TOKEN")
            );
        };
        let mut removal = parser.removal()?;
        let purges = matches!(kind, Kind::Catalog | Kind::Schema | Kind::Table) && parser.take("PURGE");
        removal.cascade |= purges && parser.take("CASCADE");
        Ok(Some(Self { kind, removal, purges }))
    }

    pub async fn run(self, names: &Resolver<'_>) -> Result<Outcome> {
        let outcome = drop_or_purge(names, self.kind, &self.removal, self.purges)?;
        // Whoever purges wants the data gone, and has to hear if it is not.
        match outcome {
            Outcome::Done(status)
                if self.purges
                    && let Err(error) = names.context.folders.delete_own(true).await =>
            {
                Ok(Outcome::Done(format!("{status}, but some files stay until a later try: {}", error.message())))
            }
            outcome => Ok(outcome),
        }
    }
}

/// Drops all that `removal` names, or nothing.
pub fn drop_objects(names: &Resolver, kind: Kind, removal: &Removal) -> Result<Outcome> {
    drop_or_purge(names, kind, removal, false)
}

fn drop_or_purge(names: &Resolver, kind: Kind, removal: &Removal, purges: bool) -> Result<Outcome> {
    let dropped_before = if purges { dropped_tables(names)? } else { Vec::new() };
    let mut purged: Vec<&Dropped> = Vec::new();
    let mut named: Vec<(Object, &Name)> = Vec::new();
    for name in &removal.names {
        match names.look_up(kind, name, Need::Manage)? {
            Some(object) if named.iter().any(|(other, _)| other.id == object.id) => {}
            Some(object) => named.push((droppable(object, kind, name)?, name)),
            None => {
                // PURGE also reaches what was dropped under the name earlier, or in it.
                let full = names.qualified(kind, name)?;
                let is_named = |table: &&Dropped| Name::new(&table.path[..full.parts.len()]) == full;
                if !removal.if_present && !dropped_before.iter().any(|table| is_named(&table)) {
                    return Err(names.missing(kind, name));
                }
                purged.extend(dropped_before.iter().filter(is_named));
            }
        }
    }

    let context = names.context;
    // Found before the transaction, inside which privileges cannot be read.
    let mut seen = HashSet::new();
    for (object, _) in &named {
        seen.extend(
            context.dependants(object)?.iter().filter(|dependant| names.sees(dependant)).map(|dependant| dependant.id),
        );
    }
    let shown = |object: &Object| if seen.contains(&object.id) { titled(object) } else { unseen(object) };
    // Given the lasting dependants of each, as the transaction sees them.
    let all_of = |lasting: Vec<Vec<Object>>| {
        let mut dropped: Vec<Object> = named.iter().map(|(object, _)| object.clone()).collect();
        for ((object, name), lasting) in named.iter().zip(lasting) {
            let mut dependants = context.with_temporary_dependants(object, lasting);
            dependants.retain(|dependant| dropped.iter().all(|other| other.id != dependant.id));
            let blocking: Vec<String> =
                dependants.iter().filter(|dependant| dependant.part_of.is_none()).map(shown).collect();
            if !blocking.is_empty() && !removal.cascade {
                let blocking = listed(&blocking);
                return Err(name
                    .error(format!("{} cannot be dropped, because these depend on it: {blocking}", titled(object)))
                    .with_help(["CASCADE drops them too"]));
            }
            dropped.extend(dependants);
        }
        Ok(dropped)
    };
    let dropped = if purged.is_empty() && named.iter().all(|(object, _)| object.parent == TEMPORARY) {
        all_of(vec![Vec::new(); named.len()])?
    } else {
        context.commit(|objects| {
            let lasting = || named.iter().map(|(object, _)| object).filter(|object| object.parent != TEMPORARY);
            for object in lasting() {
                objects.get(object.id)?.filter(|now| now.revision == object.revision).ok_or_else(conflict)?;
            }
            let dropped =
                all_of(named.iter().map(|(object, _)| objects.dependants(object.id)).collect::<Result<_, _>>()?)?;
            for object in dropped.iter().filter(|object| object.parent != TEMPORARY) {
                release_files(context, objects, object, purges)?;
            }
            for table in &dropped_before {
                let was_inside = dropped.iter().any(|object| object.id == table.parent);
                if was_inside || purged.iter().any(|own| own.id == table.id) {
                    context.folders.purge(objects, table)?;
                }
            }
            lasting().try_for_each(|object| objects.remove(object))?;
            Ok(dropped)
        })?
    };
    context.clean_up(&dropped);

    let others = dropped.iter().skip(named.len()).filter(|object| object.part_of.is_none()).count() as u64;
    let what = named.iter().map(|(object, _)| titled(object)).collect::<Vec<_>>().join(", ");
    Ok(Outcome::Done(match others {
        _ if named.is_empty() && !purged.is_empty() => {
            format!("purged {}", counted(purged.len() as u64, "dropped table"))
        }
        _ if named.is_empty() => "nothing to drop".into(),
        0 => format!("dropped {what}"),
        _ => format!("dropped {what} and {}", counted(others, "dependant")),
    }))
}

/// Has the files of `object` deleted, or a user's table kept for `UNDROP`.
fn release_files(context: &Context, objects: &Objects, object: &Object, purges: bool) -> Result<(), Abort> {
    let folders: Vec<Location> = match object.kind {
        Kind::Table if object.part_of.is_none() && !purges => {
            return Ok(objects.keep_dropped(object, context.now.timestamp_micros())?);
        }
        Kind::Table | Kind::Stream => Vec::from_iter(managed_folder(context.warehouse(), &object.definition)),
        Kind::Model if let Ok(model) = definition::<Model>(object) => {
            model.folders().map(|folder| Location::Local(context.model_folder(folder))).collect()
        }
        _ => Vec::new(),
    };
    folders.iter().try_for_each(|folder| context.folders.release(objects, folder))
}

fn droppable(object: Object, kind: Kind, name: &Name) -> Result<Object> {
    let refuse =
        |why: &str, help: Option<String>| Err(name.error(format!("{} {why}", titled(&object))).with_help(help));
    match full_name(&object) {
        _ if object.kind != kind => {
            refuse(&format!("is not a {kind}"), Some(format!("write DROP {}", object.kind.as_str().to_uppercase())))
        }
        _ if kind == Kind::Table && object.part_of.is_some() => {
            refuse("belongs to a materialization or a stream", Some("write DROP MATERIALIZATION or DROP STREAM".into()))
        }
        full if kind == Kind::Catalog && full == Name::new([DEFAULT_CATALOG]) => {
            refuse("is where sessions start, and stays", None)
        }
        full if kind == Kind::Schema && full == Name::new([DEFAULT_CATALOG, DEFAULT_SCHEMA]) => {
            refuse("is where sessions start, and stays", None)
        }
        _ => Ok(object),
    }
}
