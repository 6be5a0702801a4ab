//! `DROP`

use std::collections::HashSet;

use tarn_catalog::{DEFAULT_CATALOG, DEFAULT_SCHEMA, Kind, Object};
use tarn_udtf::syntax::{Parser, Removal};
use tarn_udtf::{Name, Outcome, Result};

use super::counted;
use super::schema::CONTAINERS;
use crate::access::unseen;
use crate::objects::{TEMPORARY, conflict};
use crate::resolve::{Need, Resolver};
use crate::stored::{full_name, titled};

/// The most dependants that a refusal lists.
const LISTED: usize = 20;

pub struct DropObjects(Kind, Removal);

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
        Ok(Some(Self(kind, parser.removal()?)))
    }

    pub fn run(self, names: &Resolver) -> Result<Outcome> {
        drop_objects(names, self.0, &self.1)
    }
}

/// Drops all that `removal` names, or nothing.
pub fn drop_objects(names: &Resolver, kind: Kind, removal: &Removal) -> Result<Outcome> {
    let mut named: Vec<(Object, &Name)> = Vec::new();
    for name in &removal.names {
        match names.look_up(kind, name, Need::Manage)? {
            Some(object) => named.push((droppable(object, kind, name)?, name)),
            None if removal.if_present => {}
            None => return Err(names.missing(kind, name)),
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
                let more = if blocking.len() > LISTED {
                    format!(" and {} more", blocking.len() - LISTED)
                } else {
                    String::new()
                };
                let listed = blocking[..blocking.len().min(LISTED)].join(", ");
                return Err(name
                    .error(format!("{} cannot be dropped, because these depend on it: {listed}{more}", titled(object)))
                    .with_help(["CASCADE drops them too"]));
            }
            dropped.extend(dependants);
        }
        Ok(dropped)
    };
    let dropped = if named.iter().all(|(object, _)| object.parent == TEMPORARY) {
        all_of(vec![Vec::new(); named.len()])?
    } else {
        context.commit(|objects| {
            let lasting = || named.iter().map(|(object, _)| object).filter(|object| object.parent != TEMPORARY);
            for object in lasting() {
                objects.get(object.id)?.filter(|now| now.revision == object.revision).ok_or_else(conflict)?;
            }
            let dropped =
                all_of(named.iter().map(|(object, _)| objects.dependants(object.id)).collect::<Result<_, _>>()?)?;
            lasting().try_for_each(|object| objects.remove(object))?;
            Ok(dropped)
        })?
    };
    context.clean_up(&dropped);

    let others = dropped.iter().skip(named.len()).filter(|object| object.part_of.is_none()).count() as u64;
    let what = named.iter().map(|(object, _)| titled(object)).collect::<Vec<_>>().join(", ");
    Ok(Outcome::Done(match others {
        _ if named.is_empty() => "nothing to drop".into(),
        0 => format!("dropped {what}"),
        _ => format!("dropped {what} and {}", counted(others, "dependant")),
    }))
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
