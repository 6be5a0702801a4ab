//! Plans what follows `FROM`: a table, a path, or a call with its arguments.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use datafusion::arrow::compute::SortOptions;
use datafusion::common::{DFSchema, Result as DfResult, TableReference};
use datafusion::datasource::{ViewTable, provider_as_source};
use datafusion::execution::SessionState;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, TableSource, lit};
use datafusion::sql::sqlparser::ast::{self, FunctionArg, FunctionArgExpr, Spanned, TableFactor};
use tarn_common::threads::{cancelled, locked};
use tarn_common::{Error, Name, Position, Result};
use tokio::sync::{mpsc, oneshot};

use super::call::{Argument, Call, TableArgument, Value};
use super::constant::constant;
use super::context::TablePlanner;
use super::custom_plan::CustomPlans;
use super::final_types::with_final_types;
use super::fold::Aliases;
use super::names::AsOf;
use super::size::check_size;
use super::spelling::{folded, spellings};
use crate::analyzer::analyzed;
use crate::scope::outer_columns;
use crate::semantics::{SharedRows, changing_call, row_wise};
use crate::syntax::{derived, path, table, table_argument};
use crate::workarounds::{hide_keys, mark_lateral, plan_series_in_zone, told_apart, without_alias};

/// A question from the planning thread, for the method of `Names` that has the same name.
pub enum Request {
    Table(Name),
    TableAt(Name, AsOf),
    File(String),
    Call(Call),
}

type Requests = mpsc::UnboundedSender<(Request, oneshot::Sender<Result<LogicalPlan>>)>;

/// Plans the relations of one statement, on the planning thread.
#[derive(Debug)]
pub struct Relations {
    state: Arc<SessionState>,
    aliases: Arc<Aliases>,
    requests: Requests,
    /// Set while DataFusion is asked whether a name is a CTE. It would look the name up as a table
    /// too, and that must not count as a use of the table.
    probing: AtomicBool,
    /// Set when the next relation is one that this planner has handed back to DataFusion.
    delegating: AtomicBool,
    custom_plans: CustomPlans,
    shared_rows: SharedRows,
    /// The queries of the views that were asked for, which have been analyzed.
    pub views: Mutex<Vec<Arc<LogicalPlan>>>,
}

impl Relations {
    pub fn new(state: Arc<SessionState>, aliases: Arc<Aliases>, requests: Requests) -> Self {
        Self {
            state,
            aliases,
            requests,
            probing: AtomicBool::new(false),
            delegating: AtomicBool::new(false),
            custom_plans: CustomPlans::default(),
            shared_rows: SharedRows::default(),
            views: Mutex::default(),
        }
    }

    /// Sends `request` to the async side, and blocks until the answer comes.
    fn ask(&self, request: Request) -> Result<LogicalPlan> {
        let (reply, answer) = oneshot::channel();
        self.requests
            .send((request, reply))
            .map_err(|_| cancelled())?;
        answer.blocking_recv().map_err(|_| cancelled())?
    }

    /// Plans `relation`, or returns `None` to leave it to DataFusion.
    fn plan(
        &self,
        relation: &TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<Option<RelationPlanning>> {
        if self.requests.is_closed() {
            return Err(cancelled());
        }
        if let Some(plan) = self.custom_plans.plan(relation, context)? {
            return Ok(Some(planned_as(plan, None)?));
        }

        // Only a name or a call is planned here. Refuse the clauses that would go unheeded.
        let unsupported = |what: &str| Err(Error::new(format!("{what} is not supported")));
        let (written, arguments, alias) = match relation {
            TableFactor::Table {
                sample: Some(_), ..
            }
            | TableFactor::Derived {
                sample: Some(_), ..
            } => {
                return unsupported("TABLESAMPLE");
            }

            TableFactor::Table {
                with_ordinality: true,
                ..
            } => return unsupported("WITH ORDINALITY"),
            TableFactor::Pivot { .. } => return unsupported("PIVOT"),
            TableFactor::Unpivot { .. } => return unsupported("UNPIVOT"),
            TableFactor::Table { with_hints, .. } if !with_hints.is_empty() => {
                return unsupported("WITH after a table");
            }
            TableFactor::Table { partitions, .. } if !partitions.is_empty() => {
                return unsupported("PARTITION after a table");
            }
            TableFactor::Table {
                name, args, alias, ..
            } => (name, args.as_ref().map(|args| &args.args), alias),
            TableFactor::Function {
                name, args, alias, ..
            } => (name, Some(args), alias),
            _ => return Ok(None),
        };
        let name = Name::try_from(written)?;
        let version = if let TableFactor::Table { version, .. } = relation {
            version.as_ref()
        } else {
            None
        };

        // Decide what the name stands for: a version of a table, a call, a file, a CTE or a table.
        let mut changing = None;
        let request = match (arguments, path(written)) {
            (None, None) if let Some(version) = version => {
                Request::TableAt(name.clone(), AsOf::evaluate(&self.state, version)?)
            }
            _ if version.is_some() => {
                return Err(Error::new(
                    "only a table of the catalog has versions to choose from",
                ));
            }
            // DataFusion plans its own table functions.
            (Some(arguments), _) if self.state.table_functions().contains_key(&name.key()) => {
                let rows = match plan_series_in_zone(&name.key(), arguments, context)? {
                    Some(rows) => rows,
                    None => {
                        self.delegating.store(true, Ordering::Relaxed);
                        let rows = context.plan(without_alias(relation))?;
                        let qualifier = rows.schema().iter().find_map(|(table, _)| table.cloned());
                        let rows = LogicalPlanBuilder::from(told_apart(rows, relation)?);
                        match qualifier.filter(|_| alias.is_none()) {
                            Some(qualifier) => rows.alias(qualifier)?.build()?,
                            None => rows.build()?,
                        }
                    }
                };
                return Ok(Some(planned_as(rows, alias.clone())?));
            }
            (Some(arguments), _) => {
                let arguments = arguments
                    .iter()
                    .map(|argument| self.argument(argument, &mut changing, context));
                let arguments = arguments.collect::<Result<_>>()?;
                Request::Call(Call {
                    name: name.clone(),
                    arguments,
                })
            }
            (None, Some(path)) => Request::File(path.into()),
            (None, None) => {
                // A CTE hides a table, and only DataFusion knows which CTEs are in scope.
                self.probing.store(true, Ordering::Relaxed);
                let cte = context.plan(table(written.clone()));
                self.probing.store(false, Ordering::Relaxed);
                if let Ok(mut cte) = cte {
                    check_size(&cte)?;
                    self.check_outer_tables(&cte)?;
                    cte = with_final_types(cte)?;
                    let uses = self.aliases.table_uses.get(&name.base().to_lowercase());
                    if uses.is_some_and(|&uses| uses > 1) {
                        cte = self.shared_rows.share(cte)?;
                    }
                    return Ok(Some(planned_as(cte, alias.clone())?));
                }
                Request::Table(name.clone())
            }
        };
        let qualifier = match request {
            Request::Table(_) | Request::TableAt(..) => {
                context.object_name_to_table_reference(written.clone())?
            }
            _ => TableReference::bare(name.base()),
        };
        let is_table = matches!(request, Request::Table(_));
        // The scans of a table argument, of a table and of a file have names of their own.
        let is_known_by_scans = match &request {
            Request::Call(call) => {
                (call.arguments.iter()).any(|argument| matches!(argument.value, Value::Table(_)))
            }
            other => !matches!(other, Request::TableAt(..)),
        };
        let mut plan = self.ask(request)?;
        check_size(&plan)?;
        if let (LogicalPlan::Projection(view), true) = (&plan, is_table) {
            locked(&self.views).push(Arc::clone(&view.input));
        }

        // An argument such as `now()` has become a constant. This filter is always true, and keeps
        // the call in the plan to show that the rows depend on when they are read. The optimizer
        // drops it.
        if let Some(call) = changing {
            plan = LogicalPlanBuilder::from(plan)
                .filter(lit(true).or(call.is_null()))?
                .build()?;
        }

        // Qualify the columns with the name as written, unless an alias is going to replace it.
        let mut plan = folded(plan)?;
        if !is_known_by_scans {
            plan = told_apart(plan, relation)?;
        }
        if alias.is_none() {
            plan = LogicalPlanBuilder::from(plan).alias(qualifier)?.build()?;
        }
        Ok(Some(planned_as(plan, alias.clone())?))
    }

    /// Evaluates one argument of a call. If `changing` is empty and the argument has a call whose
    /// value varies, such as `now()`, that call is left there.
    fn argument(
        &self,
        argument: &FunctionArg,
        changing: &mut Option<Expr>,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<Argument> {
        let (name, expr) = match argument {
            FunctionArg::Named {
                name,
                arg: FunctionArgExpr::Expr(expr),
                ..
            } => (Some(name), expr),
            FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => (None, expr),
            _ => return Err(Error::new(format!("{argument} is not an argument"))),
        };
        let position = Position::of(name.map_or_else(|| expr.span(), |name| name.span));
        let value = match (table_argument::parts(expr), expr) {
            (Some((query, clauses)), _) => self
                .table_argument(query, clauses, context)
                .map(Value::Table),
            (_, ast::Expr::Identifier(ident)) => Err(Error::new(format!(
                "an argument is a constant or a table, and {ident} is neither"
            ))
            .with_help([format!(
                "write '{0}' for a name, or TABLE({0}) for a table",
                ident.value
            )])),
            (_, ast::Expr::Subquery(_)) => Err(Error::new("a query is passed as TABLE(query)")),
            _ => {
                let expr = context
                    .sql_to_expr(expr.clone(), &DFSchema::empty())
                    .map_err(Error::from);
                expr.and_then(|expr| {
                    *changing = changing.take().or_else(|| changing_call(&expr));
                    constant(&self.state, expr).map(Value::Scalar)
                })
            }
        };
        Ok(Argument {
            name: name.map(|name| name.value.clone()),
            value: value.map_err(|error| error.at(position))?,
            position,
        })
    }

    /// Refuses a CTE that refers to an outer table whose name another table has too. The CTE is written
    /// out where it is used, and there the other table may be the nearer.
    fn check_outer_tables(&self, cte: &LogicalPlan) -> Result<()> {
        let is_shared = |table: &str| {
            self.aliases
                .qualifiers
                .get(table)
                .is_some_and(|&tables| tables > 1)
        };
        if !self.aliases.has_inner_cte {
            return Ok(());
        }
        for table in outer_columns(cte)?
            .into_iter()
            .filter_map(|column| column.relation)
        {
            if is_shared(table.table()) {
                let error = Error::new(format!(
                    "a CTE refers to the outer table `{table}`, and another table has that name too"
                ));
                return Err(error.with_help(["give one of them an alias"]));
            }
        }
        Ok(())
    }

    /// Plans `TABLE(query)` with its `PARTITION BY` and `ORDER BY`.
    fn table_argument(
        &self,
        query: &ast::Query,
        clauses: &ast::WindowSpec,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<TableArgument> {
        let rows = context.plan(derived(query.clone(), None))?;
        if !rows.all_out_ref_exprs().is_empty() {
            return Err(Error::new(
                "a table argument cannot refer to columns of the query around it",
            ));
        }
        let names = spellings(&rows, &self.aliases);
        tarn_common::distinct_names(&names)?;
        let visible = names.len();
        let rows = analyzed(&self.state, rows)?;

        // A computed key becomes a further column, which the function never sees.
        let mut columns: Vec<Expr> = rows
            .schema()
            .columns()
            .into_iter()
            .zip(names)
            .map(|(column, name)| Expr::Column(column).alias(name))
            .collect();
        let mut key_index =
            |expr: &ast::Expr| match context.sql_to_expr(expr.clone(), rows.schema())? {
                Expr::Column(column) => Ok::<_, Error>(rows.schema().index_of_column(&column)?),
                computed => {
                    columns.push(computed.alias(format!("#key{}", columns.len() - visible)));
                    Ok(columns.len() - 1)
                }
            };
        let partition_by = clauses
            .partition_by
            .iter()
            .map(&mut key_index)
            .collect::<Result<_>>()?;
        let order_by = clauses.order_by.iter().map(|item| {
            let descending = item.options.asc == Some(false);
            Ok((
                key_index(&item.expr)?,
                SortOptions {
                    descending,
                    nulls_first: item.options.nulls_first.unwrap_or(descending),
                },
            ))
        });
        let order_by = order_by.collect::<Result<_>>()?;
        for column in &columns {
            row_wise(column, "a table argument's PARTITION BY or ORDER BY")?;
        }
        Ok(TableArgument::new(
            LogicalPlanBuilder::from(rows).project(columns)?.build()?,
            visible,
            partition_by,
            order_by,
        ))
    }
}

fn planned_as(plan: LogicalPlan, alias: Option<ast::TableAlias>) -> DfResult<RelationPlanning> {
    let relation = PlannedRelation::new(hide_keys(plan)?.data, alias);
    Ok(RelationPlanning::Planned(Box::new(relation)))
}

impl RelationPlanner for Relations {
    fn plan_relation(
        &self,
        mut relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> DfResult<RelationPlanning> {
        if self.probing.load(Ordering::Relaxed) || self.delegating.swap(false, Ordering::Relaxed) {
            return Ok(RelationPlanning::Original(Box::new(relation)));
        }
        let planned = self
            .plan(&relation, context)
            .map_err(|error| error.at(Position::of(relation.span())))?;
        match (planned, &mut relation) {
            (Some(planned), _) => Ok(planned),
            (None, TableFactor::Derived { alias, lateral, .. }) => {
                let can_be_marked =
                    *lateral && alias.as_ref().is_none_or(|alias| alias.columns.is_empty());
                let alias = alias.take();
                self.delegating.store(true, Ordering::Relaxed);
                let rows = with_final_types(context.plan(relation)?)?;
                planned_as(
                    if can_be_marked {
                        mark_lateral(rows)?
                    } else {
                        rows
                    },
                    alias,
                )
            }
            (None, _) => Ok(RelationPlanning::Original(Box::new(relation))),
        }
    }
}

impl TablePlanner for Relations {
    fn table_source(&self, name: &TableReference) -> Result<Arc<dyn TableSource>> {
        if self.probing.load(Ordering::Relaxed) {
            return Err(Error::new("not a CTE"));
        }
        Ok(match self.ask(Request::Table(Name::new(name.to_vec())))? {
            LogicalPlan::TableScan(scan) => scan.source,
            plan => provider_as_source(Arc::new(ViewTable::new(plan, None))),
        })
    }
}
