//! What a statement about features or materializations implements.

use tarn_common::{Outcome, Result};
use tarn_dialect::syntax::{HelpTopic, Parser};

use crate::host::Writer;

/// A statement, or a few that belong together. `statements.rs` has the list of all.
pub trait FeatureStatementKind: Sized + Send + 'static {
    /// Its topics of the REPL's help, which also give the keywords to complete.
    fn help() -> Vec<HelpTopic>;

    /// Parses the statement, or returns `None` if the next words do not start it.
    fn parse(parser: &mut Parser) -> Result<Option<Self>>;

    /// Executes the statement to completion.
    fn run(self, writer: &dyn Writer) -> impl Future<Output = Result<Outcome>> + Send;
}
