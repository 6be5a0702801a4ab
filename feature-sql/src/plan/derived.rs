//! Features without a source: those that come with the request, and expressions over others.

use std::collections::BTreeMap;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::execution::SessionState;
use datafusion::logical_expr::Expr;
use datafusion::sql::sqlparser::ast::{self, BinaryOperator, Ident};
use tarn_common::{Error, Name, Result, data_type, type_name};
use tarn_dialect::planner::plan_expr;
use tarn_dialect::row_wise;
use tarn_dialect::syntax::{call, each_expr, parse, parse_expr};

use super::source::immutable;
use crate::stored::{column_of, references};

/// The type of a `REQUEST`.
pub fn request_type(sql: &str) -> Result<DataType> {
    match data_type(&parse(sql, |parser| Ok(parser.sql().parse_data_type()?))?)? {
        nested if nested.is_nested() => Err(Error::new(format!(
            "a REQUEST is a scalar, not {}",
            type_name(&nested)
        ))),
        scalar => Ok(scalar),
    }
}

/// Plans a derived feature over a schema that has the columns of its inputs.
pub fn plan_derived(
    state: &SessionState,
    expression: &str,
    inputs: &BTreeMap<String, Name>,
    schema: &DFSchema,
) -> Result<Expr> {
    // Point each reference to a feature at that feature's column.
    let mut expr = parse_expr(expression)?;
    references(&mut expr, |name, expr| {
        if let Some(input) = inputs.get(&name.key()) {
            *expr = ast::Expr::Identifier(Ident::with_quote('`', column_of(input)));
        }
    });

    // Make a division by zero NULL: one entity's zero must not fail a whole training set.
    each_expr(&mut expr, &mut |expr| {
        if let ast::Expr::BinaryOp {
            op: BinaryOperator::Divide | BinaryOperator::MyIntegerDivide | BinaryOperator::Modulo,
            right,
            ..
        } = expr
        {
            **right = call(
                "nullif",
                [
                    (**right).clone(),
                    ast::Expr::value(ast::Value::Number("0".into(), false)),
                ],
            );
        }
    });
    let expr = plan_expr(state, expr, schema)?;
    row_wise(&expr, "a derived feature")
        .map_err(|error| error.with_help(["an aggregate needs OVER a window and FROM a source"]))?;
    immutable(&expr)?;
    Ok(expr)
}
