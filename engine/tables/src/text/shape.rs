//! The columns of text files, nested ones included: first as evidence, then as settled.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, ListArray, StructArray, new_null_array};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use tarn_common::{Error, Result, same_name, text_columns};

use super::csv::Records;
use super::dialect::Dialect;
use super::evidence::{CellSource, Evidence, Habits, Line};
use super::json::JsonValue;
use super::json_columns::{JsonColumns, MAX_KEYS, repeated_key, too_many_keys};
use super::options::TextOptions;
use super::reading::Reading;
use crate::Format;

/// The values that have been seen in one column, struct field or array.
#[derive(Debug, Default)]
enum SeenValues {
    #[default]
    Nothing,
    Scalars(Evidence),
    Arrays(Box<SeenValues>),
    Objects(SeenColumns),
}

/// What has been seen under each name, in the order that the names first came.
#[derive(Debug, Default)]
pub struct SeenColumns(Vec<(String, SeenValues)>);

fn mixed(name: &str) -> Error {
    Error::new(format!(
        "`{name}` mixes objects, arrays and plain values, so no column can hold it"
    ))
}

impl SeenValues {
    fn see(&mut self, name: &str, value: &JsonValue, source: CellSource, line: Line) -> Result<()> {
        if matches!(self, Self::Nothing) {
            *self = match value {
                JsonValue::Null => Self::Nothing,
                JsonValue::Bare(_) | JsonValue::Text(_) => Self::Scalars(Evidence::default()),
                JsonValue::Array(_) => Self::Arrays(Box::default()),
                JsonValue::Object(_) => Self::Objects(SeenColumns::default()),
            };
        }
        match (self, value) {
            (_, JsonValue::Null) => {}
            (Self::Scalars(evidence), JsonValue::Bare(word)) => {
                evidence.see_bare(word, source, line)
            }
            (Self::Scalars(evidence), JsonValue::Text(text)) => {
                evidence.see_quoted(text, source, line)
            }
            (Self::Arrays(seen), JsonValue::Array(items)) => items
                .iter()
                .try_for_each(|item| seen.see(name, item, source, line))?,
            (Self::Objects(columns), JsonValue::Object(_)) => columns.see(value, source, line)?,
            _ => return Err(mixed(name)),
        }
        Ok(())
    }

    fn merge(&mut self, name: &str, other: Self) -> Result<()> {
        match (self, other) {
            (_, Self::Nothing) => {}
            (known @ Self::Nothing, other) => *known = other,
            (Self::Scalars(known), Self::Scalars(other)) => known.merge(other),
            (Self::Arrays(known), Self::Arrays(other)) => known.merge(name, *other)?,
            (Self::Objects(known), Self::Objects(other)) => known.merge(other)?,
            _ => return Err(mixed(name)),
        }
        Ok(())
    }

    fn any(&self, test: &impl Fn(&Evidence) -> bool) -> bool {
        match self {
            Self::Nothing => false,
            Self::Scalars(evidence) => test(evidence),
            Self::Arrays(seen) => seen.any(test),
            Self::Objects(columns) => columns.0.iter().any(|(_, seen)| seen.any(test)),
        }
    }

    fn settle(&self, name: &str, habits: &Habits, as_text: bool) -> Result<Shape> {
        Ok(match self {
            Self::Scalars(evidence) if !as_text => Shape::Scalar(evidence.reading(name, habits)?),
            Self::Arrays(seen) => Shape::List(Box::new(seen.settle(name, habits, as_text)?)),
            Self::Objects(columns) if !columns.0.is_empty() => Shape::Struct(
                columns
                    .0
                    .iter()
                    .map(|(name, seen)| {
                        Ok(TextColumn {
                            name: name.clone(),
                            shape: seen.settle(name, habits, as_text)?,
                        })
                    })
                    .collect::<Result<Vec<_>>>()?,
            ),
            _ => Shape::Scalar(Reading::Text),
        })
    }
}

impl SeenColumns {
    pub fn named(names: &[String]) -> Self {
        Self(
            names
                .iter()
                .map(|name| (name.clone(), SeenValues::Nothing))
                .collect(),
        )
    }

    pub fn of_csv(records: &Records, dialect: &Dialect, source: CellSource) -> Self {
        let columns = dialect.names.iter().enumerate().map(|(index, name)| {
            let mut evidence = Evidence::default();
            records
                .column(index)
                .zip(&records.offsets)
                .for_each(|(cell, &offset)| {
                    evidence.see(cell, source, &|| records.chunk.line_at(offset))
                });
            (name.clone(), SeenValues::Scalars(evidence))
        });
        Self(columns.collect())
    }

    pub fn of_json(records: &JsonColumns, source: CellSource) -> Result<Self> {
        let columns = records.columns.iter().map(|column| {
            let mut seen = SeenValues::Nothing;
            for (record, value) in &column.values {
                let line = || records.chunk.line_at(records.offsets[*record as usize]);
                match (&mut seen, value) {
                    // These are most values, and cannot fail.
                    (SeenValues::Scalars(evidence), JsonValue::Bare(word)) => {
                        evidence.see_bare(word, source, &line)
                    }
                    (SeenValues::Scalars(evidence), JsonValue::Text(text)) => {
                        evidence.see_quoted(text, source, &line)
                    }
                    _ => seen
                        .see(&column.name, value, source, &line)
                        .map_err(|error| error.within(format_args!("line {}", line())))?,
                }
            }
            Ok((column.name.clone(), seen))
        });
        columns.collect::<Result<_>>().map(Self)
    }

    /// The index of `name`, which is added if it is new. The index `likely` is tried first.
    fn entry(&mut self, name: &str, likely: usize) -> Result<usize> {
        let matches = |index: &usize| {
            self.0
                .get(*index)
                .is_some_and(|(known, _)| same_name(known, name))
        };
        if let Some(index) = std::iter::once(likely).chain(0..self.0.len()).find(matches) {
            return Ok(index);
        }
        if self.0.len() == MAX_KEYS {
            return Err(too_many_keys());
        }
        self.0.push((name.into(), SeenValues::Nothing));
        Ok(self.0.len() - 1)
    }

    fn see(&mut self, object: &JsonValue, source: CellSource, line: Line) -> Result<()> {
        let JsonValue::Object(members) = object else {
            return Ok(());
        };
        let mut indices: Vec<usize> = Vec::with_capacity(members.len());
        for (key, value) in members {
            let index = self.entry(key.trim(), indices.last().map_or(0, |last| last + 1))?;
            self.0[index].1.see(key, value, source, line)?;
            indices.push(index);
        }
        indices.sort_unstable();
        match indices.windows(2).find(|pair| pair[0] == pair[1]) {
            Some(pair) => Err(repeated_key(&self.0[pair[0]].0)),
            None => Ok(()),
        }
    }

    pub fn merge(&mut self, other: Self) -> Result<()> {
        other
            .0
            .into_iter()
            .enumerate()
            .try_for_each(|(likely, (name, seen))| {
                self.entry(&name, likely)
                    .and_then(|index| self.0[index].1.merge(&name, seen))
            })
    }

    /// The columns that are text because of a few cells.
    pub fn nearly_typed(&self) -> impl Iterator<Item = text_columns::TextColumn> {
        self.0.iter().filter_map(|(name, seen)| match seen {
            SeenValues::Scalars(evidence) => evidence.why_text(name),
            _ => None,
        })
    }

    pub fn has_any(&self, fields: &[FieldRef]) -> bool {
        self.0
            .iter()
            .any(|(name, _)| fields.iter().any(|field| same_name(field.name(), name)))
    }

    /// Decides each column's type. `stays_text` gets a column's position and name, and says whether
    /// to leave it as text. `semicolons` says whether any file is delimited by them.
    pub fn settle(
        &self,
        options: &TextOptions,
        format: Format,
        semicolons: bool,
        stays_text: impl Fn(usize, &str) -> bool,
    ) -> Result<Vec<TextColumn>> {
        let any = |test: &dyn Fn(&Evidence) -> bool| self.0.iter().any(|(_, seen)| seen.any(&test));
        if let Some(format) = options
            .date_format
            .as_ref()
            .filter(|_| !any(&Evidence::fits_date_format) && any(&|_| true))
        {
            return Err(Error::new(format!(
                "no value in the file has the date_format '{format}'"
            )));
        }
        if let Some(unknown) = options
            .text_columns
            .iter()
            .find(|column| self.0.iter().all(|(name, _)| !same_name(name, column)))
        {
            return Err(Error::new(format!(
                "text_columns names `{unknown}`, which the file does not have"
            )));
        }

        // If the columns that settle their decimal separator agree, the others can follow them.
        let point =
            match b".,".map(|point| any(&|evidence| evidence.settled_point() == Some(point))) {
                [true, false] => Some(b'.'),
                [false, true] => Some(b','),
                _ => None,
            };
        let habits = Habits {
            function: if format == Format::Csv {
                "read_csv"
            } else {
                "read_json"
            },
            semicolons,
            point,
        };
        let columns = self.0.iter().enumerate().map(|(position, (name, seen))| {
            Ok(TextColumn {
                name: name.clone(),
                shape: seen.settle(name, &habits, stays_text(position, name))?,
            })
        });
        columns.collect()
    }
}

/// A column, or a field of a struct, whose type has been decided.
#[derive(Debug)]
pub struct TextColumn {
    pub name: String,
    shape: Shape,
}

/// The type of a column, and how to read the scalars in it.
#[derive(Debug)]
enum Shape {
    Scalar(Reading),
    List(Box<Shape>),
    Struct(Vec<TextColumn>),
}

impl TextColumn {
    pub fn field(&self) -> Field {
        Field::new(&self.name, self.shape.data_type(), true)
    }

    /// Whether `cell` could be one of this column's values. `None` for a nested column, and for
    /// text, which could hold anything.
    pub fn could_hold(&self, cell: &str, options: &TextOptions) -> Option<bool> {
        match self.shape {
            Shape::Scalar(Reading::Text) => None,
            Shape::Scalar(Reading::Integer(point)) => Some(
                Reading::Float(point)
                    .read([Some(cell)].into_iter(), options)
                    .is_ok(),
            ),
            Shape::Scalar(reading) => Some(reading.read([Some(cell)].into_iter(), options).is_ok()),
            _ => None,
        }
    }

    pub fn of_csv(
        &self,
        records: &Records,
        dialect: &Dialect,
        options: &TextOptions,
    ) -> Result<ArrayRef> {
        match (
            &self.shape,
            dialect
                .names
                .iter()
                .position(|name| same_name(name, &self.name)),
        ) {
            (Shape::Scalar(reading), Some(index)) => reading.read(
                records
                    .column(index)
                    .map(|cell| (!cell.is_empty()).then_some(cell)),
                options,
            ),
            _ => Ok(new_null_array(&self.shape.data_type(), records.len())),
        }
    }

    pub fn of_json(&self, records: &JsonColumns, options: &TextOptions) -> Result<ArrayRef> {
        self.shape.of_json(&records.values(&self.name), options)
    }

    /// This field of each of `objects`.
    fn of_objects(
        &self,
        objects: &[Option<&JsonValue>],
        options: &TextOptions,
    ) -> Result<ArrayRef> {
        let values = objects.iter().map(|object| match object {
            Some(JsonValue::Object(members)) => members
                .iter()
                .find(|(key, _)| same_name(key.trim(), &self.name))
                .map(|(_, value)| value),
            _ => None,
        });
        self.shape.of_json(&values.collect::<Vec<_>>(), options)
    }
}

impl Shape {
    fn data_type(&self) -> DataType {
        match self {
            Self::Scalar(reading) => reading.data_type(),
            Self::List(item) => DataType::new_list(item.data_type(), true),
            Self::Struct(columns) => {
                DataType::Struct(columns.iter().map(TextColumn::field).collect())
            }
        }
    }

    fn of_json(&self, values: &[Option<&JsonValue>], options: &TextOptions) -> Result<ArrayRef> {
        let present = || {
            Some(
                values
                    .iter()
                    .map(|value| !matches!(value, None | Some(JsonValue::Null)))
                    .collect::<NullBuffer>(),
            )
        };
        match self {
            Self::Scalar(reading) => {
                let cells = values.iter().map(|value| match value {
                    Some(JsonValue::Bare(word)) => Some(*word),
                    Some(JsonValue::Text(text)) => Some(&**text),
                    Some(JsonValue::Object(_)) => Some("{}"),
                    _ => None,
                });
                reading.read(cells, options)
            }
            Self::List(item) => {
                let lists = values.iter().map(|value| {
                    if let Some(JsonValue::Array(items)) = value {
                        items.as_slice()
                    } else {
                        &[]
                    }
                });
                let items = item.of_json(
                    &lists.clone().flatten().map(Some).collect::<Vec<_>>(),
                    options,
                )?;
                let field = Arc::new(Field::new_list_field(items.data_type().clone(), true));
                Ok(Arc::new(ListArray::try_new(
                    field,
                    OffsetBuffer::from_lengths(lists.map(<[_]>::len)),
                    items,
                    present(),
                )?))
            }
            Self::Struct(columns) => {
                let arrays = columns
                    .iter()
                    .map(|column| column.of_objects(values, options))
                    .collect::<Result<_>>()?;
                Ok(Arc::new(StructArray::try_new(
                    columns.iter().map(TextColumn::field).collect(),
                    arrays,
                    present(),
                )?))
            }
        }
    }
}
