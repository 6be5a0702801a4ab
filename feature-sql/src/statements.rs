//! The list of the statements that this crate adds.

use futures::future::BoxFuture;
use tarn_common::{Outcome, Result};
use tarn_dialect::syntax::{HelpTopic, Parser};

use crate::host::Writer;
use crate::statement::FeatureStatementKind;
use crate::{define, materialize, read};

/// Every statement, in the order in which the help lists them.
const STATEMENTS: &[FeatureStatementEntry] = &[
    entry::<define::CreateFeatures>(),
    entry::<define::RegisterFeature>(),
    entry::<define::ShowFeatures>(),
    entry::<materialize::Materialize>(),
    entry::<materialize::Refresh>(),
    entry::<materialize::Check>(),
    entry::<materialize::Pause>(),
    entry::<materialize::ShowMaterializations>(),
    entry::<define::DropObjects>(),
];

/// The help and the parser of one [`FeatureStatementKind`], with its type erased.
struct FeatureStatementEntry {
    help: fn() -> Vec<HelpTopic>,
    parse: fn(&mut Parser) -> Result<Option<FeatureStatement>>,
}

const fn entry<S: FeatureStatementKind>() -> FeatureStatementEntry {
    FeatureStatementEntry {
        help: S::help,
        parse: |parser| {
            Ok(S::parse(parser)?.map(|statement| {
                FeatureStatement(Box::new(|writer| Box::pin(statement.run(writer))))
            }))
        },
    }
}

/// A parsed statement, as the closure that executes it.
type FeatureStatementRunner =
    Box<dyn for<'a> FnOnce(&'a dyn Writer) -> BoxFuture<'a, Result<Outcome>> + Send>;

/// Any parsed statement about features or materializations.
pub struct FeatureStatement(FeatureStatementRunner);

impl FeatureStatement {
    /// The help on all these statements, and on the table functions that read features.
    pub fn help() -> Vec<HelpTopic> {
        STATEMENTS
            .iter()
            .flat_map(|entry| (entry.help)())
            .chain(read::help())
            .collect()
    }

    /// Parses a statement, or returns `None` if the next words start none of this crate's.
    pub fn parse(parser: &mut Parser) -> Result<Option<Self>> {
        STATEMENTS
            .iter()
            .find_map(|entry| (entry.parse)(parser).transpose())
            .transpose()
    }

    /// Executes the statement to completion.
    pub async fn run(self, writer: &dyn Writer) -> Result<Outcome> {
        (self.0)(writer).await
    }
}
