//! Statements: each file has the syntax of some, and runs them.

mod alter;
mod columns;
mod create;
mod dependants;
mod describe;
mod drop;
mod edit;
mod external;
mod function;
mod grants;
mod insert;
mod maintain;
mod properties;
mod query;
mod redefine;
mod rename;
mod restore;
mod schema;
mod settings;
mod show;
mod table;
mod undrop;
mod users;
mod view;

use datafusion::sql::parser::Statement as Stock;
use tarn_common::Result;
use tarn_dialect::syntax::{Parameters, Parser, parse_with};
use tarn_feature_sql::FeatureStatement;

pub use self::columns::parse_columns;
pub use self::create::Slot;
pub use self::drop::drop_objects;
pub use self::insert::{append, completed};
pub use self::properties::pairs;
use crate::batches::Reply;
use crate::context::Context;
use crate::models::ModelStatement;
use crate::resolve::Resolver;
use crate::stores::StoreStatement;
use crate::streams::StreamStatement;

enum Statement {
    Feature(FeatureStatement),
    Schema(schema::SchemaStatement),
    CreateTable(table::CreateTable),
    CreateExternal(external::CreateExternal),
    CreateView(view::CreateView),
    CreateFunction(function::CreateFunction),
    Edit(Box<edit::EditRows>),
    Maintain(maintain::Maintain),
    Alter(Box<alter::AlterTable>),
    Restore(Box<restore::Restore>),
    Undrop(undrop::Undrop),
    Model(ModelStatement),
    Store(StoreStatement),
    Stream(StreamStatement),
    Grant(grants::GrantStatement),
    User(users::UserStatement),
    Drop(drop::DropObjects),
    Show(show::Show),
    Describe(describe::Describe),
    /// One that DataFusion parses.
    Stock(Stock),
}

impl Statement {
    fn parse(parser: &mut Parser) -> Result<Self> {
        type Reader = fn(&mut Parser) -> Result<Option<Statement>>;
        let readers: &[Reader] = &[
            |parser| Ok(FeatureStatement::parse(parser)?.map(Self::Feature)),
            |parser| Ok(schema::SchemaStatement::parse(parser)?.map(Self::Schema)),
            |parser| Ok(table::CreateTable::parse(parser)?.map(Self::CreateTable)),
            |parser| Ok(external::CreateExternal::parse(parser)?.map(Self::CreateExternal)),
            |parser| Ok(view::CreateView::parse(parser)?.map(Self::CreateView)),
            |parser| Ok(function::CreateFunction::parse(parser)?.map(Self::CreateFunction)),
            |parser| Ok(grants::GrantStatement::parse(parser)?.map(Self::Grant)),
            |parser| Ok(users::UserStatement::parse(parser)?.map(Self::User)),
            |parser| Ok(edit::EditRows::parse(parser)?.map(Box::new).map(Self::Edit)),
            |parser| Ok(maintain::Maintain::parse(parser)?.map(Self::Maintain)),
            |parser| Ok(alter::AlterTable::parse(parser)?.map(Box::new).map(Self::Alter)),
            |parser| Ok(restore::Restore::parse(parser)?.map(Box::new).map(Self::Restore)),
            |parser| Ok(undrop::Undrop::parse(parser)?.map(Self::Undrop)),
            |parser| Ok(ModelStatement::parse(parser)?.map(Self::Model)),
            |parser| Ok(StoreStatement::parse(parser)?.map(Self::Store)),
            |parser| Ok(StreamStatement::parse(parser)?.map(Self::Stream)),
            |parser| Ok(drop::DropObjects::parse(parser)?.map(Self::Drop)),
            |parser| Ok(show::Show::parse(parser)?.map(Self::Show)),
            |parser| Ok(describe::Describe::parse(parser)?.map(Self::Describe)),
        ];
        readers.iter().find_map(|read| read(parser).transpose()).unwrap_or_else(|| parser.statement().map(Self::Stock))
    }

    /// Whether it checks, through `resolve`, all that it touches. Any other is the admin's alone.
    fn has_rules(&self) -> bool {
        matches!(
            self,
            Self::Feature(_)
                | Self::Schema(_)
                | Self::CreateTable(_)
                | Self::CreateExternal(_)
                | Self::CreateView(_)
                | Self::CreateFunction(_)
                | Self::Edit(_)
                | Self::Maintain(_)
                | Self::Alter(_)
                | Self::Restore(_)
                | Self::Undrop(_)
                | Self::Model(_)
                | Self::Store(_)
                | Self::Stream(_)
                | Self::Grant(_)
                | Self::Drop(_)
                | Self::Show(_)
                | Self::Describe(_)
                | Self::Stock(_)
        )
    }
}

/// Parses and runs one statement.
pub async fn run(context: &Context, text: &str, parameters: &Parameters) -> Result<Reply> {
    let (names, statement) =
        (&Resolver::new(context, context.caller()?), parse_with(text, parameters, Statement::parse)?);
    if !statement.has_rules() {
        names.require_admin("run this statement")?;
    }
    let outcome = match statement {
        Statement::Grant(statement) => statement.run(names),
        Statement::User(statement) => statement.run(names),
        Statement::Feature(statement) => statement.run(names).await,
        Statement::Schema(statement) => statement.run(names),
        Statement::CreateTable(statement) => statement.run(names).await,
        Statement::CreateExternal(statement) => statement.run(names).await,
        Statement::CreateView(statement) => statement.run(names).await,
        Statement::CreateFunction(statement) => statement.run(names).await,
        Statement::Edit(statement) => statement.run(names).await,
        Statement::Maintain(statement) => statement.run(names).await,
        Statement::Alter(statement) => statement.run(names).await,
        Statement::Restore(statement) => statement.run(names).await,
        Statement::Undrop(statement) => statement.run(names),
        Statement::Model(statement) => statement.run(names).await,
        Statement::Store(statement) => statement.run(names).await,
        Statement::Stream(statement) => statement.run(names).await,
        Statement::Drop(statement) => statement.run(names).await,
        Statement::Show(statement) => statement.run(names),
        Statement::Describe(statement) => statement.run(names).await,
        Statement::Stock(statement) => return query::run(names, statement, text).await,
    };
    outcome.map(Reply::from)
}

/// The first of `items` with commas between them, and how many more there are.
fn listed(items: &[String]) -> String {
    const MOST: usize = 20;
    match items.split_at_checked(MOST) {
        Some((first, rest @ [_, ..])) => format!("{} and {} more", first.join(", "), rest.len()),
        _ => items.join(", "),
    }
}

/// `1 row` or `2 rows`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
