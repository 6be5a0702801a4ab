//! Table functions written in Python, run in child processes.

mod mlflow;
mod process;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use tarn_common::batch::with_columns;
use tarn_common::convert::{exactly, into_column};
use tarn_common::threads::locked;
use tarn_common::{Result, type_name};

pub use self::mlflow::MlflowModel;
use self::process::{Answer, AnswerReceiver, Process};
use crate::{Arguments, Binding, Partition, Signature, TableFunction};

/// A Python class as a table function.
///
/// A call starts its own processes, at most one for each thread, and they end with it. So no two
/// users or functions ever share one.
#[derive(Debug, Clone)]
pub struct PythonFunction {
    /// `eval` gets a value for each parameter, in this order; for the table, a row.
    pub signature: Signature,
    /// The columns of the rows that it yields.
    pub returns: Vec<Field>,
    /// The name of the class.
    pub handler: String,
    /// The module that defines it.
    pub code: String,
}

impl TableFunction for PythonFunction {
    fn signature(&self) -> Signature {
        self.signature.clone()
    }

    fn bind(&self, arguments: &Arguments) -> Result<Binding> {
        // Python gets the constants as one row. The code, and the position of the table among the
        // parameters, go in that row's metadata.
        let constants = self
            .signature
            .parameters
            .iter()
            .filter(|parameter| parameter.data_type.is_some());
        let values = constants.map(|parameter| {
            Ok((
                parameter.name.as_str(),
                arguments.scalar(&parameter.name)?.to_array()?,
            ))
        });
        let table_at = self
            .signature
            .parameters
            .iter()
            .position(|parameter| parameter.data_type.is_none());
        let setup = [
            ("name", &self.signature.name),
            ("handler", &self.handler),
            ("code", &self.code),
        ]
        .map(|(key, value)| (key.to_owned(), value.clone()));
        let setup = setup
            .into_iter()
            .chain(table_at.map(|position| ("table_at".into(), position.to_string())))
            .collect();

        // Python silently rounds a value to fit a FLOAT, so those columns come back as doubles and
        // are checked here. Each column also carries its SQL type, for the worker's messages.
        let result_fields = self.returns.iter().map(|field| {
            let data_type = if *field.data_type() == DataType::Float32 {
                DataType::Float64
            } else {
                portable(field.data_type())
            };
            Field::new(field.name(), data_type, true).with_metadata(HashMap::from([(
                "sql".to_owned(),
                type_name(field.data_type()),
            )]))
        });
        let call = PythonCall {
            arguments: portable_batch(values.collect::<Result<Vec<_>>>()?, 1, setup)?,
            result_schema: RecordBatch::new_empty(Arc::new(Schema::new(
                result_fields.collect::<Vec<_>>(),
            ))),
            returns: self.returns.clone(),
            idle: Mutex::default(),
        };
        let name = self.signature.name.clone();
        Ok(Binding::new(self.returns.clone(), move |partition| {
            call.run(partition)
                .map_err(|error| error.within(format_args!("function {name}")))
        }))
    }
}

/// One call of a [`PythonFunction`], and the processes that it has started.
struct PythonCall {
    /// The constant arguments as one row, with the code in its metadata.
    arguments: RecordBatch,
    /// A batch of no rows, with the result's columns as Python sends them.
    result_schema: RecordBatch,
    /// The result's columns as they were declared.
    returns: Vec<Field>,
    /// The processes that have finished one partition and can take another.
    idle: Mutex<Vec<Process>>,
}

/// Converts the rows that Python returns to their declared types, and emits them.
struct ResultEmitter<'a> {
    partition: &'a mut Partition,
    returns: &'a [Field],
}

impl AnswerReceiver for ResultEmitter<'_> {
    fn is_cancelled(&self) -> bool {
        self.partition.is_cancelled()
    }

    fn take(&mut self, rows: RecordBatch) -> Result<()> {
        let columns = rows
            .columns()
            .iter()
            .zip(self.returns)
            .map(|(column, field)| into_column(column, field));
        self.partition.emit(columns.collect::<Result<_>>()?)
    }
}

impl PythonCall {
    /// Runs the handler on one partition. After an error the process is dropped, which kills it.
    fn run(&self, partition: &mut Partition) -> Result<()> {
        let results = &mut ResultEmitter {
            partition,
            returns: &self.returns,
        };
        let idle = || locked(&self.idle);

        // Reuse an idle process, or start one and send it the arguments and the result's schema.
        let reused = idle().pop();
        let mut process = match reused {
            Some(process) => process,
            None => {
                let mut process = Process::start()?;
                process.send(b'A', Some(&self.arguments))?;
                process.send(b'S', Some(&self.result_schema))?;
                process.answer(results)?;
                process
            }
        };

        // Send the rows a batch at a time, until they end or the handler skips the rest.
        while let Some(rows) = results.partition.next_batch()? {
            let columns = rows
                .schema_ref()
                .fields()
                .iter()
                .map(|field| field.name().as_str())
                .zip(rows.columns().iter().cloned());
            process.send(
                b'R',
                Some(&portable_batch(
                    columns.collect(),
                    rows.num_rows(),
                    HashMap::new(),
                )?),
            )?;
            if process.answer(results)? == Answer::SkipRest {
                break;
            }
        }

        // End the partition, which lets the handler return its last rows.
        process.send(b'E', None)?;
        process.answer(results)?;
        idle().push(process);
        Ok(())
    }
}

/// The plainest type for the same values, which every version of pyarrow turns into Python's own.
fn portable(data_type: &DataType) -> DataType {
    let field = |field: &Field| {
        Arc::new(Field::new(
            field.name(),
            portable(field.data_type()),
            field.is_nullable(),
        ))
    };
    match data_type {
        DataType::Utf8View | DataType::LargeUtf8 => DataType::Utf8,
        DataType::BinaryView | DataType::LargeBinary => DataType::Binary,
        DataType::Timestamp(_, zone) => DataType::Timestamp(TimeUnit::Microsecond, zone.clone()),
        DataType::Dictionary(_, values) => portable(values),
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            DataType::List(field(item))
        }
        DataType::Struct(fields) => {
            DataType::Struct(fields.iter().map(|member| field(member)).collect())
        }
        DataType::Map(entries, sorted) => DataType::Map(field(entries), *sorted),
        other => other.clone(),
    }
}

/// A batch of these columns, each converted to its [`portable`] type.
fn portable_batch(
    columns: Vec<(&str, ArrayRef)>,
    rows: usize,
    metadata: HashMap<String, String>,
) -> Result<RecordBatch> {
    let arrays = columns
        .iter()
        .map(|(_, column)| exactly(column, &portable(column.data_type())))
        .collect::<Result<Vec<_>>>()?;
    let fields: Vec<Field> = columns
        .iter()
        .zip(&arrays)
        .map(|((name, _), array)| Field::new(*name, array.data_type().clone(), true))
        .collect();
    with_columns(
        Arc::new(Schema::new_with_metadata(fields, metadata)),
        arrays,
        rows,
    )
}
