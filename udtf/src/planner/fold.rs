//! Puts the names of columns and aliases in lower case, and remembers how aliases were spelled.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::ops::ControlFlow;

use datafusion::sql::parser::{CopyToSource, CopyToStatement, Statement};
use datafusion::sql::sqlparser::ast::{
    ExcludeSelectItem, Expr, Ident, Interval, JoinConstraint, JoinOperator, ObjectName, ObjectNamePart,
    OneOrManyWithParens, PipeOperator, Query, Select, SelectItem, SelectItemQualifiedWildcardKind, TableAlias,
    TableFactor, TableWithJoins, Value, VisitMut, VisitorMut, WildcardAdditionalOptions,
};

use crate::semantics::lower_time_zone;

/// The spellings that a statement gives its column aliases, by folded name.
#[derive(Debug, Default)]
pub struct Aliases {
    pub spellings: HashMap<String, String>,
    /// Those of the form `name AS Name`, which DataFusion drops as redundant.
    pub respelled: HashSet<String>,
}

pub fn statement(statement: &mut Statement) -> Aliases {
    let mut aliases = Aliases::default();
    match statement {
        Statement::Statement(statement) => aliases.visit(statement),
        Statement::Explain(explain) => return self::statement(&mut explain.statement),
        Statement::CopyTo(CopyToStatement { source: CopyToSource::Query(query), .. }) => aliases.visit(query),
        _ => {}
    }
    aliases
}

pub fn expr(expr: &mut Expr) {
    Aliases::default().visit(expr);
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
    fn visit(&mut self, node: &mut impl VisitMut) {
        let ControlFlow::Continue(()) = node.visit(self);
    }

    /// The outermost alias is met first, and its spelling stands.
    fn define(&mut self, alias: &mut Ident) {
        let spelling = alias.value.clone();
        fold(alias);
        self.spellings.entry(alias.value.clone()).or_insert(spelling);
    }

    fn table_alias(&mut self, alias: &mut TableAlias) {
        fold(&mut alias.name);
        alias.columns.iter_mut().for_each(|column| self.define(&mut column.name));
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
            SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), options) => {
                fold_name(name);
                wildcard(options);
            }
            _ => {}
        }
    }
}

/// DataFusion refuses two columns of one name, and calls every subquery the same. So in `SELECT 0, 0`
/// the second gets a name of its own.
fn name_repeats(items: &mut [SelectItem]) {
    let mut seen = HashSet::new();
    for (item, place) in items.iter_mut().zip(1..) {
        let name = match item {
            SelectItem::UnnamedExpr(Expr::Subquery(_)) => "subquery".into(),
            SelectItem::UnnamedExpr(expr) => expr.to_string().replace(['(', ')'], "").to_lowercase(),
            _ => continue,
        };
        if let (false, SelectItem::UnnamedExpr(expr)) = (seen.insert(name.clone()), &*item) {
            *item = SelectItem::ExprWithAlias {
                expr: expr.clone(),
                alias: Ident::with_quote('"', format!("{name}_{place}")),
            };
        }
    }
}

fn wildcard(options: &mut WildcardAdditionalOptions) {
    if let Some(except) = &mut options.opt_except {
        except.additional_elements.iter_mut().chain([&mut except.first_element]).for_each(fold);
    }
    match &mut options.opt_exclude {
        Some(ExcludeSelectItem::Single(name)) => fold_name(name),
        Some(ExcludeSelectItem::Multiple(names)) => names.iter_mut().for_each(fold_name),
        None => {}
    }
    options.opt_replace.iter_mut().flat_map(|replace| &mut replace.items).for_each(|item| fold(&mut item.column_name));
}

fn joins(from: &mut TableWithJoins) {
    use JoinOperator::{
        Anti, FullOuter, Inner, Join, Left, LeftAnti, LeftOuter, LeftSemi, Right, RightAnti, RightOuter, RightSemi,
        Semi,
    };
    for join in &mut from.joins {
        if let Join(on) | Inner(on) | Left(on) | LeftOuter(on) | Right(on) | RightOuter(on) | FullOuter(on) | Semi(on)
        | LeftSemi(on) | RightSemi(on) | Anti(on) | LeftAnti(on) | RightAnti(on) = &mut join.join_operator
            && let JoinConstraint::Using(columns) = on
        {
            columns.iter_mut().for_each(fold_name);
        }
    }
}

impl VisitorMut for Aliases {
    type Break = Infallible;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Infallible> {
        query.with.iter_mut().flat_map(|with| &mut with.cte_tables).for_each(|cte| self.table_alias(&mut cte.alias));
        for operator in &mut query.pipe_operators {
            if let PipeOperator::Select { exprs } | PipeOperator::Extend { exprs } = operator {
                exprs.iter_mut().for_each(|item| self.select_item(item));
            }
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Infallible> {
        name_repeats(&mut select.projection);
        select.projection.iter_mut().for_each(|item| self.select_item(item));
        select.from.iter_mut().for_each(joins);
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Infallible> {
        use TableFactor::{Derived, Function, NestedJoin, Table, UNNEST};
        match factor {
            Table { name, .. } if super::relation::path(name).is_none() => fold_name(name),
            NestedJoin { table_with_joins, .. } => joins(table_with_joins),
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

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Infallible> {
        match expr {
            Expr::Identifier(ident) => fold(ident),
            Expr::CompoundIdentifier(parts) => parts.iter_mut().for_each(fold),
            Expr::Lambda(lambda) => match &mut lambda.params {
                OneOrManyWithParens::One(parameter) => fold(&mut parameter.name),
                OneOrManyWithParens::Many(parameters) => {
                    parameters.iter_mut().for_each(|parameter| fold(&mut parameter.name))
                }
            },
            // In a window frame, DataFusion takes an interval's length only in quotes.
            Expr::Interval(Interval { value, leading_field: Some(_), .. }) => {
                if let Expr::Value(length) = &mut **value
                    && let Value::Number(digits, _) = &length.value
                {
                    length.value = Value::SingleQuotedString(digits.clone());
                }
            }
            Expr::AtTimeZone { .. } => lower_time_zone(expr),
            _ => {}
        }
        ControlFlow::Continue(())
    }
}
