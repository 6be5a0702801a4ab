//! From the features that a call lists to the values that they take, and back.

use std::collections::HashMap;

use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use tarn_udtf::convert::{check_fits, exactly_expr};
use tarn_udtf::planner::analyzed;
use tarn_udtf::{Result, column_index, distinct_names, same_name};

use super::column;
use crate::Feature;
use crate::define::{Kind, Windowed, plan_derived, request_type, stored};
use crate::host::Host;

/// Some features, and all that they are derived from.
pub struct Needs {
    pub listed: Vec<Feature>,
    /// Each comes after its inputs, with the length of the longest chain below it.
    all: Vec<(Feature, usize)>,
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
                    None => visit(host, stored(host, input)?, all, depths)?,
                };
                depth = depth.max(below + 1);
            }
            if depths.insert(feature.name.key(), depth).is_none() {
                all.push((feature, depth));
            }
            Ok(depth)
        }
        listed.iter().try_for_each(|feature| host.may_read(feature))?;
        let (mut all, mut depths) = (Vec::new(), HashMap::new());
        listed.iter().try_for_each(|feature| visit(host, feature.clone(), &mut all, &mut depths).map(drop))?;
        Ok(Self { listed, all })
    }

    /// Those that are computed from a source.
    pub fn windowed(&self) -> Vec<(&Feature, &Windowed)> {
        self.all.iter().filter_map(|(feature, _)| Some((feature, feature.windowed()?))).collect()
    }

    /// Those that come with the request.
    pub fn requests(&self) -> impl Iterator<Item = &Feature> {
        self.all
            .iter()
            .map(|(feature, _)| feature)
            .filter(|feature| matches!(feature.definition.0, Kind::Request { .. }))
    }

    /// The result of a call: the `kept` columns of its input, the listed features, and `extra`.
    ///
    /// `rows` has the columns of `input`, and the [`Feature::column`] of each windowed feature.
    pub fn finish(
        &self,
        host: &dyn Host,
        mut rows: LogicalPlan,
        input: &Schema,
        kept: &[usize],
        extra: Option<Expr>,
    ) -> Result<LogicalPlan> {
        for depth in 0..=self.all.iter().map(|(_, depth)| *depth).max().unwrap_or(0) {
            let level = self.all.iter().filter(|(_, own)| *own == depth);
            let computed = level.filter_map(|(feature, _)| {
                Some(compute(host, feature, &rows, input).transpose()?.map(|expr| expr.alias(feature.column())))
            });
            let computed = computed.collect::<Result<Vec<_>>>()?;
            if !computed.is_empty() {
                let columns = rows.schema().columns().into_iter().map(Expr::Column).chain(computed).collect::<Vec<_>>();
                rows = analyzed(host.default_state(), LogicalPlanBuilder::from(rows).project(columns)?.build()?)?;
            }
        }

        // A request that is named after its column stands in for that column.
        let stands_for = |feature: &Feature, name: &str| matches!(&feature.definition.0, Kind::Request { column, .. } if same_name(column, name) && same_name(feature.name.base(), name));
        let kept = kept
            .iter()
            .map(|&index| input.field(index).name())
            .filter(|name| !self.listed.iter().any(|feature| stands_for(feature, name)));
        let features = self.listed.iter().map(|feature| column(feature.column()).alias(feature.name.base()));
        let columns: Vec<Expr> = kept.map(column).chain(features).chain(extra).collect();
        distinct_names(columns.iter().map(|expr| expr.qualified_name().1))
            .map_err(|error| error.with_help(["a feature's column has the feature's name, without its schema"]))?;
        Ok(LogicalPlanBuilder::from(rows).project(columns)?.build()?)
    }
}

/// The expression for a feature that has no source.
fn compute(host: &dyn Host, feature: &Feature, rows: &LogicalPlan, input: &Schema) -> Result<Option<Expr>> {
    let expr = match &feature.definition.0 {
        Kind::Windowed(_) => return Ok(None),
        Kind::Derived { expression, inputs } => plan_derived(host.default_state(), expression, inputs, rows.schema()),
        Kind::Request { column: name, data_type } => column_index(input, name).and_then(|index| {
            let (field, declared) = (input.field(index), Field::new(name, request_type(data_type)?, true));
            check_fits(field.data_type(), &declared).map(|()| exactly_expr(column(field.name()), &declared))
        }),
    };
    expr.map(Some).map_err(|error| error.within(format_args!("feature {}", feature.name)))
}
