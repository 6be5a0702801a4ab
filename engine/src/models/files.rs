//! Copies the files of an MLflow model into the warehouse, and reads its manifest.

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
/// The deepest nesting of folders that is copied. It guards against cycles of symbolic links.
const MAX_DEPTH: usize = 32;

/// Creates a new file, and its folder if need be, and syncs both to disk.
fn write(path: &Path, mut content: impl Read) -> Result<()> {
    let folder = path.parent().unwrap_or(path);
    create_folder(folder)?;
    let mut file = File::create_new(path)?;
    std::io::copy(&mut content, &mut file)?;
    Ok(file.sync_all().and_then(|()| sync_folder(folder))?)
}

/// Copies a folder recursively, following links and skipping all but files and folders. `depth` is
/// the nesting so far.
pub fn copy_folder(from: &Path, to: &Path, depth: usize) -> Result<()> {
    if depth > MAX_DEPTH || to.starts_with(from) {
        return Err(Error::new(format!(
            "{} holds the warehouse, or is nested past the limit of {MAX_DEPTH} folders",
            from.display()
        )));
    }

    for entry in fs::read_dir(from)? {
        let name = entry?.file_name();
        let path = from.join(&name);
        if path.is_dir() {
            copy_folder(&path, &to.join(name), depth + 1)?;
        } else if path.is_file() {
            write(&to.join(name), File::open(path)?)?;
        }
    }
    Ok(())
}

/// Writes a file under `to` for each row. A row has the file's `path` in the model, and its
/// `content`.
pub fn unpack(rows: &RecordBatch, to: &Path) -> Result<()> {
    let column = |name: &str, data_type| {
        exactly(
            rows.column(column_index(rows.schema_ref(), name)?),
            &data_type,
        )
    };
    let paths = column("path", DataType::Utf8)?;
    let contents = column("content", DataType::Binary)?;

    let files = paths
        .as_string::<i32>()
        .iter()
        .zip(contents.as_binary::<i32>());
    for (path, content) in files {
        // The path comes from the user, so it must not lead out of the folder.
        let path = path.unwrap_or_default();
        let is_inside = Path::new(path)
            .components()
            .all(|part| matches!(part, Component::Normal(_)));
        if path.is_empty() || !is_inside || to.join(path).exists() {
            return Err(Error::new(format!(
                "'{path}' is not the path of a new file inside the model's folder"
            )));
        }
        write(&to.join(path), content.unwrap_or_default())?;
    }
    Ok(())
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
