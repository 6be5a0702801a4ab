//! Users, their tokens and what they own. Only the admin may run these statements.

use async_trait::async_trait;
use tarn_catalog::{ADMIN, Draft, Kind, Object, ROOT, owned_by, set_owner};
use tarn_common::wording::counted;
use tarn_common::{Error, Name, Outcome, Result, text_column};
use tarn_dialect::syntax::{DropOptions, HelpTopic, Parser};

use super::kind::Allowed;
use super::securable::parse_kind;
use crate::access::token;
use crate::resolve::Resolver;
use crate::statement::kind::Statement;
use crate::warehouse::{already_exists, conflict, kind_and_name, no_user};

pub enum UserStatement {
    Create { name: Name, if_absent: bool },
    Drop(DropOptions),
    Show,
    CreateToken { user: Name, comment: Option<String> },
    DropToken(String),
    ShowTokens,
    SetOwner { kind: Kind, name: Name, owner: Name },
}

#[async_trait]
impl Statement for UserStatement {
    const ALLOWED: Allowed = Allowed::AdminOnly;

    fn help() -> Vec<HelpTopic> {
        vec![HelpTopic::new(
            "CREATE USER, CREATE TOKEN, OWNER TO",
            &[
                "CREATE USER [IF NOT EXISTS] name",
                "CREATE TOKEN FOR user [COMMENT '...']",
                "DROP TOKEN 'id'",
                "ALTER kind name OWNER TO user",
            ],
            &["CREATE USER analyst;"],
        )]
    }

    fn parse(parser: &mut Parser) -> Result<Option<Self>> {
        Ok(Some(if parser.take("CREATE USER") {
            Self::Create {
                if_absent: parser.take("IF NOT EXISTS"),
                name: parser.identifier()?,
            }
        } else if parser.take("DROP USER") {
            Self::Drop(parser.removal()?)
        } else if parser.take("SHOW USERS") {
            Self::Show
        } else if parser.take("CREATE TOKEN") {
            parser.expect("FOR")?;
            Self::CreateToken {
                user: parser.identifier()?,
                comment: parser.string_after("COMMENT")?,
            }
        } else if parser.take("DROP TOKEN") {
            Self::DropToken(parser.string()?)
        } else if parser.take("SHOW TOKENS") {
            Self::ShowTokens
        } else if parser.sees_owner_change() && parser.take("ALTER") {
            let kind = parse_kind(parser)?;
            let name = parser.name()?;
            parser.expect("OWNER TO")?;
            Self::SetOwner {
                kind,
                name,
                owner: parser.identifier()?,
            }
        } else {
            return Ok(None);
        }))
    }

    async fn run(self, names: &Resolver<'_>) -> Result<Outcome> {
        let context = names.context;
        let status = match self {
            Self::Create { name, if_absent } => create(names, &name, if_absent)?,
            Self::Drop(removal) => drop_users(names, &removal)?,
            Self::Show => {
                return Outcome::rows([(
                    "name",
                    text_column(&context.list(ROOT, Kind::User)?, |user| {
                        user.name().to_owned()
                    }),
                )]);
            }
            Self::CreateToken { user, comment } => {
                let user = find(names, &user)?;
                let (token, id) = token::generate();

                // Only the token's hash is stored, so this is the one time that it is shown.
                let draft = Draft {
                    owner: user.name().into(),
                    dependencies: vec![(&user).into()],
                    ..context.draft(ROOT, Kind::Token, &id, comment, token::hash(&token))
                };
                context.commit(|objects| Ok(objects.create(&draft)?))?;
                return Outcome::rows([("token", text_column(&[token], Clone::clone))]);
            }
            Self::DropToken(id) => {
                // The user may give the whole token in place of its id.
                let id = token::id_of(&id).unwrap_or(&id);
                let token = context.find(ROOT, Kind::Token, id)?.ok_or_else(|| {
                    Error::new("there is no such token").with_help(["SHOW TOKENS lists their ids"])
                })?;
                context
                    .commit(|objects| Ok(objects.remove(&token)?))
                    .map(|()| format!("dropped token {id}"))?
            }
            Self::ShowTokens => {
                let tokens = context.list(ROOT, Kind::Token)?;
                let column = |text: fn(&Object) -> Option<String>| text_column(&tokens, text);
                return Outcome::rows([
                    ("id", column(|token| Some(token.name().into()))),
                    ("user", column(|token| Some(token.owner.clone()))),
                    ("comment", column(|token| token.comment.clone())),
                ]);
            }
            Self::SetOwner { kind, name, owner } => {
                let object = names
                    .lasting(kind, &name)?
                    .ok_or_else(|| names.missing(kind, &name))?;
                let owner = find(names, &owner)?;
                context.commit(|objects| {
                    objects.get(owner.id)?.ok_or_else(conflict)?;
                    Ok(set_owner(objects, object.id, owner.name())?)
                })?;
                format!(
                    "{} now belongs to {}",
                    kind_and_name(&object),
                    kind_and_name(&owner)
                )
            }
        };
        Ok(Outcome::Done(status))
    }
}

/// The user called `name`.
pub fn find(names: &Resolver, name: &Name) -> Result<Object> {
    names
        .context
        .find(ROOT, Kind::User, name.base())?
        .ok_or_else(|| name.error(no_user(name.base()).message()))
}

fn create(names: &Resolver, name: &Name, if_absent: bool) -> Result<String> {
    // The name is also that of a folder in the warehouse.
    if name.base().contains(['/', '\\', '\0', ':']) || name.base().starts_with('.') {
        return Err(name.error("a user's name cannot start with a dot, or hold a slash or a colon"));
    }
    names.context.commit(
        |objects| match objects.find(ROOT, Kind::User, name.base())? {
            Some(old) if if_absent => Ok(format!("{} exists already", kind_and_name(&old))),
            Some(old) => Err(already_exists(&old).at(name.position).into()),
            None => Ok(format!(
                "created {}",
                kind_and_name(&objects.create(&Draft::new(ROOT, Kind::User, name.base()))?)
            )),
        },
    )
}

/// Drops users. One who still owns an object is refused: ownership is recorded by name, so a later
/// user of the same name would inherit it.
fn drop_users(names: &Resolver, removal: &DropOptions) -> Result<String> {
    let mut users = Vec::new();
    for name in &removal.names {
        let is_absent = names.context.find(ROOT, Kind::User, name.base())?.is_none();
        if !(is_absent && removal.if_present) {
            users.push((find(names, name)?, name));
        }
    }
    names.context.commit(|objects| {
        for (user, name) in &users {
            let owned = owned_by(objects, user.name())?;
            match owned
                .iter()
                .find(|object| !matches!(object.kind, Kind::Token | Kind::Flow))
            {
                _ if user.name() == ADMIN => return Err(name.error("the admin stays").into()),
                Some(object) => {
                    return Err(name
                        .error(format!(
                            "{} owns {}",
                            kind_and_name(user),
                            kind_and_name(object)
                        ))
                        .with_help(["drop that, or write ALTER ... OWNER TO"])
                        .into());
                }
                None => objects.remove(user)?,
            }
        }
        Ok(format!("dropped {}", counted(users.len() as u64, "user")))
    })
}
