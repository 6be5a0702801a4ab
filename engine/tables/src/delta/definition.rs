//! All that the log says of a table beside its files: its protocol, columns and properties.

use std::collections::BTreeMap;

use datafusion::arrow::datatypes::{DataType, SchemaRef};
use deltalake::table::state::DeltaTableState;
use serde_json::json;
use tarn_common::{Error, Result, distinct_names, same_name, type_name};

use super::action::Metadata;
use super::columns::{ColumnSpec, LogColumn, Type};
use super::json::through_json;
use super::properties::{
    APPEND_ONLY, CHANGE_FEED, MAPPING_MODE, MAX_COLUMN_ID, Properties, checked_properties,
};
use super::protocol::{self, Protocol};
use super::schema_string::{from_schema_string, to_schema_string};

/// The protocol and metadata of one version of a table.
#[derive(Debug, Clone, PartialEq)]
pub struct DeltaDefinition {
    pub protocol: Protocol,
    pub metadata: Metadata,
}

/// The columns and properties asked for in a new table, or in the replacement of one.
#[derive(Debug, Clone)]
#[expect(missing_docs, reason = "the names say it")]
pub struct TableDesign {
    /// The columns, which have [`storable`](super::storable) types.
    pub schema: SchemaRef,
    /// The same columns with their lengths, defaults and comments, if a statement listed them.
    pub declared: Vec<ColumnSpec>,
    pub partition_columns: Vec<String>,
    /// The change data feed is on unless these turn it off.
    pub properties: BTreeMap<String, String>,
    pub comment: Option<String>,
}

impl TableDesign {
    /// A table that is not partitioned, and has only names and types for its columns.
    pub fn plain(schema: SchemaRef, properties: BTreeMap<String, String>) -> Self {
        Self {
            schema,
            declared: Vec::new(),
            partition_columns: Vec::new(),
            properties,
            comment: None,
        }
    }

    pub(super) fn columns(&self) -> Result<Vec<LogColumn>> {
        if self.declared.is_empty() {
            self.schema
                .fields()
                .iter()
                .map(|field| LogColumn::from_arrow(field))
                .collect()
        } else {
            self.declared.iter().map(LogColumn::declared).collect()
        }
    }

    /// The partition columns as the schema spells them.
    fn partitions(&self) -> Result<Vec<String>> {
        distinct_names(&self.partition_columns)?;
        let spelled = |name: &String| {
            Ok(self
                .schema
                .field(tarn_common::column_index(&self.schema, name)?)
                .name()
                .clone())
        };
        self.partition_columns.iter().map(spelled).collect()
    }
}

impl DeltaDefinition {
    pub fn of(snapshot: &DeltaTableState) -> Result<Self> {
        Ok(Self {
            protocol: through_json(snapshot.protocol())?,
            metadata: through_json(snapshot.metadata())?,
        })
    }

    pub fn for_new_table(design: &TableDesign) -> Result<Self> {
        let columns = design.columns()?;
        let blank = Metadata {
            id: uuid::Uuid::new_v4().to_string(),
            name: None,
            description: None,
            format: json!({"provider": "parquet", "options": {}}),
            schema_string: String::new(),
            partition_columns: Vec::new(),
            created_time: Some(chrono::Utc::now().timestamp_millis()),
            configuration: Properties::default(),
        };
        let protocol = Protocol::for_new_table(has_zoneless_timestamps(&columns));
        Self {
            protocol,
            metadata: blank,
        }
        .replaced(design, columns)
    }

    /// The definition after `CREATE OR REPLACE TABLE` with `design`, whose columns are `columns`.
    /// The table keeps its id.
    pub fn replaced(&self, design: &TableDesign, columns: Vec<LogColumn>) -> Result<Self> {
        let mut properties = checked_properties(&design.properties)?;
        properties
            .entry(CHANGE_FEED.into())
            .or_insert("true".into());
        properties.extend(self.properties().that_outlive_a_replacement());
        let mut next = self.clone();
        next.metadata.description.clone_from(&design.comment);
        next.metadata.partition_columns = design.partitions()?;
        next.metadata.configuration = Properties(properties);
        let next = next.with_columns(columns)?;
        next.check_partitions().map(|()| next)
    }

    pub fn properties(&self) -> &Properties {
        &self.metadata.configuration
    }

    /// Whether data files know the columns by physical names.
    pub fn maps_columns(&self) -> bool {
        self.protocol.has(protocol::COLUMN_MAPPING)
            && self
                .properties()
                .mapping_mode()
                .is_ok_and(|mode| mode.is_some())
    }

    /// This definition in the form that delta-rs needs. delta-rs refuses `vacuumProtocolCheck`,
    /// which asks nothing of readers, and reads every column as NULL unless the mode of column
    /// mapping is in lower case.
    pub fn respelled_for_reading(&self) -> Result<Self> {
        let mut respelled = Self {
            protocol: self.protocol.without(protocol::VACUUM_PROTOCOL_CHECK),
            ..self.clone()
        };
        if let Some(mode) = self.properties().mapping_mode()? {
            respelled
                .metadata
                .configuration
                .0
                .insert(MAPPING_MODE.into(), mode.into());
        }
        Ok(respelled)
    }

    pub fn columns(&self) -> Result<Vec<LogColumn>> {
        from_schema_string(&self.metadata.schema_string)
    }

    /// Replaces the columns. Under column mapping, each new one gets an id that was never used.
    pub fn with_columns(mut self, mut columns: Vec<LogColumn>) -> Result<Self> {
        if self.maps_columns() {
            let in_use = columns
                .iter()
                .map(LogColumn::greatest_id)
                .max()
                .unwrap_or(0);
            let mut last_id = self.properties().max_column_id().max(in_use);
            columns
                .iter_mut()
                .for_each(|column| column.assign_physical_names(&mut last_id));
            self.metadata
                .configuration
                .0
                .insert(MAX_COLUMN_ID.into(), last_id.to_string());
        }
        self.metadata.schema_string = to_schema_string(columns)?;
        self.settled()
    }

    /// Checks the columns against the properties, and raises the protocol to what both need.
    pub fn settled(mut self) -> Result<Self> {
        let columns = self.columns()?;
        let is_on = |key| {
            self.properties()
                .flag(key)
                .is_ok_and(|flag| flag == Some(true))
        };
        if is_on(CHANGE_FEED) {
            check_feed_names(&columns)?;
        }
        let needs = [
            (protocol::APPEND_ONLY, is_on(APPEND_ONLY)),
            (protocol::CHANGE_DATA_FEED, is_on(CHANGE_FEED)),
            (
                protocol::INVARIANTS,
                columns.iter().any(|column| !column.nullable),
            ),
            (protocol::TIMESTAMP_NTZ, has_zoneless_timestamps(&columns)),
        ];
        let needed: Vec<&str> = needs
            .into_iter()
            .filter(|(_, is_needed)| *is_needed)
            .map(|(name, _)| name)
            .collect();
        self.protocol = self.protocol.with(&needed);
        Ok(self)
    }

    /// Refuses a partition column of an unsupported type, and a table with no other column.
    pub fn check_partitions(&self) -> Result<()> {
        let columns = self.columns()?;
        let partitions = &self.metadata.partition_columns;
        if partitions.len() >= columns.len() {
            return Err(Error::new(
                "a table needs a column that it is not partitioned by",
            ));
        }
        for column in columns
            .iter()
            .filter(|column| partitions.contains(&column.name))
        {
            match column.data_type.to_arrow()? {
                DataType::Utf8 | DataType::Boolean | DataType::Date32 | DataType::Timestamp(..) => {
                }
                other if other.is_integer() => {}
                other => {
                    let message = format!(
                        "a table cannot be partitioned by `{}`, a {}",
                        column.name,
                        type_name(&other)
                    );
                    return Err(Error::new(message));
                }
            }
        }
        Ok(())
    }

    /// Whether `other` has the same columns and partitioning, so that data files are read alike.
    pub fn has_layout_of(&self, other: &Metadata) -> bool {
        self.metadata.schema_string == other.schema_string
            && self.metadata.partition_columns == other.partition_columns
    }
}

fn has_zoneless_timestamps(columns: &[LogColumn]) -> bool {
    let is_zoneless =
        |data_type: &Type| matches!(data_type, Type::Primitive(name) if name == "timestamp_ntz");
    columns
        .iter()
        .any(|column| column.data_type.any(&is_zoneless))
}

/// Refuses a column whose name the change data feed reserves.
fn check_feed_names(columns: &[LogColumn]) -> Result<()> {
    let is_reserved = |name: &str| {
        ["_change_type", "_commit_version", "_commit_timestamp"]
            .iter()
            .any(|reserved| same_name(reserved, name))
    };
    let Some(column) = columns.iter().find(|column| is_reserved(&column.name)) else {
        return Ok(());
    };
    Err(Error::new(format!(
        "the change data feed needs the column name `{}` for itself",
        column.name
    ))
    .with_help([format!(
        "rename the column, or write TBLPROPERTIES ('{CHANGE_FEED}' = 'false')"
    )]))
}
