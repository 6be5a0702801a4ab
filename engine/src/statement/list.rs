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

/// In the order of their help. The first to take a statement gets it, so `Show`, `Describe` and
/// `DropStatement`, which take all that start with their word, come after the others that do.
const STATEMENTS: &[Entry] = &[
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

struct Entry {
    help: fn() -> Vec<HelpTopic>,
    parse: fn(&mut Parser) -> Result<Option<Parsed>>,
}

const fn entry<S: Statement>() -> Entry {
    Entry {
        help: S::help,
        parse: |parser| Ok(S::parse(parser)?.map(Parsed::new)),
    }
}

type Runner = Box<dyn for<'a> FnOnce(&'a Resolver<'a>) -> BoxFuture<'a, Result<Outcome>> + Send>;

/// A statement of any kind.
struct Parsed {
    allowed: Allowed,
    run: Runner,
}

impl Parsed {
    fn new<S: Statement>(statement: S) -> Self {
        Self {
            allowed: S::ALLOWED,
            run: Box::new(|names| statement.run(names)),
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
    let statement = parse_with(text, parameters, Parsed::parse)?;
    if statement.allowed == Allowed::AdminOnly {
        names.rights().require_admin("run this statement")?;
    }
    (statement.run)(&names).await
}
