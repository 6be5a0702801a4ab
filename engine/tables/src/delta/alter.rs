//! `ALTER TABLE` on columns, and on the fields inside them.

use datafusion::arrow::datatypes::DataType;
use datafusion::execution::SessionState;
use tarn_common::{Error, Name, Result, did_you_mean, same_name};

use super::Delta;
use super::columns::{COMMENT, ColumnSpec, DEFAULT, GENERATED, LogColumn, Type};
use super::definition::DeltaDefinition;
use super::redefine::{Redefinition, RowHandling};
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
    pub placing: ColumnPosition,
}

/// Where a new column goes among its siblings.
#[derive(Debug)]
#[expect(missing_docs, reason = "the names say it")]
pub enum ColumnPosition {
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

/// Plans `alteration` of the table `delta`. Returns `None` if it would change nothing.
pub fn alteration(
    delta: &Delta,
    state: &SessionState,
    alteration: &Alteration,
) -> Result<Option<Redefinition>> {
    let mut after = DeltaDefinition::clone(&delta.definition);

    // Treat the row as a struct, so that columns and nested fields are changed alike.
    let before = Type::Struct {
        fields: delta.columns()?,
    };
    let mut row = before.clone();

    // Data files know a column by its name, so dropping or renaming one rewrites them, unless
    // column mapping gives each column a permanent physical name.
    let renaming = if after.maps_columns() {
        RowHandling::Kept
    } else {
        RowHandling::Rewritten
    };
    let partitions = &mut after.metadata.partition_columns;

    let (operation, rows) = match alteration {
        Alteration::Add { columns, if_absent } => {
            for column in columns {
                add(&mut row, column, *if_absent)?;
            }
            let is_in_map = columns
                .iter()
                .any(|column| is_in_map(&before, &column.path.parts));
            (
                "ADD COLUMNS",
                if is_in_map {
                    RowHandling::Rewritten
                } else {
                    RowHandling::Kept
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
                if is_in_map {
                    RowHandling::Rewritten
                } else {
                    renaming
                },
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
    if row == before {
        return Ok(None);
    }
    let Type::Struct { fields } = row else {
        return Ok(None);
    };
    let after = after.with_columns(delta.declared_in_log(fields))?;

    // A partition column must still have a type that a table can be partitioned by.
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

    // Constraints and generated columns must still compile against the new columns.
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
    /// The affected columns, as the table's history shows them.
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
            .is_some_and(|index| is_in_map(parent.parts()[index].1, rest))
}

/// The type at the end of `path`, which starts inside `row`.
fn locate<'a>(row: &'a mut Type, path: &[String]) -> Result<&'a mut Type> {
    let mut found = row;
    for depth in 0..path.len() {
        let index = position(found, &path[..=depth])?;
        found = found.parts_mut().swap_remove(index);
    }
    Ok(found)
}

/// The index, among the parts of `parent`, of the last name in `path`.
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
fn siblings<'a>(row: &'a mut Type, path: &Name) -> Result<&'a mut Vec<LogColumn>> {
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

/// The [`siblings`] of `path`, and its index among them.
fn field<'a>(row: &'a mut Type, path: &Name) -> Result<(&'a mut Vec<LogColumn>, usize)> {
    let index = position(locate(row, path.qualifier())?, &path.parts)?;
    Ok((siblings(row, path)?, index))
}

fn add(row: &mut Type, new: &NewColumn, if_absent: bool) -> Result<()> {
    let NewColumn {
        path,
        spec,
        placing,
    } = new;
    let index = match placing {
        ColumnPosition::First => Some(0),
        ColumnPosition::After(sibling) => {
            let sibling_path = Name::new(path.qualifier().iter().chain(&sibling.parts));
            let (_, sibling_index) =
                field(row, &sibling_path).map_err(|error| error.at(sibling.position))?;
            Some(sibling_index + 1)
        }
        ColumnPosition::Last => None,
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
            "add it first, fill it with UPDATE, then write ALTER COLUMN {path} SET DEFAULT \
             or SET NOT NULL"
        );
        let message = "a new column is NULL in the rows that are there, so it takes neither \
                       DEFAULT nor NOT NULL";
        return Err(path.error(message).with_help([help]));
    }
    fields.insert(index.unwrap_or(fields.len()), LogColumn::declared(spec)?);
    Ok(())
}

fn remove(row: &mut Type, path: &Name, partitions: &[String]) -> Result<()> {
    let (fields, index) = field(row, path)?;
    let is_nested = path.parts.len() > 1;
    if !is_nested && partitions.contains(&fields[index].name) {
        return Err(Error::new(format!(
            "column `{path}` cannot be dropped: the table is partitioned by it"
        ))
        .with_help(["CREATE OR REPLACE TABLE can partition it otherwise"]));
    }

    // Partition columns are not stored in data files, which need at least one other column.
    let unstored = if is_nested { 0 } else { partitions.len() };
    if fields.len() <= 1 + unstored {
        let whole = if is_nested {
            "its struct"
        } else {
            "the table's files"
        };
        return Err(Error::new(format!(
            "column `{path}` cannot be dropped: it is the last one in {whole}"
        )));
    }
    fields.remove(index);
    Ok(())
}

/// Renames the column or field at `path`, and its entry in `partitions` if it has one.
fn rename(row: &mut Type, path: &Name, to: &Name, partitions: &mut [String]) -> Result<()> {
    let (fields, index) = field(row, path)?;
    if fields
        .iter()
        .enumerate()
        .any(|(other, field)| other != index && same_name(&field.name, to.base()))
    {
        return Err(to.error(format!("column `{to}` already exists")));
    }
    let old = std::mem::replace(&mut fields[index].name, to.base().into());
    if let Some(partition) = partitions
        .iter_mut()
        .find(|name| path.parts.len() == 1 && **name == old)
    {
        *partition = to.base().into();
    }
    Ok(())
}

/// Applies `change` to the column or field at `path`, and returns what the rows need.
fn apply(row: &mut Type, path: &Name, change: &ColumnChange) -> Result<RowHandling> {
    let column = |row| field(row, path).map(|(fields, index)| &mut fields[index]);
    match change {
        ColumnChange::Type(text) => {
            let current = locate(row, &path.parts)?;
            let wider = Type::declared(text)?;
            let stored = current.to_arrow()?;
            let shown = current.to_sql()?;
            if !widen(current, &wider)? {
                let message = format!(
                    "the type of `{path}` is {shown}, and {} is not wider",
                    wider.to_sql()?
                );
                return Err(Error::new(message)
                    .with_help(["CREATE OR REPLACE TABLE ... AS can convert it with a CAST"]));
            }
            // A longer VARCHAR is stored as the shorter one was.
            return Ok(if current.to_arrow()? == stored {
                RowHandling::Kept
            } else {
                RowHandling::Rewritten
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
            return Ok(RowHandling::KeptUnlessNull(column.name.clone()));
        }
    }
    Ok(RowHandling::Kept)
}

/// Gives `current` the types of `wider`, and returns whether those hold all its values. The fields
/// of `current` keep their notes.
fn widen(current: &mut Type, wider: &Type) -> Result<bool> {
    let holds_all = match (&*current, wider) {
        (Type::Text(current), Type::Text(wider)) => current.characters <= wider.characters,
        (Type::Text(_), Type::Primitive(_)) => wider.to_arrow()? == DataType::Utf8,
        (Type::Primitive(_), Type::Primitive(_)) => {
            is_widening(&current.to_arrow()?, &wider.to_arrow()?)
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
            let mut holds_all = std::mem::discriminant(current) == std::mem::discriminant(wider)
                && names(current) == names(wider);
            for (part, (_, wider)) in current.parts_mut().into_iter().zip(wider.parts()) {
                holds_all = holds_all && widen(part, wider)?;
            }
            return Ok(holds_all);
        }
    };
    *current = wider.clone();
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
