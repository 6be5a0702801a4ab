//! `GRANT`, `REVOKE` and `SHOW GRANTS`.

use tarn_catalog::{Grant, Id, Kind, Object, ROOT, add_grant, grants_of, revoke_grant};
use tarn_common::{Error, Name, Outcome, Position, Result, text_column};
use tarn_dialect::syntax::{HelpTopic, Parser};

use super::kind::Allowed;
use super::securable::parse_kind;
use super::users;
use crate::access::Privilege;
use crate::resolve::{Need, Resolver};
use crate::statement::kind::Statement;
use crate::warehouse::{TEMPORARY, kind_and_name};

const PYTHON: &str = "LANGUAGE PYTHON";

/// What privileges are granted on: an object, or `None` for `LANGUAGE PYTHON`.
type Securable = Option<(Kind, Name)>;

pub enum GrantStatement {
    Change {
        /// True for `GRANT`, and false for `REVOKE`.
        grants: bool,
        privileges: Vec<(Privilege, Option<Position>)>,
        on: Securable,
        users: Vec<Name>,
    },
    Show(Securable),
}

/// Reads `ON kind name` or `ON LANGUAGE PYTHON`.
fn parse_securable(parser: &mut Parser) -> Result<Securable> {
    parser.expect("ON")?;
    if parser.take(PYTHON) {
        return Ok(None);
    }
    Ok(Some((parse_kind(parser)?, parser.name()?)))
}

impl Statement for GrantStatement {
    const ALLOWED: Allowed = Allowed::ByPrivileges;

    fn help() -> Vec<HelpTopic> {
        vec![
            HelpTopic::new(
                "GRANT, REVOKE",
                &[
                    "GRANT privilege, ... ON kind name TO user",
                    "REVOKE privilege, ... ON kind name FROM user",
                ],
                &["GRANT USE SCHEMA, SELECT ON SCHEMA shop TO analyst;"],
            )
            .listing("privilege", Privilege::all().map(Privilege::as_str)),
        ]
    }

    fn parse(parser: &mut Parser) -> Result<Option<Self>> {
        if parser.take("SHOW GRANTS") || parser.take("SHOW GRANT") {
            return Ok(Some(Self::Show(parse_securable(parser)?)));
        }
        let grants = parser.take("GRANT");
        if !grants && !parser.take("REVOKE") {
            return Ok(None);
        }
        let privileges = parser.separated(|parser| {
            let position = parser.position();
            let privilege = Privilege::all()
                .find(|privilege| parser.take(privilege.as_str()))
                .or_else(|| parser.take("ALL").then_some(Privilege::All));
            let Some(privilege) = privilege else {
                let known: Vec<_> = Privilege::all().map(Privilege::as_str).collect();
                let help = format!("the privileges are {}", known.join(", "));
                return Err(parser.expected("a privilege").with_help([help]));
            };
            Ok((privilege, position))
        })?;
        let on = parse_securable(parser)?;
        parser.expect(if grants { "TO" } else { "FROM" })?;
        Ok(Some(Self::Change {
            grants,
            privileges,
            on,
            users: parser.separated(Parser::identifier)?,
        }))
    }

    async fn run(self, names: &Resolver<'_>) -> Result<Outcome> {
        let (grants, privileges, on, users) = match self {
            Self::Show(on) => return show(names, &on),
            Self::Change {
                grants,
                privileges,
                on,
                users,
            } => (grants, privileges, on, users),
        };

        // Check that the user may grant on the object, and that the object takes grants.
        let object = find(names, &on, Need::Manage)?;
        if object.is_none() {
            names.rights().require_admin("grant the use of Python")?;
        }
        if grants
            && let Some(offline) = object
                .as_ref()
                .filter(|object| object.kind == Kind::Table && object.part_of.is_some())
        {
            return Err(Error::new(format!(
                "{} belongs to a materialization or a stream, and takes no grant of its own",
                kind_and_name(offline)
            ))
            .with_help([
                "grant READ FEATURE on its features and SELECT on their source, or SELECT on \
                 the stream",
            ]));
        }

        // Check that each privilege applies. Grants on Python are stored on the root.
        let (id, title) = object.as_ref().map_or((ROOT, PYTHON.into()), |object| {
            (object.id, kind_and_name(object))
        });
        let applies = |privilege: Privilege| {
            object
                .as_ref()
                .map_or(privilege == Privilege::Usage, |object| {
                    privilege.applies_to(object.kind)
                })
        };
        if let Some((privilege, position)) = privileges
            .iter()
            .find(|(privilege, _)| !applies(*privilege))
        {
            let possible = Privilege::all()
                .filter(|&privilege| applies(privilege))
                .map(Privilege::as_str)
                .collect::<Vec<_>>()
                .join(", ");
            return Err(Error::new(format!("{privilege} does not apply to {title}"))
                .with_help([format!("these do: {possible}")])
                .at(*position));
        }

        // Revoking ALL PRIVILEGES revokes each single privilege too, except MANAGE.
        let revokes_all = !grants
            && privileges
                .iter()
                .any(|(privilege, _)| *privilege == Privilege::All);
        let privileges: Vec<Privilege> = Privilege::all()
            .filter(|&candidate| {
                (revokes_all && candidate != Privilege::Manage)
                    || privileges.iter().any(|(listed, _)| *listed == candidate)
            })
            .collect();
        let users = users
            .iter()
            .map(|user| users::find(names, user))
            .collect::<Result<Vec<_>>>()?;

        names.context.commit(|objects| {
            let mut changed = grants;
            for (user, privilege) in users
                .iter()
                .flat_map(|user| privileges.iter().map(move |privilege| (user, privilege)))
            {
                let grant = Grant {
                    user: user.id,
                    object: id,
                    privilege: privilege.as_str().into(),
                };
                let all = Grant {
                    privilege: Privilege::All.as_str().into(),
                    ..grant.clone()
                };

                // Revoking one privilege would have no effect while ALL PRIVILEGES includes it.
                if !grants
                    && !revokes_all
                    && *privilege != Privilege::Manage
                    && grants_of(objects, id)?.contains(&all)
                {
                    let message = format!(
                        "{} would keep {privilege}, by ALL PRIVILEGES on {title}",
                        kind_and_name(user)
                    );
                    return Err(Error::new(message)
                        .with_help(["revoke ALL PRIVILEGES, and grant those that stay"])
                        .into());
                }
                if grants {
                    add_grant(objects, &grant)?
                } else {
                    changed |= revoke_grant(objects, &grant)?
                }
            }
            Ok(Outcome::Done(match (grants, changed) {
                (true, _) => format!("granted on {title}"),
                (false, true) => format!("revoked on {title}"),
                (false, false) => {
                    format!("nothing revoked: there is no such grant on {title} itself")
                }
            }))
        })
    }
}

/// Resolves a securable, which cannot be a `TEMP` object. Returns `None` for `LANGUAGE PYTHON`.
pub fn find(names: &Resolver, on: &Securable, need: Need) -> Result<Option<Object>> {
    let Some((kind, name)) = on else {
        return Ok(None);
    };
    match names.resolve(*kind, name, need)? {
        object if object.parent == TEMPORARY => Err(name.error(format!(
            "{} is TEMP, and so its session's alone",
            kind_and_name(&object)
        ))),
        object => Ok(Some(object)),
    }
}

/// Lists an object's owner, and then the grants that apply to it. Only a user who manages the
/// object sees the rows of other users.
fn show(names: &Resolver, on: &Securable) -> Result<Outcome> {
    let object = find(names, on, Need::Describe)?;
    let manages = object.as_ref().map_or(names.user.is_admin(), |object| {
        names.rights().require(Privilege::Manage, object).is_ok()
    });

    // Grants are inherited, so look at the object and at each container above it.
    let mut holders: Vec<(Id, String)> = if object.is_none() {
        vec![(ROOT, PYTHON.into())]
    } else {
        Vec::new()
    };
    let mut next = object.clone();
    while let Some(holder) = next {
        holders.push((holder.id, kind_and_name(&holder)));
        next = names.context.get(holder.parent)?;
    }

    let mut rows: Vec<[String; 3]> = Vec::new();
    for (id, title) in holders {
        let mut level_rows: Vec<[String; 3]> = Vec::new();
        for grant in names.context.read(|objects| grants_of(objects, id))? {
            let reaches = object.as_ref().is_none_or(|object| {
                Privilege::all().any(|privilege| {
                    privilege.as_str() == grant.privilege && privilege.applies_to(object.kind)
                })
            });
            if let Some(user) = names.context.get(grant.user)?
                && reaches
            {
                level_rows.push([user.name().into(), grant.privilege, title.clone()]);
            }
        }
        level_rows.sort();
        rows.extend(level_rows);
    }
    if let Some(object) = object {
        rows.insert(
            0,
            [object.owner.clone(), "OWNER".into(), kind_and_name(&object)],
        );
    }
    rows.retain(|[user, ..]| manages || *user == names.user.name);
    Outcome::rows(
        ["user", "privilege", "object"]
            .into_iter()
            .enumerate()
            .map(|(index, header)| (header, text_column(&rows, |row| row[index].clone()))),
    )
}
