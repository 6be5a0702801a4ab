//! Users, their tokens and what they own. Only the admin may run these statements.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, TimestampMicrosecondArray};
use datafusion::arrow::datatypes::{DataType, TimeUnit, TimestampMicrosecondType};
use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr};
use tarn_catalog::{ADMIN, Draft, Kind, Object, ROOT, owned_by, set_owner};
use tarn_common::convert::exactly;
use tarn_common::times::check_range;
use tarn_common::wording::counted;
use tarn_common::{Error, Name, Outcome, Result, text_column};
use tarn_dialect::planner::plan_constant;
use tarn_dialect::syntax::{DropOptions, HelpTopic, Parser, call};

use super::kind::Allowed;
use super::securable::parse_kind;
use crate::access::token;
use crate::resolve::Resolver;
use crate::statement::kind::Statement;
use crate::warehouse::{already_exists, conflict, kind_and_name, no_user};

pub enum UserStatement {
    Create {
        name: Name,
        if_absent: bool,
    },
    Drop(DropOptions),
    Show,
    CreateToken {
        user: Name,
        expiry: Option<Box<Expr>>,
        comment: Option<String>,
    },
    DropToken(String),
    ShowTokens,
    SetOwner {
        kind: Kind,
        name: Name,
        owner: Name,
    },
}

impl Statement for UserStatement {
    const ALLOWED: Allowed = Allowed::AdminOnly;

    fn help() -> Vec<HelpTopic> {
        vec![HelpTopic::new(
            "CREATE USER, CREATE TOKEN, OWNER TO",
            &[
                "CREATE USER [IF NOT EXISTS] name",
                "CREATE TOKEN FOR user [EXPIRES {IN duration | AT time}] [COMMENT '...']",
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
            let user = parser.identifier()?;
            let expiry = parse_expiry(parser)?;
            let comment = parser.string_after("COMMENT")?;
            Self::CreateToken {
                user,
                expiry: expiry.map_or_else(|| parse_expiry(parser), |time| Ok(Some(time)))?,
                comment,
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
            Self::CreateToken {
                user,
                expiry,
                comment,
            } => {
                let expiry = expiry.map(|time| expiry_micros(names, *time)).transpose()?;
                let user = find(names, &user)?;
                let (token, id) = token::generate();

                // Only the token's hash is stored, so this is the one time that it is shown.
                let draft = Draft {
                    owner: user.name().into(),
                    dependencies: vec![(&user).into()],
                    ..context.draft(
                        ROOT,
                        Kind::Token,
                        &id,
                        comment,
                        token::stored(&token, expiry),
                    )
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
                let expiries = tokens.iter().map(|token| token::expiry(&token.definition));
                let expiries = TimestampMicrosecondArray::from_iter(expiries).with_timezone("UTC");
                return Outcome::rows([
                    ("id", column(|token| Some(token.name().into()))),
                    ("user", column(|token| Some(token.owner.clone()))),
                    ("comment", column(|token| token.comment.clone())),
                    ("expires", Arc::new(expiries)),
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

/// Reads an optional `EXPIRES IN duration` or `EXPIRES AT time`, as an expression for the time.
fn parse_expiry(parser: &mut Parser) -> Result<Option<Box<Expr>>> {
    if parser.take("EXPIRES AT") {
        return Ok(Some(Box::new(parser.expr()?)));
    }
    if !parser.take("EXPIRES") {
        return Ok(None);
    }
    if !parser.take("IN") {
        return Err(parser.expected("IN or AT"));
    }
    parser.take("INTERVAL");
    let duration = parser.sql().parse_interval()?;
    if matches!(&duration, Expr::Interval(interval) if interval.leading_field.is_none()
        && !interval.value.to_string().contains(char::is_alphabetic))
    {
        return Err(parser.expected("a unit, such as DAYS"));
    }
    Ok(Some(Box::new(Expr::BinaryOp {
        left: Box::new(call("now", [])),
        op: BinaryOperator::Plus,
        right: Box::new(duration),
    })))
}

/// The value of `time`, which must be in the future.
fn expiry_micros(names: &Resolver, time: Expr) -> Result<i64> {
    let time = plan_constant(&names.context.state, time)?.to_array()?;
    let time = exactly(&time, &DataType::Timestamp(TimeUnit::Microsecond, None))?;
    check_range(&time)?;
    let time = time
        .as_primitive::<TimestampMicrosecondType>()
        .iter()
        .flatten()
        .next();
    time.filter(|&time| time > names.context.now.timestamp_micros())
        .ok_or_else(|| Error::new("a token must expire in the future"))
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
