//! From the features that a call lists to the values that they take, and back.

use std::collections::{HashMap, HashSet};

use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use tarn_common::convert::{check_fits, exactly_expr};
use tarn_common::{Result, column_index, distinct_names, same_name};
use tarn_dialect::planner::analyzed;

use super::derived::{plan_derived, request_type};
use super::execute::column;
use super::find::stored_feature;
use crate::host::Host;
use crate::stored::{Feature, Kind, Windowed};

/// Some features, and all that they are derived from.
pub struct Needs {
    pub listed: Vec<Feature>,
    /// Each comes after its inputs, with the length of the longest chain below it.
    all: Vec<(Feature, usize)>,
    /// The types of those whose values come with the input, by the key of their name.
    given: HashMap<String, DataType>,
}

impl Needs {
    pub fn of(host: &dyn Host, listed: Vec<Feature>) -> Result<Self> {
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
        listed
            .iter()
            .try_for_each(|feature| host.may_read(feature))?;
        let (mut all, mut depths) = (Vec::new(), HashMap::new());
        listed.iter().try_for_each(|feature| {
            visit(host, feature.clone(), &mut all, &mut depths).map(drop)
        })?;
        Ok(Self {
            listed,
            all,
            given: HashMap::new(),
        })
    }

    /// Those that an input's column of their name can replace.
    pub fn replaceable(&self) -> impl Iterator<Item = &Feature> {
        self.all
            .iter()
            .map(|(feature, _)| feature)
            .filter(|feature| !matches!(feature.definition.0, Kind::Request { .. }))
    }

    /// What is left to compute if the values of some are `given`.
    pub fn replacing(&self, given: HashMap<String, DataType>) -> Self {
        let mut needed: HashSet<String> = self
            .listed
            .iter()
            .map(|feature| feature.name.key())
            .collect();
        for (feature, _) in self
            .all
            .iter()
            .rev()
            .filter(|(feature, _)| !given.contains_key(&feature.name.key()))
        {
            if needed.contains(&feature.name.key()) {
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

    /// Those that are computed from a source.
    pub fn windowed(&self) -> Vec<(&Feature, &Windowed)> {
        let computed = self
            .all
            .iter()
            .filter(|(feature, _)| !self.given.contains_key(&feature.name.key()));
        computed
            .filter_map(|(feature, _)| Some((feature, feature.windowed()?)))
            .collect()
    }

    /// Those that come with the request.
    pub fn requests(&self) -> impl Iterator<Item = &Feature> {
        self.all
            .iter()
            .map(|(feature, _)| feature)
            .filter(|feature| matches!(feature.definition.0, Kind::Request { .. }))
    }

    /// `rows` with the [`Feature::column`] of every feature. It has the columns of `input`, and
    /// those of the [`Self::windowed`] ones.
    pub fn computed(
        &self,
        state: &SessionState,
        mut rows: LogicalPlan,
        input: &Schema,
    ) -> Result<LogicalPlan> {
        for depth in 0..=self.all.iter().map(|(_, depth)| *depth).max().unwrap_or(0) {
            let level = self.all.iter().filter(|(_, own)| *own == depth);
            let computed = level.filter_map(|(feature, _)| {
                let expr = compute(
                    state,
                    feature,
                    self.given.get(&feature.name.key()),
                    &rows,
                    input,
                )
                .transpose()?;
                Some(expr.map(|expr| expr.alias(feature.column())))
            });
            let computed = computed.collect::<Result<Vec<_>>>()?;
            if !computed.is_empty() {
                let columns = rows
                    .schema()
                    .columns()
                    .into_iter()
                    .map(Expr::Column)
                    .chain(computed)
                    .collect::<Vec<_>>();
                rows = analyzed(
                    state,
                    LogicalPlanBuilder::from(rows).project(columns)?.build()?,
                )?;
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
        let rows = self.computed(state, rows, input)?;
        // A feature whose value is a column of its own name stands in for that column.
        let stands_for = |feature: &Feature, name: &str| {
            same_name(feature.name.base(), name)
                && match &feature.definition.0 {
                    Kind::Request { column, .. } => same_name(column, name),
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

/// The expression for a feature that is `given` in that type, or has no source.
fn compute(
    state: &SessionState,
    feature: &Feature,
    given: Option<&DataType>,
    rows: &LogicalPlan,
    input: &Schema,
) -> Result<Option<Expr>> {
    let from_input = |name: &str, data_type: DataType| {
        let (field, declared) = (
            input.field(column_index(input, name)?),
            Field::new(name, data_type, true),
        );
        check_fits(field.data_type(), &declared)
            .map(|()| exactly_expr(column(field.name()), &declared))
    };
    let expr = match &feature.definition.0 {
        _ if let Some(data_type) = given => from_input(feature.name.base(), data_type.clone()),
        Kind::Windowed(_) => return Ok(None),
        Kind::Derived { expression, inputs } => {
            plan_derived(state, expression, inputs, rows.schema())
        }
        Kind::Request { column, data_type } => from_input(column, request_type(data_type)?),
    };
    expr.map(Some)
        .map_err(|error| error.within(format_args!("feature {}", feature.name)))
}
