//! `concat`.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::functions::string::concat;
use datafusion::functions_nested::concat::array_concat_udf;
use datafusion::logical_expr::{
    ColumnarValue, Documentation, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
};

/// Joins arrays into an array, and any other values into text. DataFusion's `concat` would join the
/// texts of the arrays.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Concat {
    of_texts: Arc<ScalarUDF>,
    of_arrays: Arc<ScalarUDF>,
}

impl Concat {
    fn for_types(&self, types: &[DataType]) -> &ScalarUDF {
        let mut known = types
            .iter()
            .filter(|data_type| !data_type.is_null())
            .peekable();
        if known.peek().is_some() && known.all(DataType::is_list) {
            &self.of_arrays
        } else {
            &self.of_texts
        }
    }
}

impl ScalarUDFImpl for Concat {
    fn name(&self) -> &str {
        self.of_texts.name()
    }

    fn signature(&self) -> &Signature {
        self.of_texts.signature()
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        let function = self.for_types(types);
        let array = types.iter().find(|data_type| data_type.is_list());
        // DataFusion would give a NULL beside arrays the type of their items.
        let typed = types.iter().map(|data_type| match array {
            Some(array) if data_type.is_null() => array.clone(),
            _ => data_type.clone(),
        });
        function.coerce_types(&Vec::from_iter(typed))
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.for_types(types).return_type(types)
    }

    fn documentation(&self) -> Option<&Documentation> {
        self.of_texts.documentation()
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let types = Vec::from_iter(call.args.iter().map(ColumnarValue::data_type));
        self.for_types(&types).invoke_with_args(call)
    }
}

/// The function that replaces DataFusion's `concat`.
pub fn function() -> ScalarUDF {
    Concat {
        of_texts: concat(),
        of_arrays: array_concat_udf(),
    }
    .into()
}
