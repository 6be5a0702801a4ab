//! The list of all statements. Parsing, the REPL's help, its keywords and its completion all come
//! from it.

use futures::future::BoxFuture;
use tarn_common::{Outcome, Result};
use tarn_dialect::syntax::{HelpTopic, Parameters, Parser, parse_with};

use super::kind::{Allowed, Statement};
use super::query::QueryStatement;
use super::stock::StockStatement;
use crate::resolve::Resolver;
use crate::warehouse::Context;

/// All statements, in the order of their help. The first parser that accepts the text wins. `Show`,
/// `Describe` and `DropStatement` accept almost anything that starts with their keyword, so they
/// come after the other statements that start with it.
const STATEMENTS: &[StatementEntry] = &[
    entry::<super::schema::SchemaStatement>(),
    entry::<super::table::CreateTable>(),
    entry::<super::insert::InsertRows>(),
    entry::<super::edit::EditRows>(),
    entry::<super::alter::AlterTable>(),
    entry::<super::restore::Restore>(),
    entry::<super::maintain::Maintain>(),
    entry::<super::query::QueryStatement>(),
    entry::<super::view::CreateView>(),
    entry::<super::copy::CopyTo>(),
    entry::<super::external::CreateExternal>(),
    entry::<super::function::CreateFunction>(),
    entry::<super::features::Features>(),
    entry::<super::store::StoreStatement>(),
    entry::<super::stream::StreamStatement>(),
    entry::<super::model::ModelStatement>(),
    entry::<super::users::UserStatement>(),
    entry::<super::grants::GrantStatement>(),
    entry::<super::show::Show>(),
    entry::<super::describe::Describe>(),
    entry::<super::prepare::PreparedStatement>(),
    entry::<super::settings::Setting>(),
    entry::<super::drop::DropStatement>(),
    entry::<super::undrop::Undrop>(),
];

/// The functions of one [`Statement`] type, in a form that a list can hold.
struct StatementEntry {
    help: fn() -> Vec<HelpTopic>,
    parse: fn(&mut Parser) -> Result<Option<ParsedStatement>>,
}

const fn entry<S: Statement>() -> StatementEntry {
    StatementEntry {
        help: S::help,
        parse: |parser| Ok(S::parse(parser)?.map(ParsedStatement::new)),
    }
}

/// Runs a statement that has been parsed.
type RunStatement =
    Box<dyn for<'a> FnOnce(&'a Resolver<'a>) -> BoxFuture<'a, Result<Outcome>> + Send>;

/// A parsed statement of any kind.
struct ParsedStatement {
    allowed: Allowed,
    run: RunStatement,
}

impl ParsedStatement {
    fn new<S: Statement>(statement: S) -> Self {
        Self {
            allowed: S::ALLOWED,
            run: Box::new(|names| Box::pin(statement.run(names))),
        }
    }

    fn parse(parser: &mut Parser) -> Result<Self> {
        for entry in STATEMENTS {
            if let Some(parsed) = (entry.parse)(parser)? {
                return Ok(parsed);
            }
        }
        // What is left is a query that starts in a rare way, or is refused.
        Ok(Self::new(QueryStatement(StockStatement::parse(parser)?)))
    }
}

/// The help on every statement, and on the table functions.
pub fn help() -> Vec<HelpTopic> {
    STATEMENTS.iter().flat_map(|entry| (entry.help)()).collect()
}

/// Parses and runs one statement. A query is only planned.
pub async fn run(context: &Context, text: &str, parameters: &Parameters) -> Result<Outcome> {
    let names = Resolver::of_caller(context)?;
    let statement = parse_with(text, parameters, ParsedStatement::parse)?;
    if statement.allowed == Allowed::AdminOnly {
        names.rights().require_admin("run this statement")?;
    }
    (statement.run)(&names).await
}
