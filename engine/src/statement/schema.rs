//! `CREATE CATALOG`, `CREATE SCHEMA` and `USE`.

use async_trait::async_trait;
use tarn_catalog::{DEFAULT_SCHEMA, Draft, Kind};
use tarn_common::{Error, Name, Outcome, Result, same_name};
use tarn_dialect::syntax::{Creation, HelpTopic, Parser};

use super::kind::Allowed;
use crate::resolve::{INFORMATION_SCHEMA, Resolver};
use crate::statement::kind::Statement;
use crate::warehouse::{
    Container, already_exists, full_name, refuse_managed_folder, titled, to_json,
};

pub enum SchemaStatement {
    Create {
        kind: Kind,
        creation: Creation,
        name: Name,
        comment: Option<String>,
        location: Option<String>,
    },
    /// Without a kind, a schema if there is one of that name, and else a catalog.
    Use(Option<Kind>, Name),
}

/// The words for the two kinds.
pub const CONTAINERS: [(&str, Kind); 3] = [
    ("CATALOG", Kind::Catalog),
    ("SCHEMA", Kind::Schema),
    ("DATABASE", Kind::Schema),
];

#[async_trait]
impl Statement for SchemaStatement {
    const ALLOWED: Allowed = Allowed::ByPrivileges;

    fn help() -> Vec<HelpTopic> {
        vec![HelpTopic::new(
            "CREATE CATALOG, CREATE SCHEMA, USE",
            &[
                "CREATE {CATALOG | SCHEMA} [IF NOT EXISTS] name [COMMENT '...']",
                "  [LOCATION 's3://bucket/prefix']",
                "USE [CATALOG | SCHEMA] name",
            ],
            &["CREATE SCHEMA shop; USE shop;"],
        )]
    }

    fn parse(parser: &mut Parser) -> Result<Option<Self>> {
        if parser.take("USE") {
            let is_named = matches!(
                parser.peek(1),
                datafusion::sql::sqlparser::tokenizer::Token::Word(_)
            );
            let kind = CONTAINERS
                .into_iter()
                .find(|(word, _)| is_named && parser.take(word))
                .map(|(_, kind)| kind);
            return Ok(Some(Self::Use(kind, parser.name()?)));
        }
        for (word, kind) in CONTAINERS {
            let Some(creation) = parser.create(word)? else {
                continue;
            };
            let (name, comment) = (parser.name()?, parser.string_after("COMMENT")?);
            if creation.replace || creation.temporary {
                return Err(name.error(format!("a {kind} can be neither TEMP nor replaced")));
            }
            let _ = parser.sees(1, "LOCATION") && parser.take("MANAGED");
            let location = if kind == Kind::Schema {
                parser.string_after("LOCATION")?
            } else {
                None
            };
            let comment = comment.map_or_else(
                || parser.string_after("COMMENT"),
                |comment| Ok(Some(comment)),
            )?;
            return Ok(Some(Self::Create {
                kind,
                creation,
                name,
                comment,
                location,
            }));
        }
        Ok(None)
    }

    async fn run(self, names: &Resolver<'_>) -> Result<Outcome> {
        match self {
            Self::Create {
                kind,
                creation,
                name,
                comment,
                location,
            } => {
                let location = location
                    .map(|location| names.locate(&location))
                    .transpose()?;
                location
                    .iter()
                    .try_for_each(|location| refuse_managed_folder(names.context, location))?;
                let container = location
                    .map(|location| to_json(&Container { location }))
                    .transpose()?;
                create(
                    names,
                    kind,
                    creation,
                    &name,
                    comment,
                    container.unwrap_or_default(),
                )
            }
            Self::Use(kind, name) => {
                let is_catalog = || {
                    Ok::<_, Error>(
                        name.parts.len() == 1
                            && names.lasting(Kind::Schema, &name)?.is_none()
                            && names.lasting(Kind::Catalog, &name)?.is_some(),
                    )
                };
                let home = match kind {
                    Some(Kind::Catalog) | None if kind.is_some() || is_catalog()? => {
                        full_name(&names.container(Kind::Catalog, Some(&name))?)
                            .child(DEFAULT_SCHEMA)
                    }
                    _ => full_name(&names.container(Kind::Schema, Some(&name))?),
                };
                let status = format!("using {home}");
                names.context.session.local().home = home;
                Ok(Outcome::Done(status))
            }
        }
    }
}

fn create(
    names: &Resolver,
    kind: Kind,
    creation: Creation,
    name: &Name,
    comment: Option<String>,
    definition: String,
) -> Result<Outcome> {
    if kind == Kind::Schema && same_name(name.base(), INFORMATION_SCHEMA) {
        return Err(name.error("every catalog has an information_schema already"));
    }
    let draft = names.context.draft(
        names.parent(kind, name, false)?,
        kind,
        name.base(),
        comment,
        definition,
    );
    names
        .rights()
        .require_place(kind, draft.parent, None)
        .map_err(|error| error.at(name.position))?;
    let status =
        names.context.commit(
            |objects| match objects.find(draft.parent, kind, &draft.name)? {
                Some(old) if creation.if_absent => Ok(format!("{} exists already", titled(&old))),
                Some(old) => Err(already_exists(&old).at(name.position).into()),
                None => {
                    let created = objects.create(&draft)?;
                    if kind == Kind::Catalog {
                        let schema = names.context.draft(
                            created.id,
                            Kind::Schema,
                            DEFAULT_SCHEMA,
                            None,
                            String::new(),
                        );
                        objects.create(&Draft {
                            part_of: Some(created.id),
                            ..schema
                        })?;
                    }
                    Ok(format!("created {}", titled(&created)))
                }
            },
        );
    status.map(Outcome::Done)
}
