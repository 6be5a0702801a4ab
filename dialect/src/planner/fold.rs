//! Puts the names of columns and aliases in lower case, and remembers how aliases were spelled.
//! The same walk applies the [`workarounds`] that rewrite syntax, and [`custom_plan::mark`].

use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow;

use datafusion::execution::SessionState;
use datafusion::sql::parser::{CopyToSource, CopyToStatement, Statement};
use datafusion::sql::sqlparser::ast::{
    ExcludeSelectItem, Expr, Ident, JoinConstraint, ObjectName, ObjectNamePart,
    OneOrManyWithParens, PipeOperator, Query, Select, SelectItem, SelectItemQualifiedWildcardKind,
    TableAlias, TableFactor, TableWithJoins, Visit, VisitMut, VisitorMut,
    WildcardAdditionalOptions, visit_expressions,
};
use tarn_common::{Error, Result};

use super::custom_plan;
use super::final_types::{enclose_anchor, enclose_scalar_union, mark_case};
use crate::functions::lower_time_zone;
use crate::semantics::{count_as_bigint, keep_long_operands};
use crate::subqueries::group_for_having;
use crate::syntax::{
    balance_chain, derived, function_name, keep_whole_digits, path, query_of, select_all,
    select_all_columns, table_alias,
};
use crate::workarounds::{self, has_using_join, is_using_join, join_constraint};

/// The spellings that a statement gives its column aliases, by folded name.
#[derive(Debug, Default)]
pub struct Aliases {
    /// How each alias was first spelled.
    pub spellings: HashMap<String, String>,
    /// The aliases of the form `name AS Name`, which DataFusion drops as redundant.
    pub respelled: HashSet<String>,
    /// How many tables have been given a generated alias.
    named_tables: usize,
    /// How often each name follows a `FROM` or a `JOIN`.
    pub table_uses: HashMap<String, usize>,
    /// How many tables go by each name or alias.
    pub qualifiers: HashMap<String, usize>,
    /// Whether a subquery has a `WITH`, which may then refer to an outer query.
    pub has_inner_cte: bool,
    /// The names without a table in the subqueries of subqueries.
    pub nested_bare_names: HashSet<String>,
    /// The names of the aggregate functions that the statement calls.
    aggregates: HashSet<String>,
    /// The number of queries that the walk is inside.
    depth: usize,
    /// The number of those that can refer to an outer query.
    outer_scopes: usize,
}

/// Folds and rewrites `statement`, and returns the spellings of its aliases.
pub fn statement(statement: &mut Statement, state: &SessionState) -> Result<Aliases> {
    let mut aliases = Aliases::default();
    match statement {
        Statement::Statement(statement) => aliases.visit(statement, state)?,
        Statement::Explain(explain) => return self::statement(&mut explain.statement, state),
        Statement::CopyTo(CopyToStatement {
            source: CopyToSource::Query(query),
            ..
        }) => aliases.visit(query, state)?,
        _ => {}
    }
    Ok(aliases)
}

/// Folds and rewrites a lone expression.
pub fn expr(expr: &mut Expr, state: &SessionState) -> Result<()> {
    Aliases::default().visit(expr, state)
}

fn fold(ident: &mut Ident) {
    ident.value = ident.value.to_lowercase();
}

fn fold_name(name: &mut ObjectName) {
    for part in &mut name.0 {
        if let ObjectNamePart::Identifier(ident) = part {
            fold(ident);
        }
    }
}

impl Aliases {
    fn visit(&mut self, node: &mut (impl Visit + VisitMut), state: &SessionState) -> Result<()> {
        let checked = visit_expressions(node, |expr| match expr {
            Expr::Function(call) => {
                let name = function_name(call);
                if state.aggregate_functions().contains_key(&name) {
                    self.aggregates.insert(name);
                }
                flow(workarounds::check_call_clauses(call, state))?;
                flow(workarounds::check_arrow_type(call))
            }
            _ => ControlFlow::Continue(()),
        });
        checked.break_value().map_or(Ok(()), Err)?;
        VisitMut::visit(node, self)
            .break_value()
            .map_or(Ok(()), Err)
    }

    /// The name of a computed column, without the aliases that [`Self::name_tables`] has generated.
    pub fn without_generated(&self, name: &str) -> String {
        (1..=self.named_tables).fold(name.into(), |name, number| {
            name.replace(&(generated_alias(number) + "."), "")
        })
    }

    fn mark_bare_names(&self, query: &mut Query) {
        if self.outer_scopes > 0 {
            workarounds::mark_bare_names(query);
        }
    }

    /// Folds an alias and records its spelling. The outermost alias is met first, and wins.
    fn define(&mut self, alias: &mut Ident) {
        let spelling = alias.value.clone();
        fold(alias);
        self.spellings
            .entry(alias.value.clone())
            .or_insert(spelling);
    }

    fn table_alias(&mut self, alias: &mut TableAlias) {
        fold(&mut alias.name);
        for column in &mut alias.columns {
            self.define(&mut column.name);
        }
    }

    fn select_item(&mut self, item: &mut SelectItem) {
        match item {
            SelectItem::ExprWithAlias { expr, alias } => {
                self.define(alias);
                let column = match expr {
                    Expr::Identifier(column) => Some(&*column),
                    Expr::CompoundIdentifier(parts) => parts.last(),
                    _ => None,
                };
                if column.is_some_and(|column| column.value.to_lowercase() == alias.value) {
                    self.respelled.insert(alias.value.clone());
                }
            }
            SelectItem::Wildcard(options) => fold_wildcard(options),
            SelectItem::QualifiedWildcard(
                SelectItemQualifiedWildcardKind::ObjectName(name),
                options,
            ) => {
                fold_name(name);
                fold_wildcard(options);
            }
            _ => {}
        }
    }

    /// Gives an alias to each table that has no name. Some rewrites need every column to be
    /// qualified with its table.
    fn name_tables(&mut self, from: &mut TableWithJoins) {
        use TableFactor::{Derived, Function, NestedJoin, UNNEST};
        for table in std::iter::once(&mut from.relation)
            .chain(from.joins.iter_mut().map(|join| &mut join.relation))
        {
            match table {
                NestedJoin {
                    table_with_joins,
                    alias: None,
                } => self.name_tables(table_with_joins),
                Derived {
                    alias: alias @ None,
                    ..
                }
                | UNNEST {
                    alias: alias @ None,
                    ..
                }
                | Function {
                    alias: alias @ None,
                    ..
                } => {
                    self.named_tables += 1;
                    *alias = Some(table_alias(Ident::with_quote(
                        '"',
                        generated_alias(self.named_tables),
                    )));
                }
                _ => {}
            }
        }
    }
}

fn holds_query(expr: &Expr) -> bool {
    matches!(
        expr,
        Expr::Subquery(_) | Expr::Exists { .. } | Expr::InSubquery { .. }
    )
}

fn generated_alias(number: usize) -> String {
    format!("#table{number}")
}

/// Folds the column names in `USING` clauses.
fn fold_using_keys(from: &mut TableWithJoins) {
    for join in &mut from.joins {
        if let Some(JoinConstraint::Using(columns)) = join_constraint(&mut join.join_operator) {
            columns.iter_mut().for_each(fold_name);
        }
    }
}

/// Makes `(a JOIN b USING (k)) AS t` a subquery, so that the join is rewritten inside it.
fn as_subquery(factor: &mut TableFactor) -> Result<()> {
    if let TableFactor::NestedJoin {
        table_with_joins,
        alias: alias @ Some(_),
    } = factor
        && has_using_join(table_with_joins)
    {
        let alias = alias.take();
        let subquery = select_all(factor.clone())?;
        *factor = TableFactor::Derived {
            lateral: false,
            subquery,
            alias,
            sample: None,
        };
    }
    Ok(())
}

/// Makes the body of `query`, which has been walked, a subquery.
fn enclose_body(query: &mut Query) -> Result<()> {
    let mut inner = query_of((*query.body).clone());
    custom_plan::mark(&mut inner, true)?;
    query.body = select_all(derived(inner, None))?.body;
    Ok(())
}

/// Turns an error into the signal that stops the walk.
fn flow(outcome: Result<()>) -> ControlFlow<Error> {
    outcome.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

/// Folds the column names in the `EXCEPT`, `EXCLUDE` and `REPLACE` of a `*`.
fn fold_wildcard(options: &mut WildcardAdditionalOptions) {
    if let Some(except) = &mut options.opt_except {
        except
            .additional_elements
            .iter_mut()
            .chain([&mut except.first_element])
            .for_each(fold);
    }
    match &mut options.opt_exclude {
        Some(ExcludeSelectItem::Single(name)) => fold_name(name),
        Some(ExcludeSelectItem::Multiple(names)) => names.iter_mut().for_each(fold_name),
        None => {}
    }
    if let Some(replace) = &mut options.opt_replace {
        for item in &mut replace.items {
            fold(&mut item.column_name);
        }
    }
}

impl VisitorMut for Aliases {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        self.depth += 1;
        flow(workarounds::keep_cte_clauses(query))?;
        if let Some(with) = &mut query.with {
            self.has_inner_cte |= self.depth > 1;
            for cte in &mut with.cte_tables {
                self.table_alias(&mut cte.alias);
                if with.recursive {
                    flow(enclose_anchor(cte))?;
                }
            }
        }
        for operator in &mut query.pipe_operators {
            match operator {
                PipeOperator::Select { exprs } | PipeOperator::Extend { exprs } => {
                    exprs.iter_mut().for_each(|item| self.select_item(item));
                }
                PipeOperator::Join(join) if is_using_join(&mut join.join_operator.clone()) => {
                    return ControlFlow::Break(Error::new(
                        "a join after |> takes ON, not USING or NATURAL",
                    ));
                }
                _ => {}
            }
        }
        flow(workarounds::check_query_clauses(query))?;
        keep_whole_digits(&mut query.body);
        workarounds::fetch_as_limit(query);
        workarounds::inline_windows_of_order(query);
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        workarounds::order_distinct_keys(query);
        workarounds::order_by_position(query);
        workarounds::tell_keys_apart(query);
        if workarounds::sort_by_result(query) {
            self.mark_bare_names(query);
            flow(enclose_body(query))?;
        } else {
            workarounds::select_hidden_keys(query, &self.aggregates);
            self.mark_bare_names(query);
        }
        workarounds::separate_piped_sorts(query);
        self.depth -= 1;
        flow(custom_plan::mark(query, self.depth > 0))
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        select_all_columns(select);
        flow(workarounds::check_select_clauses(select))?;
        flow(workarounds::resolve_distinct_positions(select))?;
        group_for_having(select);
        flow(workarounds::simplify_grouping(select, &self.aggregates))?;
        workarounds::expand_having_aliases(select, &self.aggregates);
        workarounds::drop_first_lateral(select);
        workarounds::inline_windows(select);
        if self.depth == 1 && !select.from.iter_mut().any(has_using_join) {
            workarounds::alias_beside_wildcard(select);
        }
        workarounds::alias_repeated_names(&mut select.projection);
        for item in &mut select.projection {
            self.select_item(item);
        }
        select.from.iter_mut().for_each(fold_using_keys);
        let may_confuse_alias = workarounds::has_alias_in_conditions(select)
            || workarounds::reuses_renamed_name(&select.projection);
        if select.from.iter_mut().any(has_using_join)
            || may_confuse_alias && workarounds::has_unqualified_alias(select)
        {
            for from in &mut select.from {
                self.name_tables(from);
            }
        }
        ControlFlow::Continue(())
    }

    fn post_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        workarounds::tell_unnests_apart(select);
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Error> {
        use TableFactor::{Derived, Function, NestedJoin, Table, UNNEST};
        workarounds::drop_lateral_of_unnest(factor);
        flow(as_subquery(factor))?;
        self.outer_scopes += usize::from(matches!(factor, Derived { lateral: true, .. }));
        match factor {
            Table { name, alias, .. } if path(name).is_none() => {
                fold_name(name);
                if let Some(table) = name.0.last().and_then(ObjectNamePart::as_ident) {
                    *self.table_uses.entry(table.value.clone()).or_default() += 1;
                    *self.qualifiers.entry(table.value.clone()).or_default() +=
                        usize::from(alias.is_none());
                }
            }
            NestedJoin {
                table_with_joins, ..
            } => fold_using_keys(table_with_joins),
            _ => {}
        }
        if let Table { alias, .. }
        | Derived { alias, .. }
        | Function { alias, .. }
        | UNNEST { alias, .. }
        | NestedJoin { alias, .. } = factor
            && let Some(alias) = alias
        {
            self.table_alias(alias);
            *self.qualifiers.entry(alias.name.value.clone()).or_default() += 1;
        }
        ControlFlow::Continue(())
    }

    fn post_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Error> {
        self.outer_scopes -=
            usize::from(matches!(factor, TableFactor::Derived { lateral: true, .. }));
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        match expr {
            Expr::Identifier(ident) => {
                fold(ident);
                if self.outer_scopes > 1 {
                    self.nested_bare_names.insert(ident.value.clone());
                }
            }
            Expr::CompoundIdentifier(parts) => parts.iter_mut().for_each(fold),
            Expr::Lambda(lambda) => match &mut lambda.params {
                OneOrManyWithParens::One(parameter) => fold(&mut parameter.name),
                OneOrManyWithParens::Many(parameters) => parameters
                    .iter_mut()
                    .for_each(|parameter| fold(&mut parameter.name)),
            },
            Expr::Interval(interval) => workarounds::quote_interval_length(interval),
            Expr::BinaryOp { .. } => balance_chain(expr),
            Expr::Array(_) => workarounds::array_as_call(expr),
            Expr::Cast { .. } => workarounds::quote_long_decimal(expr),
            Expr::AtTimeZone { .. } => lower_time_zone(expr),
            Expr::Subquery(_) => flow(enclose_scalar_union(expr))?,
            _ => {}
        }
        self.outer_scopes += usize::from(holds_query(expr));
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        self.outer_scopes -= usize::from(holds_query(expr));
        keep_long_operands(expr);
        workarounds::quote_field_names(expr);
        workarounds::compare_by_members(expr);
        flow(workarounds::find_row_in_subquery(expr))?;
        workarounds::negate_any(expr);
        workarounds::enclose_negated_interval(expr);
        workarounds::lower_window_default(expr);
        workarounds::lower_distinct_statistic(expr);
        count_as_bigint(expr);
        workarounds::wait_for_null_peers(expr);
        mark_case(expr);
        ControlFlow::Continue(())
    }
}
