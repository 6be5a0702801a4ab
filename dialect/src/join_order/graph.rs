//! Adjacent inner joins as a set of inputs and conditions, which can be joined in any order.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::{Column, DFSchema, JoinConstraint, NullEquality, Result};
use datafusion::logical_expr::utils::{conjunction, merge_schema, split_conjunction};
use datafusion::logical_expr::{Expr, Join, JoinType, LogicalPlan, Projection};

use crate::columns::columns_of;
use crate::scope::has_subquery;
use crate::semantics::{Risk, risk};

/// Some of the inputs of a [`JoinGraph`], with a bit for each.
pub type InputSet = u32;

/// An order of joins.
pub enum JoinTree {
    Input(usize),
    /// The build side, and the probe side.
    Join(Box<[JoinTree; 2]>),
}

impl JoinTree {
    pub fn inputs(&self) -> InputSet {
        match self {
            Self::Input(index) => 1 << index,
            Self::Join(sides) => sides[0].inputs() | sides[1].inputs(),
        }
    }
}

/// An expression, and the inputs whose columns it uses.
pub struct Term {
    pub expr: Expr,
    pub inputs: InputSet,
}

/// Three inputs or more, and the conditions that join them.
pub struct JoinGraph {
    pub inputs: Vec<LogicalPlan>,
    /// The pairs of expressions that must be equal. Each expression uses one input.
    pub keys: Vec<[Term; 2]>,
    /// The other conditions.
    pub filters: Vec<Term>,
    pub written: JoinTree,
    result: Vec<Expr>,
}

/// `plan` as a join that may change places with others, if it is one. Projections that only drop
/// columns are skipped.
fn inner_join(plan: &LogicalPlan) -> Option<&Join> {
    match plan {
        LogicalPlan::Projection(projection) => {
            let is_column = |expr: &Expr| matches!(expr, Expr::Column(_));
            inner_join(&projection.input).filter(|_| projection.expr.iter().all(is_column))
        }
        LogicalPlan::Join(join) => (join.join_type == JoinType::Inner
            && join.null_equality == NullEquality::NullEqualsNothing)
            .then_some(join),
        _ => None,
    }
}

/// The joins at the top of a plan, and their inputs.
#[derive(Default)]
struct Parts<'a> {
    joins: Vec<&'a Join>,
    inputs: Vec<&'a LogicalPlan>,
}

impl<'a> Parts<'a> {
    /// Returns the order that `plan` joins in, or `None` if it has too many inputs for a set.
    fn add(&mut self, plan: &'a LogicalPlan) -> Option<JoinTree> {
        let Some(join) = inner_join(plan) else {
            self.inputs.push(plan);
            return Some(JoinTree::Input(self.inputs.len() - 1));
        };
        self.joins.push(join);
        if self.joins.len() == InputSet::BITS as usize {
            return None;
        }
        let sides = [self.add(&join.left)?, self.add(&join.right)?];
        Some(JoinTree::Join(Box::new(sides)))
    }

    /// Returns `None` unless `expr` can be computed for any combination of rows. One that may fail
    /// can depend on an earlier join to keep some rows from it.
    fn term(&self, expr: &Expr, schema: &DFSchema) -> Option<Term> {
        if expr.is_volatile() || has_subquery(expr) || risk(expr, schema) == Risk::Invalid {
            return None;
        }
        let mut inputs = 0;
        for column in expr.column_refs() {
            let mut owners = (0..self.inputs.len())
                .filter(|&index| self.inputs[index].schema().has_column(column));
            inputs |= 1 << owners.next().filter(|_| owners.next().is_none())?;
        }
        Some(Term {
            expr: expr.clone(),
            inputs,
        })
    }
}

impl JoinGraph {
    /// The graph of the joins that start at `plan`, if it is a join and they can be reordered.
    pub fn of(plan: &LogicalPlan) -> Option<Self> {
        if !matches!(plan, LogicalPlan::Join(_)) {
            return None;
        }
        let mut parts = Parts::default();
        let written = parts.add(plan).filter(|_| parts.inputs.len() > 2)?;

        // A projection between the joins may have hidden a column that another input has too.
        let schema = merge_schema(&parts.inputs);
        let widths = parts
            .inputs
            .iter()
            .map(|input| input.schema().fields().len());
        if schema.fields().len() < widths.sum() || schema.check_names().is_err() {
            return None;
        }

        let mut keys = Vec::new();
        let mut filters = Vec::new();
        for join in &parts.joins {
            for (left, right) in &join.on {
                let side = |key| {
                    parts
                        .term(key, &schema)
                        .filter(|key| key.inputs.is_power_of_two())
                };
                keys.push([side(left)?, side(right)?]);
            }
            for filter in join.filter.iter().flat_map(split_conjunction) {
                filters.push(
                    parts
                        .term(filter, &schema)
                        .filter(|term| term.inputs != 0)?,
                );
            }
        }
        Some(Self {
            inputs: parts.inputs.into_iter().cloned().collect(),
            keys,
            filters,
            written,
            result: columns_of(plan),
        })
    }

    /// A plan that has the columns of the original, and joins in this order.
    pub fn plan(&self, order: &JoinTree) -> Result<LogicalPlan> {
        let rows = Arc::new(self.joined(order)?);
        Projection::try_new(self.result.clone(), rows).map(LogicalPlan::Projection)
    }

    fn joined(&self, order: &JoinTree) -> Result<LogicalPlan> {
        let sides = match order {
            JoinTree::Input(index) => return Ok(self.inputs[*index].clone()),
            JoinTree::Join(sides) => sides,
        };
        let [build, probe] = [0, 1].map(|side| sides[side].inputs());

        // A condition belongs to the first join that has all of its inputs.
        let mut on = Vec::new();
        for [a, b] in &self.keys {
            for (left, right) in [(a, b), (b, a)] {
                if left.inputs & build != 0 && right.inputs & probe != 0 {
                    on.push((left.expr.clone(), right.expr.clone()));
                }
            }
        }
        let is_done =
            |term: &Term, side: InputSet| !side.is_power_of_two() && term.inputs & !side == 0;
        let filters = self.filters.iter().filter(|term| {
            is_done(term, build | probe) && !is_done(term, build) && !is_done(term, probe)
        });
        let join = Join::try_new(
            Arc::new(self.joined(&sides[0])?),
            Arc::new(self.joined(&sides[1])?),
            on,
            conjunction(filters.map(|term| term.expr.clone())),
            JoinType::Inner,
            JoinConstraint::On,
            NullEquality::NullEqualsNothing,
            false,
        )?;
        self.without_unused(LogicalPlan::Join(join), build | probe)
    }

    /// Drops the columns of `rows`, which joins `inputs`, that neither a later join nor the result needs.
    fn without_unused(&self, rows: LogicalPlan, inputs: InputSet) -> Result<LogicalPlan> {
        let later_keys = self
            .keys
            .iter()
            .filter(|[a, b]| (a.inputs | b.inputs) & !inputs != 0);
        let later_filters = self
            .filters
            .iter()
            .filter(|term| term.inputs & !inputs != 0);
        let later = later_keys
            .flatten()
            .chain(later_filters)
            .map(|term| &term.expr);
        let used: HashSet<&Column> = later
            .chain(&self.result)
            .flat_map(Expr::column_refs)
            .collect();
        let kept: HashSet<usize> = used
            .into_iter()
            .filter_map(|column| rows.schema().maybe_index_of_column(column))
            .collect();
        let columns = columns_of(&rows).into_iter().enumerate();
        let columns = columns.filter_map(|(index, column)| kept.contains(&index).then_some(column));
        Projection::try_new(columns.collect(), Arc::new(rows)).map(LogicalPlan::Projection)
    }
}
