//! `ALTER TABLE` on columns, and on the fields inside them.

use datafusion::arrow::datatypes::DataType;
use datafusion::execution::SessionState;
use tarn_common::{Error, Name, Result, did_you_mean, same_name};

use super::Delta;
use super::columns::{COMMENT, Column, ColumnSpec, DEFAULT, GENERATED, Type};
use super::definition::Definition;
use super::redefine::{Redefinition, Rows};
use super::rules::Rules;

/// A change to a table's columns. A path leads through structs by their fields, through arrays by
/// `element`, and through maps by `key` and `value`.
#[derive(Debug)]
#[expect(missing_docs, reason = "each is the clause of its name")]
pub enum Alteration {
    Add {
        columns: Vec<NewColumn>,
        if_absent: bool,
    },
    Drop {
        paths: Vec<Name>,
        if_present: bool,
    },
    Rename {
        path: Name,
        to: Name,
    },
    Change {
        path: Name,
        change: ColumnChange,
    },
}

/// A column or a field to add.
#[derive(Debug)]
#[expect(missing_docs, reason = "the names say it")]
pub struct NewColumn {
    pub path: Name,
    pub spec: ColumnSpec,
    pub placing: Placing,
}

/// Where a new column goes among its siblings.
#[derive(Debug)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Placing {
    First,
    After(Name),
    Last,
}

/// What `ALTER COLUMN` sets. Types and defaults are SQL.
#[derive(Debug)]
#[expect(missing_docs, reason = "the names say it")]
pub enum ColumnChange {
    Type(String),
    Comment(String),
    Default(Option<String>),
    Nullable(bool),
}

/// Plans `alteration`. `None` if there is nothing to do.
pub fn alteration(
    delta: &Delta,
    state: &SessionState,
    alteration: &Alteration,
) -> Result<Option<Redefinition>> {
    let mut after = Definition::clone(&delta.definition);
    let before = Type::Struct {
        fields: delta.columns()?,
    };
    let mut row = before.clone();
    // Data files know a column by its name, unless column mapping gives it another for good.
    let renaming = if after.maps_columns() {
        Rows::Kept
    } else {
        Rows::Rewritten
    };
    let partitions = &mut after.metadata.partition_columns;

    let (operation, rows) = match alteration {
        Alteration::Add { columns, if_absent } => {
            columns
                .iter()
                .try_for_each(|column| add(&mut row, column, *if_absent))?;
            let is_in_map = columns
                .iter()
                .any(|column| is_in_map(&before, &column.path.parts));
            (
                "ADD COLUMNS",
                if is_in_map {
                    Rows::Rewritten
                } else {
                    Rows::Kept
                },
            )
        }
        Alteration::Drop { paths, if_present } => {
            for path in paths {
                if !*if_present || locate(&mut row, &path.parts).is_ok() {
                    remove(&mut row, path, partitions).map_err(|error| error.at(path.position))?;
                    after
                        .metadata
                        .configuration
                        .follow_column(&path.parts, None);
                }
            }
            let is_in_map = paths.iter().any(|path| is_in_map(&before, &path.parts));
            (
                "DROP COLUMNS",
                if is_in_map { Rows::Rewritten } else { renaming },
            )
        }
        Alteration::Rename { path, to } => {
            rename(&mut row, path, to, partitions).map_err(|error| error.at(path.position))?;
            after
                .metadata
                .configuration
                .follow_column(&path.parts, Some(to.base()));
            ("RENAME COLUMN", renaming)
        }
        Alteration::Change { path, change } => (
            "CHANGE COLUMN",
            apply(&mut row, path, change).map_err(|error| error.at(path.position))?,
        ),
    };
    let (true, Type::Struct { fields }) = (row != before, row) else {
        return Ok(None);
    };
    let after = after.with_columns(delta.declared_in_log(fields))?;
    if let Alteration::Change {
        path,
        change: ColumnChange::Type(_),
    } = alteration
        && after
            .metadata
            .partition_columns
            .iter()
            .any(|name| same_name(name, &path.parts[0]))
    {
        after.check_partitions()?;
    }
    if let Alteration::Drop { .. }
    | Alteration::Rename { .. }
    | Alteration::Change {
        change: ColumnChange::Type(_),
        ..
    } = alteration
    {
        Rules::compile(state, &after)?;
    }
    let parameters = vec![("columns", alteration.paths().join(", "))];
    Ok(Some(Redefinition {
        table: delta.clone(),
        after,
        operation,
        parameters,
        rows,
    }))
}

impl Alteration {
    fn paths(&self) -> Vec<String> {
        match self {
            Self::Add { columns, .. } => columns
                .iter()
                .map(|column| column.path.to_string())
                .collect(),
            Self::Drop { paths, .. } => paths.iter().map(Name::to_string).collect(),
            Self::Rename { path, to } => vec![format!("{path} TO {to}")],
            Self::Change { path, .. } => vec![path.to_string()],
        }
    }
}

/// Whether `path` leads through a map. delta-rs misreads the files of a map whose structs have
/// gained or lost a field.
fn is_in_map(parent: &Type, path: &[String]) -> bool {
    let [first, rest @ ..] = path else {
        return false;
    };
    matches!(parent, Type::Map { .. })
        || parent
            .position(first)
            .is_some_and(|place| is_in_map(parent.parts()[place].1, rest))
}

/// The type at the end of `path`, which starts inside `row`.
fn locate<'a>(row: &'a mut Type, path: &[String]) -> Result<&'a mut Type> {
    let mut found = row;
    for depth in 0..path.len() {
        let place = position(found, &path[..=depth])?;
        found = found.parts_mut().swap_remove(place);
    }
    Ok(found)
}

/// The place in `parent` of the last part of `path`.
fn position(parent: &Type, path: &[String]) -> Result<usize> {
    let path = Name::new(path);
    parent.position(path.base()).ok_or_else(|| {
        let known: Vec<&str> = parent.parts().into_iter().map(|(name, _)| name).collect();
        let listed = (!known.is_empty()).then(|| format!("there is {}", known.join(", ")));
        Error::new(format!("there is no column `{path}`"))
            .with_help(did_you_mean(path.base(), &known).or(listed))
    })
}

/// The fields of the struct that `path` ends in.
fn siblings<'a>(row: &'a mut Type, path: &Name) -> Result<&'a mut Vec<Column>> {
    match locate(row, path.qualifier())? {
        Type::Struct { fields } => Ok(fields),
        other => Err(Error::new(format!(
            "the type of `{}` is {}, not a struct",
            Name::new(path.qualifier()),
            other.to_sql()?
        ))
        .with_help(["a path enters an array by `element`, and a map by `key` or `value`"])),
    }
}

/// [`siblings`], and the place of `path` among them.
fn field<'a>(row: &'a mut Type, path: &Name) -> Result<(&'a mut Vec<Column>, usize)> {
    let place = position(locate(row, path.qualifier())?, &path.parts)?;
    Ok((siblings(row, path)?, place))
}

fn add(row: &mut Type, new: &NewColumn, if_absent: bool) -> Result<()> {
    let NewColumn {
        path,
        spec,
        placing,
    } = new;
    let place = match placing {
        Placing::First => Some(0),
        Placing::After(sibling) => {
            let sibling_path = Name::new(path.qualifier().iter().chain(&sibling.parts));
            Some(
                field(row, &sibling_path)
                    .map_err(|error| error.at(sibling.position))?
                    .1
                    + 1,
            )
        }
        Placing::Last => None,
    };
    let fields = siblings(row, path).map_err(|error| error.at(path.position))?;
    if fields
        .iter()
        .any(|field| same_name(&field.name, path.base()))
    {
        return if if_absent {
            Ok(())
        } else {
            Err(path.error(format!("column `{path}` already exists")))
        };
    }
    if spec.not_null || spec.default.is_some() {
        let help = format!(
            "add it first, fill it with UPDATE, then write ALTER COLUMN {path} SET DEFAULT or SET NOT NULL"
        );
        let message = "a new column is NULL in the rows that are there, so it takes neither DEFAULT nor NOT NULL";
        return Err(path.error(message).with_help([help]));
    }
    fields.insert(place.unwrap_or(fields.len()), Column::declared(spec)?);
    Ok(())
}

fn remove(row: &mut Type, path: &Name, partitions: &[String]) -> Result<()> {
    let (fields, place) = field(row, path)?;
    let is_nested = path.parts.len() > 1;
    if !is_nested && partitions.contains(&fields[place].name) {
        return Err(Error::new(format!(
            "column `{path}` cannot be dropped: the table is partitioned by it"
        ))
        .with_help(["CREATE OR REPLACE TABLE can partition it otherwise"]));
    }
    if fields.len() <= 1 + if is_nested { 0 } else { partitions.len() } {
        let whole = if is_nested {
            "its struct"
        } else {
            "the table's files"
        };
        return Err(Error::new(format!(
            "column `{path}` cannot be dropped: it is the last one in {whole}"
        )));
    }
    fields.remove(place);
    Ok(())
}

fn rename(row: &mut Type, path: &Name, to: &Name, partitions: &mut [String]) -> Result<()> {
    let (fields, place) = field(row, path)?;
    if fields
        .iter()
        .enumerate()
        .any(|(other, field)| other != place && same_name(&field.name, to.base()))
    {
        return Err(to.error(format!("column `{to}` already exists")));
    }
    let old = std::mem::replace(&mut fields[place].name, to.base().into());
    if let Some(partition) = partitions
        .iter_mut()
        .find(|name| path.parts.len() == 1 && **name == old)
    {
        *partition = to.base().into();
    }
    Ok(())
}

fn apply(row: &mut Type, path: &Name, change: &ColumnChange) -> Result<Rows> {
    let column = |row| field(row, path).map(|(fields, place)| &mut fields[place]);
    match change {
        ColumnChange::Type(text) => {
            let (own, wider) = (locate(row, &path.parts)?, Type::declared(text)?);
            let (stored, shown) = (own.to_arrow()?, own.to_sql()?);
            if !widen(own, &wider)? {
                let message = format!(
                    "the type of `{path}` is {shown}, and {} is not wider",
                    wider.to_sql()?
                );
                return Err(Error::new(message)
                    .with_help(["CREATE OR REPLACE TABLE ... AS can convert it with a CAST"]));
            }
            // A longer VARCHAR is stored as the shorter one was.
            return Ok(if own.to_arrow()? == stored {
                Rows::Kept
            } else {
                Rows::Rewritten
            });
        }
        ColumnChange::Comment(comment) => column(row)?.set_note(COMMENT, Some(comment)),
        ColumnChange::Default(_) | ColumnChange::Nullable(false) if path.parts.len() > 1 => {
            return Err(Error::new(
                "only a whole column takes a DEFAULT or NOT NULL",
            ));
        }
        ColumnChange::Default(default) => {
            let column = column(row)?;
            if column.note(GENERATED).is_some() {
                return Err(Error::new(format!(
                    "column `{path}` is generated, so it takes no DEFAULT"
                )));
            }
            column.set_note(DEFAULT, default.as_deref());
        }
        ColumnChange::Nullable(true) => column(row)?.nullable = true,
        ColumnChange::Nullable(false) => {
            let column = column(row)?;
            column.nullable = false;
            return Ok(Rows::KeptUnlessNull(column.name.clone()));
        }
    }
    Ok(Rows::Kept)
}

/// Gives `own` the types of `wider`, and returns whether those hold all its values. Its fields keep
/// their notes.
fn widen(own: &mut Type, wider: &Type) -> Result<bool> {
    let holds_all = match (&*own, wider) {
        (Type::Text(own), Type::Text(wider)) => own.characters <= wider.characters,
        (Type::Text(_), Type::Primitive(_)) => wider.to_arrow()? == DataType::Utf8,
        (Type::Primitive(_), Type::Primitive(_)) => {
            is_widening(&own.to_arrow()?, &wider.to_arrow()?)
        }
        _ => {
            let names = |data_type: &Type| {
                Vec::from_iter(
                    data_type
                        .parts()
                        .iter()
                        .map(|(name, _)| name.to_lowercase()),
                )
            };
            let mut holds_all = std::mem::discriminant(own) == std::mem::discriminant(wider)
                && names(own) == names(wider);
            for (part, (_, wider)) in own.parts_mut().into_iter().zip(wider.parts()) {
                holds_all = holds_all && widen(part, wider)?;
            }
            return Ok(holds_all);
        }
    };
    *own = wider.clone();
    Ok(holds_all)
}

/// Whether every value of `from` is one of `to`.
fn is_widening(from: &DataType, to: &DataType) -> bool {
    use DataType::{Date32, Decimal128, Float32, Float64, Int8, Int16, Int32, Int64, Timestamp};
    // The digits before and after the point.
    let digits = |data_type: &DataType| match *data_type {
        Int8 => Some((3, 0)),
        Int16 => Some((5, 0)),
        Int32 => Some((10, 0)),
        Int64 => Some((19, 0)),
        Decimal128(precision, scale) => Some((i16::from(precision) - i16::from(scale), scale)),
        _ => None,
    };
    match (from, to) {
        (Int8, Int16 | Int32 | Int64) | (Int16, Int32 | Int64) | (Int32, Int64) => true,
        (Int8 | Int16, Float32) | (Int8 | Int16 | Int32 | Float32, Float64) => true,
        (Date32, Timestamp(_, None)) => true,
        (_, Decimal128(..)) => digits(from)
            .zip(digits(to))
            .is_some_and(|(from, to)| from.0 <= to.0 && from.1 <= to.1),
        _ => from == to,
    }
}
