//! The kinds of object that have an owner and take grants.

use tarn_catalog::Kind;
use tarn_common::Result;
use tarn_dialect::syntax::Parser;

/// Reads the kind of an object. `DATABASE` is another word for `SCHEMA`.
pub fn parse_kind(parser: &mut Parser) -> Result<Kind> {
    let kinds = [
        Kind::Catalog,
        Kind::Schema,
        Kind::Table,
        Kind::View,
        Kind::Function,
        Kind::Feature,
        Kind::Materialization,
        Kind::Stream,
        Kind::Model,
        Kind::Endpoint,
        Kind::OnlineStore,
    ];
    if parser.take("DATABASE") {
        return Ok(Kind::Schema);
    }
    let kind = kinds.into_iter().find(|kind| parser.take(kind.as_str()));
    kind.ok_or_else(|| {
        parser.expected(
            "CATALOG, SCHEMA, TABLE, VIEW, FUNCTION, FEATURE, MATERIALIZATION, STREAM, \
             MODEL, ENDPOINT or ONLINE STORE",
        )
    })
}
