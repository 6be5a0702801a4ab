//! One clause as a query for the rows that it changes.

use async_trait::async_trait;
use datafusion::arrow::datatypes::{Field, SchemaRef};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::{self as logical, LogicalPlan, LogicalPlanBuilder, lit};
use datafusion::sql::sqlparser::ast::{
    Expr, Ident, Join, JoinConstraint, JoinOperator, SelectItem, SetExpr, TableFactor, Value,
};
use tarn_common::{Error, Name, Result, column_index, distinct_names, same_name};
use tarn_dialect::planner::{AsOf, Call, Names, analyzed, plan_expr, plan_query};
use tarn_dialect::syntax::{both, select_all, table, table_alias};
use tarn_tables::{ColumnSpec, Edit, FILE_COLUMN};

use super::syntax::{Case, EditRows, Side, Values, quoted};
use crate::resolve::Resolver;
use crate::statement::insert::{check_width, decimal_literal, default_of};

const TARGET: &str = "#target";

pub const SOURCE: &str = "#source";

/// The columns of the table that is changed.
pub struct Target {
    pub columns: SchemaRef,
    pub declared: Vec<ColumnSpec>,
    pub generated: Vec<String>,
    /// The generated ones that a `*` cannot take from the source.
    pub absent_from_source: Vec<String>,
}

/// The help on a missing column lists those that there are.
fn without_file_column(error: Error) -> Error {
    let help = error
        .help()
        .map(|help| help.replace(&format!(", {FILE_COLUMN}"), ""));
    Error::of_kind(error.kind(), error.message())
        .at(error.position())
        .with_help(help)
}

pub fn aliased(name: &str, name_in_query: &Ident) -> TableFactor {
    let mut relation = table(vec![quoted(name)].into());
    if let TableFactor::Table { alias, .. } = &mut relation {
        *alias = Some(table_alias(name_in_query.clone()));
    }
    relation
}

/// The caller's names, and those of the two sides.
pub struct Sides<'a> {
    pub names: &'a Resolver<'a>,
    pub target: LogicalPlan,
    pub source: Option<LogicalPlan>,
}

#[async_trait]
impl Names for Sides<'_> {
    async fn table(&self, name: &Name) -> Result<LogicalPlan> {
        match (&name.parts[..], &self.source) {
            ([own], _) if own == TARGET => Ok(self.target.clone()),
            ([own], Some(source)) if own == SOURCE => Ok(source.clone()),
            _ => self.names.table(name).await,
        }
    }

    async fn table_at(&self, name: &Name, at: AsOf) -> Result<LogicalPlan> {
        self.names.table_at(name, at).await
    }

    async fn file(&self, path: &str) -> Result<LogicalPlan> {
        self.names.file(path).await
    }

    async fn call(&self, call: Call) -> Result<LogicalPlan> {
        self.names.call(call).await
    }
}

/// For each column of the table, what a clause gives it.
fn clause_values(
    statement: &EditRows,
    case: &Case,
    columns: &SchemaRef,
    source: Option<&Ident>,
) -> Result<Vec<Option<Expr>>> {
    let mut values = vec![None; columns.fields().len()];
    match (
        &case.values,
        source.filter(|_| case.side != Side::TargetOnly),
    ) {
        (Values::InOrder(given), _) => {
            values = check_width(given.len(), values.len())
                .map(|()| given.iter().cloned().map(Some).collect())?
        }
        (Values::FromSource, Some(source)) => {
            values = columns
                .fields()
                .iter()
                .map(|field| {
                    Some(Expr::CompoundIdentifier(vec![
                        source.clone(),
                        quoted(field.name()),
                    ]))
                })
                .collect();
        }
        (Values::FromSource, None) => {
            return Err(Error::new(
                "SET * needs a source row to take the values from",
            ));
        }
        (Values::Named(given), _) => {
            distinct_names(given.iter().map(|(name, _)| name.base()))?;
            for (name, value) in given {
                if !name
                    .qualifier()
                    .iter()
                    .all(|qualifier| same_name(qualifier, &statement.alias.value))
                {
                    return Err(name
                        .error(format!("{name} is not a column of the table"))
                        .with_help(["a struct is set as a whole"]));
                }
                values[column_index(columns, name.base())
                    .map_err(|error| error.at(name.position))?] = Some(value.clone());
            }
        }
    }
    Ok(values)
}

/// The rows of one clause, as [`Clause::rows`] has them.
pub async fn plan_clause(
    statement: &EditRows,
    index: usize,
    sides: &Sides<'_>,
    target: &Target,
    source: Option<&Ident>,
) -> Result<LogicalPlan> {
    let Target {
        columns,
        declared,
        generated,
        absent_from_source,
    } = target;
    let (case, mut selected) = (&statement.cases[index], Vec::new());
    // Each result column is one that the query selects, or else a constant or a default.
    let mut select = |expr: Expr| {
        let name = format!("#{}", selected.len());
        selected.push(SelectItem::ExprWithAlias {
            expr,
            alias: quoted(&name),
        });
        logical::Expr::Column(datafusion::common::Column::from_name(name))
    };
    let names = columns
        .fields()
        .iter()
        .map(|field| field.name().as_str())
        .chain([FILE_COLUMN]);
    let old = names.filter(|_| case.edit != Edit::Insert).map(|name| {
        select(Expr::CompoundIdentifier(vec![
            statement.alias.clone(),
            quoted(name),
        ]))
    });
    let mut result: Vec<logical::Expr> = old.collect();
    let default = |field: &Field| {
        default_of(declared, field).map_or(Ok(lit(ScalarValue::Null)), |default| {
            plan_expr(&sides.names.context.defaults, default?, &DFSchema::empty())
        })
    };
    let values = clause_values(statement, case, columns, source)?
        .into_iter()
        .zip(columns.fields())
        .enumerate();
    for (place, (value, field)) in values.filter(|_| case.edit != Edit::Delete) {
        // The table computes a generated column that is given as NULL.
        let is_computed = match case.values {
            Values::FromSource => absent_from_source.contains(field.name()),
            _ => value.is_none() && generated.contains(field.name()),
        };
        result.push(match value {
            _ if is_computed => lit(ScalarValue::Null),
            None if case.edit == Edit::Update => result[place].clone(),
            None => default(field)?,
            Some(Expr::Identifier(word))
                if word.quote_style.is_none() && same_name(&word.value, "DEFAULT") =>
            {
                default(field)?
            }
            Some(value) => decimal_literal(&value, field).map_or_else(|| select(value), lit),
        });
    }
    select(Expr::value(Value::Boolean(true)));

    let mut query = select_all(aliased(TARGET, &statement.alias))?;
    if let SetExpr::Select(body) = &mut *query.body {
        let earlier = statement.cases[..index]
            .iter()
            .filter(|earlier| earlier.side == case.side)
            .filter_map(|earlier| earlier.condition.clone());
        let conditions = earlier
            .map(|condition| Expr::IsNotTrue(Box::new(condition)))
            .chain(case.condition.clone());
        (body.projection, body.selection) = (selected, conditions.reduce(both));
        if let Some((mut relation, on)) = statement.source.clone() {
            let is_lone_delete = case.edit == Edit::Delete
                && statement
                    .cases
                    .iter()
                    .filter(|case| case.side == Side::Both)
                    .count()
                    == 1;
            let join_operator = match case.side {
                // Then it does not matter how many source rows match.
                Side::Both if is_lone_delete => JoinOperator::LeftSemi(JoinConstraint::On(
                    body.selection.take().into_iter().fold(on, both),
                )),
                Side::Both => JoinOperator::Inner(JoinConstraint::On(on)),
                _ => JoinOperator::LeftAnti(JoinConstraint::On(on)),
            };
            if case.side == Side::SourceOnly {
                std::mem::swap(&mut relation, &mut body.from[0].relation);
            }
            body.from[0].joins.push(Join {
                relation,
                global: false,
                join_operator,
            });
        }
    }
    let state = &sides.names.context.state;
    let result = result
        .into_iter()
        .enumerate()
        .map(|(place, expr)| expr.alias(format!("#result{place}")));
    analyzed(
        state,
        LogicalPlanBuilder::from(
            plan_query(state, sides, query)
                .await
                .map_err(without_file_column)?,
        )
        .project(result)?
        .build()?,
    )
}
