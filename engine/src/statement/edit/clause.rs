//! Plans one clause of an `UPDATE`, `DELETE` or `MERGE` as a query for the rows that it changes.

use datafusion::arrow::datatypes::{Field, SchemaRef};
use datafusion::common::{Column, DFSchema, ScalarValue};
use datafusion::logical_expr::{self as logical, LogicalPlan, lit};
use datafusion::sql::sqlparser::ast::{
    Expr, Ident, Join, JoinConstraint, JoinOperator, SelectItem, SetExpr, TableFactor, Value,
};
use futures::future::BoxFuture;
use tarn_common::{Error, Name, Result, column_index, distinct_names, same_name};
use tarn_dialect::planner::{
    AsOf, Call, Names, analyzed_projection, plan_expr, plan_query, refuse_aggregates,
};
use tarn_dialect::syntax::{WrittenNumbers, both, keep_digits_for, select_all, table, table_alias};
use tarn_tables::{ColumnSpec, Edit, FILE_COLUMN};

use super::syntax::{EditRows, NewValues, Side, WhenClause, quoted};
use crate::resolve::Resolver;
use crate::statement::values::{check_width, default_of, is_default, with_written_digits};

/// The name by which a clause's query reads the table that is changed.
const TARGET: &str = "#target";

/// The name by which a clause's query reads a source that was evaluated beforehand.
pub const SOURCE: &str = "#source";

/// The columns of the table that is changed.
pub struct TargetColumns {
    pub columns: SchemaRef,
    pub declared: Vec<ColumnSpec>,
    /// The names of the generated columns.
    pub generated: Vec<String>,
    /// The generated columns that a `*` cannot take from the source.
    pub absent_from_source: Vec<String>,
    /// The numbers that the source may pass on to the columns.
    pub source_numbers: WrittenNumbers,
}

/// Removes the internal file column from an error's help, which may list the table's columns.
fn without_file_column(error: Error) -> Error {
    let help = error
        .help()
        .map(|help| help.replace(&format!(", {FILE_COLUMN}"), ""));
    Error::of_kind(error.kind(), error.message())
        .at(error.position())
        .with_help(help)
}

/// The relation `name AS name_in_query`.
pub fn aliased(name: &str, name_in_query: &Ident) -> TableFactor {
    let mut relation = table(vec![quoted(name)].into());
    if let TableFactor::Table { alias, .. } = &mut relation {
        *alias = Some(table_alias(name_in_query.clone()));
    }
    relation
}

/// Resolves [`TARGET`] and [`SOURCE`] to their plans, and leaves all other names to the caller's
/// resolver.
pub struct EditNames<'a> {
    pub names: &'a Resolver<'a>,
    pub target: LogicalPlan,
    pub source: Option<LogicalPlan>,
}

impl Names for EditNames<'_> {
    fn table<'a>(&'a self, name: &'a Name) -> BoxFuture<'a, Result<LogicalPlan>> {
        Box::pin(async move {
            match (&name.parts[..], &self.source) {
                ([part], _) if part == TARGET => Ok(self.target.clone()),
                ([part], Some(source)) if part == SOURCE => Ok(source.clone()),
                _ => self.names.table(name).await,
            }
        })
    }

    fn table_at<'a>(&'a self, name: &'a Name, at: AsOf) -> BoxFuture<'a, Result<LogicalPlan>> {
        self.names.table_at(name, at)
    }

    fn file<'a>(&'a self, path: &'a str) -> BoxFuture<'a, Result<LogicalPlan>> {
        self.names.file(path)
    }

    fn call(&self, call: Call) -> BoxFuture<'_, Result<LogicalPlan>> {
        self.names.call(call)
    }
}

/// The value that a clause gives each column of the table, or `None` where it gives none.
fn clause_values(
    statement: &EditRows,
    case: &WhenClause,
    columns: &SchemaRef,
    source: Option<&Ident>,
) -> Result<Vec<Option<Expr>>> {
    let mut values = vec![None; columns.fields().len()];
    match (
        &case.values,
        source.filter(|_| case.side != Side::TargetOnly),
    ) {
        (NewValues::InOrder(given), _) => {
            check_width(given.len(), values.len())?;
            values = given.iter().cloned().map(Some).collect();
        }
        (NewValues::FromSource, Some(source)) => {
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
        (NewValues::FromSource, None) => {
            return Err(Error::new(
                "SET * needs a source row to take the values from",
            ));
        }
        (NewValues::Named(given), _) => {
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
                let index =
                    column_index(columns, name.base()).map_err(|error| error.at(name.position))?;
                values[index] = Some(value.clone());
            }
        }
    }
    Ok(values)
}

/// Plans the rows of the clause at `index`, with the columns that [`tarn_tables::Clause::rows`]
/// describes.
pub async fn plan_clause(
    statement: &EditRows,
    index: usize,
    edit_names: &EditNames<'_>,
    target: &TargetColumns,
    source: Option<&Ident>,
) -> Result<LogicalPlan> {
    let TargetColumns {
        columns,
        declared,
        generated,
        absent_from_source,
        source_numbers,
    } = target;
    let state = &edit_names.names.context.state;
    let case = &statement.cases[index];
    let mut selected = Vec::new();

    // Each result column is a constant, a default, or an expression that the query selects.
    // `select` adds such an expression to the query, and returns a reference to it.
    let mut select = |expr: Expr| {
        let name = format!("#{}", selected.len());
        selected.push(SelectItem::ExprWithAlias {
            expr,
            alias: quoted(&name),
        });
        logical::Expr::Column(Column::from_name(name))
    };

    // Unless the row is inserted, the result starts with its old values and its file.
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

    // Unless the row is deleted, its new values follow.
    let default = |field: &Field| {
        default_of(declared, field).map_or(Ok(lit(ScalarValue::Null)), |default| {
            plan_expr(
                &edit_names.names.context.defaults,
                default?,
                &DFSchema::empty(),
            )
        })
    };
    let values = clause_values(statement, case, columns, source)?
        .into_iter()
        .zip(columns.fields())
        .enumerate();
    for (position, (value, field)) in values.filter(|_| case.edit != Edit::Delete) {
        // The table computes a generated column that is given as NULL.
        let is_computed = match case.values {
            NewValues::FromSource => absent_from_source.contains(field.name()),
            _ => value.is_none() && generated.contains(field.name()),
        };
        result.push(match value {
            _ if is_computed => lit(ScalarValue::Null),
            None if case.edit == Edit::Update => result[position].clone(),
            None => default(field)?,
            Some(value) if is_default(&value) => default(field)?,
            Some(mut value) => {
                refuse_aggregates(state, &mut value)?;
                keep_digits_for(&mut value, field.data_type());
                select(value)
            }
        });
    }

    // The query must select something, even if every value is a constant.
    if selected.is_empty() {
        selected.push(SelectItem::UnnamedExpr(Expr::value(Value::Boolean(true))));
    }

    // A row belongs to the first clause of its kind whose condition is true.
    let mut query = select_all(aliased(TARGET, &statement.alias))?;
    if let SetExpr::Select(body) = &mut *query.body {
        let earlier = statement.cases[..index]
            .iter()
            .filter(|earlier| earlier.side == case.side)
            .filter_map(|earlier| earlier.condition.clone());
        let conditions = earlier
            .map(|condition| Expr::IsNotTrue(Box::new(condition)))
            .chain(case.condition.clone());
        body.projection = selected;
        body.selection = conditions.reduce(both);

        // Join the source: an inner join for matched rows, and an anti join for unmatched ones.
        if let Some((mut relation, on)) = statement.source.clone() {
            let is_lone_delete = case.edit == Edit::Delete
                && statement
                    .cases
                    .iter()
                    .filter(|case| case.side == Side::Both)
                    .count()
                    == 1;
            let join_operator = match case.side {
                // If matched rows are only deleted, it does not matter how many source rows match.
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

    let rows = plan_query(state, edit_names, query)
        .await
        .map_err(without_file_column)?;

    if case.edit != Edit::Delete {
        for (value, field) in result.iter_mut().rev().zip(columns.fields().iter().rev()) {
            *value =
                with_written_digits(std::mem::take(value), rows.schema(), field, source_numbers)?;
        }
    }

    // DataFusion's time for a projection grows with the square of its width, so avoid a second.
    let columns = rows.schema().iter().map(logical::Expr::from);
    if columns.eq(result.iter().cloned()) {
        return Ok(rows);
    }
    let result = result
        .into_iter()
        .enumerate()
        .map(|(position, expr)| expr.alias(format!("#result{position}")));
    analyzed_projection(state, rows, result)
}
