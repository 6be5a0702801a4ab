//! Expands the features that a call lists into all that they are derived from, and computes the
//! listed ones from the windowed values and the input's columns.

use std::collections::{BTreeMap, HashMap, HashSet};

use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use tarn_common::convert::{check_fits, exactly_expr};
use tarn_common::{Result, column_index, distinct_names, same_name};
use tarn_dialect::planner::{analyzed, analyzed_projection};

use super::derived::{plan_derived, request_type};
use super::execute::column;
use super::find::stored_feature;
use crate::host::Host;
use crate::stored::{DefinitionKind, Feature, Windowed, column_of};

/// The optimizer merges a chain of projections into one expression, at a cost that grows with the
/// cube of its length. An alias after this many projections ends the chain.
const MAX_MERGED_DEPTHS: usize = 8;

/// Some features, and all that they are derived from.
pub struct Needs {
    /// The features that the call asks for, in its order.
    pub listed: Vec<Feature>,
    /// The listed features and their inputs, direct or not. Each comes after its inputs, and has
    /// its depth: the length of the longest chain of inputs below it.
    all: Vec<(Feature, usize)>,
    /// The types of the features whose values the input supplies, by the key of their name.
    given: HashMap<String, DataType>,
}

impl Needs {
    /// Checks that the caller may read the `listed` features, and looks up their inputs.
    pub fn of(host: &dyn Host, listed: Vec<Feature>) -> Result<Self> {
        /// Adds `feature` to `all` after its inputs, and returns its depth.
        fn visit(
            host: &dyn Host,
            feature: Feature,
            all: &mut Vec<(Feature, usize)>,
            depths: &mut HashMap<String, usize>,
        ) -> Result<usize> {
            let mut depth = 0;
            for input in feature.definition.inputs() {
                let below = match depths.get(&input.key()) {
                    Some(&known) => known,
                    None => visit(host, stored_feature(host, input)?, all, depths)?,
                };
                depth = depth.max(below + 1);
            }
            if depths.insert(feature.name.key(), depth).is_none() {
                all.push((feature, depth));
            }
            Ok(depth)
        }

        for feature in &listed {
            host.may_read(feature)?;
        }
        let mut all = Vec::new();
        let mut depths = HashMap::new();
        for feature in &listed {
            visit(host, feature.clone(), &mut all, &mut depths)?;
        }
        Ok(Self {
            listed,
            all,
            given: HashMap::new(),
        })
    }

    /// The features whose values the input can supply, in a column that has the feature's name.
    pub fn replaceable(&self) -> impl Iterator<Item = &Feature> {
        self.all
            .iter()
            .map(|(feature, _)| feature)
            .filter(|feature| !matches!(feature.definition.0, DefinitionKind::Request { .. }))
    }

    /// What is left to compute if the values of some are `given`.
    pub fn replacing(&self, given: HashMap<String, DataType>) -> Self {
        let mut needed: HashSet<String> = self
            .listed
            .iter()
            .map(|feature| feature.name.key())
            .collect();

        // Going backwards visits each feature before its inputs. A given feature needs no inputs.
        for (feature, _) in self.all.iter().rev() {
            let key = feature.name.key();
            if needed.contains(&key) && !given.contains_key(&key) {
                needed.extend(feature.definition.inputs().iter().map(|input| input.key()));
            }
        }
        let all = self
            .all
            .iter()
            .filter(|(feature, _)| needed.contains(&feature.name.key()))
            .cloned()
            .collect();
        Self {
            listed: self.listed.clone(),
            all,
            given,
        }
    }

    /// The features that have to be computed from a source.
    pub fn windowed(&self) -> Vec<(&Feature, &Windowed)> {
        let computed = self
            .all
            .iter()
            .filter(|(feature, _)| !self.given.contains_key(&feature.name.key()));
        computed
            .filter_map(|(feature, _)| Some((feature, feature.windowed()?)))
            .collect()
    }

    /// The `REQUEST` features, whose values come from the input.
    pub fn requests(&self) -> impl Iterator<Item = &Feature> {
        self.all
            .iter()
            .map(|(feature, _)| feature)
            .filter(|feature| matches!(feature.definition.0, DefinitionKind::Request { .. }))
    }

    /// Adds to `rows` the [`Feature::column`] of every `wanted` feature that it lacks. `rows` must
    /// have the columns of `input`, and those of the [`Self::windowed`] features.
    pub fn computed<'a>(
        &self,
        state: &SessionState,
        rows: LogicalPlan,
        input: &Schema,
        wanted: impl IntoIterator<Item = &'a Feature>,
    ) -> Result<LogicalPlan> {
        // Group the features by depth, and note the last depth that reads each feature's column.
        let mut levels: BTreeMap<usize, Vec<&Feature>> = BTreeMap::new();
        let mut last_use = HashMap::new();
        for (feature, depth) in &self.all {
            levels.entry(*depth).or_default().push(feature);
            for input in feature.definition.inputs() {
                let last = last_use.entry(column_of(input)).or_insert(0);
                *last = (*depth).max(*last);
            }
        }
        for feature in wanted {
            last_use.remove(&feature.column());
        }

        // Add one projection for each depth, so that a feature finds the columns of its inputs.
        let mut rows = analyzed(state, rows)?;
        for (depth, features) in levels {
            let mut computed = Vec::new();
            for feature in features {
                let given = self.given.get(&feature.name.key());
                if let Some(expr) = compute(state, feature, given, &rows, input)? {
                    computed.push(expr.alias(feature.column()));
                }
            }
            if !computed.is_empty() {
                let mut kept = rows.schema().columns();
                kept.retain(|column| last_use.get(&column.name).is_none_or(|&last| last > depth));
                let columns = kept.into_iter().map(Expr::Column).chain(computed);
                rows = analyzed_projection(state, rows, columns)?;
            }
            if (depth + 1) % MAX_MERGED_DEPTHS == 0 {
                rows = LogicalPlanBuilder::from(rows).alias("#derived")?.build()?;
            }
        }
        Ok(rows)
    }

    /// The result of a call: the `kept` columns of its input, the listed features, and `extra`.
    /// `rows` is as for [`Self::computed`].
    pub fn finish(
        &self,
        state: &SessionState,
        rows: LogicalPlan,
        input: &Schema,
        kept: &[usize],
        extra: Option<Expr>,
    ) -> Result<LogicalPlan> {
        let rows = self.computed(state, rows, input, &self.listed)?;
        // A feature whose value is a column of its own name stands in for that column.
        let stands_for = |feature: &Feature, name: &str| {
            same_name(feature.name.base(), name)
                && match &feature.definition.0 {
                    DefinitionKind::Request { column, .. } => same_name(column, name),
                    _ => self.given.contains_key(&feature.name.key()),
                }
        };
        let kept = kept
            .iter()
            .map(|&index| input.field(index).name())
            .filter(|name| !self.listed.iter().any(|feature| stands_for(feature, name)));
        let features = self
            .listed
            .iter()
            .map(|feature| column(feature.column()).alias(feature.name.base()));
        let columns: Vec<Expr> = kept.map(column).chain(features).chain(extra).collect();
        distinct_names(columns.iter().map(|expr| expr.qualified_name().1)).map_err(|error| {
            error.with_help(["a feature's column has the feature's name, without its schema"])
        })?;
        Ok(LogicalPlanBuilder::from(rows).project(columns)?.build()?)
    }
}

/// The expression for a feature, or `None` if the join computes it. `given` is the feature's type
/// if the input supplies its value.
fn compute(
    state: &SessionState,
    feature: &Feature,
    given: Option<&DataType>,
    rows: &LogicalPlan,
    input: &Schema,
) -> Result<Option<Expr>> {
    let from_input = |name: &str, data_type: DataType| {
        let field = input.field(column_index(input, name)?);
        let declared = Field::new(name, data_type, true);
        check_fits(field.data_type(), &declared)
            .map(|()| exactly_expr(column(field.name()), &declared))
    };
    let expr = match &feature.definition.0 {
        _ if let Some(data_type) = given => from_input(feature.name.base(), data_type.clone()),
        DefinitionKind::Windowed(_) => return Ok(None),
        DefinitionKind::Derived { expression, inputs } => {
            plan_derived(state, expression, inputs, rows.schema())
        }
        DefinitionKind::Request { column, data_type } => {
            from_input(column, request_type(data_type)?)
        }
    };
    expr.map(Some)
        .map_err(|error| error.within(format_args!("feature {}", feature.name)))
}
