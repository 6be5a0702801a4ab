//! `CREATE CATALOG`, `CREATE SCHEMA` and `USE`.

use datafusion::sql::sqlparser::tokenizer::Token;
use tarn_catalog::{DEFAULT_SCHEMA, Draft, Kind};
use tarn_common::{Name, Outcome, Result, same_name};
use tarn_dialect::syntax::{CreateOptions, HelpTopic, Parser};

use super::kind::Allowed;
use crate::resolve::{INFORMATION_SCHEMA, Resolver};
use crate::statement::kind::Statement;
use crate::warehouse::{
    SchemaDefinition, already_exists, full_name, kind_and_name, refuse_managed_folder, to_json,
};

pub enum SchemaStatement {
    Create {
        kind: Kind,
        creation: CreateOptions,
        name: Name,
        comment: Option<String>,
        location: Option<String>,
    },
    /// Without a kind, a schema if there is one of that name, and else a catalog.
    Use(Option<Kind>, Name),
}

/// The keywords for a catalog and a schema.
pub const CONTAINERS: [(&str, Kind); 3] = [
    ("CATALOG", Kind::Catalog),
    ("SCHEMA", Kind::Schema),
    ("DATABASE", Kind::Schema),
];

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
            // A word counts as a keyword only if a name follows; a schema may be called `catalog`.
            let is_named = matches!(parser.peek(1), Token::Word(_));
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
            let name = parser.name()?;
            let comment = parser.string_after("COMMENT")?;
            if creation.replace || creation.temporary {
                return Err(name.error(format!("a {kind} can be neither TEMP nor replaced")));
            }
            let _ = parser.sees(1, "LOCATION") && parser.take("MANAGED");
            let location = if kind == Kind::Schema {
                parser.string_after("LOCATION")?
            } else {
                None
            };
            // The comment may come before or after the location.
            let comment = match comment {
                Some(comment) => Some(comment),
                None => parser.string_after("COMMENT")?,
            };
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
                let definition = match location {
                    Some(path) => {
                        let location = names.locate(&path)?;
                        refuse_managed_folder(names.context, &location)?;
                        to_json(&SchemaDefinition { location })?
                    }
                    None => String::new(),
                };
                create(names, kind, creation, &name, comment, definition)
            }
            Self::Use(kind, name) => {
                let is_catalog = match kind {
                    Some(kind) => kind == Kind::Catalog,
                    None => {
                        name.parts.len() == 1
                            && names.lasting(Kind::Schema, &name)?.is_none()
                            && names.lasting(Kind::Catalog, &name)?.is_some()
                    }
                };
                let home = if is_catalog {
                    full_name(&names.container(Kind::Catalog, Some(&name))?).child(DEFAULT_SCHEMA)
                } else {
                    full_name(&names.container(Kind::Schema, Some(&name))?)
                };
                let status = format!("using {home}");
                names.context.session.local().home = home;
                Ok(Outcome::Done(status))
            }
        }
    }
}

/// Creates a schema, or a catalog together with its default schema.
fn create(
    names: &Resolver,
    kind: Kind,
    creation: CreateOptions,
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
        .require_create(kind, draft.parent, None)
        .map_err(|error| error.at(name.position))?;
    let status =
        names.context.commit(
            |objects| match objects.find(draft.parent, kind, &draft.name)? {
                Some(old) if creation.if_absent => {
                    Ok(format!("{} exists already", kind_and_name(&old)))
                }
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
                    Ok(format!("created {}", kind_and_name(&created)))
                }
            },
        );
    status.map(Outcome::Done)
}
