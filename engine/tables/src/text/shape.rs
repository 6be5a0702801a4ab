//! The columns of text files, nested ones included: first as evidence, then as settled.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, ListArray, StructArray, new_null_array};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use tarn_common::{Error, Result, same_name, text_columns};

use super::csv::Records;
use super::dialect::Dialect;
use super::evidence::{CellSource, Evidence, Habits};
use super::json_columns::{JsonColumn, JsonRecords, MAX_KEYS, Objects, mixed, too_many_keys};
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

/// Finds the line of the record that a row of a JSON column is in.
type LineOf<'a> = &'a dyn Fn(u32) -> usize;

impl SeenValues {
    fn of_json(column: &JsonColumn, source: CellSource, line_of: LineOf) -> Self {
        match column {
            JsonColumn::Nothing => Self::Nothing,
            JsonColumn::Scalars(scalars) => {
                let mut evidence = Evidence::default();
                for scalar in scalars {
                    let line = || line_of(scalar.row);
                    if scalar.is_quoted {
                        evidence.see_quoted(&scalar.text, source, &line);
                    } else {
                        evidence.see_bare(&scalar.text, source, &line);
                    }
                }
                Self::Scalars(evidence)
            }
            JsonColumn::Arrays(arrays) => {
                let line_of = |item| line_of(arrays.row_of(item));
                Self::Arrays(Box::new(Self::of_json(&arrays.items, source, &line_of)))
            }
            JsonColumn::Objects(objects) => {
                Self::Objects(SeenColumns::of_objects(objects, source, line_of))
            }
        }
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

    pub fn of_json(records: &JsonRecords, source: CellSource) -> Self {
        let line_of = |row: u32| records.chunk.line_at(records.offsets[row as usize]);
        Self::of_objects(&records.objects, source, &line_of)
    }

    fn of_objects(objects: &Objects, source: CellSource, line_of: LineOf) -> Self {
        let columns = objects.members.iter().map(|member| {
            let seen = SeenValues::of_json(&member.values, source, line_of);
            (member.name.clone(), seen)
        });
        Self(columns.collect())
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

    pub fn of_json(&self, records: &JsonRecords, options: &TextOptions) -> Result<ArrayRef> {
        let column = records.objects.column(&self.name);
        self.shape.of_json(column, records.offsets.len(), options)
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

    /// The values of `column` in each of its `row_count` rows.
    fn of_json(
        &self,
        column: Option<&JsonColumn>,
        row_count: usize,
        options: &TextOptions,
    ) -> Result<ArrayRef> {
        let present = |rows: &[u32]| {
            let marks = spread(rows.iter().map(|&row| (row, true)), row_count);
            Some(NullBuffer::from_iter(marks))
        };
        match (self, column) {
            (_, None | Some(JsonColumn::Nothing)) => {
                Ok(new_null_array(&self.data_type(), row_count))
            }
            (Self::Scalar(reading), Some(JsonColumn::Scalars(scalars))) => {
                let cells = scalars
                    .iter()
                    .map(|scalar| (scalar.row, Some(&*scalar.text)));
                reading.read(spread(cells, row_count), options)
            }
            // No struct can be without fields.
            (Self::Scalar(reading), Some(JsonColumn::Objects(empty))) => {
                let cells = empty.rows.iter().map(|&row| (row, Some("{}")));
                reading.read(spread(cells, row_count), options)
            }
            (Self::List(item), Some(JsonColumn::Arrays(arrays))) => {
                let items =
                    item.of_json(Some(&arrays.items), arrays.item_count() as usize, options)?;
                let starts = std::iter::once(&0).chain(&arrays.ends);
                let lengths = arrays
                    .ends
                    .iter()
                    .zip(starts)
                    .map(|(end, start)| (end - start) as usize);
                Ok(Arc::new(ListArray::try_new(
                    Arc::new(Field::new_list_field(items.data_type().clone(), true)),
                    OffsetBuffer::from_lengths(spread(
                        arrays.rows.iter().copied().zip(lengths),
                        row_count,
                    )),
                    items,
                    present(&arrays.rows),
                )?))
            }
            (Self::Struct(fields), Some(JsonColumn::Objects(objects))) => {
                let arrays = fields
                    .iter()
                    .map(|field| {
                        field
                            .shape
                            .of_json(objects.column(&field.name), row_count, options)
                    })
                    .collect::<Result<_>>()?;
                Ok(Arc::new(StructArray::try_new(
                    fields.iter().map(TextColumn::field).collect(),
                    arrays,
                    present(&objects.rows),
                )?))
            }
            _ => Err(Error::new("the file changed while it was read")),
        }
    }
}

/// A value for each of `row_count` rows: the one that `values` has for it, or else the default.
/// `values` are in the order of their rows.
fn spread<T: Default>(
    values: impl Iterator<Item = (u32, T)>,
    row_count: usize,
) -> impl ExactSizeIterator<Item = T> {
    let mut values = values.peekable();
    (0..row_count as u32).map(move |row| {
        let found = values.next_if(|(value_row, _)| *value_row == row);
        found.map(|(_, value)| value).unwrap_or_default()
    })
}
