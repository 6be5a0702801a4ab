//! Plans the joins that give labels their windowed features: one for each source.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::new_empty_array;
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::logical_expr::utils::disjunction;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, when};
use tarn_common::{Error, Result, column_index, same_name, type_name};

use super::execute::instant_type;
use super::source::SourcePlan;
use crate::host::Host;
use crate::join::{Group, Measure, as_key, is_time, join, place};
use crate::stored::{Feature, Source, Windowed};

/// Rows that have the features' entity and time columns under the same names.
pub struct Labels<'a> {
    /// Its columns have no qualifiers.
    pub rows: LogicalPlan,
    /// The column that is the time for all features, in place of each one's own.
    pub time: Option<&'a str>,
    /// A column that no source may have, since it is what a model is to predict.
    pub target: Option<&'a str>,
}

/// The labels, and then the [`Feature::column`] of each feature, in no particular order.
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
    let (schema, mut rows) = (Arc::clone(labels.rows.schema().inner()), labels.rows);
    for features in by_source.values() {
        let (first, source) = (features[0].0, &features[0].1.source);
        let plan = SourcePlan::of(host, source)
            .await
            .map_err(|error| error.within(format_args!("feature {}", first.name)))?;
        if let Some(target) = labels.target.filter(|target| plan.has_column(target)) {
            return Err(Error::new(format!(
                "the label `{target}` is also a column of the source of feature {}",
                first.name
            ))
            .with_help([
                "features could give away what the model is to predict; rename the label if it is something else",
            ]));
        }
        let mut scan = Scan::new(&plan, features)?;
        for (index, (feature, windowed)) in features.iter().enumerate() {
            scan.add(index, feature, windowed, &schema, labels.time)
                .map_err(|error| error.within(format_args!("feature {}", feature.name)))?;
        }
        let (events, groups) = scan.finish()?;
        rows = join(rows, events, groups)?;
    }
    Ok(rows)
}

/// The columns that features of one source and entity read, and what each does with them.
pub fn events_of(
    plan: &SourcePlan,
    features: &[(&Feature, &Windowed)],
) -> Result<(LogicalPlan, Vec<Group>)> {
    let (source, time) = (
        &features[0].1.source,
        Field::new("#time", instant_type(), true),
    );
    let keys = source
        .entity
        .iter()
        .zip(plan.entity(source)?)
        .map(|(path, key)| Field::new(path.base(), key.data_type, true));
    let (labels, mut scan) = (
        Schema::new(keys.chain([time]).collect::<Vec<_>>()),
        Scan::new(plan, features)?,
    );
    for (index, (feature, windowed)) in features.iter().enumerate() {
        scan.add(index, feature, windowed, &labels, Some("#time"))?;
    }
    scan.finish()
}

/// One source, as its features read it.
struct Scan<'a> {
    plan: &'a SourcePlan<'a>,
    /// Each feature's filter.
    filters: Vec<Option<Expr>>,
    /// Whether the filters differ, so that each has to be checked again.
    masked: bool,
    columns: Vec<Expr>,
    /// Each with the expression that it orders ties by first.
    groups: Vec<(Group, Option<Expr>)>,
}

impl<'a> Scan<'a> {
    fn new(plan: &'a SourcePlan<'a>, features: &[(&Feature, &Windowed)]) -> Result<Self> {
        let filters = features
            .iter()
            .map(|(_, windowed)| plan.filter(&windowed.source))
            .collect::<Result<Vec<_>>>()?;
        let masked = filters.iter().any(|filter| *filter != filters[0]);
        Ok(Self {
            plan,
            filters,
            masked,
            columns: Vec::new(),
            groups: Vec::new(),
        })
    }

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
        let new = self.group(source, labels, time)?;
        let same = |(group, own): &(Group, Option<Expr>)| {
            (
                &group.event_keys,
                group.event_time,
                &group.label_keys,
                group.label_time,
                own,
            ) == (
                &new.event_keys,
                new.event_time,
                &new.label_keys,
                new.label_time,
                &then_by,
            )
        };
        let at = self
            .groups
            .iter()
            .position(same)
            .unwrap_or(self.groups.len());
        if at == self.groups.len() {
            self.groups.push((new, then_by.clone()));
        }

        let (input, data_type) = self.plan.measure(windowed)?;
        let filter = self.filters[index].clone().filter(|_| self.masked);
        let (group, columns) = (&mut self.groups[at].0, &mut self.columns);
        let mut carry = |expr: Expr| place(&mut group.carried, place(columns, expr));
        if windowed.aggregate.function.depends_on_order() {
            // Rows that agree up to the last column that the feature reads give it the same value,
            // so the columns after that one need not be read.
            let all = self.plan.rows.schema().columns();
            let read = input
                .iter()
                .chain(&self.filters[index])
                .flat_map(Expr::column_refs);
            let deciding = read
                .filter_map(|column| self.plan.rows.schema().maybe_index_of_column(column))
                .max()
                .map_or(0, |last| last + 1);
            let order: Vec<usize> = then_by
                .into_iter()
                .chain(all.into_iter().take(deciding).map(Expr::Column))
                .map(&mut carry)
                .collect();
            if order.len() > group.tie_break.len() {
                group.tie_break = order;
            }
        }
        // An input such as `price / quantity` may fail on the rows that its filter keeps out.
        let input = match (input, &filter) {
            (Some(input), Some(filter)) if !matches!(input, Expr::Column(_)) => {
                Some(when(filter.clone(), input).end()?)
            }
            (input, _) => input,
        };
        let (input, filter) = (input.map(&mut carry), filter.map(&mut carry));
        let field = Arc::new(Field::new(feature.column(), data_type, true));
        group.measures.push(Measure {
            aggregate: windowed.aggregate,
            window: windowed.window.to_window(),
            input,
            filter,
            field,
        });
        Ok(())
    }

    fn group(&mut self, source: &Source, labels: &Schema, time: Option<&str>) -> Result<Group> {
        let mut group = Group {
            event_time: place(&mut self.columns, self.plan.time(source)?.expr),
            ..Group::default()
        };
        for (path, key) in source.entity.iter().zip(self.plan.entity(source)?) {
            group
                .label_keys
                .push(key_column(labels, path.base(), &key.data_type)?);
            group.event_keys.push(place(&mut self.columns, key.expr));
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

    fn finish(self) -> Result<(LogicalPlan, Vec<Group>)> {
        let mut events = LogicalPlanBuilder::from(self.plan.rows.clone());
        let mut distinct = Vec::new();
        for filter in self.filters {
            place(&mut distinct, filter);
        }
        // Past a few dozen, checking every filter twice costs more than it saves.
        if let Some(any) = distinct
            .into_iter()
            .collect::<Option<Vec<_>>>()
            .filter(|filters| filters.len() <= 32)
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

fn label_column(input: &Schema, name: &str, role: &str) -> Result<usize> {
    column_index(input, name).map_err(|error| {
        match input
            .fields()
            .iter()
            .any(|field| same_name(field.name(), name))
        {
            true => error,
            false => Error::new(format!("the input lacks the {role} column `{name}`"))
                .with_help(error.help()),
        }
    })
}

/// The column of `input` that holds the entity column `name`, whose values have `entity` as their
/// type.
pub fn key_column(input: &Schema, name: &str, entity: &DataType) -> Result<usize> {
    let index = label_column(input, name, "entity")?;
    as_key(&new_empty_array(input.field(index).data_type()), entity)
        .map_err(|error| error.within(format_args!("the input's column `{name}`")))?;
    Ok(index)
}
