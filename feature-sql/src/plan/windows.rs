//! Plans the joins that give labels their windowed features: one for each source.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use datafusion::arrow::array::new_empty_array;
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::logical_expr::utils::disjunction;
use datafusion::logical_expr::{EmptyRelation, Expr, LogicalPlan, LogicalPlanBuilder, when};
use tarn_common::{Error, Result, column_index, same_name, type_name};
use tarn_dialect::attempt;
use tarn_windows::Micros;

use super::inlined::Inlined;
use super::source::SourcePlan;
use crate::host::Host;
use crate::join::{
    Measure, MeasureGroup, OwnLabels, Reach, WindowEnds, as_key, index_or_push, instant_type,
    is_time, join,
};
use crate::stored::{Feature, Source, Windowed};

/// Rows that have the features' entity and time columns under the same names.
pub struct Labels<'a> {
    /// The label rows, whose columns have no qualifiers.
    pub rows: LogicalPlan,
    /// The column that is the time for all features, in place of each one's own.
    pub time: Option<&'a str>,
    /// A column that no source may have, since it is what a model is to predict.
    pub target: Option<&'a str>,
}

/// Joins the labels with their windowed features. The result has the labels' columns, and then the
/// [`Feature::column`] of each feature, in no particular order.
pub async fn with_windows(
    host: &dyn Host,
    labels: Labels<'_>,
    features: &[(&Feature, &Windowed)],
) -> Result<LogicalPlan> {
    let mut by_source: BTreeMap<String, Vec<(&Feature, &Windowed)>> = BTreeMap::new();
    for &(feature, windowed) in features {
        by_source
            .entry(windowed.source.relation_key())
            .or_default()
            .push((feature, windowed));
    }

    // Chain one join for each source: the output of one is the labels of the next.
    let schema = Arc::clone(labels.rows.schema().inner());
    let mut rows = labels.rows;
    for features in by_source.values() {
        let first = features[0].0;
        let source = &features[0].1.source;
        let plan = SourcePlan::of(host, source)
            .await
            .map_err(|error| error.within(format_args!("feature {}", first.name)))?;
        if let Some(target) = labels.target.filter(|target| plan.has_column(target)) {
            return Err(Error::new(format!(
                "the label `{target}` is also a column of the source of feature {}",
                first.name
            ))
            .with_help(["features could give away what the model is to predict; \
                 rename the label if it is something else"]));
        }
        let mut scan = EventScan::new(&plan, features, Errors::InWindows)?;
        for (index, (feature, windowed)) in features.iter().enumerate() {
            scan.add(index, feature, windowed, &schema, labels.time)
                .map_err(|error| error.within(format_args!("feature {}", feature.name)))?;
        }
        let (events, groups) = scan.finish()?;
        rows = join(rows, events, groups)?;
    }
    Ok(rows)
}

/// Plans the events that features of one source and entity read, and the groups that compute the
/// features from them. It is the events' side of a join, for a caller that has no labels.
pub fn events_of(
    plan: &SourcePlan,
    features: &[(&Feature, &Windowed)],
) -> Result<(LogicalPlan, Vec<MeasureGroup>)> {
    let (_, scan) = without_labels(plan, features, Errors::AtOnce)?;
    scan.finish()
}

/// Computes features of one source, entity, time column and grid at each of `ends` at which one of
/// their windows holds an event. The result has the entity columns, the time [`VISIBLE_AT`], and the
/// [`Feature::column`] of each feature. This fills in the `reaches` of `ends`.
pub fn at_window_ends(
    plan: &SourcePlan,
    features: &[(&Feature, &Windowed)],
    mut ends: WindowEnds,
) -> Result<LogicalPlan> {
    let (labels, scan) = without_labels(plan, features, Errors::InWindows)?;
    let (events, mut groups) = scan.finish()?;

    // The first group makes the labels, so it needs the filters of all groups.
    let mut carried = groups[0].carried.clone();
    let mut longest = BTreeMap::new();
    for group in &groups {
        for measure in &group.measures {
            let mut carry = |column: usize| index_or_push(&mut carried, group.carried[column]);
            let filter = measure.filter.map(&mut carry);
            let error = measure.filter.and(measure.error).map(&mut carry);
            let duration: &mut Micros = longest.entry((filter, error)).or_default();
            *duration = measure.window.duration.unwrap_or(0).max(*duration);
        }
    }
    let reaches = longest
        .into_iter()
        .map(|((filter, error), duration)| Reach {
            duration,
            filter,
            error,
        });
    ends.reaches = reaches.collect();
    groups[0].carried = carried;
    join_own_labels(OwnLabels::WindowEnds(ends), labels, events, groups)
}

/// Computes features of one source and entity at `time`, for at least the entities that have an
/// event in a window. The result has the columns that [`at_window_ends`] gives. It is `None` if the
/// features differ in their time column or order, since they then read different events.
pub fn at_one_time(
    plan: &SourcePlan,
    features: &[(&Feature, &Windowed)],
    time: Micros,
) -> Result<Option<LogicalPlan>> {
    let (labels, scan) = without_labels(plan, features, Errors::InWindows)?;
    let (events, groups) = scan.finish()?;
    (groups.len() == 1)
        .then(|| join_own_labels(OwnLabels::At(time), labels, events, groups))
        .transpose()
}

/// A join that makes its own labels, which have the columns of `labels`.
fn join_own_labels(
    which: OwnLabels,
    labels: Schema,
    events: LogicalPlan,
    mut groups: Vec<MeasureGroup>,
) -> Result<LogicalPlan> {
    groups[0].own_labels = Some(which);
    let labels = LogicalPlan::EmptyRelation(EmptyRelation {
        produce_one_row: false,
        schema: Arc::new(labels.try_into()?),
    });
    Ok(join(labels, events, groups)?)
}

/// The name of the time column of labels that no input gives.
pub const VISIBLE_AT: &str = "#time";

/// Scans the events for `features`. A schema of the entity columns and a time stands in for the labels.
fn without_labels<'a>(
    plan: &'a SourcePlan,
    features: &[(&Feature, &Windowed)],
    errors: Errors,
) -> Result<(Schema, EventScan<'a>)> {
    let source = &features[0].1.source;
    let time = Field::new(VISIBLE_AT, instant_type(), true);
    let keys = source
        .entity
        .iter()
        .zip(plan.entity(source)?)
        .map(|(path, key)| Field::new(path.base(), key.data_type, true));
    let labels = Schema::new(keys.chain([time]).collect::<Vec<_>>());
    let mut scan = EventScan::new(plan, features, errors)?;
    for (index, (feature, windowed)) in features.iter().enumerate() {
        scan.add(index, feature, windowed, &labels, Some(VISIBLE_AT))
            .map_err(|error| error.within(format_args!("feature {}", feature.name)))?;
    }
    Ok((labels, scan))
}

/// When an event is an error if a feature's input or filter cannot be computed for it.
#[derive(Clone, Copy, PartialEq)]
enum Errors {
    AtOnce,
    /// Only if the window of a label holds it.
    InWindows,
}

/// Builds the events' side of one join: the columns and rows of a source that its features read.
struct EventScan<'a> {
    plan: &'a SourcePlan<'a>,
    /// The rows that the expressions below are over.
    inlined: Inlined<'a>,
    /// Each feature's filter.
    filters: Vec<Option<Expr>>,
    /// Whether the features' filters differ or may fail, so that the join has to check each
    /// feature's own.
    masked: bool,
    errors: Errors,
    /// Whether the errors of a filter wait for a window.
    filters_may_fail: bool,
    /// The distinct expressions that the join reads from each event.
    columns: Vec<Expr>,
    /// The groups so far, each with its `THEN BY` expression.
    groups: Vec<(MeasureGroup, Option<Expr>)>,
}

impl<'a> EventScan<'a> {
    fn new(
        plan: &'a SourcePlan<'a>,
        features: &[(&Feature, &Windowed)],
        errors: Errors,
    ) -> Result<Self> {
        let inlined = match errors {
            Errors::AtOnce => Inlined::unchanged(plan),
            Errors::InWindows => Inlined::new(plan, &plan.time(&features[0].1.source)?.expr)?,
        };
        let mut filters = Vec::new();
        for (_, windowed) in features {
            let filter = plan.filter(&windowed.source)?;
            filters.push(filter.map(|filter| inlined.expr(filter)).transpose()?);
        }
        let mut filters_may_fail = false;
        for filter in HashSet::<&Expr>::from_iter(filters.iter().flatten()) {
            filters_may_fail |= errors == Errors::InWindows && inlined.base.may_fail(filter)?;
        }
        let masked = filters_may_fail || filters.iter().any(|filter| *filter != filters[0]);
        Ok(Self {
            plan,
            inlined,
            filters,
            masked,
            errors,
            filters_may_fail,
            columns: Vec::new(),
            groups: Vec::new(),
        })
    }

    /// Adds a feature to the group that it belongs in. `index` is its position among the features
    /// that [`Self::new`] was given.
    fn add(
        &mut self,
        index: usize,
        feature: &Feature,
        windowed: &Windowed,
        labels: &Schema,
        time: Option<&str>,
    ) -> Result<()> {
        let source = &windowed.source;
        let then_by = source
            .then_by
            .as_ref()
            .map(|column| self.plan.column(column))
            .transpose()?
            .map(|column| column.expr);

        // Share a group with the features that have the same keys, time and `THEN BY`.
        let new_group = self.group(source, labels, time)?;
        let same = |(group, group_then_by): &(MeasureGroup, Option<Expr>)| {
            (
                &group.event_keys,
                group.event_time,
                &group.label_keys,
                group.label_time,
                group_then_by,
            ) == (
                &new_group.event_keys,
                new_group.event_time,
                &new_group.label_keys,
                new_group.label_time,
                &then_by,
            )
        };
        let group_index = self
            .groups
            .iter()
            .position(same)
            .unwrap_or(self.groups.len());
        if group_index == self.groups.len() {
            self.groups.push((new_group, then_by.clone()));
        }

        // Carry the columns that the feature reads, including those that order tied events.
        let (input, data_type) = self.plan.measure(windowed)?;
        let mut filter = self.filters[index].clone().filter(|_| self.masked);
        let group = &mut self.groups[group_index].0;
        let columns = &mut self.columns;
        let mut carry =
            |expr: Expr| index_or_push(&mut group.carried, index_or_push(columns, expr));
        if windowed.aggregate.function.depends_on_order() {
            // Rows that agree up to the last column that the feature reads give it the same value,
            // so the columns after that one need not be read.
            let all = self.plan.rows.schema().columns();
            let written_filter = self.plan.filter(source)?;
            let read = input
                .iter()
                .chain(&written_filter)
                .flat_map(Expr::column_refs);
            let deciding = read
                .filter_map(|column| self.plan.rows.schema().maybe_index_of_column(column))
                .max()
                .map_or(0, |last| last + 1);
            let mut order = Vec::new();
            for key in then_by
                .into_iter()
                .chain(all.into_iter().take(deciding).map(Expr::Column))
            {
                // A value that cannot be computed sorts as a NULL.
                let key = self.inlined.expr(key)?;
                let waits = self.errors == Errors::InWindows && self.inlined.base.may_fail(&key)?;
                order.push(carry(if waits { attempt(key).value } else { key }));
            }
            if order.len() > group.tie_break.len() {
                group.tie_break = order;
            }
        }
        // An input such as `price / quantity` may fail on the rows that its filter keeps out.
        let input = input.map(|input| self.inlined.expr(input)).transpose()?;
        let mut input = match (input, &filter) {
            (Some(input), Some(filter)) if !matches!(input, Expr::Column(_)) => {
                Some(when(filter.clone(), input).end()?)
            }
            (input, _) => input,
        };

        // An input that is computed includes its filter, so its errors are those of both.
        let mut error = None;
        for expr in filter.iter_mut().chain(&mut input) {
            if self.errors == Errors::InWindows && self.inlined.base.may_fail(expr)? {
                let attempted = attempt(expr.clone());
                *expr = attempted.value;
                error = Some(attempted.error);
            }
        }
        let input = input.map(&mut carry);
        let filter = filter.map(&mut carry);
        let error = error.map(&mut carry);
        let field = Arc::new(Field::new(feature.column(), data_type, true));
        group.measures.push(Measure {
            aggregate: windowed.aggregate,
            window: windowed.window.to_window(),
            input,
            filter,
            error,
            field,
        });
        Ok(())
    }

    /// A group without measures, which pairs the source's entity and time columns with the labels'.
    fn group(
        &mut self,
        source: &Source,
        labels: &Schema,
        time: Option<&str>,
    ) -> Result<MeasureGroup> {
        let mut group = MeasureGroup {
            event_time: index_or_push(
                &mut self.columns,
                self.inlined.expr(self.plan.time(source)?.expr)?,
            ),
            ..MeasureGroup::default()
        };
        for (path, key) in source.entity.iter().zip(self.plan.entity(source)?) {
            group
                .label_keys
                .push(key_column(labels, path.base(), &key.data_type)?);
            group.event_keys.push(index_or_push(
                &mut self.columns,
                self.inlined.expr(key.expr)?,
            ));
        }
        let name = time.unwrap_or(source.time.base());
        group.label_time = label_column(labels, name, "time").map_err(|error| {
            error.with_help(["timeseries_column names another column to use as the time"])
        })?;
        match labels.field(group.label_time).data_type() {
            found if is_time(found) || found.is_null() => Ok(group),
            found => Err(Error::new(format!(
                "the time column `{name}` is a {}, not a DATE or a TIMESTAMP",
                type_name(found)
            ))),
        }
    }

    /// The plan of the events, and the groups that refer to its columns.
    fn finish(self) -> Result<(LogicalPlan, Vec<MeasureGroup>)> {
        let mut events = LogicalPlanBuilder::from(self.inlined.base.rows);
        let mut distinct = Vec::new();
        for filter in self.filters {
            index_or_push(&mut distinct, filter);
        }
        // Drop the rows that pass no feature's filter before the join, unless some feature has
        // none or a filter may fail. Past a few dozen filters, checking each twice costs more than
        // it saves.
        if let Some(any) = distinct
            .into_iter()
            .collect::<Option<Vec<_>>>()
            .filter(|filters| filters.len() <= 32 && !self.filters_may_fail)
            .and_then(disjunction)
        {
            events = events.filter(any)?;
        }
        let columns = self.columns.into_iter().enumerate().map(|(index, expr)| {
            if matches!(expr, Expr::Column(_)) {
                expr
            } else {
                expr.alias(format!("#{index}"))
            }
        });
        Ok((
            events.project(columns)?.build()?,
            self.groups.into_iter().map(|(group, _)| group).collect(),
        ))
    }
}

/// The index of the column `name` in `input`. If it is missing, the error names its `role`.
fn label_column(input: &Schema, name: &str, role: &str) -> Result<usize> {
    column_index(input, name).map_err(|error| {
        let is_ambiguous = input
            .fields()
            .iter()
            .any(|field| same_name(field.name(), name));
        if is_ambiguous {
            return error;
        }
        Error::new(format!("the input lacks the {role} column `{name}`")).with_help(error.help())
    })
}

/// The index of the entity column `name` in `input`. Fails unless its values can be compared with
/// keys of the type `entity`.
pub fn key_column(input: &Schema, name: &str, entity: &DataType) -> Result<usize> {
    let index = label_column(input, name, "entity")?;
    as_key(&new_empty_array(input.field(index).data_type()), entity)
        .map_err(|error| error.within(format_args!("the input's column `{name}`")))?;
    Ok(index)
}
