//! What DataFusion's planner may ask for: the session's functions, and tables only through
//! a [`TablePlanner`].

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, SchemaRef, TimeUnit};
use datafusion::catalog::TableFunctionArgs;
use datafusion::common::config::ConfigOptions;
use datafusion::common::file_options::file_type::FileType;
use datafusion::common::{Result, TableReference};
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::datasource::file_format::format_as_file_type;
use datafusion::datasource::provider_as_source;
use datafusion::execution::SessionState;
use datafusion::logical_expr::planner::{
    ContextProvider, ExprPlanner, RelationPlanner, TypePlanner,
};
use datafusion::logical_expr::{
    AggregateUDF, Expr, HigherOrderUDF, ScalarUDF, TableSource, WindowUDF, lit,
};
use datafusion::sql::planner::{ParserOptions, SqlToRel};
use tarn_common::Error;

use super::constant::constant;
use super::final_types::CaseTypes;
use crate::semantics::SqlTypes;
use crate::subqueries::OuterAggregates;
use crate::workarounds::{BareNames, DistinctCalls};

/// Plans the tables of a statement. A lone expression has none.
pub trait TablePlanner: RelationPlanner {
    /// A table that a statement names outside `FROM`, as the target of an `INSERT`.
    fn table_source(&self, name: &TableReference) -> Result<Arc<dyn TableSource>, Error>;
}

/// The `ContextProvider` that DataFusion's SQL planner works with.
pub struct PlannerProvider<'a> {
    state: &'a SessionState,
    relations: Option<Arc<dyn TablePlanner>>,
    relation_planners: Vec<Arc<dyn RelationPlanner>>,
    expr_planners: Vec<Arc<dyn ExprPlanner>>,
}

impl<'a> PlannerProvider<'a> {
    pub fn new(state: &'a SessionState, relations: Option<Arc<dyn TablePlanner>>) -> Self {
        let table_planner = relations.iter().map(|relations| Arc::clone(relations) as _);
        let relation_planners = state
            .relation_planners()
            .iter()
            .cloned()
            .chain(table_planner)
            .collect();

        // These go first, because the first planner that takes a call hides it from the others.
        let mut expr_planners: Vec<Arc<dyn ExprPlanner>> = vec![
            Arc::new(CaseTypes),
            Arc::new(BareNames),
            Arc::new(OuterAggregates),
            Arc::new(DistinctCalls::default()),
        ];
        expr_planners.extend_from_slice(state.expr_planners());
        Self {
            state,
            expr_planners,
            relations,
            relation_planners,
        }
    }

    pub fn planner(&self) -> SqlToRel<'_, Self> {
        let options = ParserOptions::from(&self.state.config_options().sql_parser);
        SqlToRel::new_with_options(
            self,
            options
                .with_enable_ident_normalization(true)
                .with_collect_spans(true),
        )
    }
}

impl ContextProvider for PlannerProvider<'_> {
    fn get_table_source(&self, name: TableReference) -> Result<Arc<dyn TableSource>> {
        let relations = self
            .relations
            .as_ref()
            .ok_or_else(|| Error::new("a subquery is not allowed here"))?;
        Ok(relations.table_source(&name)?)
    }

    fn get_table_function_source(
        &self,
        name: &str,
        arguments: Vec<Expr>,
    ) -> Result<Arc<dyn TableSource>> {
        let function = self.state.table_functions().get(&name.to_lowercase());
        let function = function
            .ok_or_else(|| Error::new(format!("table function {name} cannot be called here")))?;

        // Evaluate the constant arguments. DataFusion's own table functions, such as
        // `generate_series`, take timestamps only in nanoseconds.
        let evaluate = |argument: Expr| match constant(self.state, argument.clone()) {
            Ok(value) if let DataType::Timestamp(_, zone) = value.data_type() => Ok(lit(
                value.cast_to(&DataType::Timestamp(TimeUnit::Nanosecond, zone))?
            )),
            value => Ok(value.map_or(argument, lit)),
        };
        let arguments = arguments
            .into_iter()
            .map(evaluate)
            .collect::<Result<Vec<_>>>()?;
        Ok(provider_as_source(
            function
                .create_table_provider_with_args(TableFunctionArgs::new(&arguments, self.state))?,
        ))
    }

    fn create_cte_work_table(&self, name: &str, schema: SchemaRef) -> Result<Arc<dyn TableSource>> {
        Ok(provider_as_source(Arc::new(CteWorkTable::new(
            name, schema,
        ))))
    }

    fn get_file_type(&self, extension: &str) -> Result<Arc<dyn FileType>> {
        let format = self.state.get_file_format_factory(extension);
        Ok(format
            .map(format_as_file_type)
            .ok_or_else(|| Error::new(format!("`{extension}` is not a file format")))?)
    }

    fn get_expr_planners(&self) -> &[Arc<dyn ExprPlanner>] {
        &self.expr_planners
    }

    fn get_relation_planners(&self) -> &[Arc<dyn RelationPlanner>] {
        &self.relation_planners
    }

    fn get_type_planner(&self) -> Option<Arc<dyn TypePlanner>> {
        Some(Arc::new(SqlTypes))
    }

    fn get_function_meta(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        self.state.scalar_functions().get(name).cloned()
    }

    fn get_higher_order_meta(&self, name: &str) -> Option<Arc<HigherOrderUDF>> {
        self.state.higher_order_functions().get(name).cloned()
    }

    fn get_aggregate_meta(&self, name: &str) -> Option<Arc<AggregateUDF>> {
        self.state.aggregate_functions().get(name).cloned()
    }

    fn get_window_meta(&self, name: &str) -> Option<Arc<WindowUDF>> {
        self.state.window_functions().get(name).cloned()
    }

    fn get_variable_type(&self, _: &[String]) -> Option<DataType> {
        None
    }

    fn options(&self) -> &ConfigOptions {
        self.state.config_options()
    }

    fn udf_names(&self) -> Vec<String> {
        let names = self.state.scalar_functions().keys();
        names
            .filter(|name| !name.starts_with('#'))
            .cloned()
            .collect()
    }

    fn higher_order_function_names(&self) -> Vec<String> {
        self.state
            .higher_order_functions()
            .keys()
            .cloned()
            .collect()
    }

    fn udaf_names(&self) -> Vec<String> {
        self.state.aggregate_functions().keys().cloned().collect()
    }

    fn udwf_names(&self) -> Vec<String> {
        self.state.window_functions().keys().cloned().collect()
    }
}
