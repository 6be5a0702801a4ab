//! `UPDATE`, `DELETE` and `MERGE`. Each clause becomes a query for the rows that it changes.

mod syntax;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{Field, SchemaRef};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::logical_expr::{self as logical, LogicalPlan, LogicalPlanBuilder, lit};
use datafusion::physical_plan::execute_stream;
use datafusion::sql::sqlparser::ast::{
    Expr, Ident, Join, JoinConstraint, JoinOperator, SelectItem, SetExpr, TableFactor, Value,
};
use futures::TryStreamExt;
use tarn_catalog::Kind;
use tarn_common::batch::batch_bytes;
use tarn_common::rows::scan_of;
use tarn_common::{Error, Name, Outcome, Result, column_index, distinct_names, same_name};
use tarn_dialect::planner::{AsOf, Call, Names, analyzed, plan_expr, plan_query};
use tarn_dialect::syntax::{both, select_all, table, table_alias};
use tarn_tables::{Clause, Edit, FILE_COLUMN};

pub use self::syntax::EditRows;
use self::syntax::{Case, Side, Values, quoted};
use super::counted;
use super::insert::{check_width, decimal_literal, default_of, reads_table};
use crate::access::Privilege;
use crate::resolve::{Need, Resolver};
use crate::stored::full_name;
use tarn_tables::ColumnSpec;

const TARGET: &str = "#target";
const SOURCE: &str = "#source";

/// The columns of the table that is changed.
struct Target {
    columns: SchemaRef,
    declared: Vec<ColumnSpec>,
    generated: Vec<String>,
    /// The generated ones that a `*` cannot take from the source.
    absent_from_source: Vec<String>,
}

impl EditRows {
    pub async fn run(mut self, names: &Resolver<'_>) -> Result<Outcome> {
        let (context, object) = (names.context, names.resolve(Kind::Table, &self.name, Need::Modify)?);
        names.require(Privilege::Select, &object).map_err(|error| error.at(self.name.position))?;
        let delta = names.own_delta(&object).await.map_err(|error| error.at(self.name.position))?;
        let generated = delta.generated_columns()?;
        let mut absent_from_source = generated.clone();
        if let Some((source, _)) = self.source.as_ref().filter(|_| !generated.is_empty()) {
            let rows = names.query(select_all(source.clone())?).await?;
            absent_from_source.retain(|name| column_index(rows.schema().as_arrow(), name).is_err());
        }
        let target = Target { columns: delta.schema()?, declared: delta.declared()?, generated, absent_from_source };
        let mut sides = Sides { names, target: delta.editable_rows().await?, source: None };
        let memory = MemoryConsumer::new(self.keyword).register(&context.state.runtime_env().memory_pool);
        let qualifier = self.source.as_ref().map(|(source, _)| qualifier_of(source));
        let mut source_query = None;
        // Several clauses must see the same source rows, whatever the query gives the next time.
        if let (Some((source, _)), Some(qualifier), 2..) = (&mut self.source, &qualifier, self.cases.len()) {
            let own = std::mem::replace(source, aliased(SOURCE, qualifier));
            let query = source_query.insert(names.query(select_all(own)?).await?);
            sides.source = Some(held(names, query, &memory).await?);
        }

        let mut clauses = Vec::new();
        for index in 0..self.cases.len() {
            let rows = self.plan(index, &sides, &target, qualifier.as_ref()).await;
            clauses.push(Clause {
                edit: self.cases[index].edit,
                rows: rows.map_err(|error| error.at(self.name.position))?,
            });
        }
        let mut reads_other_rows = self.cases.iter().any(|case| case.edit == Edit::Insert);
        for rows in clauses.iter().map(|clause| &clause.rows).chain(&source_query) {
            reads_other_rows |= reads_table(names, &object, &delta, rows)?;
        }
        let edited = delta.edit(&context.state, self.keyword, &clauses, reads_other_rows).await?;
        let (name, rows) = (full_name(&object), |count| counted(count, "row"));
        Ok(Outcome::Done(match self.keyword {
            "UPDATE" => format!("updated {} of {name}", rows(edited.updated)),
            "DELETE" => format!("deleted {} from {name}", rows(edited.deleted)),
            _ => format!(
                "merged into {name}: inserted {}, updated {}, deleted {}",
                rows(edited.inserted),
                edited.updated,
                edited.deleted
            ),
        }))
    }

    /// For each column of the table, what a clause gives it.
    fn values(&self, case: &Case, columns: &SchemaRef, source: Option<&Ident>) -> Result<Vec<Option<Expr>>> {
        let mut values = vec![None; columns.fields().len()];
        match (&case.values, source.filter(|_| case.side != Side::TargetOnly)) {
            (Values::InOrder(given), _) => {
                values = check_width(given.len(), values.len()).map(|()| given.iter().cloned().map(Some).collect())?
            }
            (Values::FromSource, Some(source)) => {
                values = columns
                    .fields()
                    .iter()
                    .map(|field| Some(Expr::CompoundIdentifier(vec![source.clone(), quoted(field.name())])))
                    .collect();
            }
            (Values::FromSource, None) => return Err(Error::new("SET * needs a source row to take the values from")),
            (Values::Named(given), _) => {
                distinct_names(given.iter().map(|(name, _)| name.base()))?;
                for (name, value) in given {
                    if !name.qualifier().iter().all(|qualifier| same_name(qualifier, &self.alias.value)) {
                        return Err(name
                            .error(format!("{name} is not a column of the table"))
                            .with_help(["a struct is set as a whole"]));
                    }
                    values[column_index(columns, name.base()).map_err(|error| error.at(name.position))?] =
                        Some(value.clone());
                }
            }
        }
        Ok(values)
    }

    /// The rows of one clause, as [`Clause::rows`] has them.
    async fn plan(
        &self,
        index: usize,
        sides: &Sides<'_>,
        target: &Target,
        source: Option<&Ident>,
    ) -> Result<LogicalPlan> {
        let Target { columns, declared, generated, absent_from_source } = target;
        let (case, mut selected) = (&self.cases[index], Vec::new());
        // Each result column is one that the query selects, or else a constant or a default.
        let mut select = |expr: Expr| {
            let name = format!("#{}", selected.len());
            selected.push(SelectItem::ExprWithAlias { expr, alias: quoted(&name) });
            logical::Expr::Column(datafusion::common::Column::from_name(name))
        };
        let names = columns.fields().iter().map(|field| field.name().as_str()).chain([FILE_COLUMN]);
        let old = names
            .filter(|_| case.edit != Edit::Insert)
            .map(|name| select(Expr::CompoundIdentifier(vec![self.alias.clone(), quoted(name)])));
        let mut result: Vec<logical::Expr> = old.collect();
        let default = |field: &Field| {
            default_of(declared, field).map_or(Ok(lit(ScalarValue::Null)), |default| {
                plan_expr(&sides.names.context.defaults, default?, &DFSchema::empty())
            })
        };
        let values = self.values(case, columns, source)?.into_iter().zip(columns.fields()).enumerate();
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
                Some(Expr::Identifier(word)) if word.quote_style.is_none() && same_name(&word.value, "DEFAULT") => {
                    default(field)?
                }
                Some(value) => decimal_literal(&value, field).map_or_else(|| select(value), lit),
            });
        }
        select(Expr::value(Value::Boolean(true)));

        let mut query = select_all(aliased(TARGET, &self.alias))?;
        if let SetExpr::Select(body) = &mut *query.body {
            let earlier = self.cases[..index]
                .iter()
                .filter(|earlier| earlier.side == case.side)
                .filter_map(|earlier| earlier.condition.clone());
            let conditions =
                earlier.map(|condition| Expr::IsNotTrue(Box::new(condition))).chain(case.condition.clone());
            (body.projection, body.selection) = (selected, conditions.reduce(both));
            if let Some((mut relation, on)) = self.source.clone() {
                let is_lone_delete =
                    case.edit == Edit::Delete && self.cases.iter().filter(|case| case.side == Side::Both).count() == 1;
                let join_operator = match case.side {
                    // Then it does not matter how many source rows match.
                    Side::Both if is_lone_delete => {
                        JoinOperator::LeftSemi(JoinConstraint::On(body.selection.take().into_iter().fold(on, both)))
                    }
                    Side::Both => JoinOperator::Inner(JoinConstraint::On(on)),
                    _ => JoinOperator::LeftAnti(JoinConstraint::On(on)),
                };
                if case.side == Side::SourceOnly {
                    std::mem::swap(&mut relation, &mut body.from[0].relation);
                }
                body.from[0].joins.push(Join { relation, global: false, join_operator });
            }
        }
        let state = &sides.names.context.state;
        let result = result.into_iter().enumerate().map(|(place, expr)| expr.alias(format!("#result{place}")));
        analyzed(
            state,
            LogicalPlanBuilder::from(plan_query(state, sides, query).await.map_err(without_file_column)?)
                .project(result)?
                .build()?,
        )
    }
}

/// The help on a missing column lists those that there are.
fn without_file_column(error: Error) -> Error {
    let help = error.help().map(|help| help.replace(&format!(", {FILE_COLUMN}"), ""));
    Error::of_kind(error.kind(), error.message()).at(error.position()).with_help(help)
}

fn aliased(name: &str, name_in_query: &Ident) -> TableFactor {
    let mut relation = table(vec![quoted(name)].into());
    if let TableFactor::Table { alias, .. } = &mut relation {
        *alias = Some(table_alias(name_in_query.clone()));
    }
    relation
}

/// The name that the columns of a source go by.
fn qualifier_of(source: &TableFactor) -> Ident {
    match source {
        TableFactor::Table { alias: Some(alias), .. } | TableFactor::Derived { alias: Some(alias), .. } => {
            alias.name.clone()
        }
        TableFactor::Table { name, .. } if let Ok(name) = Name::try_from(name) => quoted(name.base()),
        _ => quoted("source"),
    }
}

async fn held(names: &Resolver<'_>, rows: &LogicalPlan, memory: &MemoryReservation) -> Result<LogicalPlan> {
    let state = &names.context.state;
    let batches = execute_stream(state.create_physical_plan(rows).await?, state.task_ctx())?;
    let (schema, counted) =
        (batches.schema(), batches.and_then(async |batch| memory.try_grow(batch_bytes(&batch)).map(|()| batch)));
    scan_of(schema, counted.try_collect().await?)
}

/// The caller's names, and those of the two sides.
struct Sides<'a> {
    names: &'a Resolver<'a>,
    target: LogicalPlan,
    source: Option<LogicalPlan>,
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
