//! The name of a struct's field matches in any letter case, as a column's does. A map's key may
//! be computed.

use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Column, DFSchema, Result, ScalarValue, TableReference};
use datafusion::functions::core::expr_ext::FieldAccessor;
use datafusion::functions_nested::expr_fn::{array_element, map_extract};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawFieldAccessExpr};
use datafusion::logical_expr::{Expr, ExprSchemable, GetFieldAccess, lit};
use tarn_common::same_name;

/// Resolves `s.name` and `s['name']` to the field's own spelling.
#[derive(Debug)]
pub struct FieldCase;

/// The field of a struct that is called `name`. An exact match wins over one in another case.
fn find<'a>(data_type: &'a DataType, name: &str) -> Option<&'a FieldRef> {
    let DataType::Struct(fields) = data_type else {
        return None;
    };
    fields
        .iter()
        .find(|field| field.name() == name)
        .or_else(|| fields.iter().find(|field| same_name(field.name(), name)))
}

impl ExprPlanner for FieldCase {
    fn plan_field_access(
        &self,
        mut access: RawFieldAccessExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawFieldAccessExpr>> {
        // DataFusion takes only a constant for the key of a map, and compares intervals by their parts.
        if let GetFieldAccess::ListIndex { key } = &access.field_access
            && (key.any_column_refs() || matches!(key.get_type(schema), Ok(DataType::Interval(_))))
            && matches!(access.expr.get_type(schema), Ok(DataType::Map(..)))
        {
            let found = map_extract(access.expr, (**key).clone());
            return Ok(PlannerResult::Planned(array_element(found, lit(1_i64))));
        }
        if let GetFieldAccess::NamedStructField { name } = &mut access.field_access
            && let (Ok(data_type), Some(Some(text))) =
                (access.expr.get_type(schema), name.try_as_str())
            && let Some(field) = find(&data_type, text)
        {
            *name = ScalarValue::from(field.name().as_str());
        }
        Ok(PlannerResult::Original(access))
    }

    fn plan_compound_identifier(
        &self,
        column: &Field,
        qualifier: Option<&TableReference>,
        path: &[String],
    ) -> Result<PlannerResult<Vec<Expr>>> {
        let mut expr = Expr::Column(Column::from((qualifier, column)));
        let mut data_type = column.data_type();
        for name in path {
            let field = find(data_type, name);
            expr = expr.field(field.map_or(name, |field| field.name()).as_str());
            data_type = field.map_or(&DataType::Null, |field| field.data_type());
        }
        Ok(PlannerResult::Planned(expr))
    }
}
