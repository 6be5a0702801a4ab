//! Folds column names to lower case on the way into the planner, and restores their spelling on the
//! way out.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::Column;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{DdlStatement, Distinct, Expr, LogicalPlan, Projection, Statement};
use tarn_common::Result;

use super::fold::Aliases;
use crate::analyzer::analyzed_around;
use crate::semantics::is_shared;

/// Renames the columns of `plan` to lower case. Of names that differ only in case, the later ones
/// get a number.
pub fn folded(plan: LogicalPlan) -> Result<LogicalPlan> {
    let mut taken = HashSet::new();
    let names = plan.schema().fields().iter().map(|field| {
        let name = field.name().to_lowercase();
        let numbered = (1..).map(|number| format!("{name}_{number}"));
        std::iter::once(name.clone())
            .chain(numbered)
            .find(|name| taken.insert(name.clone()))
            .unwrap_or_default()
    });
    let names = names.collect();
    renamed(plan, names)
}

/// Gives the columns of `plan` these names, in order.
pub fn renamed(plan: LogicalPlan, names: Vec<String>) -> Result<LogicalPlan> {
    if plan
        .schema()
        .fields()
        .iter()
        .map(|field| field.name())
        .eq(&names)
    {
        return Ok(plan);
    }
    let columns = plan
        .schema()
        .columns()
        .into_iter()
        .zip(names)
        .map(|(column, name)| {
            if column.name == name {
                Expr::Column(column)
            } else {
                let relation = column.relation.clone();
                Expr::Column(column).alias_qualified(relation, name)
            }
        });
    Ok(LogicalPlan::Projection(Projection::try_new(
        columns.collect(),
        Arc::new(plan),
    )?))
}

/// Gives the rows that a statement returns or stores their final names and types. `views` are the
/// parts of `plan` that have them already.
pub fn finish(
    mut plan: LogicalPlan,
    aliases: &Aliases,
    views: &[Arc<LogicalPlan>],
    state: &SessionState,
) -> Result<LogicalPlan> {
    // A statement that wraps a query has that query finished instead.
    let input = match &mut plan {
        LogicalPlan::Copy(copy) => &mut copy.input,
        LogicalPlan::Statement(Statement::Prepare(prepare)) => &mut prepare.input,
        LogicalPlan::Ddl(DdlStatement::CreateMemoryTable(create)) => &mut create.input,
        LogicalPlan::Ddl(DdlStatement::CreateView(create)) => &mut create.input,
        LogicalPlan::Ddl(_)
        | LogicalPlan::Dml(_)
        | LogicalPlan::Statement(_)
        | LogicalPlan::DescribeTable(_) => {
            return Ok(plan);
        }
        LogicalPlan::Explain(_) | LogicalPlan::Analyze(_) => return Ok(plan),
        _ => {
            let names = spellings(&plan, aliases);
            return renamed(analyzed_around(state, plan, views)?, names);
        }
    };
    *input = Arc::new(finish(
        Arc::unwrap_or_clone(std::mem::take(input)),
        aliases,
        views,
        state,
    )?);
    Ok(plan)
}

/// How each column of `plan` was spelled where it was defined.
pub fn spellings(plan: &LogicalPlan, aliases: &Aliases) -> Vec<String> {
    let fields = plan.schema().fields().iter().enumerate();
    fields
        .map(|(index, field)| {
            defined_as(plan, index, aliases)
                .map_or_else(|| aliases.without_generated(field.name()), str::to_owned)
        })
        .collect()
}

/// Traces column `index` of `plan` back to the alias or the table that defined it, and returns its
/// spelling there.
fn defined_as<'a>(plan: &'a LogicalPlan, index: usize, aliases: &'a Aliases) -> Option<&'a str> {
    let (qualifier, field) = plan.schema().qualified_field(index);
    let in_input = |input: &'a LogicalPlan, column: &Column| {
        defined_as(
            input,
            input.schema().maybe_index_of_column(column)?,
            aliases,
        )
    };
    let of_expr = |expr: &'a Expr, input: &'a LogicalPlan| match expr {
        Expr::Column(column) if !aliases.respelled.contains(&column.name) => {
            in_input(input, column)
        }
        Expr::Column(column) => aliases.spellings.get(&column.name).map(String::as_str),
        // Only `folded` refers to a name that is not in lower case.
        Expr::Alias(alias) => match &*alias.expr {
            Expr::Column(column)
                if column.name != alias.name && column.name.to_lowercase() == alias.name =>
            {
                Some(column.name.as_str())
            }
            // `* REPLACE` and coercions name a value after the column that it stands in for.
            _ => aliases
                .spellings
                .get(&alias.name)
                .map(String::as_str)
                .or_else(|| in_input(input, &Column::from_name(&alias.name))),
        },
        _ => None,
    };
    let spelling = match plan {
        LogicalPlan::Projection(projection) => of_expr(&projection.expr[index], &projection.input),
        LogicalPlan::Distinct(Distinct::On(on)) => of_expr(&on.select_expr[index], &on.input),
        LogicalPlan::SubqueryAlias(alias) => defined_as(&alias.input, index, aliases),
        LogicalPlan::Subquery(subquery) => defined_as(&subquery.subquery, index, aliases),
        LogicalPlan::Union(_) | LogicalPlan::RecursiveQuery(_) => {
            defined_as(plan.inputs().first()?, index, aliases)
        }
        LogicalPlan::Extension(extension) if !is_shared(extension) => None,
        _ => plan
            .inputs()
            .into_iter()
            .find_map(|input| in_input(input, &Column::from((qualifier, field)))),
    };

    // A spelling may change the letter case of a name, and nothing else.
    spelling.filter(|spelling| spelling.to_lowercase() == *field.name())
}
