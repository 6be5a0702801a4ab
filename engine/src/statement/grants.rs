//! `GRANT`, `REVOKE` and `SHOW GRANTS`.

use async_trait::async_trait;
use tarn_catalog::{Grant, Id, Kind, Object, ROOT};
use tarn_common::{Error, Name, Outcome, Position, Result, text_column};
use tarn_dialect::syntax::{HelpTopic, Parser};

use super::kind::Allowed;
use super::securable::parse_kind;
use super::users;
use crate::access::Privilege;
use crate::resolve::{Need, Resolver};
use crate::statement::kind::Statement;
use crate::warehouse::{TEMPORARY, titled};

const PYTHON: &str = "LANGUAGE PYTHON";

/// An object, or `None` for `LANGUAGE PYTHON`.
type Securable = Option<(Kind, Name)>;

pub enum GrantStatement {
    Change {
        grants: bool,
        privileges: Vec<(Privilege, Option<Position>)>,
        on: Securable,
        users: Vec<Name>,
    },
    Show(Securable),
}

fn parse_securable(parser: &mut Parser) -> Result<Securable> {
    parser.expect("ON")?;
    (!parser.take(PYTHON))
        .then(|| Ok((parse_kind(parser)?, parser.name()?)))
        .transpose()
}

#[async_trait]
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
            let known = || {
                Privilege::all()
                    .map(Privilege::as_str)
                    .collect::<Vec<_>>()
                    .join(", ")
            };
            Ok((
                privilege.ok_or_else(|| {
                    parser
                        .expected("a privilege")
                        .with_help([format!("the privileges are {}", known())])
                })?,
                position,
            ))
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
                titled(offline)
            ))
            .with_help(["grant READ FEATURE on its features and SELECT on their source, or SELECT on the stream"]));
        }
        let (id, title) = object
            .as_ref()
            .map_or((ROOT, PYTHON.into()), |object| (object.id, titled(object)));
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
        // Revoking ALL PRIVILEGES takes the single ones too.
        let revokes_all = !grants
            && privileges
                .iter()
                .any(|(privilege, _)| *privilege == Privilege::All);
        let privileges: Vec<Privilege> = Privilege::all()
            .filter(|&own| {
                (revokes_all && own != Privilege::Manage)
                    || privileges.iter().any(|(listed, _)| *listed == own)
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
                if !grants
                    && !revokes_all
                    && *privilege != Privilege::Manage
                    && objects.grants(id)?.contains(&all)
                {
                    let message = format!(
                        "{} would keep {privilege}, by ALL PRIVILEGES on {title}",
                        titled(user)
                    );
                    return Err(Error::new(message)
                        .with_help(["revoke ALL PRIVILEGES, and grant those that stay"])
                        .into());
                }
                if grants {
                    objects.grant(&grant)?
                } else {
                    changed |= objects.revoke(&grant)?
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

pub fn find(names: &Resolver, on: &Securable, need: Need) -> Result<Option<Object>> {
    let Some((kind, name)) = on else {
        return Ok(None);
    };
    match names.resolve(*kind, name, need)? {
        object if object.parent == TEMPORARY => Err(name.error(format!(
            "{} is TEMP, and so its session's alone",
            titled(&object)
        ))),
        object => Ok(Some(object)),
    }
}

/// The grants that reach an object, its owner first. Only those who manage it see other users'.
fn show(names: &Resolver, on: &Securable) -> Result<Outcome> {
    let object = find(names, on, Need::Sight)?;
    let manages = object.as_ref().map_or(names.user.is_admin(), |object| {
        names.rights().require(Privilege::Manage, object).is_ok()
    });
    let mut holders: Vec<(Id, String)> = if object.is_none() {
        vec![(ROOT, PYTHON.into())]
    } else {
        Vec::new()
    };
    let mut next = object.clone();
    while let Some(holder) = next {
        holders.push((holder.id, titled(&holder)));
        next = names.context.get(holder.parent)?;
    }

    let mut rows: Vec<[String; 3]> = Vec::new();
    for (id, title) in holders {
        let mut own = Vec::new();
        for grant in names.context.read(|objects| objects.grants(id))? {
            let reaches = object.as_ref().is_none_or(|object| {
                Privilege::all().any(|privilege| {
                    privilege.as_str() == grant.privilege && privilege.applies_to(object.kind)
                })
            });
            own.extend(
                names
                    .context
                    .get(grant.user)?
                    .filter(|_| reaches)
                    .map(|user| [user.name().into(), grant.privilege, title.clone()]),
            );
        }
        own.sort();
        rows.extend(own);
    }
    rows.splice(
        0..0,
        object.map(|object| [object.owner.clone(), "OWNER".into(), titled(&object)]),
    );
    rows.retain(|[user, ..]| manages || *user == names.user.name);
    Outcome::rows(
        ["user", "privilege", "object"]
            .into_iter()
            .enumerate()
            .map(|(index, header)| (header, text_column(&rows, |row| row[index].clone()))),
    )
}
