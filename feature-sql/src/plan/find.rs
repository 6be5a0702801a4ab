//! Finding features and materializations by their names.

use std::collections::HashSet;

use datafusion::sql::sqlparser::tokenizer::Token;
use tarn_common::{Error, ErrorKind, Name, Result};
use tarn_dialect::syntax::Parser;

use crate::host::Host;
use crate::stored::{Feature, Materialization};

/// Parses a feature's name, or `schema.*`.
pub fn parse_pattern(parser: &mut Parser) -> Result<Name> {
    let position = parser.position();
    let mut parts = Vec::new();
    loop {
        if !parts.is_empty() && parser.sql().consume_token(&Token::Mul) {
            return Ok(Name { parts, position }.child("*"));
        }
        if !matches!(parser.peek(0), Token::Word(_)) {
            return Err(parser.expected("the name of a feature"));
        }
        parts.push(parser.sql().parse_identifier()?.value);
        if !parser.sql().consume_token(&Token::Period) {
            return Ok(Name { parts, position });
        }
    }
}

/// The features that `patterns` name, each once, and at least one.
pub fn find_all(host: &dyn Host, patterns: &[Name]) -> Result<Vec<Feature>> {
    let mut features = Vec::new();
    let mut seen = HashSet::new();
    for pattern in patterns {
        for feature in host.find_features(pattern)? {
            if seen.insert(feature.name.key()) {
                features.push(feature);
            }
        }
    }
    if features.is_empty() {
        Err(Error::new("the list names no feature"))
    } else {
        Ok(features)
    }
}

/// The one feature that the caller means by `name`.
pub fn find_one(host: &dyn Host, name: &Name) -> Result<Feature> {
    host.find_features(name)?
        .pop()
        .ok_or_else(|| name.error(format!("feature {name} does not exist")))
}

/// The feature with this full name, which something depends on.
pub fn stored_feature(host: &dyn Host, name: &Name) -> Result<Feature> {
    host.feature(name)?
        .ok_or_else(|| Error::new(format!("feature {name} has been dropped")))
}

/// The features that have these full names.
pub fn all_stored(host: &dyn Host, names: &[Name]) -> Result<Vec<Feature>> {
    names
        .iter()
        .map(|name| stored_feature(host, name))
        .collect()
}

/// The materialization that the caller means by `name`.
pub fn find_materialization(host: &dyn Host, name: &Name) -> Result<Materialization> {
    let missing = || {
        name.error(format!("materialization {name} does not exist"))
            .with_kind(ErrorKind::Missing)
    };
    host.materialization(name)?.ok_or_else(missing)
}

/// The materialization that holds a feature online.
pub fn serving(host: &dyn Host, feature: &Feature) -> Result<Option<Materialization>> {
    Ok(host
        .materializations_of(feature)?
        .into_iter()
        .find(Materialization::is_online))
}
