//! Lambdas whose surroundings the optimizer changes.
//!
//! It may move a column into a lambda that has a parameter of the same name:
//!
//! ```text
//! SET datafusion.sql_parser.dialect = 'databricks';
//! SELECT y FROM (SELECT column1 AS y FROM (VALUES (1), (2)))
//! WHERE array_has(array_transform(make_array(10), column1 -> column1 + y), 11)
//! DataFusion: error: ambiguous
//! Tarn: 1
//! ```
//!
//! And the type of an array says whether its items may be NULL. For the result of `array_transform`
//! that can change when the lambda is simplified, and the nodes above keep the old type.

use datafusion::common::datatype::FieldExt;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::Expr;

use crate::helper::Helper;

/// Gives the parameters of lambdas names that no column has.
pub fn rename_parameters(mut expr: Expr) -> Transformed<Expr> {
    const PREFIX: &str = "#parameter ";
    let names = match &mut expr {
        Expr::Lambda(lambda) => &mut lambda.params[..],
        Expr::LambdaVariable(variable) => std::slice::from_mut(&mut variable.name),
        _ => return Transformed::no(expr),
    };
    for name in names.iter_mut().filter(|name| !name.starts_with(PREFIX)) {
        name.insert_str(0, PREFIX);
    }
    if let Expr::LambdaVariable(variable) = &mut expr {
        variable.field = variable
            .field
            .take()
            .map(|field| field.renamed(&variable.name));
    }
    Transformed::yes(expr)
}

/// Makes the items of a transformed array nullable, whatever the lambda is.
pub fn keep_items_nullable(mut expr: Expr) -> Transformed<Expr> {
    if let Expr::HigherOrderFunction(call) = &mut expr
        && call.func.name() == "array_transform"
        && let Some(Expr::Lambda(lambda)) = call.args.last_mut()
        && !Helper::Nullable.is_called_by(&lambda.body)
    {
        *lambda.body = Helper::Nullable.call([std::mem::take(&mut *lambda.body)]);
        return Transformed::yes(expr);
    }
    Transformed::no(expr)
}

/// Gives the parameters of the lambdas in `expr` the types that they have over `schema`. DataFusion's
/// own function leaves out the calls that are arguments of another, as in `filter(transform(...))`.
pub fn resolve_lambdas(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    expr.transform_down(|part| {
        if !matches!(part, Expr::HigherOrderFunction(_) | Expr::LambdaVariable(_)) {
            return Ok(Transformed::no(part));
        }
        let with_arguments = part.map_children(|argument| match argument {
            Expr::Lambda(_) => Ok(Transformed::no(argument)),
            value => resolve_lambdas(value, schema),
        })?;
        let resolved =
            with_arguments.transform_data(|call| call.resolve_lambda_variables(schema))?;
        Ok(Transformed::new(
            resolved.data,
            resolved.transformed,
            TreeNodeRecursion::Jump,
        ))
    })
}
