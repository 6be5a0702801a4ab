//! Tells DataFusion's planner the types that columns and `CASE` expressions will have in the end.
//!
//! Until a plan is analyzed, a `UNION` has the types of its first input, and a `CASE` the type of
//! its first branch. But the planner copies types into outer references and the parameters of
//! lambdas, where nothing corrects them:
//!
//! ```text
//! SELECT (SELECT max(b) FROM (VALUES (2)) AS u(b) WHERE b = a)
//! FROM (SELECT CAST(1 AS INT) AS a WHERE false UNION ALL SELECT 2.5e0)
//! DataFusion: 2
//! Tarn: NULL
//! ```
//!
//! So each such value gets a [`type_hint`] as it is planned.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::common::{DFSchema, DFSchemaRef, Result};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{Case, Expr, ExprSchemable, LogicalPlan, Projection, ident, lit};
use datafusion::optimizer::AnalyzerRule;
use datafusion::sql::sqlparser::ast::{self, BinaryOperator, SetExpr};

use crate::analyzer::{CorrectedCoercion, placeholder};
use crate::operands::type_hint;
use crate::syntax::{derived, marked, query_of, select_all};

const CASE_MARK: &str = "is a case";

/// Marks a `CASE` for [`CaseTypes`].
pub fn mark_case(expr: &mut ast::Expr) {
    if matches!(expr, ast::Expr::Case { .. }) {
        *expr = marked(
            std::mem::replace(expr, ast::Expr::value(ast::Value::Null)),
            CASE_MARK,
        );
    }
}

/// Puts a `UNION` that is a scalar subquery into a `FROM`, where [`with_final_types`] sees it.
pub fn enclose_scalar_union(expr: &mut ast::Expr) -> tarn_common::Result<()> {
    if let ast::Expr::Subquery(query) = expr
        && query.body.as_select().is_none()
    {
        *query = select_all(derived((**query).clone(), None))?;
    }
    Ok(())
}

/// Does the same for a `UNION` that is the first branch of a recursive CTE.
pub fn enclose_anchor(cte: &mut ast::Cte) -> tarn_common::Result<()> {
    if let SetExpr::SetOperation { left: anchor, .. } = &mut *cte.query.body
        && matches!(**anchor, SetExpr::SetOperation { .. } | SetExpr::Query(_))
    {
        *anchor = select_all(derived(query_of((**anchor).clone()), None))?.body;
    }
    Ok(())
}

/// Gives a marked `CASE` its final type.
#[derive(Debug)]
pub struct CaseTypes;

impl ExprPlanner for CaseTypes {
    fn plan_binary_op(
        &self,
        expr: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        if !matches!(&expr.op, BinaryOperator::Custom(name) if name == CASE_MARK) {
            return Ok(PlannerResult::Original(expr));
        }
        // Whatever is wrong with the branches, the analyzer will report it.
        Ok(PlannerResult::Planned(match &expr.left {
            Expr::Case(case) if let Ok(Some(data_type)) = later_type(case, schema) => {
                type_hint(expr.left, data_type)
            }
            _ => expr.left,
        }))
    }
}

/// The type that `case` will have, if that is not the type of its first branch.
fn later_type(case: &Case, schema: &DFSchema) -> Result<Option<DataType>> {
    let results = case.when_then_expr.iter().map(|(_, result)| result);
    let mut branches = Vec::new();
    for result in results.chain(&case.else_expr) {
        branches.push((result, result.get_type(schema)?));
    }
    branches.retain(|(_, data_type)| !data_type.is_null());
    if branches.iter().all(|(_, other)| *other == branches[0].1) {
        return Ok(None);
    }

    // Analyze a CASE over columns of these types. A constant stays, since its value may matter.
    let mut fields = Vec::new();
    let mut outline = Vec::new();
    for (index, (result, data_type)) in branches.iter().enumerate() {
        fields.push(Field::new(index.to_string(), data_type.clone(), true));
        let stand_in = match &***result {
            constant @ Expr::Literal(..) => constant.clone(),
            _ => ident(index.to_string()),
        };
        outline.push((Box::new(lit(true)), Box::new(stand_in)));
    }
    let rows = placeholder(Arc::new(Schema::new(fields).try_into()?));
    let outline = Expr::Case(Case::new(None, outline, None));
    let outline = Projection::try_new(vec![outline], Arc::new(rows))?;
    let analyzed = final_schema(LogicalPlan::Projection(outline))?;
    let data_type = analyzed.field(0).data_type();
    Ok((*data_type != branches[0].1).then(|| data_type.clone()))
}

/// Gives the columns of a subquery in `FROM`, or of a CTE, their final types.
pub fn with_final_types(plan: LogicalPlan) -> Result<LogicalPlan> {
    let query = match &plan {
        LogicalPlan::SubqueryAlias(cte) => &cte.input,
        query => query,
    };
    let Ok(Some(analyzed)) = later_schema(query) else {
        return Ok(plan);
    };
    let columns = plan.schema().iter().zip(analyzed.fields());
    let columns = Vec::from_iter(columns.map(|((qualifier, field), later)| {
        let column = Expr::from((qualifier, field));
        if field.data_type() == later.data_type() {
            return column;
        }
        type_hint(column, later.data_type().clone())
            .alias_qualified(qualifier.cloned(), field.name())
    }));
    if columns.iter().all(|column| column.try_as_col().is_some()) {
        return Ok(plan);
    }
    Projection::try_new(columns, Arc::new(plan)).map(LogicalPlan::Projection)
}

/// The schema that `query` will have, unless that is sure to have its present types.
fn later_schema(query: &LogicalPlan) -> Result<Option<DFSchemaRef>> {
    // The tables that it reads have their final types already.
    let is_table = |plan: &LogicalPlan| {
        matches!(
            plan,
            LogicalPlan::SubqueryAlias(_) | LogicalPlan::TableScan(_) | LogicalPlan::Extension(_)
        )
    };
    let found = query.apply_with_subqueries(|node| {
        Ok(match node {
            _ if is_table(node) => TreeNodeRecursion::Jump,
            _ if may_change_types(node) => TreeNodeRecursion::Stop,
            _ => TreeNodeRecursion::Continue,
        })
    })?;
    if found != TreeNodeRecursion::Stop {
        return Ok(None);
    }
    let outline = query.clone().transform_down_with_subqueries(|node| {
        Ok(if is_table(&node) {
            Transformed::yes(placeholder(Arc::clone(node.schema())))
        } else {
            Transformed::no(node)
        })
    })?;
    final_schema(outline.data).map(Some)
}

/// Whether the analyzer may give a column of `node` another type, though its inputs keep theirs.
fn may_change_types(node: &LogicalPlan) -> bool {
    match node {
        LogicalPlan::Union(union) => union.inputs.iter().any(|input| {
            let mut fields = input.schema().fields().iter().zip(union.schema.fields());
            fields.any(|(field, first)| field.data_type() != first.data_type())
        }),
        LogicalPlan::Values(values) => {
            let mut fields = values.schema.fields().iter();
            fields.any(|field| field.data_type().is_decimal())
        }
        // Below a `UNION BY NAME`, a projection claims the types of the first input.
        LogicalPlan::Projection(projection)
            if projection
                .expr
                .iter()
                .zip(projection.schema.fields())
                .any(|(expr, field)| {
                    expr.get_type(projection.input.schema())
                        .is_ok_and(|of| of != *field.data_type())
                }) =>
        {
            true
        }
        // Tarn corrects what DataFusion computes from decimals and times.
        LogicalPlan::Projection(_) | LogicalPlan::Aggregate(_) | LogicalPlan::Window(_) => {
            let input = node.inputs()[0].schema();
            node.expressions().into_iter().any(|expr| {
                let is_corrected =
                    |of: DataType| of.is_decimal() || of.is_temporal() || of.is_nested();
                expr.get_type(input).is_ok_and(is_corrected)
                    && expr.unalias().try_as_col().is_none()
            })
        }
        _ => false,
    }
}

fn final_schema(plan: LogicalPlan) -> Result<DFSchemaRef> {
    // No setting has a say in the types.
    static OPTIONS: LazyLock<ConfigOptions> = LazyLock::new(ConfigOptions::new);
    Ok(Arc::clone(
        CorrectedCoercion.analyze(plan, &OPTIONS)?.schema(),
    ))
}
