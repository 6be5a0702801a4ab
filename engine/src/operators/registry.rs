//! The files that list the functions to offer as operators.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::Deserialize;
use tarn_common::{Error, Result};

/// The name of a registry file.
const REGISTRY: &str = ".custom_operators.yaml";

/// The contents of a registry file.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Registry {
    operators: Option<Vec<RegisteredOperator>>,
}

/// The full name of a function that a registry lists.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RegisteredOperator {
    pub catalog: String,
    pub schema: String,
    pub function_name: String,
}

/// The entries of the registry file in `folder`. A missing or empty file has none.
pub fn registered(folder: &Path) -> Result<Vec<RegisteredOperator>> {
    let path = folder.join(REGISTRY);

    // The file may start with a byte order mark, and may then be UTF-16.
    let mut text = String::new();
    let read = File::open(&path).and_then(|file| {
        DecodeReaderBytesBuilder::new()
            .strip_bom(true)
            .utf8_passthru(true)
            .build(file)
            .read_to_string(&mut text)
    });

    let registry = match read {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(Error::from(error)),
        Ok(_) => serde_norway::from_str::<Option<Registry>>(&text)
            .map_err(|error| Error::new(error.to_string())),
    };
    let registry = registry.map_err(|error| error.within(path.display()))?;
    Ok(registry.unwrap_or_default().operators.unwrap_or_default())
}
