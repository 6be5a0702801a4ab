//! The route: the number by which a row is shuffled. Rows whose keys are equal to Tarn get the same
//! route, whatever the keys' types.

use std::sync::Arc;

use datafusion::arrow::array::UInt16Array;
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::Result;
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use tarn_common::convert::decoded;
use tarn_common::wire::SerializedColumns;
use tarn_feature_sql::as_key;

/// The scalar function that hashes a key's columns to a route. Two bytes are enough to tell all
/// partitions apart, and add little to a row.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Route {
    /// What each column is compared as.
    types: Vec<DataType>,
    signature: Signature,
}

impl Route {
    /// The function for keys that are compared as `types`.
    pub fn function<'a>(types: impl IntoIterator<Item = &'a DataType>) -> ScalarUDF {
        let types: Vec<_> = types.into_iter().map(decoded).cloned().collect();
        Self {
            signature: Signature::any(types.len(), Volatility::Immutable),
            types,
        }
        .into()
    }

    /// The keys' types, in a form that can be serialized.
    pub fn types(&self) -> SerializedColumns {
        SerializedColumns::of_fields(Vec::from_iter(
            self.types
                .iter()
                .map(|data_type| Field::new("", data_type.clone(), true)),
        ))
    }
}

impl ScalarUDFImpl for Route {
    fn name(&self) -> &str {
        "route"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::UInt16)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let keys = call
            .args
            .iter()
            .zip(&self.types)
            .map(|(key, data_type)| Ok(as_key(&key.to_array(call.number_rows)?, data_type)?));

        // The seed differs from that of the join's buckets. Otherwise the rows of a partition would
        // fill only some of them.
        let mut hashes = vec![0; call.number_rows];
        // Seeded apart from the join's buckets, or a partition would fill only some of them.
        create_hashes(
            &keys.collect::<Result<Vec<_>>>()?,
            &RandomState::with_seed(0x0c15),
            &mut hashes,
        )?;
        let routes = hashes
            .iter()
            .map(|hash| (hash.wrapping_mul(0xd6e8_feb8_6659_fd93) >> 48) as u16);
        Ok(ColumnarValue::Array(Arc::new(
            UInt16Array::from_iter_values(routes),
        )))
    }
}
