//! The grammar of `MATERIALIZE` and `REFRESH`.

use datafusion::sql::sqlparser::ast::Expr;
use tarn_common::{Name, Result};
use tarn_dialect::syntax::Parser;

use super::Trigger;
use crate::read::parse_pattern;

#[derive(Debug)]
pub struct Materialize {
    pub features: Vec<Name>,
    pub name: Name,
    pub offline: bool,
    pub online: bool,
    pub store: Option<Name>,
    pub trigger: Option<Trigger>,
    pub as_of: Option<Box<Expr>>,
}

impl Materialize {
    /// Reads what follows `MATERIALIZE`.
    pub fn parse(parser: &mut Parser) -> Result<Self> {
        parser.expect("FEATURES")?;
        let features = parser.list(parse_pattern)?;
        parser.expect("INTO")?;
        let name = parser.name()?;
        let (offline, online) = (parser.take("OFFLINE"), parser.take("ONLINE"));
        let store = (online && parser.take("STORE")).then(|| parser.identifier()).transpose()?;
        let offline = offline || parser.take("OFFLINE");
        let trigger = parser.take("TRIGGER").then(|| Trigger::parse(parser)).transpose()?;
        let as_of = parse_as_of(parser)?;
        if trigger == Some(Trigger::Streaming) && (offline || store.is_some() || as_of.is_some()) {
            return Err(name
                .error("STREAMING values are online only, in the embedded store, and as of the moment of reading")
                .with_help([format!("write INTO {name} ONLINE TRIGGER STREAMING")]));
        }
        if !offline && !online {
            return Err(name
                .error("the materialization names no store")
                .with_help([format!("write OFFLINE, ONLINE or both after INTO {name}")]));
        }
        Ok(Self { features, name, offline, online, store, trigger, as_of })
    }
}

#[derive(Debug)]
pub struct Refresh {
    pub name: Name,
    pub is_full: bool,
    pub as_of: Option<Box<Expr>>,
}

impl Refresh {
    /// Reads what follows `REFRESH`.
    pub fn parse(parser: &mut Parser) -> Result<Self> {
        parser.expect("MATERIALIZATION")?;
        let name = parser.name()?;
        Ok(Self { name, is_full: parser.take("FULL"), as_of: parse_as_of(parser)? })
    }
}

fn parse_as_of(parser: &mut Parser) -> Result<Option<Box<Expr>>> {
    parser.take("AS OF").then(|| parser.expr().map(Box::new)).transpose()
}
