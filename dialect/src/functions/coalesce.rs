//! `coalesce`, also called `nvl` and `ifnull`.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::Result;
use datafusion::functions::core::coalesce;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::type_coercion::other::get_coerce_type_for_case_expression;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
};
use tarn_common::convert::decoded;

/// DataFusion's `coalesce` and the aliases for it. Text beside a date or a timestamp is read as
/// that type, where DataFusion's `nvl` would turn both into text.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Coalesce(Arc<ScalarUDF>, [String; 2]);

impl ScalarUDFImpl for Coalesce {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn aliases(&self) -> &[String] {
        &self.1
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        let temporal = types.iter().find(|data_type| data_type.is_temporal());
        let coerced = |data_type| {
            temporal
                .filter(|_| decoded(data_type).is_string())
                .unwrap_or(data_type)
                .clone()
        };
        let types = Vec::from_iter(types.iter().map(coerced));

        // DataFusion's rule for this function knows fewer types than its rule for CASE.
        self.0.coerce_types(&types).or_else(|error| {
            let common = get_coerce_type_for_case_expression(&types, None).ok_or(error)?;
            Ok(vec![common; types.len()])
        })
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.0.return_type(types)
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        self.0.return_field_from_args(call)
    }

    fn simplify(
        &self,
        arguments: Vec<Expr>,
        context: &SimplifyContext,
    ) -> Result<ExprSimplifyResult> {
        self.0.simplify(arguments, context)
    }

    fn short_circuits(&self) -> bool {
        true
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        self.0.invoke_with_args(call)
    }
}

/// The function that replaces DataFusion's `coalesce` and `nvl`.
pub fn function() -> ScalarUDF {
    Coalesce(coalesce(), ["nvl".into(), "ifnull".into()]).into()
}
