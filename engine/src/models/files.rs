//! An MLflow model's files, on their way into the warehouse.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Component, Path};

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::datatypes::DataType;
use serde::Deserialize;
use tarn_common::convert::exactly;
use tarn_common::{Error, Result, column_index};
use tarn_tables::{create_folder, sync_folder};

/// The file that makes a folder a model.
pub const MANIFEST: &str = "MLmodel";
/// Guards against links that lead in a circle.
const MAX_DEPTH: usize = 32;

fn write(path: &Path, mut content: impl Read) -> Result<()> {
    let folder = path.parent().unwrap_or(path);
    create_folder(folder)?;
    let mut file = File::create_new(path)?;
    std::io::copy(&mut content, &mut file)?;
    Ok(file.sync_all().and_then(|()| sync_folder(folder))?)
}

pub fn copy_folder(from: &Path, to: &Path, depth: usize) -> Result<()> {
    if depth > MAX_DEPTH || to.starts_with(from) {
        return Err(Error::new(format!(
            "{} holds the warehouse, or is nested past the limit of {MAX_DEPTH} folders",
            from.display()
        )));
    }
    fs::read_dir(from)?.try_for_each(|entry| {
        let name = entry?.file_name();
        match from.join(&name) {
            path if path.is_dir() => copy_folder(&path, &to.join(name), depth + 1),
            path if path.is_file() => write(&to.join(name), File::open(path)?),
            _ => Ok(()),
        }
    })
}

/// Writes a file for each row, which has its `path` in the model and its `content`.
pub fn unpack(rows: &RecordBatch, to: &Path) -> Result<()> {
    let column = |name: &str, data_type| {
        exactly(
            rows.column(column_index(rows.schema_ref(), name)?),
            &data_type,
        )
    };
    let (paths, contents) = (
        column("path", DataType::Utf8)?,
        column("content", DataType::Binary)?,
    );
    paths
        .as_string::<i32>()
        .iter()
        .zip(contents.as_binary::<i32>())
        .try_for_each(|(path, content)| {
            let path = path.unwrap_or_default();
            let is_inside = Path::new(path)
                .components()
                .all(|part| matches!(part, Component::Normal(_)));
            if path.is_empty() || !is_inside || to.join(path).exists() {
                return Err(Error::new(format!(
                    "'{path}' is not the path of a new file inside the model's folder"
                )));
            }
            write(&to.join(path), content.unwrap_or_default())
        })
}

/// The identity that MLflow gave the model in `folder` when it was logged, if it has one.
pub fn model_uuid(folder: &Path) -> Result<Option<String>> {
    #[derive(Deserialize)]
    struct Manifest {
        model_uuid: Option<String>,
    }
    let manifest: Manifest = serde_norway::from_reader(File::open(folder.join(MANIFEST))?)
        .map_err(|error| Error::new(error.to_string()))?;
    Ok(manifest.model_uuid)
}
