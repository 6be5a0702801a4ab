//! How many rows the inputs of joins have, and how many distinct keys.
//!
//! Files rarely record their distinct values, and without them a join on a country looks no larger
//! than one on an id. So the first rows of each key are read.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, Operator, TableScan, TableType};
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};
use futures::{StreamExt, TryStreamExt, stream};

use super::graph::JoinGraph;

/// The share of the rows that an equality is taken to keep.
const EQUALITY_SELECTIVITY: f64 = 0.1;
/// The share of the rows that any other condition is taken to keep.
pub const FILTER_SELECTIVITY: f64 = 0.4;
const SAMPLE_ROWS: usize = 8192;

/// The size of the table that a key comes from, before any filter.
pub struct KeySize {
    pub rows: f64,
    pub distinct: f64,
}

struct TableSize {
    /// `None` if the table does not say. Such a table is never sampled: it may be a stream.
    rows: Option<f64>,
    /// The distinct values of the columns that have been sampled, by their index in the table.
    distinct: HashMap<usize, f64>,
}

/// What is known of the tables of one plan, by the address of their source.
#[derive(Default)]
pub struct Sizes(HashMap<usize, TableSize>);

fn address(scan: &TableScan) -> usize {
    Arc::as_ptr(&scan.source).addr()
}

impl Sizes {
    /// Finds the sizes of the tables of `graph`, and samples its keys unless any order is quick.
    pub async fn measure(&mut self, graph: &JoinGraph, session: &dyn Session) -> Result<()> {
        let mut scans = Vec::new();
        for input in &graph.inputs {
            input.apply(|node| {
                if let LogicalPlan::TableScan(scan) = node {
                    scans.push(scan.clone());
                }
                Ok(TreeNodeRecursion::Continue)
            })?;
        }
        for scan in &scans {
            if let Entry::Vacant(slot) = self.0.entry(address(scan)) {
                let rows = count_rows(scan, session).await?;
                let distinct = HashMap::new();
                slot.insert(TableSize { rows, distinct });
            }
        }
        let rows = graph.inputs.iter().map(|input| self.rows(input));
        let small = (session.config().batch_size() as f64).powi(2);
        if rows.product::<Option<f64>>().is_none_or(|all| all <= small) {
            return Ok(());
        }

        for key in graph.keys.iter().flatten() {
            let input = &graph.inputs[key.inputs.trailing_zeros() as usize];
            if let Some((scan, column)) = origin(input, &key.expr)
                && let Some(table) = self.0.get_mut(&address(scan))
                && let Some(rows) = table.rows.filter(|_| !table.distinct.contains_key(&column))
            {
                let sample = sample_hashes(scan, column, session).await?;
                table.distinct.insert(column, distinct_values(sample, rows));
            }
        }
        Ok(())
    }

    pub fn has_samples(&self) -> bool {
        self.0.values().any(|table| !table.distinct.is_empty())
    }

    /// About how many rows `plan` has, which is at least 1.
    pub fn rows(&self, plan: &LogicalPlan) -> Option<f64> {
        let inputs = plan.inputs().into_iter().map(|input| self.rows(input));
        let inputs: Vec<f64> = inputs.collect::<Option<_>>()?;
        let rows = match (plan, &inputs[..]) {
            (LogicalPlan::TableScan(scan), _) => self.0.get(&address(scan))?.rows?,
            (LogicalPlan::Values(values), _) => values.values.len() as f64,
            (LogicalPlan::EmptyRelation(_), _) => 1.0,
            (LogicalPlan::Aggregate(groups), _) if groups.group_expr.is_empty() => 1.0,
            (LogicalPlan::Union(_), _) => inputs.iter().sum(),
            (LogicalPlan::Filter(filter), [rows]) => {
                let terms = split_conjunction(&filter.predicate);
                rows * terms.into_iter().map(selectivity).product::<f64>()
            }
            (LogicalPlan::Join(join), &[left, right]) => match join.join_type {
                JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark => left,
                _ if join.on.is_empty() => left * right,
                _ => left.max(right),
            },
            (LogicalPlan::Extension(_) | LogicalPlan::Unnest(_), _) => return None,
            (_, &[rows]) => rows.min(plan.max_rows().map_or(f64::MAX, |most| most as f64)),
            _ => return None,
        };
        Some(rows.max(1.0))
    }

    /// The size of `key`, an expression over `input`. One that comes from no table's column, such
    /// as an aggregate, is taken to be unique.
    pub fn of_key(&self, input: &LogicalPlan, key: &Expr) -> Option<KeySize> {
        let Some((scan, column)) = origin(input, key) else {
            return self.rows(input).map(|rows| KeySize {
                rows,
                distinct: rows,
            });
        };
        let table = self.0.get(&address(scan))?;
        Some(KeySize {
            rows: table.rows?.max(1.0),
            distinct: *table.distinct.get(&column)?,
        })
    }
}

fn selectivity(term: &Expr) -> f64 {
    match term {
        Expr::BinaryExpr(comparison) if comparison.op == Operator::Eq => EQUALITY_SELECTIVITY,
        Expr::IsNotNull(_) => 1.0,
        _ => FILTER_SELECTIVITY,
    }
}

/// The scan, and the column of its table, that an expression over `plan` is computed from.
fn origin<'a>(plan: &'a LogicalPlan, expr: &Expr) -> Option<(&'a TableScan, usize)> {
    let [column] = Vec::from_iter(expr.column_refs())[..] else {
        return None;
    };
    let index = plan.schema().maybe_index_of_column(column)?;
    let same_position =
        |input: &'a LogicalPlan| origin(input, &input.schema().qualified_field(index).into());
    match plan {
        LogicalPlan::TableScan(scan) => {
            let projected = scan.projection.as_ref();
            Some((scan, projected.map_or(index, |columns| columns[index])))
        }
        LogicalPlan::Projection(projection) => origin(&projection.input, &projection.expr[index]),
        LogicalPlan::Aggregate(groups) => origin(&groups.input, groups.group_expr.get(index)?),
        LogicalPlan::SubqueryAlias(alias) => same_position(&alias.input),
        LogicalPlan::Union(union) => same_position(union.inputs.first()?),
        other => other
            .inputs()
            .into_iter()
            .find_map(|input| origin(input, expr)),
    }
}

async fn count_rows(scan: &TableScan, session: &dyn Session) -> Result<Option<f64>> {
    let Ok(table) = source_as_provider(&scan.source) else {
        return Ok(None);
    };
    if table.table_type() != TableType::Base {
        return Ok(None);
    }
    let rows = match table.statistics() {
        Some(statistics) => statistics.num_rows,
        None => {
            let plan = table
                .scan(session, scan.projection.as_ref(), &[], None)
                .await?;
            StatisticsContext::new()
                .compute(&*plan, &StatisticsArgs::new())?
                .num_rows
        }
    };
    Ok(rows.get_value().map(|&rows| rows as f64))
}

/// A hash of each of the first values of a column.
async fn sample_hashes(scan: &TableScan, column: usize, session: &dyn Session) -> Result<Vec<u64>> {
    let table = source_as_provider(&scan.source)?;
    let plan = table
        .scan(session, Some(&vec![column]), &[], Some(SAMPLE_ROWS))
        .await?;
    let context = session.task_ctx();
    let partitions = 0..plan.properties().partitioning.partition_count();
    let mut batches = stream::iter(partitions)
        .map(|partition| plan.execute(partition, Arc::clone(&context)))
        .try_flatten();
    let mut hashes = Vec::new();
    while hashes.len() < SAMPLE_ROWS {
        let Some(batch): Option<RecordBatch> = batches.try_next().await? else {
            break;
        };
        let start = hashes.len();
        hashes.resize(start + batch.num_rows(), 0);
        create_hashes(
            batch.columns(),
            &RandomState::default(),
            &mut hashes[start..],
        )?;
    }
    Ok(hashes)
}

/// Estimates the distinct values of a column of `rows` rows from those that it starts with.
fn distinct_values(mut sample: Vec<u64>, rows: f64) -> f64 {
    // Equal values often lie together, as the lines of an order do. Such a run counts once.
    let sampled = sample.len().max(1) as f64;
    sample.dedup();
    sample.sort_unstable();
    let counts = Vec::from_iter(sample.chunk_by(u64::eq).map(<[u64]>::len));
    let seen = counts.len() as f64;

    // Chao's estimator: the more values were seen only once, the more were not seen at all.
    let [once, twice] =
        [1, 2].map(|times| counts.iter().filter(|&&count| count == times).count() as f64);
    let unseen = if twice > 0.0 || once == 0.0 {
        once * once / (2.0 * twice.max(1.0))
    } else {
        rows
    };
    (seen + unseen).min(seen * rows / sampled).max(1.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn estimate(value: impl Fn(u64) -> u64) -> f64 {
        distinct_values((0..8000).map(value).collect(), 1e6)
    }

    #[test]
    fn distinct_values_are_estimated_for_ids_categories_and_sorted_columns() {
        assert_eq!(estimate(|row| row), 1e6);
        assert_eq!(estimate(|row| row % 200), 200.0);
        assert_eq!(estimate(|row| row / 4), 250_000.0);
    }
}
