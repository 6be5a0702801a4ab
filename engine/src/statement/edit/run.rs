//! Plans the clauses of a statement, and commits their changes to the table.

use std::sync::Arc;

use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::execute_stream;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, SpillMetrics};
use datafusion::sql::sqlparser::ast::{Ident, TableFactor};
use tarn_catalog::Kind;
use tarn_common::spool::Spool;
use tarn_common::wording::counted;
use tarn_common::{Error, Name, Outcome, Result, column_index};
use tarn_dialect::has_volatile_call;
use tarn_dialect::syntax::{HelpTopic, Parser, WrittenNumbers, select_all};
use tarn_tables::delta::{edit_rows, editable_rows};
use tarn_tables::{Clause, Edit};

use super::clause::{EditNames, SOURCE, TargetColumns, aliased, plan_clause};
use super::syntax::{EditRows, parse_edit, quoted};
use crate::access::Privilege;
use crate::resolve::{Need, Resolver};
use crate::statement::insert::reads_table;
use crate::statement::kind::{Allowed, Statement};
use crate::statement::values::refuse_rounded_keys;
use crate::warehouse::{full_name, rewritable_delta};

/// The name that the columns of a source go by.
fn qualifier_of(source: &TableFactor) -> Ident {
    match source {
        TableFactor::Table {
            alias: Some(alias), ..
        }
        | TableFactor::Derived {
            alias: Some(alias), ..
        } => alias.name.clone(),
        TableFactor::Table { name, .. } if let Ok(name) = Name::try_from(name) => {
            quoted(name.base())
        }
        _ => quoted("source"),
    }
}

/// Runs `rows` once, and returns a scan of the result.
async fn materialize(names: &Resolver<'_>, rows: &LogicalPlan) -> Result<LogicalPlan> {
    let state = &names.context.state;
    let context = state.task_ctx();
    let batches = execute_stream(
        state.create_physical_plan(rows).await?,
        Arc::clone(&context),
    )?;
    let metrics = SpillMetrics::new(&ExecutionPlanMetricsSet::new(), 0);
    Ok(Spool::of(batches, &context, metrics).await?.into_scan()?)
}

/// Each clause is a query of its own, which evaluates `ON` and the conditions of earlier clauses again.
/// With a call such as `random()` in those, a row could belong to two clauses or to none.
fn refuse_random_conditions(statement: &EditRows, clauses: &[Clause]) -> Result<()> {
    let mut is_random = Vec::new();
    for clause in clauses {
        // The projections at the top compute the new values.
        let mut rows = &clause.rows;
        while let LogicalPlan::Projection(values) = rows {
            rows = &values.input;
        }
        is_random.push(has_volatile_call(rows)?);
    }
    let cases = &statement.cases;
    let is_repeated = |index: usize| {
        cases[index + 1..]
            .iter()
            .any(|later| later.side == cases[index].side)
    };
    let is_in_all = clauses.len() > 1 && !is_random.contains(&false);
    if is_in_all || (0..cases.len()).any(|index| is_random[index] && is_repeated(index)) {
        let error = Error::new(
            "a condition that several clauses of a MERGE depend on cannot call random() or uuid()",
        );
        return Err(error.with_help(["select the value in the source, and test that column"]));
    }
    Ok(())
}

impl Statement for EditRows {
    const ALLOWED: Allowed = Allowed::ByPrivileges;

    fn help() -> Vec<HelpTopic> {
        vec![HelpTopic::new(
            "UPDATE, DELETE, MERGE",
            &[
                "UPDATE table SET column = value, ... [FROM source] [WHERE condition]",
                "DELETE FROM table [USING source] [WHERE condition]",
                "MERGE INTO table USING source ON condition",
                "  WHEN {MATCHED | NOT MATCHED BY SOURCE} [AND condition]",
                "    THEN {UPDATE SET {* | column = value, ...} | DELETE}",
                "  WHEN NOT MATCHED [AND condition]",
                "    THEN INSERT {* | [(column, ...)] VALUES (value, ...)}",
            ],
            &["UPDATE orders SET amount = 12 WHERE customer = 1;"],
        )]
    }

    fn parse(parser: &mut Parser) -> Result<Option<Self>> {
        parse_edit(parser)
    }

    async fn run(mut self, names: &Resolver<'_>) -> Result<Outcome> {
        // An edit reads the table too, so it takes SELECT as well as MODIFY.
        let context = names.context;
        let object = names.resolve(Kind::Table, &self.name, Need::Modify)?;
        names
            .rights()
            .require(Privilege::Select, &object)
            .map_err(|error| error.at(self.name.position))?;
        let delta = rewritable_delta(names.context, &object)
            .await
            .map_err(|error| error.at(self.name.position))?;

        // Find the generated columns that the source lacks, which the table then computes.
        let generated = delta.generated_columns()?;
        let mut absent_from_source = generated.clone();
        if let Some((source, _)) = self.source.as_ref().filter(|_| !generated.is_empty()) {
            let rows = names.query(select_all(source.clone())?).await?;
            absent_from_source.retain(|name| column_index(rows.schema().as_arrow(), name).is_err());
        }
        let source_numbers = match &mut self.source {
            Some((TableFactor::Derived { subquery, .. }, _)) => WrittenNumbers::of(subquery),
            _ => WrittenNumbers::default(),
        };
        let target = TargetColumns {
            columns: delta.schema()?,
            declared: delta.declared()?,
            generated,
            absent_from_source,
            source_numbers,
        };
        if let Some((_, on)) = &mut self.source {
            refuse_rounded_keys(on, &target.columns, &target.source_numbers)?;
        }

        let mut edit_names = EditNames {
            names,
            target: editable_rows(&delta).await?,
            source: None,
        };
        let qualifier = self.source.as_ref().map(|(source, _)| qualifier_of(source));
        let mut source_query = None;

        // Several clauses must see the same source rows, even if the source is not deterministic.
        // So it is evaluated once, and the clauses read the result.
        if let (Some((source, _)), Some(qualifier), 2..) =
            (&mut self.source, &qualifier, self.cases.len())
        {
            let original = std::mem::replace(source, aliased(SOURCE, qualifier));
            let query = source_query.insert(names.query(select_all(original)?).await?);
            edit_names.source = Some(materialize(names, query).await?);
        }

        let mut clauses = Vec::new();
        for index in 0..self.cases.len() {
            let rows = plan_clause(&self, index, &edit_names, &target, qualifier.as_ref()).await;
            clauses.push(Clause {
                edit: self.cases[index].edit,
                rows: rows.map_err(|error| error.at(self.name.position))?,
            });
        }

        refuse_random_conditions(&self, &clauses)?;

        // Tell the commit whether the changes may depend on other rows of the table than those that
        // they replace.
        let mut reads_other_rows = self.cases.iter().any(|case| case.edit == Edit::Insert);
        for rows in clauses
            .iter()
            .map(|clause| &clause.rows)
            .chain(&source_query)
        {
            reads_other_rows |= reads_table(names, &object, &delta, rows)?;
        }
        let edited = edit_rows(
            &delta,
            &context.state,
            self.keyword,
            &clauses,
            reads_other_rows,
        )
        .await?;

        let name = full_name(&object);
        let rows = |count| counted(count, "row");
        Ok(Outcome::Done(match self.keyword {
            "UPDATE" => format!("updated {} of {name}", rows(edited.updated)),
            "DELETE" => format!("deleted {} from {name}", rows(edited.deleted)),
            _ => format!(
                "merged into {name}: inserted {}, updated {}, deleted {}",
                rows(edited.inserted),
                edited.updated,
                edited.deleted
            ),
        }))
    }
}
