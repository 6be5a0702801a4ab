//! The files that list the functions to offer as operators.

use std::io::Read;
use std::path::Path;

use serde::Deserialize;
use tarn_common::{Error, Result};

const REGISTRY: &str = ".custom_operators.yaml";

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Registry {
    operators: Option<Vec<RegisteredOperator>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RegisteredOperator {
    pub catalog: String,
    pub schema: String,
    pub function_name: String,
}

pub fn registered(folder: &Path) -> Result<Vec<RegisteredOperator>> {
    let (path, mut text) = (folder.join(REGISTRY), String::new());
    let read = std::fs::File::open(&path).and_then(|file| {
        encoding_rs_io::DecodeReaderBytesBuilder::new()
            .strip_bom(true)
            .utf8_passthru(true)
            .build(file)
            .read_to_string(&mut text)
    });
    let registry = match read {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(Error::from(error)),
        Ok(_) => serde_norway::from_str::<Option<Registry>>(&text)
            .map_err(|error| Error::new(error.to_string())),
    };
    Ok(registry
        .map_err(|error| error.within(path.display()))?
        .unwrap_or_default()
        .operators
        .unwrap_or_default())
}
