//! `USING` and `NATURAL` joins, rewritten with `ON`.
//!
//! ```text
//! SELECT k FROM (VALUES (1)) AS a(k) RIGHT JOIN (VALUES (2)) AS b(k) USING (k)
//! DataFusion: NULL
//! Tarn: 2
//! ```
//!
//! DataFusion keeps the keys of both sides and picks one by the names of the tables. In an outer
//! join, that may be the one that is NULL. In Tarn an unqualified key means the left side's column,
//! the right side's in a right join, and whichever is not NULL in a full join.
//!
//! Upstream: <https://github.com/apache/datafusion/issues/22881>

use std::collections::HashSet;

use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, ExcludeSelectItem, Expr, Ident, JoinConstraint, JoinOperator, ObjectName,
    OrderByKind, Query, Select, SelectItem, SelectItemQualifiedWildcardKind, SetExpr, TableFactor,
    TableWithJoins, Value, WildcardAdditionalOptions,
};
use tarn_common::{Error, Name, Result};

use super::repeated_names::alias_repeated_names;
use crate::syntax::{both, call, each_expr_in_scope, each_select_expr, has_alias};

/// The `ON`, `USING` or `NATURAL` clause of a join, for the kinds of join that can have one.
pub fn join_constraint(operator: &mut JoinOperator) -> Option<&mut JoinConstraint> {
    use JoinOperator::{
        Anti, FullOuter, Inner, Join, Left, LeftAnti, LeftOuter, LeftSemi, Right, RightAnti,
        RightOuter, RightSemi, Semi,
    };
    match operator {
        Join(on) | Inner(on) | Left(on) | LeftOuter(on) | Right(on) | RightOuter(on)
        | FullOuter(on) | Semi(on) | LeftSemi(on) | RightSemi(on) | Anti(on) | LeftAnti(on)
        | RightAnti(on) => Some(on),
        _ => None,
    }
}

/// Whether the join has `USING` or is `NATURAL`.
pub fn is_using_join(operator: &mut JoinOperator) -> bool {
    matches!(
        join_constraint(operator),
        Some(JoinConstraint::Using(_) | JoinConstraint::Natural)
    )
}

/// Whether `from` has a `USING` or `NATURAL` join, outside its subqueries.
pub fn has_using_join(from: &mut TableWithJoins) -> bool {
    let nested = |factor: &mut TableFactor| in_parentheses(factor).is_some_and(has_using_join);
    nested(&mut from.relation)
        || from
            .joins
            .iter_mut()
            .any(|join| is_using_join(&mut join.join_operator) || nested(&mut join.relation))
}

/// The joins inside `factor`, if it is a join in parentheses that has no alias.
fn in_parentheses(factor: &mut TableFactor) -> Option<&mut TableWithJoins> {
    if let TableFactor::NestedJoin {
        table_with_joins,
        alias: None,
    } = factor
    {
        Some(table_with_joins)
    } else {
        None
    }
}

/// One entry in the list of columns that `*` stands for.
#[expect(clippy::large_enum_variant, reason = "nearly all are columns")]
enum StarEntry {
    /// A column, with the expression that computes it.
    Column { name: String, value: Expr },
    /// All columns of a lateral table, which cannot be planned on its own to learn them.
    Table(Ident),
}

impl StarEntry {
    fn name(&self) -> Option<&String> {
        if let Self::Column { name, .. } = self {
            Some(name)
        } else {
            None
        }
    }

    /// The column `name` of the table whose qualifier has the parts `path`.
    fn of(path: impl IntoIterator<Item = String>, name: &str) -> Self {
        let mut parts: Vec<_> = path
            .into_iter()
            .chain([name.into()])
            .map(|part| Ident::with_quote('"', part))
            .collect();
        let value = if parts.len() > 1 {
            Expr::CompoundIdentifier(parts)
        } else {
            Expr::Identifier(parts.swap_remove(0))
        };
        Self::Column {
            name: name.into(),
            value,
        }
    }
}

/// The position of the column called `name`, or `None` unless there is exactly one.
fn unique_position(star_entries: &[StarEntry], name: &str) -> Option<usize> {
    let mut positions = (0..star_entries.len()).filter(|&index| {
        star_entries[index]
            .name()
            .is_some_and(|column| column == name)
    });
    positions.next().filter(|_| positions.next().is_none())
}

/// A callback that plans a table to learn its columns. It replaces the table in the syntax tree
/// with a reference to that plan, so that the table is not planned twice.
type PlanTable<'a> = &'a mut dyn FnMut(&mut TableFactor) -> Result<LogicalPlan>;

/// Rewrites the joins of one `SELECT`.
struct JoinRewriter<'a> {
    plan: PlanTable<'a>,
    /// The names of the keys of the `USING` and `NATURAL` joins seen so far.
    keys: HashSet<String>,
}

/// Rewrites the `USING` and `NATURAL` joins of a query with `ON`, and replaces `*` and each
/// unqualified key with explicit columns. The query is one `SELECT`, with names in lower case.
pub fn rewrite_using_joins(query: &mut Query, plan: PlanTable) -> Result<()> {
    let SetExpr::Select(select) = &mut *query.body else {
        return Ok(());
    };

    // Rewrite the joins, and collect the columns that `*` stands for. FROM is set aside meanwhile,
    // so that the walk over the other clauses does not visit it again.
    let mut joins = JoinRewriter {
        plan,
        keys: HashSet::new(),
    };
    let mut from = std::mem::take(&mut select.from);
    let mut star_entries = Vec::new();
    for tables in &mut from {
        star_entries.extend(joins.rewrite_joins(tables)?);
    }
    expand_wildcards(select, &star_entries)?;

    // Resolve the unqualified keys. One that is selected by itself keeps its name.
    for item in &mut select.projection {
        if let SelectItem::UnnamedExpr(Expr::Identifier(name)) = item
            && let Some(value) = joins.key(&star_entries, name)
        {
            *item = select_item(&name.value, value);
        }
    }
    each_select_expr(select, &mut |expr| joins.qualify(expr, &star_entries));
    alias_repeated_names(&mut select.projection);
    select.from = from;

    // In ORDER BY an alias hides a column.
    joins.keys.retain(|key| !has_alias(select, key));
    if let Some(OrderByKind::Expressions(keys)) =
        query.order_by.as_mut().map(|order| &mut order.kind)
    {
        for key in keys {
            each_expr_in_scope(&mut key.expr, &mut |expr| {
                joins.qualify(expr, &star_entries)
            });
        }
    }
    Ok(())
}

impl JoinRewriter<'_> {
    /// The expression that `name` stands for, if it is an unambiguous join key.
    fn key(&self, star_entries: &[StarEntry], name: &Ident) -> Option<Expr> {
        if !self.keys.contains(&name.value) {
            return None;
        }
        match &star_entries[unique_position(star_entries, &name.value)?] {
            StarEntry::Column { value, .. } => Some(value.clone()),
            StarEntry::Table(_) => None,
        }
    }

    /// Replaces `expr` with the expression that it stands for, if it is an unqualified join key.
    fn qualify(&self, expr: &mut Expr, star_entries: &[StarEntry]) {
        if let Expr::Identifier(name) = expr
            && let Some(value) = self.key(star_entries, name)
        {
            *expr = value;
        }
    }

    /// The columns of one operand of a join.
    fn table(&mut self, factor: &mut TableFactor) -> Result<Vec<StarEntry>> {
        use TableFactor::{Derived, Function, UNNEST};
        if let Some(nested) = in_parentheses(factor) {
            return self.rewrite_joins(nested);
        }

        // A lateral table cannot be planned alone, so only its alias can tell its columns.
        if let Derived {
            lateral: true,
            alias: Some(alias),
            ..
        }
        | Function {
            lateral: true,
            alias: Some(alias),
            ..
        }
        | UNNEST {
            alias: Some(alias), ..
        } = factor
        {
            let declared = alias
                .columns
                .iter()
                .map(|column| StarEntry::of([alias.name.value.clone()], &column.name.value));
            return Ok(if alias.columns.is_empty() {
                vec![StarEntry::Table(alias.name.clone())]
            } else {
                declared.collect()
            });
        }

        let plan = (self.plan)(factor)?;
        let columns = plan.schema().iter();
        Ok(columns
            .map(|(table, field)| {
                StarEntry::of(
                    table.into_iter().flat_map(|table| table.to_vec()),
                    field.name(),
                )
            })
            .collect())
    }

    /// Rewrites the joins of `from`, and returns what `*` stands for: the keys of the last join,
    /// and then the other columns of its two sides.
    fn rewrite_joins(&mut self, from: &mut TableWithJoins) -> Result<Vec<StarEntry>> {
        use JoinOperator::{
            Anti, FullOuter, LeftAnti, LeftSemi, Right, RightAnti, RightOuter, RightSemi, Semi,
        };
        let mut left = self.table(&mut from.relation)?;
        for join in &mut from.joins {
            let mut right = self.table(&mut join.relation)?;
            let operator = &mut join.join_operator;
            let names = match join_constraint(operator) {
                Some(JoinConstraint::Using(names)) => {
                    names.iter().map(Name::try_from).collect::<Result<_>>()?
                }
                Some(JoinConstraint::Natural) => common_columns(&left, &right)?,
                _ => Vec::new(),
            };

            // Take each key out of both sides, and merge the pair into one column.
            let mut keys = Vec::new();
            let mut conditions = Vec::new();
            for name in names {
                let left_key = take_key(&mut left, &name, "left")?;
                let right_key = take_key(&mut right, &name, "right")?;
                conditions.push(Expr::BinaryOp {
                    left: Box::new(left_key.clone()),
                    op: BinaryOperator::Eq,
                    right: Box::new(right_key.clone()),
                });
                let value = match operator {
                    Right(_) | RightOuter(_) | RightSemi(_) | RightAnti(_) => right_key,
                    FullOuter(_) => call("coalesce", [left_key, right_key]),
                    _ => left_key,
                };
                self.keys.insert(name.base().into());
                keys.push(StarEntry::Column {
                    name: name.base().into(),
                    value,
                });
            }
            let key_count = keys.len();
            let left_width = key_count + left.len();
            left = keys.into_iter().chain(left).chain(right).collect();

            // An ON that was written out may use the keys of earlier joins. Any other is made here.
            match join_constraint(operator) {
                Some(JoinConstraint::On(on)) => {
                    each_expr_in_scope(on, &mut |expr| self.qualify(expr, &left))
                }
                Some(JoinConstraint::None) | None => {}
                Some(by_name) => *by_name = JoinConstraint::On(conjunction(conditions)),
            }

            // A semi join or an anti join returns the columns of only one side.
            match operator {
                Semi(_) | LeftSemi(_) | Anti(_) | LeftAnti(_) => left.truncate(left_width),
                RightSemi(_) | RightAnti(_) => drop(left.drain(key_count..left_width)),
                _ => {}
            }
        }
        Ok(left)
    }
}

/// The keys of a `NATURAL` join: the names that both sides have, in the order of the left side.
fn common_columns(left: &[StarEntry], right: &[StarEntry]) -> Result<Vec<Name>> {
    if left.iter().chain(right).any(|entry| entry.name().is_none()) {
        return Err(Error::new(
            "NATURAL JOIN needs a lateral table's columns named, as in AS t(a, b)",
        ));
    }
    let names = left
        .iter()
        .filter_map(StarEntry::name)
        .filter(|&name| right.iter().any(|other| other.name() == Some(name)));
    Ok(names.map(|name| Name::new([name])).collect())
}

/// Removes the join key `name` from the columns of one side, and returns its expression.
fn take_key(star_entries: &mut Vec<StarEntry>, name: &Name, side: &str) -> Result<Expr> {
    let position = unique_position(star_entries, name.base()).filter(|_| name.parts.len() == 1);
    match position.map(|index| star_entries.remove(index)) {
        Some(StarEntry::Column { value, .. }) => Ok(value),
        _ => Err(name.error(format!(
            "the {side} side of the join must have exactly one column `{name}`"
        ))),
    }
}

fn conjunction(conditions: Vec<Expr>) -> Expr {
    conditions
        .into_iter()
        .reduce(both)
        .unwrap_or_else(|| Expr::value(Value::Boolean(true)))
}

/// A select item for `expr`, whose column is called `name`.
fn select_item(name: &str, expr: Expr) -> SelectItem {
    match expr {
        Expr::Identifier(_) | Expr::CompoundIdentifier(_) => SelectItem::UnnamedExpr(expr),
        _ => SelectItem::ExprWithAlias {
            expr,
            alias: Ident::with_quote('"', name),
        },
    }
}

/// Replaces each `*` of the select list with the columns, less those that `EXCEPT` or `EXCLUDE`
/// names, and with those of `REPLACE` substituted.
fn expand_wildcards(select: &mut Select, star_entries: &[StarEntry]) -> Result<()> {
    // A query that is only `FROM t` selects everything.
    if select.projection.is_empty() {
        select
            .projection
            .push(SelectItem::Wildcard(WildcardAdditionalOptions::default()));
    }
    for item in std::mem::take(&mut select.projection) {
        let SelectItem::Wildcard(
            options @ WildcardAdditionalOptions {
                opt_ilike: None,
                opt_rename: None,
                ..
            },
        ) = item
        else {
            select.projection.push(item);
            continue;
        };

        // Collect the columns to leave out, each of which must exist.
        let excluded = match options.opt_exclude {
            Some(ExcludeSelectItem::Single(name)) => vec![name],
            Some(ExcludeSelectItem::Multiple(names)) => names,
            None => Vec::new(),
        };
        let excepted = options.opt_except.into_iter().flat_map(|except| {
            [except.first_element]
                .into_iter()
                .chain(except.additional_elements)
        });
        let dropped = excepted
            .map(|name| ObjectName::from(vec![name]))
            .chain(excluded)
            .map(|name| Name::try_from(&name));
        let dropped = dropped.collect::<Result<Vec<_>>>()?;
        let refers_to = |name: &Name, entry: &StarEntry| match entry {
            StarEntry::Column {
                value: Expr::CompoundIdentifier(parts),
                ..
            } => Vec::from_iter(parts.iter().map(|part| part.value.clone())).ends_with(&name.parts),
            other => other
                .name()
                .is_some_and(|column| name.parts == [column.as_str()]),
        };
        if let Some(name) = dropped
            .iter()
            .find(|name| !star_entries.iter().any(|entry| refers_to(name, entry)))
        {
            return Err(name.error(format!("there is no column `{name}`")));
        }

        // Select the others, or what REPLACE gives for them.
        let replaced = options.opt_replace.map(|replace| replace.items);
        let kept = star_entries
            .iter()
            .filter(|entry| !dropped.iter().any(|name| refers_to(name, entry)));
        select.projection.extend(kept.map(|entry| {
            match entry {
                StarEntry::Column { name, value } => {
                    match replaced
                        .iter()
                        .flatten()
                        .find(|replacement| replacement.column_name.value == *name)
                    {
                        Some(replacement) => SelectItem::ExprWithAlias {
                            expr: replacement.expr.clone(),
                            alias: replacement.column_name.clone(),
                        },
                        None => select_item(name, value.clone()),
                    }
                }
                StarEntry::Table(name) => SelectItem::QualifiedWildcard(
                    SelectItemQualifiedWildcardKind::ObjectName(vec![name.clone()].into()),
                    WildcardAdditionalOptions::default(),
                ),
            }
        }));
    }
    Ok(())
}
