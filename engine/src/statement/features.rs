//! The statements about features and materializations, which `tarn-feature-sql` parses and runs.

use tarn_common::{Outcome, Result};
use tarn_dialect::syntax::{HelpTopic, Parser};
use tarn_feature_sql::FeatureStatement;

use super::kind::Allowed;
use crate::features::CatalogWriter;
use crate::resolve::Resolver;
use crate::statement::kind::Statement;

pub struct Features(FeatureStatement);

impl Statement for Features {
    const ALLOWED: Allowed = Allowed::ByPrivileges;

    fn help() -> Vec<HelpTopic> {
        FeatureStatement::help()
    }

    fn parse(parser: &mut Parser) -> Result<Option<Self>> {
        Ok(FeatureStatement::parse(parser)?.map(Self))
    }

    async fn run(self, names: &Resolver<'_>) -> Result<Outcome> {
        self.0.run(&CatalogWriter(names)).await
    }
}
