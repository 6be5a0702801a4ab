//! The list of the statements that this crate adds.

use futures::future::BoxFuture;
use tarn_common::{Outcome, Result};
use tarn_dialect::syntax::{HelpTopic, Parser};

use crate::host::Writer;
use crate::statement::Statement;
use crate::{define, materialize, read};

/// In the order of their help.
const STATEMENTS: &[Entry] = &[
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

struct Entry {
    help: fn() -> Vec<HelpTopic>,
    parse: fn(&mut Parser) -> Result<Option<FeatureStatement>>,
}

const fn entry<S: Statement>() -> Entry {
    Entry {
        help: S::help,
        parse: |parser| {
            Ok(S::parse(parser)?
                .map(|statement| FeatureStatement(Box::new(|writer| statement.run(writer)))))
        },
    }
}

type Runner = Box<dyn for<'a> FnOnce(&'a dyn Writer) -> BoxFuture<'a, Result<Outcome>> + Send>;

/// Any parsed statement about features or materializations.
pub struct FeatureStatement(Runner);

impl FeatureStatement {
    /// The help on all of them, and on the table functions that read features.
    pub fn help() -> Vec<HelpTopic> {
        STATEMENTS
            .iter()
            .flat_map(|entry| (entry.help)())
            .chain(read::help())
            .collect()
    }

    /// Reads one, if the next words start one.
    pub fn parse(parser: &mut Parser) -> Result<Option<Self>> {
        STATEMENTS
            .iter()
            .find_map(|entry| (entry.parse)(parser).transpose())
            .transpose()
    }

    /// Runs it to its end.
    pub async fn run(self, writer: &dyn Writer) -> Result<Outcome> {
        (self.0)(writer).await
    }
}
