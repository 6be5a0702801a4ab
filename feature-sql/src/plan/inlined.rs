//! A source whose computed columns are written out in the expressions over it.
//!
//! A column such as `6 / n AS r` would otherwise be computed for every row, and fail the query for
//! a row that no window holds.

use datafusion::common::DFSchemaRef;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{Expr, LogicalPlan};
use tarn_common::Result;
use tarn_dialect::columns_of;

use super::source::SourcePlan;

/// The most operations that a column may come to.
const MAX_OPERATIONS: usize = 256;

/// The rows below the last projections of a source, and its columns in terms of them.
pub struct Inlined<'a> {
    pub base: SourcePlan<'a>,
    schema: DFSchemaRef,
    /// The value of each column of `schema`. `None` if `base` is the source itself.
    columns: Option<Vec<Expr>>,
}

impl<'a> Inlined<'a> {
    /// The source as it is.
    pub fn unchanged(source: &SourcePlan<'a>) -> Self {
        Self {
            base: source.over(source.rows.clone()),
            schema: source.rows.schema().clone(),
            columns: None,
        }
    }

    /// Takes the projections off `source`, if one of their columns may fail. The `time` does not
    /// count, since without it nothing says whether a window holds the row.
    pub fn new(source: &SourcePlan<'a>, time: &Expr) -> Result<Self> {
        let mut rows = &source.rows;
        let mut columns = columns_of(rows);
        loop {
            let (values, input) = match rows {
                LogicalPlan::Projection(projection) => (projection.expr.clone(), &projection.input),
                LogicalPlan::SubqueryAlias(alias) => (columns_of(&alias.input), &alias.input),
                _ => break,
            };
            let lower = columns
                .iter()
                .map(|column| substituted(column.clone(), rows.schema(), &values));
            let lower = lower.collect::<Result<Vec<_>>>()?;
            if !lower.iter().all(is_small) {
                break;
            }
            columns = lower;
            rows = input;
        }

        let base = source.over(rows.clone());
        for (name, column) in columns_of(&source.rows).iter().zip(&columns) {
            if name != time && base.may_fail(column)? {
                let schema = source.rows.schema().clone();
                return Ok(Self {
                    base,
                    schema,
                    columns: Some(columns),
                });
            }
        }
        Ok(Self::unchanged(source))
    }

    /// An expression over the source as one over the base.
    pub fn expr(&self, expr: Expr) -> Result<Expr> {
        match &self.columns {
            Some(columns) => substituted(expr, &self.schema, columns),
            None => Ok(expr),
        }
    }
}

/// Replaces each column of `schema` in `expr` with its value.
fn substituted(expr: Expr, schema: &DFSchemaRef, values: &[Expr]) -> Result<Expr> {
    let replaced = expr.transform_up(|part| match &part {
        Expr::Column(column) => {
            let value = values[schema.index_of_column(column)?].clone();
            Ok(Transformed::yes(value.unalias_nested().data))
        }
        _ => Ok(Transformed::no(part)),
    });
    Ok(replaced?.data)
}

/// Whether `expr` is short enough to be copied, and has no subquery.
fn is_small(expr: &Expr) -> bool {
    let mut operations = 0;
    let is_too_much = expr.exists(|part| {
        operations += 1;
        Ok(operations > MAX_OPERATIONS
            || matches!(
                part,
                Expr::ScalarSubquery(_)
                    | Expr::Exists(_)
                    | Expr::InSubquery(_)
                    | Expr::SetComparison(_)
            ))
    });
    matches!(is_too_much, Ok(false))
}
