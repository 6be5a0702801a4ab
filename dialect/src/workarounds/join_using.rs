//! `USING` and `NATURAL`, written out as `ON`.
//!
//! DataFusion keeps both sides' keys and picks one by the tables' names, which in an outer join may
//! be the one that is NULL. Here a key means the left side's, the right side's in a right join, and
//! whichever there is in a full one.

use std::collections::HashSet;

use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, ExcludeSelectItem, Expr, Ident, JoinConstraint, JoinOperator, ObjectName,
    OrderByKind, Query, Select, SelectItem, SelectItemQualifiedWildcardKind, SetExpr, TableFactor,
    TableWithJoins, Value, WildcardAdditionalOptions,
};
use tarn_common::{Error, Name, Result};

use super::repeated_names::name_repeats;
use crate::syntax::{both, call, each_expr_of, each_own_expr, has_alias};

/// What a join matches its sides by.
pub fn constraint(operator: &mut JoinOperator) -> Option<&mut JoinConstraint> {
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

pub fn is_by_name(operator: &mut JoinOperator) -> bool {
    matches!(
        constraint(operator),
        Some(JoinConstraint::Using(_) | JoinConstraint::Natural)
    )
}

/// Whether `from` has such a join, outside its subqueries.
pub fn joins_by_name(from: &mut TableWithJoins) -> bool {
    let nested = |factor: &mut TableFactor| in_parentheses(factor).is_some_and(joins_by_name);
    nested(&mut from.relation)
        || from
            .joins
            .iter_mut()
            .any(|join| is_by_name(&mut join.join_operator) || nested(&mut join.relation))
}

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

/// Part of what `*` stands for.
#[expect(clippy::large_enum_variant, reason = "nearly all are columns")]
enum Listed {
    Column {
        name: String,
        value: Expr,
    },
    /// All columns of a lateral table, which cannot be planned on its own to learn them.
    Table(Ident),
}

impl Listed {
    fn name(&self) -> Option<&String> {
        if let Self::Column { name, .. } = self {
            Some(name)
        } else {
            None
        }
    }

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

/// The place of the only column called `name`.
fn only(listed: &[Listed], name: &str) -> Option<usize> {
    let mut places =
        (0..listed.len()).filter(|&place| listed[place].name().is_some_and(|own| own == name));
    places.next().filter(|_| places.next().is_none())
}

/// Plans a table, and leaves something in its place that stands for the plan.
type Plan<'a> = &'a mut dyn FnMut(&mut TableFactor) -> Result<LogicalPlan>;

struct Joins<'a> {
    plan: Plan<'a>,
    keys: HashSet<String>,
}

/// Rewrites a query that is one `SELECT`, whose names are in lower case.
pub fn write_out(query: &mut Query, plan: Plan) -> Result<()> {
    let SetExpr::Select(select) = &mut *query.body else {
        return Ok(());
    };
    let (mut joins, mut from, mut listed) = (
        Joins {
            plan,
            keys: HashSet::new(),
        },
        std::mem::take(&mut select.from),
        Vec::new(),
    );
    for tables in &mut from {
        listed.extend(joins.joined(tables)?);
    }
    expand(select, &listed)?;
    for item in &mut select.projection {
        if let SelectItem::UnnamedExpr(Expr::Identifier(name)) = item
            && let Some(value) = joins.key(&listed, name)
        {
            *item = selected(&name.value, value);
        }
    }
    each_own_expr(select, &mut |expr| joins.qualify(expr, &listed));
    name_repeats(&mut select.projection);
    select.from = from;

    // In ORDER BY an alias hides a column.
    joins.keys.retain(|key| !has_alias(select, key));
    if let Some(OrderByKind::Expressions(keys)) =
        query.order_by.as_mut().map(|order| &mut order.kind)
    {
        keys.iter_mut()
            .for_each(|key| each_expr_of(&mut key.expr, &mut |expr| joins.qualify(expr, &listed)));
    }
    Ok(())
}

impl Joins<'_> {
    fn key(&self, listed: &[Listed], name: &Ident) -> Option<Expr> {
        match &listed[only(listed, &name.value).filter(|_| self.keys.contains(&name.value))?] {
            Listed::Column { value, .. } => Some(value.clone()),
            Listed::Table(_) => None,
        }
    }

    fn qualify(&self, expr: &mut Expr, listed: &[Listed]) {
        if let Expr::Identifier(name) = expr
            && let Some(value) = self.key(listed, name)
        {
            *expr = value;
        }
    }

    fn table(&mut self, factor: &mut TableFactor) -> Result<Vec<Listed>> {
        use TableFactor::{Derived, Function, UNNEST};
        if let Some(nested) = in_parentheses(factor) {
            return self.joined(nested);
        }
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
            let own = alias
                .columns
                .iter()
                .map(|column| Listed::of([alias.name.value.clone()], &column.name.value));
            return Ok(if alias.columns.is_empty() {
                vec![Listed::Table(alias.name.clone())]
            } else {
                own.collect()
            });
        }
        let plan = (self.plan)(factor)?;
        let columns = plan.schema().iter();
        Ok(columns
            .map(|(table, field)| {
                Listed::of(
                    table.into_iter().flat_map(|table| table.to_vec()),
                    field.name(),
                )
            })
            .collect())
    }

    /// What `*` stands for: the keys of the last join, and then the other columns of its sides.
    fn joined(&mut self, from: &mut TableWithJoins) -> Result<Vec<Listed>> {
        use JoinOperator::{
            Anti, FullOuter, LeftAnti, LeftSemi, Right, RightAnti, RightOuter, RightSemi, Semi,
        };
        let mut left = self.table(&mut from.relation)?;
        for join in &mut from.joins {
            let (mut right, operator) = (self.table(&mut join.relation)?, &mut join.join_operator);
            let names = match constraint(operator) {
                Some(JoinConstraint::Using(names)) => {
                    names.iter().map(Name::try_from).collect::<Result<_>>()?
                }
                Some(JoinConstraint::Natural) => common(&left, &right)?,
                _ => Vec::new(),
            };
            let (mut keys, mut conditions) = (Vec::new(), Vec::new());
            for name in names {
                let (ours, theirs) = (
                    take(&mut left, &name, "left")?,
                    take(&mut right, &name, "right")?,
                );
                let (left, right) = (Box::new(ours.clone()), Box::new(theirs.clone()));
                conditions.push(Expr::BinaryOp {
                    left,
                    op: BinaryOperator::Eq,
                    right,
                });
                let value = match operator {
                    Right(_) | RightOuter(_) | RightSemi(_) | RightAnti(_) => theirs,
                    FullOuter(_) => call("coalesce", [ours, theirs]),
                    _ => ours,
                };
                self.keys.insert(name.base().into());
                keys.push(Listed::Column {
                    name: name.base().into(),
                    value,
                });
            }
            let (left_width, keeps) = (keys.len() + left.len(), keys.len());
            left = keys.into_iter().chain(left).chain(right).collect();
            match constraint(operator) {
                Some(JoinConstraint::On(on)) => {
                    each_expr_of(on, &mut |expr| self.qualify(expr, &left))
                }
                Some(JoinConstraint::None) | None => {}
                Some(by_name) => *by_name = JoinConstraint::On(all(conditions)),
            }
            match operator {
                Semi(_) | LeftSemi(_) | Anti(_) | LeftAnti(_) => left.truncate(left_width),
                RightSemi(_) | RightAnti(_) => drop(left.drain(keeps..left_width)),
                _ => {}
            }
        }
        Ok(left)
    }
}

fn common(left: &[Listed], right: &[Listed]) -> Result<Vec<Name>> {
    if left
        .iter()
        .chain(right)
        .any(|listed| listed.name().is_none())
    {
        return Err(Error::new(
            "NATURAL JOIN needs a lateral table's columns named, as in AS t(a, b)",
        ));
    }
    let names = left
        .iter()
        .filter_map(Listed::name)
        .filter(|&name| right.iter().any(|own| own.name() == Some(name)));
    Ok(names.map(|name| Name::new([name])).collect())
}

fn take(listed: &mut Vec<Listed>, name: &Name, side: &str) -> Result<Expr> {
    match only(listed, name.base())
        .filter(|_| name.parts.len() == 1)
        .map(|place| listed.remove(place))
    {
        Some(Listed::Column { value, .. }) => Ok(value),
        _ => Err(name.error(format!(
            "the {side} side of the join must have exactly one column `{name}`"
        ))),
    }
}

fn all(conditions: Vec<Expr>) -> Expr {
    conditions
        .into_iter()
        .reduce(both)
        .unwrap_or_else(|| Expr::value(Value::Boolean(true)))
}

fn selected(name: &str, expr: Expr) -> SelectItem {
    match expr {
        Expr::Identifier(_) | Expr::CompoundIdentifier(_) => SelectItem::UnnamedExpr(expr),
        _ => SelectItem::ExprWithAlias {
            expr,
            alias: Ident::with_quote('"', name),
        },
    }
}

/// Puts the columns in the place of each `*`.
fn expand(select: &mut Select, listed: &[Listed]) -> Result<()> {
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
        let excluded = match options.opt_exclude {
            Some(ExcludeSelectItem::Single(name)) => vec![name],
            Some(ExcludeSelectItem::Multiple(names)) => names,
            None => Vec::new(),
        };
        let excepted = options.opt_except.into_iter().flat_map(|own| {
            [own.first_element]
                .into_iter()
                .chain(own.additional_elements)
        });
        let dropped = excepted
            .map(|name| ObjectName::from(vec![name]))
            .chain(excluded)
            .map(|name| Name::try_from(&name));
        let (dropped, replaced) = (
            dropped.collect::<Result<Vec<_>>>()?,
            options.opt_replace.map(|own| own.items),
        );
        let is_meant = |name: &Name, listed: &Listed| match listed {
            Listed::Column {
                value: Expr::CompoundIdentifier(parts),
                ..
            } => Vec::from_iter(parts.iter().map(|part| part.value.clone())).ends_with(&name.parts),
            other => other.name().is_some_and(|own| name.parts == [own.as_str()]),
        };
        if let Some(name) = dropped
            .iter()
            .find(|name| !listed.iter().any(|listed| is_meant(name, listed)))
        {
            return Err(name.error(format!("there is no column `{name}`")));
        }
        let kept = listed
            .iter()
            .filter(|listed| !dropped.iter().any(|name| is_meant(name, listed)));
        select.projection.extend(kept.map(|listed| {
            match listed {
                Listed::Column { name, value } => {
                    match replaced
                        .iter()
                        .flatten()
                        .find(|own| own.column_name.value == *name)
                    {
                        Some(own) => SelectItem::ExprWithAlias {
                            expr: own.expr.clone(),
                            alias: own.column_name.clone(),
                        },
                        None => selected(name, value.clone()),
                    }
                }
                Listed::Table(name) => SelectItem::QualifiedWildcard(
                    SelectItemQualifiedWildcardKind::ObjectName(vec![name.clone()].into()),
                    WildcardAdditionalOptions::default(),
                ),
            }
        }));
    }
    Ok(())
}
