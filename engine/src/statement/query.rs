//! The statements that DataFusion parses. Only those named here run; any other is refused.

use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::parser::{CopyToSource, CopyToStatement, Statement as Stock};
use datafusion::sql::sqlparser::ast::Statement;
use tarn_common::{Error, Name, Outcome, Position, Result};
use tarn_dialect::planner::plan_statement;
use tarn_dialect::syntax::{select_all, table};
use tarn_tables::{Format, copy_to};

use super::{counted, insert, settings};
use crate::batches::Reply;
use crate::resolve::Resolver;

pub async fn run(names: &Resolver<'_>, statement: Stock, text: &str) -> Result<Reply> {
    let context = names.context;
    let outcome = match statement {
        Stock::Explain(explain) if matches!(&*explain.statement, Stock::Statement(inner) if matches!(**inner, Statement::Query(_))) =>
        {
            let plan = plan_statement(&context.state, names, Stock::Explain(explain)).await?;
            if plan.inputs().iter().any(|input| matches!(input, LogicalPlan::Ddl(_) | LogicalPlan::Dml(_))) {
                return Err(Error::new("only a query can be explained"));
            }
            return context.execute(&plan).await;
        }
        Stock::Explain(_) => Err(Error::new("only a query can be explained").at(Position::START)),
        Stock::CopyTo(statement) => copy(names, statement).await,
        Stock::Reset(_) => settings::set(names, statement).await,
        Stock::CreateExternalTable(_) => Err(unsupported(text)),
        Stock::Statement(statement) => match *statement {
            Statement::Query(query) => return context.execute(&names.query(query).await?).await,
            Statement::Execute { name: Some(name), parameters, using, into, .. }
                if using.is_empty() && into.is_empty() =>
            {
                return context
                    .execute(&settings::bound(names, Name::try_from(&name)?.base(), parameters).await?)
                    .await;
            }
            Statement::Insert(statement) => insert::run(names, statement).await,
            Statement::Set(_) => settings::set(names, Stock::Statement(statement)).await,
            Statement::Prepare { ref name, .. } => settings::prepare(names, &name.value.clone(), *statement).await,
            Statement::Deallocate { name, .. } => settings::deallocate(context, &name.value),
            _ => Err(unsupported(text)),
        },
    };
    outcome.map(Reply::from)
}

fn unsupported(text: &str) -> Error {
    let statement = tarn_dialect::syntax::split(text);
    let start = statement.statements.into_iter().chain(statement.rest).next();
    let words = start
        .as_ref()
        .map_or(String::new(), |start| start.text.split_whitespace().take(2).collect::<Vec<_>>().join(" "));
    Error::new(format!("the statement `{words} ...` is not supported")).at(start.map(|start| start.origin))
}

async fn copy(names: &Resolver<'_>, mut statement: CopyToStatement) -> Result<Outcome> {
    let location = names.locate(&statement.target)?;
    let target = location.to_path();
    if target.starts_with(names.context.warehouse().table_folder("").to_path())
        || (target.parent() == Some(&names.context.warehouse().folder)
            && target.extension().is_some_and(|extension| extension == "db"))
    {
        return Err(Error::new(format!("{} belongs to the warehouse", target.display())));
    }
    if let CopyToSource::Relation(name) = &statement.source {
        statement.source = CopyToSource::Query(select_all(table(name.clone()))?);
    }
    let (extension, compression) = tarn_tables::extensions(&target);
    let format = match Format::named(statement.stored_as.as_ref().unwrap_or(&extension)) {
        Some(Format::Delta) => {
            return Err(Error::new("COPY does not write Delta tables").with_help(["write CREATE TABLE ... AS"]));
        }
        Some(format) => format.as_str(),
        None if statement.stored_as.as_ref().unwrap_or(&extension).eq_ignore_ascii_case("arrow") => "arrow",
        None => {
            return Err(Error::new(format!("cannot tell what to write to '{}'", statement.target))
                .with_help(["add STORED AS PARQUET, CSV, JSON or ARROW"]));
        }
    };
    statement.stored_as = Some(format.into());
    let partition_by = std::mem::take(&mut statement.partitioned_by)
        .iter()
        .map(|column| column.trim_matches(['"', '`']).to_owned())
        .collect();

    let shown = statement.target.clone();
    let LogicalPlan::Copy(mut copy) = plan_statement(&names.context.state, names, Stock::CopyTo(statement)).await?
    else {
        return Err(unsupported("COPY"));
    };
    copy.partition_by = partition_by;
    // What the file's name promises.
    let delimiter = (extension == "tsv" && format == "csv").then_some(("format.delimiter", "\t"));
    for (key, value) in delimiter
        .into_iter()
        .chain(compression.filter(|_| format != "parquet").map(|name| ("format.compression", name)))
    {
        copy.options.entry(key.into()).or_insert(value.into());
    }
    let count = copy_to(&names.context.state, copy, &location).await?;
    Ok(Outcome::Done(format!("wrote {} to {shown}", counted(count, "row"))))
}
