//! Runs the queries with which the files of `dialect/src` show a fault of DataFusion's.
//!
//! A file's opening comment may hold any number of examples in this form:
//!
//! ```text
//! SELECT x FROM (VALUES (1), (1)) AS t(x) EXCEPT ALL SELECT 1
//! DataFusion: (no rows)
//! Tarn: 1
//! ```
//!
//! `; ` separates statements, and the rows of a result. `, ` separates the values of a row. A
//! result of `error: text` stands for any error whose message holds that text.

use std::path::{Path, PathBuf};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::error::DataFusionError;
use datafusion::prelude::{SessionConfig, SessionContext};
use libtest_mimic::{Failed, Trial};

use crate::{block_on, root, session};

struct Example {
    sql: String,
    on_datafusion: String,
    on_tarn: String,
}

/// A trial for each workaround, and for each other file that has an example.
pub fn trials() -> Vec<Trial> {
    let sources = root().join("dialect/src");
    let mut trials = Vec::new();
    for file in files_under(&sources) {
        let examples = examples_in(&std::fs::read_to_string(&file).unwrap());
        let name = file.strip_prefix(&sources).unwrap();
        let is_workaround = name.starts_with("workarounds") && !name.ends_with("mod.rs");
        if is_workaround || !examples.is_empty() {
            let name = format!("workarounds::{}", name.display());
            trials.push(Trial::test(name, move || check(&examples)));
        }
    }
    assert!(!trials.is_empty());
    trials
}

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in folder.read_dir().unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            files.extend(files_under(&path));
        } else {
            files.push(path);
        }
    }
    files.sort();
    files
}

fn examples_in(source: &str) -> Vec<Example> {
    let comment: Vec<&str> = source
        .lines()
        .map_while(|line| line.strip_prefix("//!"))
        .map(str::trim)
        .collect();
    let example = |block: &str| {
        let (sql, results) = block.split_once("\nDataFusion: ")?;
        let (on_datafusion, on_tarn) = results.split_once("\nTarn: ").unwrap();
        Some(Example {
            sql: sql.trim_start_matches("text\n").into(),
            on_datafusion: on_datafusion.trim().replace('\n', " "),
            on_tarn: on_tarn.trim().replace('\n', " "),
        })
    };
    let comment = comment.join("\n");
    comment.split("```").filter_map(example).collect()
}

fn check(examples: &[Example]) -> Result<(), Failed> {
    if examples.is_empty() {
        return Err("a workaround opens with a query that DataFusion gets wrong".into());
    }
    for example in examples {
        let sql = &example.sql;
        assert_ne!(example.on_datafusion, example.on_tarn, "{sql}");

        let found = block_on(on_tarn(sql));
        if !is_as_stated(&found, &example.on_tarn) {
            return Err(format!("{sql}\nTarn gives {found}").into());
        }
        let found = block_on(on_datafusion(sql.clone()));
        if !is_as_stated(&found, &example.on_datafusion) {
            let advice = "If that is right, the code for this example can go.";
            return Err(format!("{sql}\nDataFusion gives {found}\n{advice}").into());
        }
    }
    Ok(())
}

fn is_as_stated(found: &str, stated: &str) -> bool {
    match stated.strip_prefix("error: ") {
        Some(text) => found.starts_with("error: ") && found.contains(text),
        None => found == stated,
    }
}

async fn on_tarn(sql: &str) -> String {
    let session = session().await;
    let result = async {
        let mut last = Vec::new();
        for statement in sql.split(';') {
            last = session.sql(statement).await?.collect().await?;
        }
        Ok::<_, tarn_engine::Error>(last)
    };
    shown(result.await)
}

async fn on_datafusion(sql: String) -> String {
    // A fixed number of partitions, so that the plan does not depend on the machine.
    let context = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(2));
    let result = async move {
        let mut last = Vec::new();
        for statement in sql.split(';') {
            last = context.sql(statement).await?.collect().await?;
        }
        Ok::<_, DataFusionError>(last)
    };
    // Some of the faults are panics, which a task turns into an error.
    match tokio::spawn(result).await {
        Ok(result) => shown(result),
        Err(panic) => format!("error: {panic}"),
    }
}

fn shown(result: Result<Vec<RecordBatch>, impl std::fmt::Display>) -> String {
    let batches = match result {
        Ok(batches) => batches,
        Err(error) => return format!("error: {error}"),
    };
    let options = FormatOptions::new().with_null("NULL");
    let mut rows = Vec::new();
    for batch in &batches {
        for row in 0..batch.num_rows() {
            let values = batch.columns().iter().map(|column| {
                let formatter = ArrayFormatter::try_new(column, &options).unwrap();
                formatter.value(row).to_string()
            });
            rows.push(values.collect::<Vec<_>>().join(", "));
        }
    }
    if rows.is_empty() {
        "(no rows)".into()
    } else {
        rows.join("; ")
    }
}
