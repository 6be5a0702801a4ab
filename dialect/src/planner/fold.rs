//! Puts the names of columns and aliases in lower case, and remembers how aliases were spelled.
//! The same walk applies the [`workarounds`] that rewrite syntax, and [`custom_plan::mark`].

use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow;

use datafusion::sql::parser::{CopyToSource, CopyToStatement, Statement};
use datafusion::sql::sqlparser::ast::{
    ExcludeSelectItem, Expr, Ident, JoinConstraint, ObjectName, ObjectNamePart,
    OneOrManyWithParens, PipeOperator, Query, Select, SelectItem, SelectItemQualifiedWildcardKind,
    TableAlias, TableFactor, TableWithJoins, VisitMut, VisitorMut, WildcardAdditionalOptions,
};
use tarn_common::{Error, Result};

use super::custom_plan;
use crate::functions::lower_time_zone;
use crate::syntax::{path, select_all, table_alias};
use crate::workarounds::{self, constraint, is_by_name, joins_by_name};

/// The spellings that a statement gives its column aliases, by folded name.
#[derive(Debug, Default)]
pub struct Aliases {
    pub spellings: HashMap<String, String>,
    /// Those of the form `name AS Name`, which DataFusion drops as redundant.
    pub respelled: HashSet<String>,
    named_tables: usize,
}

pub fn statement(statement: &mut Statement) -> Result<Aliases> {
    let mut aliases = Aliases::default();
    match statement {
        Statement::Statement(statement) => aliases.visit(statement)?,
        Statement::Explain(explain) => return self::statement(&mut explain.statement),
        Statement::CopyTo(CopyToStatement {
            source: CopyToSource::Query(query),
            ..
        }) => aliases.visit(query)?,
        _ => {}
    }
    Ok(aliases)
}

pub fn expr(expr: &mut Expr) -> Result<()> {
    Aliases::default().visit(expr)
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
    fn visit(&mut self, node: &mut impl VisitMut) -> Result<()> {
        node.visit(self).break_value().map_or(Ok(()), Err)
    }

    /// The outermost alias is met first, and its spelling stands.
    fn define(&mut self, alias: &mut Ident) {
        let spelling = alias.value.clone();
        fold(alias);
        self.spellings
            .entry(alias.value.clone())
            .or_insert(spelling);
    }

    fn table_alias(&mut self, alias: &mut TableAlias) {
        fold(&mut alias.name);
        alias
            .columns
            .iter_mut()
            .for_each(|column| self.define(&mut column.name));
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
            SelectItem::Wildcard(options) => wildcard(options),
            SelectItem::QualifiedWildcard(
                SelectItemQualifiedWildcardKind::ObjectName(name),
                options,
            ) => {
                fold_name(name);
                wildcard(options);
            }
            _ => {}
        }
    }

    /// A join by name is written out with each column's table, so every table needs a name.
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
                        format!("#table{}", self.named_tables),
                    )));
                }
                _ => {}
            }
        }
    }
}

fn fold_keys(from: &mut TableWithJoins) {
    for join in &mut from.joins {
        if let Some(JoinConstraint::Using(columns)) = constraint(&mut join.join_operator) {
            columns.iter_mut().for_each(fold_name);
        }
    }
}

/// Makes `(a JOIN b USING (k)) AS t` a subquery, in which the join is written out.
fn as_subquery(factor: &mut TableFactor) -> Result<()> {
    if let TableFactor::NestedJoin {
        table_with_joins,
        alias: alias @ Some(_),
    } = factor
        && joins_by_name(table_with_joins)
    {
        let (alias, subquery) = (alias.take(), select_all(factor.clone())?);
        *factor = TableFactor::Derived {
            lateral: false,
            subquery,
            alias,
            sample: None,
        };
    }
    Ok(())
}

fn flow(outcome: Result<()>) -> ControlFlow<Error> {
    outcome.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

fn wildcard(options: &mut WildcardAdditionalOptions) {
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
    options
        .opt_replace
        .iter_mut()
        .flat_map(|replace| &mut replace.items)
        .for_each(|item| fold(&mut item.column_name));
}

impl VisitorMut for Aliases {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        query
            .with
            .iter_mut()
            .flat_map(|with| &mut with.cte_tables)
            .for_each(|cte| self.table_alias(&mut cte.alias));
        for operator in &mut query.pipe_operators {
            match operator {
                PipeOperator::Select { exprs } | PipeOperator::Extend { exprs } => {
                    exprs.iter_mut().for_each(|item| self.select_item(item));
                }
                PipeOperator::Join(join) if is_by_name(&mut join.join_operator.clone()) => {
                    return ControlFlow::Break(Error::new(
                        "a join after |> takes ON, not USING or NATURAL",
                    ));
                }
                _ => {}
            }
        }
        workarounds::fetch_as_limit(query);
        workarounds::inline_windows_of_order(query);
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        workarounds::order_by_position(query);
        flow(custom_plan::mark(query))
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        workarounds::inline_windows(select);
        workarounds::name_repeats(&mut select.projection);
        select
            .projection
            .iter_mut()
            .for_each(|item| self.select_item(item));
        select.from.iter_mut().for_each(fold_keys);
        if select.from.iter_mut().any(joins_by_name) {
            select
                .from
                .iter_mut()
                .for_each(|from| self.name_tables(from));
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Error> {
        use TableFactor::{Derived, Function, NestedJoin, Table, UNNEST};
        flow(as_subquery(factor))?;
        match factor {
            Table { name, .. } if path(name).is_none() => fold_name(name),
            NestedJoin {
                table_with_joins, ..
            } => fold_keys(table_with_joins),
            _ => {}
        }
        if let Table { alias, .. }
        | Derived { alias, .. }
        | Function { alias, .. }
        | UNNEST { alias, .. }
        | NestedJoin { alias, .. } = factor
        {
            alias.iter_mut().for_each(|alias| self.table_alias(alias));
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        match expr {
            Expr::Identifier(ident) => fold(ident),
            Expr::CompoundIdentifier(parts) => parts.iter_mut().for_each(fold),
            Expr::Lambda(lambda) => match &mut lambda.params {
                OneOrManyWithParens::One(parameter) => fold(&mut parameter.name),
                OneOrManyWithParens::Many(parameters) => parameters
                    .iter_mut()
                    .for_each(|parameter| fold(&mut parameter.name)),
            },
            Expr::Interval(interval) => workarounds::quote_length(interval),
            Expr::Array(_) => workarounds::array_as_call(expr),
            Expr::Cast { .. } => workarounds::keep_digits(expr),
            Expr::AtTimeZone { .. } => lower_time_zone(expr),
            _ => {}
        }
        ControlFlow::Continue(())
    }
}
