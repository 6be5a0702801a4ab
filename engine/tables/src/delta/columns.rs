//! A table's columns as the log has them: a tree of types, with notes on each field.
//!
//! A note is an entry in the `metadata` of a field, such as its comment or its default.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Fields};
use datafusion::parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use datafusion::sql::sqlparser::ast::{self, ArrayElemTypeDef, CharacterLength, DataType as Sql};
use delta_kernel::engine::arrow_conversion::{TryIntoArrow, TryIntoKernel};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tarn_common::{Error, Name, Result, data_type, same_name, type_name};
use tarn_dialect::syntax::parse;

use super::json::through_json;
use super::length::Length;
use super::storable;

pub const COMMENT: &str = "comment";
/// The note that holds a default. Delta's key for it needs a writer feature that delta-rs lacks.
pub const DEFAULT: &str = "tarn.default";
pub const GENERATED: &str = "delta.generationExpression";
pub const INVARIANTS: &str = "delta.invariants";
const ID: &str = "delta.columnMapping.id";
const PHYSICAL_NAME: &str = "delta.columnMapping.physicalName";

/// A column or a parameter as a statement declares it. Its type and its default are SQL. Its JSON
/// is part of the warehouse format.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the names say it")]
pub struct ColumnSpec {
    pub name: String,
    pub data_type: String,
    #[serde(default)]
    pub not_null: bool,
    pub default: Option<String>,
    pub comment: Option<String>,
}

impl ColumnSpec {
    /// Whether it is a function's table parameter.
    pub fn is_table(&self) -> bool {
        self.data_type == "TABLE"
    }

    /// The type of its values.
    pub fn arrow_type(&self) -> Result<DataType> {
        data_type(&parse_type(&self.data_type)?)
    }

    /// Its name, type and nullability.
    pub fn field(&self) -> Result<Field> {
        Ok(Field::new(&self.name, self.arrow_type()?, !self.not_null))
    }
}

fn parse_type(text: &str) -> Result<ast::DataType> {
    parse(text, |parser| Ok(parser.sql().parse_data_type()?))
}

/// A column, or a field of a struct, as the log's schema describes it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LogColumn {
    pub name: String,
    #[serde(rename = "type")]
    pub data_type: Type,
    pub nullable: bool,
    #[serde(default)]
    pub metadata: Map<String, Value>,
}

/// A data type, as the log's schema spells it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(
    tag = "type",
    rename_all = "camelCase",
    rename_all_fields = "camelCase"
)]
pub enum Type {
    Struct {
        fields: Vec<LogColumn>,
    },
    Array {
        element_type: Box<Type>,
        contains_null: bool,
    },
    Map {
        key_type: Box<Type>,
        value_type: Box<Type>,
        value_contains_null: bool,
    },
    /// The log has a string here, and the length in a note on the column.
    #[serde(skip)]
    Text(Length),
    #[serde(untagged)]
    Primitive(String),
}

/// Which names the fields of an Arrow type get.
#[derive(Clone, Copy, PartialEq)]
pub enum Naming {
    Logical,
    /// Those of the data files, under column mapping.
    Physical,
}

impl LogColumn {
    pub fn from_arrow(field: &Field) -> Result<Self> {
        let data_type = Type::from_arrow(field.data_type())?;
        Ok(Self {
            name: field.name().clone(),
            data_type,
            nullable: field.is_nullable(),
            metadata: Map::new(),
        })
    }

    /// The column that a statement declares, with its default and comment as notes.
    pub fn declared(spec: &ColumnSpec) -> Result<Self> {
        let data_type = Type::declared(&spec.data_type)
            .map_err(|error| error.within(format_args!("column `{}`", spec.name)))?;
        let mut column = Self {
            name: spec.name.clone(),
            data_type,
            nullable: !spec.not_null,
            metadata: Map::new(),
        };
        column.set_note(DEFAULT, spec.default.as_deref());
        column.set_note(COMMENT, spec.comment.as_deref());
        Ok(column)
    }

    pub fn to_spec(&self) -> Result<ColumnSpec> {
        Ok(ColumnSpec {
            name: self.name.clone(),
            data_type: self.data_type.to_sql()?,
            not_null: !self.nullable,
            default: self.note(DEFAULT).map(String::from),
            comment: self.note(COMMENT).map(String::from),
        })
    }

    /// The text under `key` in the column's metadata.
    pub fn note(&self, key: &str) -> Option<&str> {
        self.metadata.get(key)?.as_str()
    }

    /// Sets the note `key`, or removes it if `text` is `None`.
    pub fn set_note(&mut self, key: &str, text: Option<&str>) {
        match text {
            Some(text) => self.metadata.insert(key.into(), text.into()),
            None => self.metadata.remove(key),
        };
    }

    /// The field in which writers give the column's values. A generated column may be left NULL.
    pub fn input_field(&self) -> Result<Field> {
        let data_type = storable(&self.data_type.to_arrow()?)?;
        Ok(Field::new(
            &self.name,
            data_type,
            self.nullable || self.note(GENERATED).is_some(),
        ))
    }

    /// The column's field in data files.
    pub fn stored_field(&self, naming: Naming) -> Result<Field> {
        let field = Field::new(&self.name, self.data_type.stored(naming)?, self.nullable);
        let (Some(name), Some(id), Naming::Physical) =
            (self.note(PHYSICAL_NAME), self.metadata.get(ID), naming)
        else {
            return Ok(field);
        };
        Ok(field
            .with_name(name)
            .with_metadata([(PARQUET_FIELD_ID_META_KEY.to_owned(), id.to_string())].into()))
    }

    /// The greatest id that column mapping has given this column or a field inside it.
    pub fn greatest_id(&self) -> u64 {
        let column_id = self.metadata.get(ID).and_then(Value::as_u64).unwrap_or(0);
        self.data_type
            .fields()
            .into_iter()
            .map(Self::greatest_id)
            .fold(column_id, u64::max)
    }

    /// Gives this column and its fields an id and a physical name, where they have none.
    pub fn assign_physical_names(&mut self, last_id: &mut u64) {
        if !self.metadata.contains_key(ID) {
            *last_id += 1;
            self.metadata.insert(ID.into(), (*last_id).into());
            self.set_note(
                PHYSICAL_NAME,
                Some(&format!("col-{}", uuid::Uuid::new_v4())),
            );
        }
        self.data_type
            .fields_mut()
            .into_iter()
            .for_each(|field| field.assign_physical_names(last_id));
    }
}

impl Type {
    fn from_arrow(data_type: &DataType) -> Result<Self> {
        let data_type: delta_kernel::schema::DataType =
            (&storable(data_type)?).try_into_kernel()?;
        through_json(&data_type)
    }

    /// The type for SQL such as `ARRAY<VARCHAR(3)>`.
    pub fn declared(text: &str) -> Result<Self> {
        let sql = parse_type(text)?;
        let mut declared = Self::from_arrow(&data_type(&sql)?)?;
        take_from_sql(&mut declared, &sql);
        Ok(declared)
    }

    pub fn to_sql(&self) -> Result<String> {
        Ok(match self {
            Self::Struct { fields } => {
                let field = |field: &LogColumn| {
                    Ok(format!(
                        "{} {}",
                        Name::new([&field.name]),
                        field.data_type.to_sql()?
                    ))
                };
                format!(
                    "STRUCT<{}>",
                    fields
                        .iter()
                        .map(field)
                        .collect::<Result<Vec<_>>>()?
                        .join(", ")
                )
            }
            Self::Array { element_type, .. } => format!("ARRAY<{}>", element_type.to_sql()?),
            Self::Map {
                key_type,
                value_type,
                ..
            } => format!("MAP<{}, {}>", key_type.to_sql()?, value_type.to_sql()?),
            Self::Text(length) => length.to_string().to_uppercase(),
            Self::Primitive(_) => type_name(&self.to_arrow()?),
        })
    }

    pub fn to_arrow(&self) -> Result<DataType> {
        self.stored(Naming::Logical)
    }

    /// The Arrow type, with its fields named as `naming` says.
    fn stored(&self, naming: Naming) -> Result<DataType> {
        let field = |name: &str, data_type: &Self, nullable: bool| {
            Ok::<_, Error>(Arc::new(Field::new(
                name,
                data_type.stored(naming)?,
                nullable,
            )))
        };
        Ok(match self {
            Self::Struct { fields } => DataType::Struct(
                fields
                    .iter()
                    .map(|field| field.stored_field(naming))
                    .collect::<Result<_>>()?,
            ),
            Self::Array {
                element_type,
                contains_null,
            } => DataType::List(field("element", element_type, *contains_null)?),
            Self::Map {
                key_type,
                value_type,
                value_contains_null,
            } => {
                let pair = [
                    field("key", key_type, false)?,
                    field("value", value_type, *value_contains_null)?,
                ];
                DataType::Map(
                    Arc::new(Field::new(
                        "key_value",
                        DataType::Struct(Fields::from(pair)),
                        false,
                    )),
                    false,
                )
            }
            Self::Text(_) => DataType::Utf8,
            Self::Primitive(name) => {
                (&through_json::<delta_kernel::schema::DataType>(name)?).try_into_arrow()?
            }
        })
    }

    /// The types directly inside this one, each under the name that a path gives it.
    pub fn parts(&self) -> Vec<(&str, &Self)> {
        match self {
            Self::Struct { fields } => fields
                .iter()
                .map(|field| (field.name.as_str(), &field.data_type))
                .collect(),
            Self::Array { element_type, .. } => vec![("element", element_type)],
            Self::Map {
                key_type,
                value_type,
                ..
            } => vec![("key", key_type), ("value", value_type)],
            Self::Text(_) | Self::Primitive(_) => Vec::new(),
        }
    }

    /// The types of [`Self::parts`].
    pub fn parts_mut(&mut self) -> Vec<&mut Self> {
        match self {
            Self::Struct { fields } => fields
                .iter_mut()
                .map(|field| &mut field.data_type)
                .collect(),
            Self::Array { element_type, .. } => vec![element_type],
            Self::Map {
                key_type,
                value_type,
                ..
            } => vec![key_type, value_type],
            Self::Text(_) | Self::Primitive(_) => Vec::new(),
        }
    }

    /// The index among [`Self::parts`] of the one called `name`.
    pub fn position(&self, name: &str) -> Option<usize> {
        self.parts()
            .iter()
            .position(|(part_name, _)| same_name(part_name, name))
    }

    /// Whether it, or a type anywhere inside it, passes `test`.
    pub fn any(&self, test: &dyn Fn(&Self) -> bool) -> bool {
        test(self) || self.parts().iter().any(|(_, part)| part.any(test))
    }

    /// The fields of the outermost structs in this type, looking through arrays and maps.
    pub fn fields(&self) -> Vec<&LogColumn> {
        match self {
            Self::Struct { fields } => fields.iter().collect(),
            other => other
                .parts()
                .into_iter()
                .flat_map(|(_, part)| part.fields())
                .collect(),
        }
    }

    pub fn fields_mut(&mut self) -> Vec<&mut LogColumn> {
        match self {
            Self::Struct { fields } => fields.iter_mut().collect(),
            other => other
                .parts_mut()
                .into_iter()
                .flat_map(Self::fields_mut)
                .collect(),
        }
    }
}

/// Copies the text lengths that `sql` declares into `data_type`. Tarn pads no text, so a `CHAR(n)`
/// that it declares is a `VARCHAR(n)`.
pub fn take_from_sql(data_type: &mut Type, sql: &Sql) {
    let parts: Vec<&Sql> = match sql {
        Sql::Char(Some(CharacterLength::IntegerLength { length, .. }))
        | Sql::Varchar(Some(CharacterLength::IntegerLength { length, .. })) => {
            // Spark reads the number as an INT.
            let characters = (*length).min(i32::MAX as u64) as usize;
            *data_type = Type::Text(Length {
                characters,
                is_fixed: false,
            });
            return;
        }
        Sql::Array(
            ArrayElemTypeDef::AngleBracket(item) | ArrayElemTypeDef::SquareBracket(item, _),
        ) => vec![item],
        Sql::Map(key, value) => vec![key, value],
        Sql::Struct(fields, _) => fields.iter().map(|field| &field.field_type).collect(),
        _ => Vec::new(),
    };
    data_type
        .parts_mut()
        .into_iter()
        .zip(parts)
        .for_each(|(part, sql)| take_from_sql(part, sql));
}
