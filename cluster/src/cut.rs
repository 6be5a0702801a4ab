//! Cuts a plan into steps. An error here does not fail the statement: it is the reason why the plan
//! runs locally, which `EXPLAIN` shows.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Column, DFSchema, JoinConstraint};
use datafusion::datasource::source_as_provider;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::{
    Aggregate, Expr, ExprSchemable, Extension, Join, LogicalPlan, Unnest, Window,
};
use tarn_common::{Error, Name, Result};
use tarn_feature_sql::SerializedJoin;
use tarn_tables::DivisibleTable;
use tarn_udtf::SentCall;

use crate::codec::PlanCodec;
use crate::step::{Step, StepInput, at, numbered, positional, renumbered, slot};

/// The longest chain of steps. Protocol buffers nest at most 100 deep, and a step takes four of
/// those levels.
const MAX_DEPTH: usize = 20;

/// Turns a logical plan into a tree of steps.
pub struct Cutter<'a> {
    /// The table functions of the embedding program that executors have registered too.
    pub shared: &'a BTreeSet<String>,
    pub context: Arc<TaskContext>,
}

/// Says that a plan must run locally, and why.
fn runs_locally(reason: impl Into<String>) -> Result<Step> {
    Err(Error::new(reason))
}

fn all_positional<'a>(
    exprs: impl IntoIterator<Item = &'a Expr>,
    schema: &DFSchema,
) -> Result<Vec<Expr>> {
    exprs
        .into_iter()
        .map(|expr| positional(expr, schema))
        .collect()
}

fn types_of(exprs: &[Expr], step: &Step) -> Result<Vec<DataType>> {
    exprs
        .iter()
        .map(|expr| Ok(expr.get_type(step.plan.schema())?))
        .collect()
}

/// The step after a shuffle of `step` by `keys`.
fn regrouped(step: Step, keys: Vec<Expr>) -> Result<Step> {
    let fields = step.plan.schema().fields().clone();
    let types = types_of(&keys, &step)?;
    Step::reading(step.shuffled(keys, &types)?, &fields)
}

/// The step that combines two others, after both are shuffled by their keys. Both sides' keys are
/// compared as the types of the right side's.
fn paired(
    (left, left_keys): (Step, Vec<Expr>),
    (right, right_keys): (Step, Vec<Expr>),
    combine: impl FnOnce(LogicalPlan, LogicalPlan) -> Result<LogicalPlan>,
) -> Result<Step> {
    let plan = combine(
        slot(0, left.plan.schema().fields())?,
        slot(1, right.plan.schema().fields())?,
    )?;
    let types = types_of(&right_keys, &right)?;
    let inputs = vec![
        left.shuffled(left_keys, &types)?,
        right.shuffled(right_keys, &types)?,
    ];
    Ok(Step {
        plan: renumbered(plan, 0)?,
        inputs,
    })
}

impl Cutter<'_> {
    /// Cuts `plan` into steps, and returns the last, which holds the others as its inputs.
    pub fn step(&self, plan: &LogicalPlan) -> Result<Step> {
        // A task may run twice, and must put each row in the same partition both times.
        if plan.expressions().iter().any(Expr::is_volatile) {
            return runs_locally("it calls a function whose result varies, such as random()");
        }
        if plan.apply_subqueries(|_| Ok(TreeNodeRecursion::Stop))? == TreeNodeRecursion::Stop {
            return runs_locally("it has a subquery inside an expression");
        }

        // The step must return the same types as the plan, and decode to the same expressions.
        let step = self.unchecked_step(plan)?;
        let types = |plan: &LogicalPlan| {
            Vec::from_iter(plan.schema().fields().iter().map(|f| f.data_type().clone()))
        };
        if types(&step.plan) != types(plan) || !PlanCodec::survives(&step.plan, &self.context) {
            return runs_locally("it has an expression that cannot be sent");
        }
        if step.depth() > MAX_DEPTH {
            return runs_locally(format!("a job has at most {MAX_DEPTH} steps in a row"));
        }
        Ok(step)
    }

    /// Cuts `plan` according to its kind of node, without the checks of [`Self::step`].
    fn unchecked_step(&self, plan: &LogicalPlan) -> Result<Step> {
        match plan {
            LogicalPlan::TableScan(scan) => {
                match source_as_provider(&scan.source)
                    .ok()
                    .and_then(|table| DivisibleTable::of(&*table))
                {
                    Some(files) => Step::scanning(scan, files),
                    None => runs_locally(format!(
                        "{} is not a Parquet or Delta table",
                        scan.table_name
                    )),
                }
            }
            LogicalPlan::SubqueryAlias(alias) => self.step(&alias.input),
            LogicalPlan::Projection(projection) => {
                let columns = numbered(
                    all_positional(&projection.expr, projection.input.schema())?,
                    0,
                );
                self.step(&projection.input)?
                    .then(|rows| Ok(rows.project(columns)?.build()?))
            }
            LogicalPlan::Filter(filter) => {
                let condition = positional(&filter.predicate, filter.input.schema())?;
                self.step(&filter.input)?
                    .then(|rows| Ok(rows.filter(condition)?.build()?))
            }
            LogicalPlan::Unnest(unnest) => self.unnest(unnest),
            LogicalPlan::Union(union) => Step::reading(
                StepInput::Union(self.steps_or_sent(&plan.inputs())?),
                union.schema.fields(),
            ),
            LogicalPlan::Aggregate(aggregate) => self.aggregate(aggregate),
            LogicalPlan::Window(window) => self.window(window),
            LogicalPlan::Join(join) => self.join(join),
            LogicalPlan::Extension(node) if let Some(join) = SerializedJoin::of(node) => {
                self.point_in_time(join, node)
            }
            LogicalPlan::Extension(node) if let Some(call) = SentCall::of(node) => {
                self.call(&call?, node)
            }
            LogicalPlan::Values(_) | LogicalPlan::EmptyRelation(_) => {
                runs_locally("its rows are constants")
            }
            LogicalPlan::Limit(_) | LogicalPlan::Sort(_) => {
                runs_locally("ORDER BY and LIMIT need all rows in one place")
            }
            _ => runs_locally("it is not an operation that can be spread"),
        }
    }

    /// The step of `plan`, or else one that takes its rows from the caller.
    fn step_or_sent(plan: &LogicalPlan, step: Result<Step>) -> Result<Step> {
        step.or_else(|reason| {
            Step::reading(
                StepInput::Sent(plan.clone(), reason),
                plan.schema().fields(),
            )
        })
    }

    /// A step for each of `plans`. The caller sends the rows of those that executors cannot
    /// compute. Fails if that is all of them.
    fn steps_or_sent(&self, plans: &[&LogicalPlan]) -> Result<Vec<Step>> {
        let steps: Vec<_> = plans.iter().map(|plan| self.step(plan)).collect();
        if steps.iter().all(Result::is_err) {
            return steps.into_iter().collect();
        }
        plans
            .iter()
            .zip(steps)
            .map(|(plan, step)| Self::step_or_sent(plan, step))
            .collect()
    }

    /// Unnests without a shuffle, once the columns that the node names are renamed by position.
    fn unnest(&self, unnest: &Unnest) -> Result<Step> {
        let renamed = |column: &Column| {
            let renamed = positional(&Expr::Column(column.clone()), unnest.input.schema())?;
            Ok::<_, Error>(Column::from_name(renamed.schema_name().to_string()))
        };
        let mut options = unnest.options.clone();
        for (index, recursion) in options.recursions.iter_mut().enumerate() {
            recursion.input_column = renamed(&recursion.input_column)?;
            recursion.output_column = Column::from_name(format!("#item{index}"));
        }
        let columns = unnest
            .exec_columns
            .iter()
            .map(renamed)
            .collect::<Result<_>>()?;
        self.step(&unnest.input)?.then(|rows| {
            renumbered(
                rows.unnest_columns_with_options(columns, options)?
                    .build()?,
                0,
            )
        })
    }

    /// Shuffles by the grouping keys, and then aggregates each partition.
    fn aggregate(&self, aggregate: &Aggregate) -> Result<Step> {
        let mut step = self.step(&aggregate.input)?;
        let schema = aggregate.input.schema();
        let mut keys = all_positional(&aggregate.group_expr, schema)?;
        let values = all_positional(&aggregate.aggr_expr, schema)?;
        if keys.is_empty() || keys.iter().any(|key| matches!(key, Expr::GroupingSet(_))) {
            return runs_locally("a total needs all rows in one place");
        }

        // The outputs are numbered after the input's columns, so that their names do not clash.
        let grouped = |step: Step, keys: Vec<Expr>| {
            let first = step.width();
            let values = numbered(values.clone(), first + keys.len());
            let keys = numbered(keys, first);
            step.then(|rows| renumbered(rows.aggregate(keys, values)?.build()?, 0))
        };

        // Without aggregates this is a DISTINCT, so duplicates are dropped before the shuffle too.
        if values.is_empty() {
            step = grouped(step, keys)?;
            keys = (0..step.width()).map(at).collect();
        }
        grouped(regrouped(step, keys.clone())?, keys)
    }

    /// Shuffles by the PARTITION BY keys that all of the node's window functions share.
    fn window(&self, window: &Window) -> Result<Step> {
        let step = self.step(&window.input)?;
        let calls = all_positional(&window.window_expr, window.input.schema())?;
        let keys_of = |call: &Expr| match call {
            Expr::WindowFunction(call) => call.params.partition_by.clone(),
            _ => Vec::new(),
        };
        let mut keys = calls.first().map(keys_of).unwrap_or_default();
        keys.retain(|key| calls.iter().all(|call| keys_of(call).contains(key)));
        if keys.is_empty() {
            return runs_locally(
                "a window function without PARTITION BY needs all rows in one place",
            );
        }
        let calls = numbered(calls, step.width());
        regrouped(step, keys)?.then(|rows| Ok(rows.window(calls)?.build()?))
    }

    /// Shuffles both sides by their equality keys, and then joins each pair of partitions.
    fn join(&self, join: &Join) -> Result<Step> {
        let Ok([left, right]) =
            <[Step; 2]>::try_from(self.steps_or_sent(&[&join.left, &join.right])?)
        else {
            return runs_locally("a join has two inputs");
        };
        let left_keys = all_positional(join.on.iter().map(|(key, _)| key), join.left.schema())?;
        let right_keys = all_positional(join.on.iter().map(|(_, key)| key), join.right.schema())?;
        if join.null_aware {
            return runs_locally("NOT IN needs all rows in one place");
        }
        if join.on.is_empty() || types_of(&left_keys, &left)? != types_of(&right_keys, &right)? {
            return runs_locally("only a join on equal keys can be spread");
        }

        // In the join itself, the right side's columns are numbered after the left side's.
        let both = join.left.schema().join(join.right.schema())?;
        let width = left.width();
        let on = left_keys
            .iter()
            .cloned()
            .zip(all_positional(join.on.iter().map(|(_, key)| key), &both)?)
            .collect();
        let filter = join
            .filter
            .as_ref()
            .map(|filter| positional(filter, &both))
            .transpose()?;
        paired((left, left_keys), (right, right_keys), |left, right| {
            let left = Arc::new(renumbered(left, 0)?);
            let right = Arc::new(renumbered(right, width)?);
            let kind = join.join_type;
            let nulls = join.null_equality;
            Ok(LogicalPlan::Join(Join::try_new(
                left,
                right,
                on,
                filter,
                kind,
                JoinConstraint::On,
                nulls,
                false,
            )?))
        })
    }

    /// Shuffles labels and events by entity key, and then joins each pair of partitions. The caller
    /// may send the labels, but executors must be able to compute the events.
    fn point_in_time(&self, join: SerializedJoin, node: &Extension) -> Result<Step> {
        let labels = node.node.inputs()[0];
        let events = node.node.inputs()[1];
        let Some((label_keys, event_keys)) = join.keys() else {
            return self.step(&join.by_entity(labels.clone(), events)?);
        };
        let columns = |keys: &[usize]| keys.iter().copied().map(at).collect();
        let events = (self.step(events)?, columns(event_keys));
        let labels = (
            Self::step_or_sent(labels, self.step(labels))?,
            columns(label_keys),
        );
        paired(labels, events, |labels, events| {
            Ok(LogicalPlan::Extension(join.rebuild(labels, events)?))
        })
    }

    /// Shuffles a table function's input by its partition keys, and then calls it on each
    /// partition.
    fn call(&self, call: &SentCall, node: &Extension) -> Result<Step> {
        if let Some(name) = call
            .registered_name()
            .filter(|name| !self.shared.contains(&Name::new([*name]).key()))
        {
            return runs_locally(format!(
                "executors are not known to have the function {name}"
            ));
        }
        let input = node.node.inputs()[0];
        regrouped(
            self.step(input)?,
            call.keys().iter().copied().map(at).collect(),
        )?
        .then(|rows| {
            // Restore the columns' names, which the function sees. Each gets a qualifier of its
            // own, so that equal names are not ambiguous.
            let named = input.schema().fields().iter().enumerate();
            let rows = rows.project(
                named.map(|(i, field)| at(i).alias_qualified(Some(format!("t{i}")), field.name())),
            )?;
            let node = node
                .node
                .with_exprs_and_inputs(Vec::new(), vec![rows.build()?])?;
            renumbered(LogicalPlan::Extension(Extension { node }), 0)
        })
    }
}
