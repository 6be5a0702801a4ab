//! The domain of a correlated subquery: the distinct values of the outer columns that it uses.
//!
//! A condition such as `e.ts < l.ts` gives no key to group the subquery's rows by. Joined with the
//! domain on that condition, each row has the outer value that it belongs to, and that is a key.
//! This is the method of Neumann and Kemper, "Unnesting Arbitrary Queries" (2015).

use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::common::alias::AliasGenerator;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{
    Expr, JoinType, LogicalPlan, LogicalPlanBuilder, Operator, binary_expr, cast, ident,
};

use crate::scope::{after_join, outer_columns};
use crate::semantics::read_twice;

/// The most nodes of a plan that a domain is taken from. The domain has a copy of that plan, so
/// nested queries would double in size at each level.
const MAX_NODES: usize = 100;

/// The outer rows of a subquery, and a plan that has the same values in the columns that it uses.
pub struct OuterRows {
    pub rows: LogicalPlan,
    pub values: LogicalPlan,
}

impl OuterRows {
    /// Returns `None` if `outer` cannot be read a second time.
    pub fn of(outer: &LogicalPlan, subquery: &LogicalPlan) -> Result<Option<Self>> {
        // Skip the joins that earlier subqueries have added. They keep every row of their left side.
        let used = outer_columns(subquery)?;
        let mut source = outer;
        while let LogicalPlan::Join(join) = source
            && matches!(join.join_type, JoinType::Left | JoinType::LeftMark)
            && used
                .iter()
                .all(|column| join.left.schema().has_column(column))
        {
            source = &join.left;
        }

        let mut nodes = 0;
        source.apply_with_subqueries(|_| {
            nodes += 1;
            Ok(TreeNodeRecursion::Continue)
        })?;
        if nodes > MAX_NODES {
            return Ok(None);
        }
        let Some(values) = read_twice(source)? else {
            return Ok(None);
        };
        let rows = outer.clone().transform_down(|node| {
            Ok(if node == *source {
                Transformed::new(values.clone(), true, TreeNodeRecursion::Stop)
            } else {
                Transformed::no(node)
            })
        })?;
        Ok(Some(Self {
            rows: rows.data,
            values,
        }))
    }
}

/// A row for each combination of values that some outer columns have.
pub struct Domain {
    pub rows: LogicalPlan,
    /// The conditions that match an outer row with its row of the domain.
    pub conditions: Vec<Expr>,
    /// Each outer column, and the column of `rows` that has its value.
    columns: Vec<(Expr, Expr)>,
}

impl Domain {
    /// The domain of the outer columns in `exprs`, which are columns of `outer`. Returns `None` if
    /// values of their types can be equal and yet give different results.
    pub fn of<'a>(
        exprs: impl Iterator<Item = &'a Expr>,
        outer: &LogicalPlan,
        names: &AliasGenerator,
    ) -> Result<Option<Self>> {
        let mut used: Vec<(Expr, DataType)> = Vec::new();
        for expr in exprs {
            expr.apply(|part| {
                if let Expr::OuterReferenceColumn(_, column) = part
                    && used.iter().all(|(known, _)| known != part)
                {
                    let (_, field) = outer.schema().qualified_field_from_column(column)?;
                    used.push((part.clone(), field.data_type().clone()));
                }
                Ok(TreeNodeRecursion::Continue)
            })?;
        }
        let keys = used.iter().map(|(column, of)| exact_key(column, of));
        let Some(keys) = keys.collect::<Option<Vec<Expr>>>() else {
            return Ok(None);
        };

        // Group the outer rows by the keys, and turn each key back into its value.
        let computed = keys.iter().cloned().map(after_join);
        let (computed, key_columns) = named(computed.collect::<Result<_>>()?, names);
        let values = key_columns.iter().zip(&used).map(|(key, (_, of))| {
            if of.is_floating() {
                cast(key.clone(), of.clone())
            } else {
                key.clone()
            }
        });
        let (values, value_columns) = named(values.collect(), names);
        let rows = LogicalPlanBuilder::from(outer.clone())
            .project(computed)?
            .aggregate(key_columns.clone(), Vec::<Expr>::new())?
            .project(key_columns.iter().cloned().chain(values))?
            .build()?;

        let is_same = |(column, key)| binary_expr(column, Operator::IsNotDistinctFrom, key);
        let outer_columns = used.into_iter().map(|(column, _)| column);
        Ok(Some(Self {
            rows,
            conditions: key_columns.into_iter().zip(keys).map(is_same).collect(),
            columns: outer_columns.zip(value_columns).collect(),
        }))
    }

    /// Replaces the outer columns of `expr` with those of the domain.
    pub fn substitute(&self, expr: &mut Expr) -> Result<()> {
        let replaced = std::mem::take(expr).transform_up(|part| {
            Ok(
                match self.columns.iter().find(|(outer, _)| *outer == part) {
                    Some((_, column)) => Transformed::yes(column.clone()),
                    None => Transformed::no(part),
                },
            )
        });
        *expr = replaced?.data;
        Ok(())
    }
}

/// An expression that is equal for two values of `column` only if nothing can tell them apart.
fn exact_key(column: &Expr, of: &DataType) -> Option<Expr> {
    match of {
        // -0.0 equals 0.0, but its text does not.
        DataType::Float32 | DataType::Float64 => Some(cast(column.clone(), DataType::Utf8View)),
        // A day equals 24 hours.
        DataType::Float16 | DataType::Interval(_) => None,
        DataType::Boolean => Some(column.clone()),
        _ => (of.is_primitive() || of.is_string()).then(|| column.clone()),
    }
}

/// Gives each of `exprs` a unique alias. Returns the aliased expressions, and references to the
/// columns that they make.
pub fn named(exprs: Vec<Expr>, names: &AliasGenerator) -> (Vec<Expr>, Vec<Expr>) {
    let name = |expr: Expr| {
        let name = names.next("#subquery");
        (expr.alias(&name), ident(name))
    };
    exprs.into_iter().map(name).unzip()
}
