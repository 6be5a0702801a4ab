//! One of DataFusion's functions, with other code around each call.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::new_empty_array;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::Result;
use datafusion::logical_expr::binary::type_union_resolution;
use datafusion::logical_expr::type_coercion::functions::fields_with_udf;
use datafusion::logical_expr::{
    ColumnarValue, Documentation, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, TypeSignature,
};
use tarn_common::convert::decoded;

/// Computes a call, and is given the stock function to do it with.
pub type Invoke = fn(&ScalarUDF, ScalarFunctionArgs) -> Result<ColumnarValue>;

/// A function with the names and types of `stock`, whose calls go to `invoke`.
pub fn wrapped(stock: Arc<ScalarUDF>, invoke: Invoke) -> ScalarUDF {
    let mut signature = stock.signature().clone();
    if coerces_itself(stock.name()) {
        signature.type_signature = TypeSignature::UserDefined;
    }
    Wrapped {
        stock,
        invoke,
        signature,
    }
    .into()
}

/// Makes a column of the first argument if any other is one. Some functions take a constant there to
/// mean that all arguments are constants.
pub fn spread_first_argument(call: &mut ScalarFunctionArgs) -> Result<()> {
    if call
        .args
        .iter()
        .any(|argument| matches!(argument, ColumnarValue::Array(_)))
    {
        call.args[0] = call.args[0].to_array(call.number_rows)?.into();
    }
    Ok(())
}

/// The functions that make dictionary-encoded numbers of dictionary-encoded text. Few functions and
/// operators take those.
pub const TEXT_MEASURES: [&str; 4] = ["ascii", "bit_length", "character_length", "octet_length"];

/// Whether the wrapper decodes the arguments of a function and unifies their structs, before the
/// stock coercion.
fn coerces_itself(name: &str) -> bool {
    name.starts_with("array_") || TEXT_MEASURES.contains(&name)
}

/// Whether `function` is a result of [`wrapped`].
pub fn is_wrapped(function: &ScalarUDF) -> bool {
    function.inner().downcast_ref::<Wrapped>().is_some()
}

/// Gives a struct and an array of structs one type of struct, which DataFusion does not do for the
/// arguments of a function.
fn with_one_struct(types: &[DataType]) -> Vec<DataType> {
    let struct_in = |data_type: &DataType| {
        match data_type {
            DataType::List(item) => Some(item.data_type().clone()),
            other => Some(other.clone()),
        }
        .filter(|inner| matches!(inner, DataType::Struct(_)))
    };
    let structs = Vec::from_iter(types.iter().filter_map(struct_in));
    let common = type_union_resolution(&structs).filter(|_| structs.len() > 1);
    let unified = |data_type: &DataType| match (data_type, &common) {
        (DataType::Struct(_), Some(common)) => common.clone(),
        (DataType::List(_), Some(common)) => DataType::new_list(common.clone(), true),
        (other, _) => other.clone(),
    };
    types.iter().map(unified).collect()
}

#[derive(Debug)]
struct Wrapped {
    stock: Arc<ScalarUDF>,
    invoke: Invoke,
    signature: Signature,
}

/// A function is always wrapped in the same way, so the stock function tells them apart.
impl PartialEq for Wrapped {
    fn eq(&self, other: &Self) -> bool {
        self.stock == other.stock
    }
}

impl Eq for Wrapped {}

impl Hash for Wrapped {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.stock.hash(state);
    }
}

impl ScalarUDFImpl for Wrapped {
    fn name(&self) -> &str {
        self.stock.name()
    }

    fn aliases(&self) -> &[String] {
        self.stock.aliases()
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        if !coerces_itself(self.name()) {
            return self.stock.coerce_types(types);
        }
        let field = |data_type| Arc::new(Field::new("", decoded(&data_type).clone(), true));
        let fields = Vec::from_iter(with_one_struct(types).into_iter().map(field));
        let coerced = fields_with_udf(&fields, &*self.stock)?;
        Ok(coerced
            .iter()
            .map(|field| field.data_type().clone())
            .collect())
    }

    fn schema_name(&self, arguments: &[Expr]) -> Result<String> {
        self.stock.schema_name(arguments)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.stock.return_type(types)
    }

    fn return_field_from_args(&self, arguments: ReturnFieldArgs) -> Result<FieldRef> {
        self.stock.return_field_from_args(arguments)
    }

    fn documentation(&self) -> Option<&Documentation> {
        self.stock.documentation()
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        // Some functions fail on a batch without rows.
        if call.number_rows == 0 {
            return Ok(new_empty_array(call.return_type()).into());
        }
        (self.invoke)(&self.stock, call)
    }
}
