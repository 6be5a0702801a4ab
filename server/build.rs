//! Embeds the built Designer, if `TARN_PAGE` names its folder.

use std::path::{Path, PathBuf};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-env-changed=TARN_PAGE");
    let mut entries = String::new();
    if let Some(folder) = std::env::var_os("TARN_PAGE")
        .filter(|folder| !folder.is_empty())
        .map(PathBuf::from)
    {
        println!("cargo::rerun-if-changed={}", folder.display());
        for file in folder.canonicalize()?.read_dir()? {
            let file = file?;
            entries += &format!(
                "({:?}, include_bytes!({:?})),",
                file.file_name(),
                file.path()
            );
        }
    }
    Ok(std::fs::write(
        Path::new(&std::env::var("OUT_DIR")?).join("page.rs"),
        format!("&[{entries}]"),
    )?)
}
