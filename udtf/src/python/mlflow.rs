//! MLflow models, which a Python process loads once and then applies to batch after batch.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray};
use datafusion::arrow::datatypes::Schema;
use tarn_common::threads::locked;
use tarn_common::{Error, Result};

use super::portable_batch;
use super::process::{AnswerReceiver, Process};

/// A folder that `mlflow.pyfunc` can load, and the process that has loaded it.
pub struct MlflowModel {
    folder: PathBuf,
    /// The one process, which callers use one at a time: a model may be too large to load twice.
    process: Mutex<Option<Process>>,
}

/// Receives the column of predictions for one batch.
struct Prediction<'a> {
    is_cancelled: &'a dyn Fn() -> bool,
    values: Option<ArrayRef>,
}

impl AnswerReceiver for Prediction<'_> {
    fn is_cancelled(&self) -> bool {
        (self.is_cancelled)()
    }

    fn take(&mut self, rows: RecordBatch) -> Result<()> {
        self.values = rows.columns().first().cloned();
        Ok(())
    }
}

impl MlflowModel {
    /// The model in `folder`. Its first prediction loads it.
    pub fn at(folder: PathBuf) -> Self {
        Self {
            folder,
            process: Mutex::default(),
        }
    }

    /// A prediction for each row. With no rows, it only checks the columns and returns an empty
    /// array of the result's type. Blocks.
    pub fn predict(&self, rows: &RecordBatch, is_cancelled: &dyn Fn() -> bool) -> Result<ArrayRef> {
        let mut idle = locked(&self.process);
        let mut prediction = Prediction {
            is_cancelled,
            values: None,
        };

        // The process is taken out of its slot, so that a failure below drops and kills it.
        let mut process = match idle.take() {
            Some(process) => process,
            None => self.start(&mut prediction)?,
        };
        let names = rows
            .schema_ref()
            .fields()
            .iter()
            .map(|field| field.name().as_str());
        let columns = names.zip(rows.columns().iter().cloned()).collect();
        process.send(
            b'R',
            Some(&portable_batch(columns, rows.num_rows(), HashMap::new())?),
        )?;
        process.answer(&mut prediction)?;
        let answer = prediction.values.take();
        // A model that refuses some rows stays loaded, and sends its reason in their place.
        *idle = Some(process);
        match answer {
            Some(values) if let Some(reason) = failure_reason(&values) => Err(Error::new(reason)),
            Some(values) if values.len() == rows.num_rows() => Ok(values),
            _ => Err(Error::new(
                "the model did not give one prediction for each row",
            )),
        }
    }

    /// Starts a process with the handler in `mlflow_model.py`, whose one argument is the folder.
    fn start(&self, reader: &mut Prediction) -> Result<Process> {
        let setup = [
            ("name", "mlflow"),
            ("handler", "Model"),
            ("code", include_str!("mlflow_model.py")),
        ];
        let folder: ArrayRef = Arc::new(StringArray::from(vec![
            self.folder.to_string_lossy().into_owned(),
        ]));
        let setup = setup
            .into_iter()
            .map(|(key, value)| (key.into(), value.into()))
            .collect();
        let mut process = Process::start()?;
        process.send(
            b'A',
            Some(&portable_batch(vec![("folder", folder)], 1, setup)?),
        )?;
        process.send(
            b'S',
            Some(&RecordBatch::new_empty(Arc::new(Schema::empty()))),
        )?;
        process.answer(reader)?;
        Ok(process)
    }
}

/// The message that the handler sends in place of predictions when it fails. Its type tells it
/// apart, since no prediction is a `LargeUtf8`.
fn failure_reason(values: &ArrayRef) -> Option<String> {
    Some(values.as_string_opt::<i64>()?.iter().next()??.into())
}
