//! Table functions by name, and queries that call them.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::common::TableReference;
use datafusion::dataframe::DataFrame;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::SessionContext;
use futures::future::BoxFuture;
use tarn_common::{Error, Name, Result};
use tarn_dialect::planner::{Call, Names, plan_statement};
use tarn_dialect::syntax::parse;

use crate::PythonFunction;
use crate::clustering::{Dbscan, GaussianMixture, KMeans, KMeansCentroids, KMeansScores};
use crate::function::{Binding, Origin, Signature, TableFunction, plan_binding};

/// Table functions by name.
#[derive(Clone)]
pub struct Functions(BTreeMap<String, Arc<dyn TableFunction>>);

impl Functions {
    /// Tarn's built-in functions, which are the clustering functions.
    pub fn built_in() -> Self {
        Self(BTreeMap::new())
            .with(KMeans)
            .with(KMeansCentroids)
            .with(KMeansScores)
            .with(Dbscan)
            .with(GaussianMixture)
    }

    /// Adds `function`, in place of any other of its name.
    pub fn with(mut self, function: impl TableFunction) -> Self {
        self.0.insert(
            Name::new([function.signature().name]).key(),
            Arc::new(function),
        );
        self
    }

    /// The function called `name`.
    pub fn get(&self, name: &Name) -> Option<&dyn TableFunction> {
        self.0.get(&name.key()).map(|function| &**function)
    }

    /// Every function, in the order of their names.
    pub fn iter(&self) -> impl Iterator<Item = &dyn TableFunction> {
        self.0.values().map(|function| &**function)
    }

    /// Like `SessionContext::sql`, in Tarn's dialect and with these functions.
    pub async fn sql(&self, context: &SessionContext, sql: &str) -> Result<DataFrame> {
        let names = ContextNames {
            context,
            functions: self,
        };
        let plan = plan_statement(
            &names.state(),
            &names,
            parse(sql, |parser| parser.statement())?,
        )
        .await?;
        Ok(context.execute_logical_plan(plan).await?)
    }

    /// The signature of every function, in the order of their names.
    pub fn signatures(&self) -> impl Iterator<Item = Signature> {
        self.iter().map(TableFunction::signature)
    }
}

/// The plan that runs `call` with `function`.
pub fn plan_call(call: Call, function: &dyn TableFunction) -> Result<LogicalPlan> {
    let arguments = function.signature().bind(call)?;
    let made_by = Some((origin_of(function), arguments.clone()));
    let binding = Binding {
        made_by,
        ..function.bind(&arguments)?
    };
    plan_binding(binding, &arguments)
}

/// Tells where a function comes from by its Rust type, since a registered one may have the name of
/// a built-in one.
fn origin_of(function: &dyn TableFunction) -> Origin {
    let function: &dyn Any = function;
    if let Some(python) = function.downcast_ref::<PythonFunction>() {
        return Origin::Python {
            handler: python.handler.clone(),
            code: python.code.clone(),
        };
    }
    let is_built_in = Functions::built_in()
        .iter()
        .any(|built_in| (built_in as &dyn Any).type_id() == function.type_id());
    if is_built_in {
        Origin::BuiltIn
    } else {
        Origin::Registered
    }
}

/// Resolves a query's names to the tables of a `SessionContext` and to these functions.
#[expect(missing_docs, reason = "the names say it")]
pub struct ContextNames<'a> {
    pub context: &'a SessionContext,
    pub functions: &'a Functions,
}

impl ContextNames<'_> {
    /// The context's state for one statement.
    pub fn state(&self) -> Arc<SessionState> {
        Arc::new(self.context.state())
    }
}

impl Names for ContextNames<'_> {
    fn table<'a>(&'a self, name: &'a Name) -> BoxFuture<'a, Result<LogicalPlan>> {
        Box::pin(async move {
            let reference = match name.parts.iter().map(String::as_str).collect::<Vec<_>>()[..] {
                [table] => TableReference::bare(table),
                [schema, table] => TableReference::partial(schema, table),
                [catalog, schema, table] => TableReference::full(catalog, schema, table),
                _ => return Err(name.error(format!("{name} has too many parts"))),
            };
            Ok(self.context.table(reference).await?.into_unoptimized_plan())
        })
    }

    /// Works if the context has `enable_url_table`.
    fn file<'a>(&'a self, path: &'a str) -> BoxFuture<'a, Result<LogicalPlan>> {
        Box::pin(async move { self.table(&Name::new([path])).await })
    }

    fn call(&self, call: Call) -> BoxFuture<'_, Result<LogicalPlan>> {
        Box::pin(async move {
            match self.functions.get(&call.name) {
                Some(function) => plan_call(call, function),
                None => Err(Error::new(format!(
                    "table function {} does not exist",
                    call.name
                ))),
            }
        })
    }
}
