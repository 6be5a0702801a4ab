//! The arguments of a call, as a table function reads them.

use datafusion::arrow::array::AsArray;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use tarn_common::{Error, ErrorKind, Name, Result};
use tarn_dialect::planner::{Argument, Call, TableArgument, Value};

/// A value for each parameter of a function, of the declared type.
#[derive(Debug, Clone)]
pub struct Arguments {
    pub(crate) function: String,
    pub(crate) arguments: Vec<Argument>,
}

impl Arguments {
    /// The name of the function that was called.
    pub fn function(&self) -> &str {
        &self.function
    }

    /// The table argument.
    pub fn table(&self) -> Result<&TableArgument> {
        let table = self
            .arguments
            .iter()
            .find_map(|argument| match &argument.value {
                Value::Table(table) => Some(table),
                Value::Scalar(_) => None,
            });
        table.ok_or_else(|| {
            Error::of_kind(
                ErrorKind::Internal,
                format!("{} has no table parameter", self.function),
            )
        })
    }

    /// The constant called `name`.
    pub fn scalar(&self, name: &str) -> Result<&ScalarValue> {
        match self.find(name).map(|argument| &argument.value) {
            Some(Value::Scalar(value)) => Ok(value),
            _ => Err(Error::of_kind(
                ErrorKind::Internal,
                format!("{} has no constant parameter `{name}`", self.function),
            )),
        }
    }

    /// A `STRING`, which may be NULL.
    pub fn optional_text(&self, name: &str) -> Result<Option<&str>> {
        Ok(self.scalar(name)?.try_as_str().flatten())
    }

    /// A `STRING` that is not NULL.
    pub fn text(&self, name: &str) -> Result<&str> {
        self.optional_text(name)?
            .ok_or_else(|| self.null_error(name))
    }

    /// An `ARRAY<STRING>` without NULLs in it. NULL itself is the empty array.
    pub fn texts(&self, name: &str) -> Result<Vec<String>> {
        let lists = cast(
            &self.scalar(name)?.to_array()?,
            &DataType::new_list(DataType::Utf8, true),
        )?;
        let Some(items) = lists.as_list::<i32>().iter().flatten().next() else {
            return Ok(Vec::new());
        };
        let items = items
            .as_string::<i32>()
            .iter()
            .map(|item| item.map(String::from));
        items
            .collect::<Option<_>>()
            .ok_or_else(|| self.invalid(name, Error::new("the array holds a NULL")))
    }

    /// An integer that is not NULL.
    pub fn integer(&self, name: &str) -> Result<i64> {
        i64::try_from(self.scalar(name)?.cast_to(&DataType::Int64)?)
            .map_err(|_| self.null_error(name))
    }

    /// An integer from 1 to `most`.
    pub fn count(&self, name: &str, most: i64) -> Result<usize> {
        match self.integer(name)? {
            count if (1..=most).contains(&count) => Ok(count as usize),
            count => Err(self.invalid(
                name,
                Error::new(format!("{count} is outside the limits of 1 and {most}")),
            )),
        }
    }

    /// A `BOOLEAN` that is not NULL.
    pub fn flag(&self, name: &str) -> Result<bool> {
        bool::try_from(self.scalar(name)?.clone()).map_err(|_| self.null_error(name))
    }

    /// Blames `error` on the argument called `name`.
    pub fn invalid(&self, name: &str, error: Error) -> Error {
        error
            .within(format_args!("argument `{name}` of {}", self.function))
            .at(self.find(name).and_then(|argument| argument.position))
    }

    /// The same arguments, passed by name to the function called `name`.
    pub fn pass_to(self, name: Name) -> Call {
        Call {
            name,
            arguments: self.arguments,
        }
    }

    fn null_error(&self, name: &str) -> Error {
        self.invalid(name, Error::new("it cannot be NULL"))
    }

    fn find(&self, name: &str) -> Option<&Argument> {
        self.arguments
            .iter()
            .find(|argument| argument.name.as_deref() == Some(name))
    }
}
