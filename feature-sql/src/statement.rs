//! The statements that this crate adds.

use tarn_common::{Name, Outcome, Result};
use tarn_dialect::syntax::{Parser, Removal};

use crate::define::{self, CreateFeatures};
use crate::host::Host;
use crate::materialize::{self, Materialize, Refresh};

/// A parsed statement about features or materializations.
#[derive(Debug)]
pub struct FeatureStatement(Statement);

#[derive(Debug)]
enum Statement {
    Create(Box<CreateFeatures>),
    Register { feature: Name, schema: Name },
    Drop(Removal),
    Show(Option<Name>),
    ShowCreate(Name),
    Describe(Name),
    Materialize(Materialize),
    Refresh(Refresh),
    Pause(Name, bool),
    Check(Name),
    ShowRuns(Name),
    ShowMaterializations(Option<Name>),
    DropMaterialization(Removal),
}

impl FeatureStatement {
    /// Reads one, if the next words start one.
    pub fn parse(parser: &mut Parser) -> Result<Option<Self>> {
        // `DESCRIBE feature` alone describes a table of that name.
        let describes = |parser: &mut Parser, verb: &str| {
            matches!(parser.peek(2), datafusion::sql::sqlparser::tokenizer::Token::Word(_))
                && parser.take(&format!("{verb} FEATURE"))
        };
        let statement = if let Some(create) = CreateFeatures::parse(parser)? {
            Statement::Create(Box::new(create))
        } else if parser.take("REGISTER FEATURE") {
            let feature = parser.identifier()?;
            parser.expect("IN")?;
            Statement::Register { feature, schema: parser.name()? }
        } else if parser.take("DROP FEATURE") || parser.take("DROP FEATURES") || parser.take("DROP TEMP FEATURE") {
            Statement::Drop(parser.removal()?)
        } else if parser.take("SHOW FEATURES") {
            Statement::Show(parser.scope()?)
        } else if parser.take("SHOW CREATE FEATURE") {
            Statement::ShowCreate(parser.name()?)
        } else if describes(parser, "DESCRIBE") || describes(parser, "DESC") {
            Statement::Describe(parser.name()?)
        } else if parser.take("MATERIALIZE") {
            Statement::Materialize(Materialize::parse(parser)?)
        } else if parser.take("REFRESH") {
            Statement::Refresh(Refresh::parse(parser)?)
        } else if !(3..=7).any(|ahead| parser.sees(ahead, "OWNER TO")) && parser.take("ALTER MATERIALIZATION") {
            let (name, paused) = (parser.name()?, parser.take("PAUSE"));
            if !paused && !parser.take("RESUME") {
                return Err(parser.expected("PAUSE or RESUME"));
            }
            Statement::Pause(name, paused)
        } else if parser.take("CHECK MATERIALIZATION") {
            Statement::Check(parser.name()?)
        } else if parser.take("SHOW RUNS") {
            parser.expect("FOR")?;
            Statement::ShowRuns(parser.name()?)
        } else if parser.take("SHOW MATERIALIZATIONS") {
            Statement::ShowMaterializations(parser.scope()?)
        } else if parser.take("DROP MATERIALIZATION") {
            Statement::DropMaterialization(parser.removal()?)
        } else {
            return Ok(None);
        };
        Ok(Some(Self(statement)))
    }

    /// Runs it to its end.
    pub async fn run(self, host: &dyn Host) -> Result<Outcome> {
        match self.0 {
            Statement::Create(create) => create.run(host).await,
            Statement::Register { feature, schema } => define::register(host, &feature, &schema),
            Statement::Drop(removal) => host.drop_features(&removal),
            Statement::Show(schema) => define::show(host, schema.as_ref()),
            Statement::ShowCreate(name) => define::show_create(host, &name),
            Statement::Describe(name) => define::describe(host, &name).await,
            Statement::Materialize(materialize) => materialize.run(host).await,
            Statement::Refresh(refresh) => refresh.run(host).await,
            Statement::Pause(name, paused) => materialize::pause(host, &name, paused).await,
            Statement::Check(name) => materialize::check(host, &name).await,
            Statement::ShowRuns(name) => materialize::show_runs(host, &name),
            Statement::ShowMaterializations(schema) => {
                materialize::describe_materializations(host, &host.list_materializations(schema.as_ref())?)
            }
            Statement::DropMaterialization(removal) => host.drop_materializations(&removal),
        }
    }
}
