//! Arrow columns inside the messages that the processes of a cluster send each other.
//!
//! Both processes run the same version of Tarn, so nothing here is a stored format.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::{Field, Fields, Schema};
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::arrow::ipc::writer::StreamWriter;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use crate::Result;
use crate::batch::with_columns;

/// Arrow columns, or only their fields, inside a serde message.
#[derive(Debug, Clone)]
pub struct SerializedColumns(pub RecordBatch);

impl SerializedColumns {
    /// Fields without rows.
    pub fn of_fields(fields: impl Into<Fields>) -> Self {
        Self(RecordBatch::new_empty(Arc::new(Schema::new(fields))))
    }

    /// Named arrays, each of `rows` values.
    pub fn of_arrays(
        arrays: impl IntoIterator<Item = (String, ArrayRef)>,
        rows: usize,
    ) -> Result<Self> {
        let (fields, arrays): (Vec<_>, _) = arrays
            .into_iter()
            .map(|(name, array)| (Field::new(name, array.data_type().clone(), true), array))
            .unzip();
        with_columns(Arc::new(Schema::new(fields)), arrays, rows).map(Self)
    }

    /// Their names and types.
    pub fn fields(&self) -> &Fields {
        self.0.schema_ref().fields()
    }

    fn to_bytes(&self) -> Result<Vec<u8>, ArrowError> {
        let mut stream = StreamWriter::try_new(Vec::new(), self.0.schema_ref())?;
        stream.write(&self.0)?;
        stream.into_inner()
    }
}

impl Serialize for SerializedColumns {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.to_bytes().map_err(ser::Error::custom)?)
    }
}

impl<'de> Deserialize<'de> for SerializedColumns {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = Vec::<u8>::deserialize(deserializer)?;
        let batch = StreamReader::try_new(&bytes[..], None)
            .and_then(|mut stream| stream.next().transpose());
        batch
            .map_err(de::Error::custom)?
            .map(Self)
            .ok_or_else(|| de::Error::missing_field("rows"))
    }
}
