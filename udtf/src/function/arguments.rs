//! What a call passes.

use std::sync::Arc;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::compute::{SortOptions, cast};
use datafusion::arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};

use crate::{Error, ErrorKind, Name, Position, Result, column_index};

/// A call as it was written, with its arguments evaluated.
#[derive(Debug, Clone)]
pub struct Call {
    /// The function.
    pub name: Name,
    /// In the order written.
    pub arguments: Vec<Argument>,
}

/// One argument of a [`Call`].
#[derive(Debug, Clone)]
pub struct Argument {
    /// The name before `=>`.
    pub name: Option<String>,
    /// What was passed.
    pub value: Value,
    /// Where.
    pub position: Option<Position>,
}

/// What an [`Argument`] passes.
#[derive(Debug, Clone)]
pub enum Value {
    /// `TABLE(...)`
    Table(TableArgument),
    /// A constant.
    Scalar(ScalarValue),
}

/// `TABLE(...)` with its clauses.
#[derive(Debug, Clone)]
pub struct TableArgument {
    /// The columns of `schema`, then the computed keys.
    pub(super) plan: Arc<LogicalPlan>,
    pub(super) schema: SchemaRef,
    pub(super) partition_by: Vec<usize>,
    pub(super) order_by: Vec<(usize, SortOptions)>,
}

impl TableArgument {
    pub(crate) fn new(
        plan: LogicalPlan,
        visible: usize,
        partition_by: Vec<usize>,
        order_by: Vec<(usize, SortOptions)>,
    ) -> Self {
        let fields = plan.schema().fields()[..visible].iter().map(|field| field.as_ref().clone().with_nullable(true));
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        Self { plan: Arc::new(plan), schema, partition_by, order_by }
    }

    /// `TABLE(rows)`, with no clauses.
    pub fn of(rows: LogicalPlan) -> Self {
        let width = rows.schema().fields().len();
        Self::new(rows, width, Vec::new(), Vec::new())
    }

    /// Its columns.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// The index of the column called `name`, in any letter case.
    pub fn column(&self, name: &str) -> Result<usize> {
        column_index(&self.schema, name)
    }

    /// The columns that it is partitioned by, without the computed keys.
    pub fn partition_columns(&self) -> Vec<usize> {
        let keys = self.partition_by.iter().enumerate();
        keys.filter(|&(at, key)| *key < self.schema.fields().len() && !self.partition_by[..at].contains(key))
            .map(|(_, key)| *key)
            .collect()
    }

    /// Its rows as a plan, for a function that treats each row alone and so ignores the clauses.
    pub fn rows(&self) -> Result<LogicalPlan> {
        Ok(LogicalPlanBuilder::from(Arc::clone(&self.plan)).select(0..self.schema.fields().len())?.build()?)
    }
}

/// A value for each parameter of a function, of the declared type.
#[derive(Debug, Clone)]
pub struct Arguments {
    pub(super) function: String,
    pub(super) arguments: Vec<Argument>,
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
            .find_map(|argument| if let Value::Table(table) = &argument.value { Some(table) } else { None });
        table.ok_or_else(|| Error::of_kind(ErrorKind::Internal, format!("{} has no table parameter", self.function)))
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
        self.optional_text(name)?.ok_or_else(|| self.is_null(name))
    }

    /// An `ARRAY<STRING>` without NULLs in it. NULL itself is the empty array.
    pub fn texts(&self, name: &str) -> Result<Vec<String>> {
        let lists = cast(&self.scalar(name)?.to_array()?, &DataType::new_list(DataType::Utf8, true))?;
        let Some(items) = lists.as_list::<i32>().iter().flatten().next() else { return Ok(Vec::new()) };
        let items = items.as_string::<i32>().iter().map(|item| item.map(String::from));
        items.collect::<Option<_>>().ok_or_else(|| self.invalid(name, Error::new("the array holds a NULL")))
    }

    /// An integer that is not NULL.
    pub fn integer(&self, name: &str) -> Result<i64> {
        i64::try_from(self.scalar(name)?.cast_to(&DataType::Int64)?).map_err(|_| self.is_null(name))
    }

    /// An integer from 1 to `most`.
    pub fn count(&self, name: &str, most: i64) -> Result<usize> {
        match self.integer(name)? {
            count if (1..=most).contains(&count) => Ok(count as usize),
            count => Err(self.invalid(name, Error::new(format!("{count} is outside the limits of 1 and {most}")))),
        }
    }

    /// A `BOOLEAN` that is not NULL.
    pub fn flag(&self, name: &str) -> Result<bool> {
        bool::try_from(self.scalar(name)?.clone()).map_err(|_| self.is_null(name))
    }

    /// Blames `error` on the argument called `name`.
    pub fn invalid(&self, name: &str, error: Error) -> Error {
        error
            .within(format_args!("argument `{name}` of {}", self.function))
            .at(self.find(name).and_then(|argument| argument.position))
    }

    /// The same arguments, passed by name to the function called `name`.
    pub fn pass_to(self, name: Name) -> Call {
        Call { name, arguments: self.arguments }
    }

    fn is_null(&self, name: &str) -> Error {
        self.invalid(name, Error::new("it cannot be NULL"))
    }

    fn find(&self, name: &str) -> Option<&Argument> {
        self.arguments.iter().find(|argument| argument.name.as_deref() == Some(name))
    }
}
