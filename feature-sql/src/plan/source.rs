//! A source's rows, and a feature's expressions over them.

use datafusion::arrow::datatypes::{DataType, Fields};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, cast, lit};
use datafusion::sql::sqlparser::ast::{self, Ident};
use tarn_common::convert::decoded;
use tarn_common::{Error, Name, Result, distinct_names, same_name, type_name};
use tarn_dialect::planner::{analyzed_projection, folded, may_fail, plan_expr};
use tarn_dialect::syntax::parse_expr;
use tarn_dialect::{changing_call, row_wise};
use tarn_windows::{Frame, Micros};

use crate::host::Host;
use crate::join::{event_time, holding, is_time};
use crate::stored::{Feature, Source, Windowed};

/// The planned relation of a [`Source`].
pub struct SourcePlan<'a> {
    state: &'a SessionState,
    /// The relation's rows, with its column names in lower case.
    pub rows: LogicalPlan,
}

/// An expression over a source, and the type of its values.
pub struct SourceExpr {
    pub expr: Expr,
    pub data_type: DataType,
}

impl<'a> SourcePlan<'a> {
    /// Wraps a planned relation. Fails if it calls a function that is not immutable.
    pub fn new(state: &'a SessionState, rows: LogicalPlan) -> Result<Self> {
        rows.apply_with_subqueries(|plan| {
            plan.apply_expressions(
                |expr| Ok(immutable(expr).map(|()| TreeNodeRecursion::Continue)?),
            )
        })?;
        Ok(Self {
            state,
            rows: folded(rows)?,
        })
    }

    /// Plans the relation of a stored source.
    pub async fn of(host: &'a dyn Host, source: &Source) -> Result<Self> {
        let rows = host.plan(source.query()?, &source.bindings).await;
        rows.and_then(|rows| Self::new(host.default_state(), rows))
            .map_err(|error| error.within(format_args!("source {}", source.relation)))
    }

    /// The same source with other `rows`, which have its columns.
    pub fn over(&self, rows: LogicalPlan) -> Self {
        Self {
            state: self.state,
            rows,
        }
    }

    /// The condition that a row's time is in `frame`, in a form that lets a scan skip files.
    pub fn within(&self, source: &Source, frame: Frame) -> Result<Expr> {
        let SourceExpr { expr, data_type } = self.time(source)?;

        // The exact condition wraps the column in a function, which a scan cannot prune by. So
        // looser bounds in the column's own type are added to it.
        let coarse = |t| holding(&data_type, t).map(lit);
        let from = coarse(frame.start).map(|start| expr.clone().gt_eq(start));
        let to = coarse(frame.end).map(|end| expr.clone().lt_eq(end));
        let exact = event_time(expr.clone())
            .gt_eq(lit(frame.start))
            .and(event_time(expr).lt(lit(frame.end)));
        Ok(from.into_iter().chain(to).fold(exact, Expr::and))
    }

    /// Plans the SQL expression `text` over the source.
    pub fn expr(&self, text: &str) -> Result<SourceExpr> {
        self.typed(parse_expr(text)?)
    }

    /// Plans a reference to a column, or to a field that is nested in one.
    pub fn column(&self, path: &Name) -> Result<SourceExpr> {
        let mut parts: Vec<Ident> = path
            .parts
            .iter()
            .map(|part| Ident::with_quote('`', part))
            .collect();
        let expr = if parts.len() == 1 {
            ast::Expr::Identifier(parts.remove(0))
        } else {
            ast::Expr::CompoundIdentifier(parts)
        };
        self.typed(expr).map_err(|error| error.at(path.position))
    }

    /// Plans an expression, checks that a feature may use it, and casts it to its decoded type.
    fn typed(&self, expr: ast::Expr) -> Result<SourceExpr> {
        let expr = plan_expr(self.state, expr, self.rows.schema())?;
        row_wise(&expr, "a feature's input or filter")?;
        immutable(&expr)?;
        let planned_type = match &expr {
            Expr::Column(_) => expr.get_type(self.rows.schema())?,
            _ => settled_type(self.state, &self.rows, &expr)?,
        };
        let data_type = decoded(&planned_type).clone();
        Ok(SourceExpr {
            expr: if data_type == planned_type {
                expr
            } else {
                cast(expr, data_type.clone())
            },
            data_type,
        })
    }

    /// Whether `expr` cannot be computed for some rows.
    pub fn may_fail(&self, expr: &Expr) -> Result<bool> {
        may_fail(self.state, &self.rows, expr)
    }

    /// Plans the source's `WHERE` condition, if it has one.
    pub fn filter(&self, source: &Source) -> Result<Option<Expr>> {
        let Some(text) = &source.filter else {
            return Ok(None);
        };
        let filter = self.expr(text)?;
        if filter.data_type != DataType::Boolean {
            return Err(Error::new(format!(
                "WHERE takes a condition, not a {}",
                type_name(&filter.data_type)
            )));
        }
        Ok(Some(filter.expr))
    }

    /// Plans the entity columns, and checks that each has a type that can be a key.
    pub fn entity(&self, source: &Source) -> Result<Vec<SourceExpr>> {
        let mut keys = Vec::new();
        for path in &source.entity {
            let key = self.column(path)?;
            let data_type = &key.data_type;
            if data_type.is_temporal() || data_type.is_nested() || data_type.is_null() {
                let message = format!(
                    "the entity column `{}` is a {}",
                    path.base(),
                    type_name(data_type)
                );
                return Err(path.error(message).with_help([
                    "an entity is a key, such as a string or an integer; time goes in TIMESERIES",
                ]));
            }
            keys.push(key);
        }
        Ok(keys)
    }

    /// Plans the `TIMESERIES` column, and checks that it is a date or a timestamp.
    pub fn time(&self, source: &Source) -> Result<SourceExpr> {
        let time = self.column(&source.time)?;
        if !is_time(&time.data_type) {
            let found = type_name(&time.data_type);
            return Err(source.time.error(format!(
                "the time column `{}` is a {found}, not a DATE or a TIMESTAMP",
                source.time.base()
            )));
        }
        Ok(time)
    }

    /// Checks the clauses after the relation and its filter.
    pub fn check_columns(&self, source: &Source) -> Result<()> {
        self.entity(source)?;
        self.time(source)?;
        if let Some(column) = &source.then_by {
            self.column(column)?;
        }
        distinct_names(source.entity.iter().chain([&source.time]).map(Name::base))
            .map_err(|error| error.at(source.entity[0].position))
    }

    /// A feature's input, and the type of its values.
    pub fn measure(&self, windowed: &Windowed) -> Result<(Option<Expr>, DataType)> {
        let input = windowed
            .input
            .as_deref()
            .map(|input| self.expr(input))
            .transpose()?;
        let data_type = windowed.aggregate.function.result_type(
            input
                .as_ref()
                .map_or(&DataType::Null, |input| &input.data_type),
        )?;
        Ok((input.map(|input| input.expr), data_type))
    }

    /// Every expression of a feature over its source.
    pub fn inputs(&self, windowed: &Windowed) -> Result<Vec<Expr>> {
        let source = &windowed.source;
        let mut exprs: Vec<_> = self
            .measure(windowed)?
            .0
            .into_iter()
            .chain(self.filter(source)?)
            .collect();
        for column in source
            .entity
            .iter()
            .chain([&source.time])
            .chain(&source.then_by)
        {
            exprs.push(self.column(column)?.expr);
        }
        Ok(exprs)
    }

    /// The distinct entities, with the `extra` columns, of the rows before `end` that pass
    /// `filter`.
    pub fn entities(
        &self,
        source: &Source,
        filter: Option<Expr>,
        end: Micros,
        extra: impl IntoIterator<Item = Expr>,
    ) -> Result<LogicalPlan> {
        let keys: Vec<Expr> = self
            .entity(source)?
            .into_iter()
            .map(|key| key.expr)
            .collect();
        let known = keys.iter().cloned().map(Expr::is_not_null).chain(filter);
        let condition = known.fold(event_time(self.time(source)?.expr).lt(lit(end)), Expr::and);
        let columns = keys
            .into_iter()
            .zip(&source.entity)
            .map(|(key, path)| key.alias(path.base()))
            .chain(extra);
        Ok(LogicalPlanBuilder::from(self.rows.clone())
            .filter(condition)?
            .project(columns)?
            .distinct()?
            .build()?)
    }

    /// Whether it has a column, or a field of one, called `name`.
    pub fn has_column(&self, name: &str) -> bool {
        fn has(fields: &Fields, name: &str) -> bool {
            fields.iter().any(|field| {
                same_name(field.name(), name)
                    || matches!(field.data_type(), DataType::Struct(inner) if has(inner, name))
            })
        }
        has(self.rows.schema().fields(), name)
    }
}

/// What a feature reads of its source.
pub struct SourceUse {
    /// The source, cut down to what the feature's expressions refer to.
    pub rows: LogicalPlan,
    /// The type of its time column.
    pub time_type: DataType,
}

impl SourceUse {
    /// `None` for a feature that has no source.
    pub async fn of(host: &dyn Host, feature: &Feature) -> Result<Option<Self>> {
        let Some(windowed) = feature.windowed() else {
            return Ok(None);
        };
        let plan = SourcePlan::of(host, &windowed.source).await?;
        let time_type = plan.time(&windowed.source)?.data_type;
        let inputs = plan
            .inputs(windowed)?
            .into_iter()
            .zip(0..)
            .map(|(expr, index)| expr.alias(format!("#{index}")));
        Ok(Some(Self {
            rows: LogicalPlanBuilder::from(plan.rows)
                .project(inputs)?
                .build()?,
            time_type,
        }))
    }
}

/// The type of `expr` once it has been coerced, which also finds the operands that do not fit.
pub fn settled_type(state: &SessionState, rows: &LogicalPlan, expr: &Expr) -> Result<DataType> {
    let value = expr.clone().alias("#value");
    let plan = analyzed_projection(state, rows.clone(), [value])?;
    Ok(plan.schema().field(0).data_type().clone())
}

/// Refuses a function whose value depends on when it is called.
pub fn immutable(expr: &Expr) -> Result<()> {
    match changing_call(expr) {
        Some(Expr::ScalarFunction(call)) => Err(Error::new(format!(
            "{}() is not immutable, so a feature cannot use it",
            call.name()
        ))
        .with_help(["a feature's value at a given time must be the same whenever it is computed"])),
        _ => Ok(()),
    }
}
