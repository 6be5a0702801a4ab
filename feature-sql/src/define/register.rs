//! `REGISTER FEATURE`

use std::collections::HashSet;

use tarn_common::{Name, Outcome, Result};
use tarn_dialect::syntax::{HelpTopic, Parser};

use super::create::check_no_temp_references;
use crate::host::{Host, Writer};
use crate::plan::stored_feature;
use crate::statement::FeatureStatementKind;
use crate::stored::{DefinitionKind, Feature};

/// `REGISTER FEATURE`, which stores a copy of a `TEMP` feature in a schema.
pub struct RegisterFeature {
    feature: Name,
    schema: Name,
}

impl FeatureStatementKind for RegisterFeature {
    fn help() -> Vec<HelpTopic> {
        vec![HelpTopic::new(
            "REGISTER FEATURE",
            &["REGISTER FEATURE temp_feature IN schema"],
            &[
                "CREATE TEMP FEATURE spent_daily AS spent / 7;",
                "REGISTER FEATURE spent_daily IN shop;",
            ],
        )]
    }

    fn parse(parser: &mut Parser) -> Result<Option<Self>> {
        if !parser.take("REGISTER FEATURE") {
            return Ok(None);
        }
        let feature = parser.identifier()?;
        parser.expect("IN")?;
        Ok(Some(Self {
            feature,
            schema: parser.name()?,
        }))
    }

    async fn run(self, writer: &dyn Writer) -> Result<Outcome> {
        register(writer, &self.feature, &self.schema)
    }
}

/// Stores a copy of a `TEMP` feature in `schema`.
fn register(writer: &dyn Writer, temporary: &Name, schema: &Name) -> Result<Outcome> {
    let host = writer.host();
    let feature = host
        .feature(temporary)?
        .ok_or_else(|| temporary.error(format!("there is no TEMP feature {temporary}")))?;
    let mut feature = Feature {
        name: host.full_name(&schema.child(feature.name.base()))?,
        ..feature
    };
    // An input that was registered before is known by its stored name from here on.
    if let DefinitionKind::Derived { inputs, .. } = &mut feature.definition.0 {
        for input in inputs.values_mut().filter(|input| input.parts.len() == 1) {
            let registered = host.feature(&host.full_name(&schema.child(input.base()))?)?;
            if let Some(registered) = registered.filter(|registered| {
                stored_feature(host, input)
                    .is_ok_and(|original| is_copy(host, &original, registered, &mut HashSet::new()))
            }) {
                *input = registered.name;
            }
        }
    }
    check_no_temp_references(&feature).map_err(|error| {
        error.with_help(["REGISTER the features that it is derived from first"])
    })?;
    match host.feature(&feature.name)? {
        Some(old) if !old.definition.same_as(&feature.definition) => {
            Err(temporary.error(format!("feature {} already exists", feature.name)))
        }
        Some(_) => Ok(Outcome::Done(format!(
            "feature {} exists already",
            feature.name
        ))),
        None => writer
            .save_features(std::slice::from_ref(&feature))
            .map(|()| Outcome::Done(format!("registered feature {}", feature.name))),
    }
}

/// Whether `registered` computes what `temporary` does. `compared` has the pairs of inputs that
/// need no second look.
fn is_copy(
    host: &dyn Host,
    temporary: &Feature,
    registered: &Feature,
    compared: &mut HashSet<(String, String)>,
) -> bool {
    match (&temporary.definition.0, &registered.definition.0) {
        (
            DefinitionKind::Derived { expression, inputs },
            DefinitionKind::Derived {
                expression: other,
                inputs: others,
            },
        ) => {
            let same = |(a, b): (&Name, &Name)| {
                if a == b || !compared.insert((a.key(), b.key())) {
                    return true;
                }
                match (stored_feature(host, a), stored_feature(host, b)) {
                    (Ok(a), Ok(b)) => is_copy(host, &a, &b, compared),
                    _ => false,
                }
            };
            expression == other && inputs.values().zip(others.values()).all(same)
        }
        _ => temporary.definition.same_as(&registered.definition),
    }
}
