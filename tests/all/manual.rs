//! Runs what the manual shows: the scripts and programs in `examples/`, and each page's `sql`
//! blocks in order.

#[path = "../../examples/embed.rs"]
mod embed;
#[path = "../../examples/plugins.rs"]
mod plugins;
#[path = "../../examples/table_function.rs"]
mod table_function;

use std::path::{Path, PathBuf};

use libtest_mimic::Trial;

use crate::{block_on, root, rows, session};

/// One trial for each script or page that has SQL, and one for each example program.
pub fn trials() -> Vec<Trial> {
    let listed = |folder: &str| {
        root()
            .join(folder)
            .read_dir()
            .unwrap()
            .map(|entry| entry.unwrap().path())
    };
    let scripts = listed("examples")
        .chain(listed("docs"))
        .chain([root().join("README.md")])
        .filter_map(|path| Some((sql_of(&path)?, path)));
    let trial = |(script, path): (String, PathBuf)| {
        Trial::test(
            format!("manual::{}", path.strip_prefix(root()).unwrap().display()),
            move || {
                block_on(run(&script));
                Ok(())
            },
        )
    };
    let programs = [
        Trial::test("manual::examples/embed.rs", || Ok(embed::main()?)),
        Trial::test("manual::examples/plugins.rs", || Ok(plugins::main()?)),
        Trial::test("manual::examples/table_function.rs", || {
            Ok(table_function::main()?)
        }),
    ];
    scripts.map(trial).chain(programs).collect()
}

/// The SQL of a script or a page, if it has any.
fn sql_of(path: &Path) -> Option<String> {
    let sql = match path.extension()?.to_str()? {
        "sql" => std::fs::read_to_string(path).unwrap(),
        "md" => {
            let page = std::fs::read_to_string(path).unwrap();
            page.split("\n```sql\n")
                .skip(1)
                .map(|block| block.split("\n```").next().unwrap().to_owned() + "\n")
                .collect()
        }
        _ => return None,
    };
    (!sql.is_empty()).then_some(sql)
}

/// Runs a script in a new warehouse. Each statement that starts with `SELECT` must return rows.
async fn run(script: &str) {
    let script = tarn_engine::split(script);
    let session = session().await;
    assert_eq!(script.rest, None, "a statement lacks its semicolon");
    for statement in script.statements {
        let found = rows(&session, &statement.text).await;
        assert!(
            !found.is_empty() || !statement.text.starts_with("SELECT"),
            "an example shows nothing: {}",
            statement.text
        );
    }
}
