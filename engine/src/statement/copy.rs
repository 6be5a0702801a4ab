//! `COPY`

use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::parser::{CopyToSource, CopyToStatement, Statement as Stock};
use tarn_common::wording::counted;
use tarn_common::{Error, ErrorKind, Outcome, Result};
use tarn_dialect::planner::plan_statement;
use tarn_dialect::syntax::{HelpTopic, Parser, select_all, table};
use tarn_tables::{Format, copy_to};

use super::kind::Allowed;
use super::stock::StockStatement;
use crate::resolve::Resolver;
use crate::statement::kind::Statement;

pub struct CopyTo(StockStatement);

impl Statement for CopyTo {
    const ALLOWED: Allowed = Allowed::ByPrivileges;

    fn help() -> Vec<HelpTopic> {
        vec![HelpTopic::new(
            "COPY",
            &[
                "COPY {table | (query)} TO 'path' [STORED AS {PARQUET | CSV | JSON | ARROW}]",
                "  [PARTITIONED BY (column, ...)]",
            ],
            &["COPY orders TO 'orders.parquet';"],
        )]
    }

    fn parse(parser: &mut Parser) -> Result<Option<Self>> {
        Ok(StockStatement::parse_after(parser, &["COPY"])?.map(Self))
    }

    async fn run(self, names: &Resolver<'_>) -> Result<Outcome> {
        match self.0.syntax {
            Stock::CopyTo(statement) => copy(names, statement).await,
            _ => Err(self.0.unsupported),
        }
    }
}

/// Writes the rows of a table or a query to files.
async fn copy(names: &Resolver<'_>, mut statement: CopyToStatement) -> Result<Outcome> {
    // Refuse to write over the warehouse's tables or its databases.
    let location = names.locate(&statement.target)?;
    let target = location.to_path();
    if target.starts_with(names.context.warehouse().table_folder("").to_path())
        || (target.parent() == Some(&names.context.warehouse().folder)
            && target
                .extension()
                .is_some_and(|extension| extension == "db"))
    {
        return Err(Error::new(format!(
            "{} belongs to the warehouse",
            target.display()
        )));
    }
    if let CopyToSource::Relation(name) = &statement.source {
        statement.source = CopyToSource::Query(select_all(table(name.clone()))?);
    }

    // Take the format from STORED AS, or else from the file's extension.
    let (extension, compression) = tarn_tables::extensions(&target);
    let format = match Format::named(statement.stored_as.as_ref().unwrap_or(&extension)) {
        Some(Format::Delta) => {
            return Err(Error::new("COPY does not write Delta tables")
                .with_help(["write CREATE TABLE ... AS"]));
        }
        Some(Format::Arrow) if extension == "arrows" => {
            return Err(
                Error::new("COPY writes an Arrow file, and .arrows names a stream")
                    .with_help(["end the name in .arrow"]),
            );
        }
        Some(format) => format.as_str(),
        None => {
            return Err(Error::new(format!(
                "cannot tell what to write to '{}'",
                statement.target
            ))
            .with_help(["add STORED AS PARQUET, CSV, JSON or ARROW"]));
        }
    };
    statement.stored_as = Some(format.into());
    let partition_by = std::mem::take(&mut statement.partitioned_by)
        .iter()
        .map(|column| column.trim_matches(['"', '`']).to_owned())
        .collect();

    // Let DataFusion plan the copy, and then put the partition columns back.
    let shown = statement.target.clone();
    let LogicalPlan::Copy(mut copy) =
        plan_statement(&names.context.state, names, Stock::CopyTo(statement)).await?
    else {
        return Err(Error::of_kind(
            ErrorKind::Internal,
            "COPY was not planned as a copy",
        ));
    };
    copy.partition_by = partition_by;

    // The file's name implies a delimiter and a compression, unless the options set them.
    let delimiter = match extension.as_str() {
        "tsv" | "tab" => Some("\t"),
        "psv" => Some("|"),
        _ => None,
    };
    if let Some(delimiter) = delimiter.filter(|_| format == "csv") {
        copy.options
            .entry("format.delimiter".into())
            .or_insert(delimiter.into());
    }
    if let Some(written) = copy.options.get_mut("format.delimiter") {
        *written = written.replace("\\t", "\t");
    }
    if let Some(compression) = compression
        && format != "parquet"
    {
        copy.options
            .entry("format.compression".into())
            .or_insert(compression.into());
    }

    let count = copy_to(&names.context.state, copy, &location).await?;
    Ok(Outcome::Done(format!(
        "wrote {} to {shown}",
        counted(count, "row")
    )))
}
