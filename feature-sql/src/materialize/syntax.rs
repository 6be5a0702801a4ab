//! The grammar of `MATERIALIZE` and `REFRESH`.

use datafusion::sql::sqlparser::ast::Expr;
use tarn_udtf::syntax::Parser;
use tarn_udtf::{Error, Name, Result};

use crate::read::parse_pattern;

#[derive(Debug)]
pub struct Materialize {
    pub features: Vec<Name>,
    pub name: Name,
    pub offline: bool,
    pub online: bool,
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
        let offline = offline || parser.take("OFFLINE");
        if parser.sees(0, "STORE") {
            return Err(Error::new("there is no online store but the embedded one")
                .with_help(["leave out STORE"])
                .at(parser.position()));
        }
        if parser.sees(0, "TRIGGER") {
            return Err(Error::new("triggers are not supported")
                .with_help([format!(
                    "leave out TRIGGER, and run REFRESH MATERIALIZATION {name} when the values should move on"
                )])
                .at(parser.position()));
        }
        if !offline && !online {
            return Err(name
                .error("the materialization names no store")
                .with_help([format!("write OFFLINE, ONLINE or both after INTO {name}")]));
        }
        Ok(Self { features, name, offline, online, as_of: parse_as_of(parser)? })
    }
}

#[derive(Debug)]
pub struct Refresh {
    pub name: Name,
    pub as_of: Option<Box<Expr>>,
}

impl Refresh {
    /// Reads what follows `REFRESH`.
    pub fn parse(parser: &mut Parser) -> Result<Self> {
        parser.expect("MATERIALIZATION")?;
        let name = parser.name()?;
        // Every refresh recomputes in full.
        parser.take("FULL");
        Ok(Self { name, as_of: parse_as_of(parser)? })
    }
}

fn parse_as_of(parser: &mut Parser) -> Result<Option<Box<Expr>>> {
    parser.take("AS OF").then(|| parser.expr().map(Box::new)).transpose()
}
