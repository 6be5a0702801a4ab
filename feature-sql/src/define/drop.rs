//! `DROP FEATURE` and `DROP MATERIALIZATION`.

use tarn_common::removal::{DropTarget, ObjectRef, check_drop};
use tarn_common::{ErrorKind, Name, Outcome, Result};
use tarn_dialect::syntax::{DropOptions, HelpTopic, Parser};

use crate::host::{ObjectKind, Writer};
use crate::statement::FeatureStatementKind;

/// `DROP FEATURE` or `DROP MATERIALIZATION`, with one or more names.
pub struct DropObjects {
    kind: ObjectKind,
    removal: DropOptions,
}

impl FeatureStatementKind for DropObjects {
    fn help() -> Vec<HelpTopic> {
        vec![HelpTopic::new(
            "DROP FEATURE, DROP MATERIALIZATION",
            &["DROP {FEATURE | MATERIALIZATION} [IF EXISTS] name, ... [CASCADE]"],
            &["DROP FEATURE IF EXISTS spent_monthly;"],
        )]
    }

    fn parse(parser: &mut Parser) -> Result<Option<Self>> {
        let only_temporary =
            parser.take("DROP TEMP FEATURE") || parser.take("DROP TEMPORARY FEATURE");
        let kind = if only_temporary || parser.take("DROP FEATURE") || parser.take("DROP FEATURES")
        {
            ObjectKind::Feature
        } else if parser.take("DROP MATERIALIZATION") {
            ObjectKind::Materialization
        } else {
            return Ok(None);
        };
        Ok(Some(Self {
            kind,
            removal: DropOptions {
                only_temporary,
                ..parser.removal()?
            },
        }))
    }

    async fn run(self, writer: &dyn Writer) -> Result<Outcome> {
        let Self { kind, removal } = self;
        let mut targets = Vec::new();
        for name in &removal.names {
            let full_name = match writer.find_to_drop(kind, name) {
                Err(error) if removal.if_present && error.kind() == ErrorKind::Missing => continue,
                found => Name {
                    position: name.position,
                    ..found?
                },
            };
            let is_temporary = full_name.qualifier().is_empty();
            if !removal.admits(kind.as_str(), name, is_temporary)? {
                continue;
            }
            let dependants = writer.host().dependants(kind, &full_name)?;
            targets.push(DropTarget {
                object: ObjectRef::new(kind.as_str(), full_name),
                dependants,
            });
        }
        let status = check_drop(&targets, removal.cascade)?;
        let full_names: Vec<Name> = targets
            .into_iter()
            .map(|target| target.object.name)
            .collect();
        writer.remove(kind, &full_names, removal.cascade)?;
        Ok(Outcome::Done(status))
    }
}
