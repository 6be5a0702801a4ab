//! `INSERT`

use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, SchemaRef};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::datasource::{MemTable, provider_as_source};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, TableScan, lit};
use datafusion::sql::parser::Statement as Stock;
use datafusion::sql::sqlparser::ast::{self, Insert, Query, SetExpr, TableObject};
use tarn_catalog::{Kind, Object};
use tarn_common::threads::locked;
use tarn_common::wording::counted;
use tarn_common::{Error, Name, Outcome, Result, column_index, distinct_names};
use tarn_dialect::planner::{analyzed, plan_expr};
use tarn_dialect::syntax::{
    HelpTopic, Parser, WrittenNumbers, each_relation, keep_selected_digits,
};
use tarn_tables::delta::{table_behind, write_rows};
use tarn_tables::{ColumnSpec, Delta, Write};

use super::kind::Allowed;
use super::stock::StockStatement;
use super::values::{check_width, default_of, listed_rows, restore_digits};
use crate::resolve::{Need, Resolver};
use crate::statement::kind::Statement;
use crate::warehouse::{appendable_delta, full_name, rewritable_delta, writable_delta};

pub struct InsertRows(StockStatement);

impl Statement for InsertRows {
    const ALLOWED: Allowed = Allowed::ByPrivileges;

    fn help() -> Vec<HelpTopic> {
        vec![HelpTopic::new(
            "INSERT",
            &["INSERT {INTO | OVERWRITE} table [(column, ...)] {VALUES (...), ... | query}"],
            &[
                "INSERT INTO orders VALUES (1, 9.5, '2025-03-01 10:00:00'),",
                "  (2, 80, '2025-03-02 16:30:00');",
            ],
        )]
    }

    fn parse(parser: &mut Parser) -> Result<Option<Self>> {
        Ok(StockStatement::parse_after(parser, &["INSERT"])?.map(Self))
    }

    async fn run(self, names: &Resolver<'_>) -> Result<Outcome> {
        let Stock::Statement(statement) = self.0.syntax else {
            return Err(self.0.unsupported);
        };
        let ast::Statement::Insert(statement) = *statement else {
            return Err(self.0.unsupported);
        };
        insert(names, statement).await
    }
}

/// Runs an `INSERT`. The parser also accepts the clauses of other dialects, which are refused here.
async fn insert(names: &Resolver<'_>, insert: Insert) -> Result<Outcome> {
    let plain = insert.or.is_none()
        && !insert.ignore
        && !insert.replace_into
        && insert.on.is_none()
        && insert.returning.is_none()
        && insert.partitioned.is_none();
    let (TableObject::TableName(name), Some(mut query), true) =
        (&insert.table, insert.source, plain)
    else {
        return Err(Error::new(
            "only INSERT {INTO | OVERWRITE} table [(column, ...)] query is supported",
        ));
    };
    let name = Name::try_from(name)?;
    let object = names.resolve(Kind::Table, &name, Need::Modify)?;
    let mut reads_nothing = matches!(*query.body, SetExpr::Values(_)) && !insert.overwrite;
    each_relation(&mut query, &mut |_, _| reads_nothing = false);
    let delta = if reads_nothing {
        appendable_delta(names.context, &object).await
    } else if insert.overwrite {
        rewritable_delta(names.context, &object).await
    } else {
        writable_delta(names.context, &object).await
    };
    let delta = delta.map_err(|error| error.at(name.position))?;
    let listed = insert
        .columns
        .iter()
        .map(Name::try_from)
        .collect::<Result<Vec<_>>>()?;
    let rows = rows_for(names, query, &delta.schema()?, &delta.declared()?, &listed).await;
    let rows = rows.map_err(|error| error.at(name.position))?;
    let count = append(names, &object, &delta, rows, insert.overwrite).await?;
    Ok(Outcome::Done(format!(
        "inserted {} into {}",
        counted(count, "row"),
        full_name(&object)
    )))
}

/// Commits `rows` to the table `object`, and returns their number.
pub async fn append(
    names: &Resolver<'_>,
    object: &Object,
    delta: &Delta,
    rows: LogicalPlan,
    overwrite: bool,
) -> Result<u64> {
    let write = if overwrite {
        Write::Overwrite
    } else if reads_table(names, object, delta, &rows)? {
        Write::Extend
    } else {
        Write::Append
    };
    let count = write_rows(delta, &names.context.state, rows, write).await?;
    *locked(&names.context.warehouse().appends)
        .entry(object.id)
        .or_default() += 1;
    Ok(count)
}

/// Whether `rows` depend on the table `object`. Either the statement has planned the table, perhaps
/// inside a view, or `rows` scan the same Delta table under another name or by its path.
pub fn reads_table(
    names: &Resolver<'_>,
    object: &Object,
    delta: &Delta,
    rows: &LogicalPlan,
) -> Result<bool> {
    let is_same = |scan: &TableScan| table_behind(scan).is_some_and(|read| read.id() == delta.id());
    Ok(locked(&names.context.plans).contains_key(&object.id)
        || tarn_feature_sql::scans(rows)?.iter().any(is_same))
}

/// Plans the rows to insert, with a column for each of the table's. `query` fills the `listed`
/// columns, or all of them if none is listed. The rest get their defaults.
pub async fn rows_for(
    names: &Resolver<'_>,
    mut query: Box<Query>,
    table: &SchemaRef,
    declared: &[ColumnSpec],
    listed: &[Name],
) -> Result<LogicalPlan> {
    let given = listed
        .iter()
        .map(|name| column_index(table, name.base()).map_err(|error| error.at(name.position)))
        .collect::<Result<Vec<_>>>()?;
    let given = if listed.is_empty() {
        (0..table.fields().len()).collect()
    } else {
        given
    };
    distinct_names(given.iter().map(|&index| table.field(index).name()))?;

    let columns = table.project(&given)?;
    let rows = match listed_rows(names, &query, &columns, declared).await? {
        Some(rows) => {
            let values = MemTable::try_new(rows.schema(), vec![vec![rows]])?;
            LogicalPlanBuilder::scan("values", provider_as_source(Arc::new(values)), None)?
                .build()?
        }
        None => {
            keep_selected_digits(&mut query.body, columns.fields());
            let numbers = WrittenNumbers::of(&mut query);
            let rows = names.query(numbered(query)).await?;
            check_width(rows.schema().fields().len(), given.len())?;
            restore_digits(rows, &columns, &numbers)?
        }
    };
    with_defaults(names, rows, table, declared, &given)
}

/// Widens `rows` to all the columns of the table. `given` has the table's index of each column of
/// `rows`. The other columns get their defaults, or NULL.
pub fn with_defaults(
    names: &Resolver<'_>,
    rows: LogicalPlan,
    table: &SchemaRef,
    declared: &[ColumnSpec],
    given: &[usize],
) -> Result<LogicalPlan> {
    let default = |field: &Field| default_of(declared, field);
    let columns = table.fields().iter().enumerate().map(|(index, field)| {
        let value = match (
            given.iter().position(|&column| column == index),
            default(field),
        ) {
            (Some(position), _) => Expr::from(rows.schema().qualified_field(position)),
            (None, Some(default)) => {
                plan_expr(&names.context.defaults, default?, &DFSchema::empty())?
            }
            (None, None) => lit(ScalarValue::Null),
        };
        Ok(value.alias(format!("#{index}")))
    });
    let columns = columns.collect::<Result<Vec<_>>>()?;
    analyzed(
        &names.context.state,
        LogicalPlanBuilder::from(rows).project(columns)?.build()?,
    )
}

/// Names each computed column after its position. DataFusion refuses two columns of the same name,
/// as in `SELECT 0, 0`.
fn numbered(mut query: Box<Query>) -> Box<Query> {
    if let SetExpr::Select(select) = &mut *query.body {
        for (position, item) in select.projection.iter_mut().enumerate() {
            if let ast::SelectItem::UnnamedExpr(expr) = item
                && !matches!(
                    expr,
                    ast::Expr::Identifier(_) | ast::Expr::CompoundIdentifier(_)
                )
            {
                *item = ast::SelectItem::ExprWithAlias {
                    expr: expr.clone(),
                    alias: ast::Ident::with_quote('"', format!("#{position}")),
                };
            }
        }
    }
    query
}
