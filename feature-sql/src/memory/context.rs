//! The way in for a program that has a `SessionContext` and no engine.

use std::sync::{Arc, Mutex};

use datafusion::dataframe::DataFrame;
use datafusion::prelude::SessionContext;
use datafusion::sql::parser::Statement as DataFusionStatement;
use tarn_common::{Outcome, Result};
use tarn_dialect::planner::plan_statement;
use tarn_dialect::syntax::parse;
use tarn_udtf::Functions;

use super::host::{MemoryHost, MemoryWarehouse};
use super::writer::MemoryWriter;
use crate::statements::FeatureStatement;

/// Runs Tarn's SQL on a context that [`install`](crate::install) has prepared.
///
/// Features, materializations and their values last as long as this does. Offline tables become
/// memory tables of the context. The context's tables stay yours: nothing stops you from dropping
/// or replacing one that a feature reads. Every refresh is in full, and there are no triggers.
pub struct FeatureContext(MemoryWarehouse);

enum Parsed {
    Feature(FeatureStatement),
    DataFusion(Box<DataFusionStatement>),
}

impl FeatureContext {
    /// Starts with no features.
    pub fn new(context: SessionContext, functions: Functions) -> Result<Self> {
        Ok(Self(MemoryWarehouse {
            context,
            functions,
            objects: Mutex::default(),
            online: Arc::default(),
        }))
    }

    /// Like `SessionContext::sql`, with table arguments, features and materializations.
    pub async fn sql(&self, sql: &str) -> Result<DataFrame> {
        let context = &self.0.context;
        let host = MemoryHost::new(&self.0, Arc::new(context.state()), None);
        let parsed = parse(sql, |parser| match FeatureStatement::parse(parser)? {
            Some(statement) => Ok(Parsed::Feature(statement)),
            None => Ok(Parsed::DataFusion(Box::new(parser.statement()?))),
        })?;
        let outcome = match parsed {
            Parsed::Feature(statement) => statement.run(&MemoryWriter::new(&host)).await?,
            Parsed::DataFusion(statement) => Outcome::Query(Box::new(
                plan_statement(&host.state, &host, *statement).await?,
            )),
        };
        Ok(match outcome {
            Outcome::Done(_) => context.read_empty()?.limit(0, Some(0))?,
            Outcome::Rows(rows) => context.read_batch(rows)?,
            Outcome::Query(plan) => context.execute_logical_plan(*plan).await?,
        })
    }
}
