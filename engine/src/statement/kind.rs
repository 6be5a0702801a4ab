//! What every kind of statement implements.

use tarn_common::{Outcome, Result};
use tarn_dialect::syntax::{HelpTopic, Parser};

use crate::resolve::Resolver;

/// One kind of statement, or a few that belong together. Each is registered in `list.rs`.
pub trait Statement: Sized + Send + 'static {
    /// Who may run it.
    const ALLOWED: Allowed;

    /// Its topics of the REPL's help, which also give the keywords to complete.
    fn help() -> Vec<HelpTopic>;

    /// Reads one, if the next words start one.
    fn parse(parser: &mut Parser) -> Result<Option<Self>>;

    /// Runs it. After a conflict it is parsed and run again, so one that fails must change nothing.
    fn run(self, names: &Resolver<'_>) -> impl Future<Output = Result<Outcome>> + Send;
}

/// Who may run a statement.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Allowed {
    AdminOnly,
    /// Anyone, because the statement checks, through the [`Resolver`], all that it touches.
    ByPrivileges,
}
