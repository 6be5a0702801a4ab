//! What a table demands of the values in new rows: lengths, generated columns and constraints.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::compute::kernels::cmp::distinct;
use datafusion::arrow::compute::{and, is_not_null};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlanBuilder;
use serde_json::Value;
use tarn_common::convert::{comparable, exactly, into_column};
use tarn_common::rows::{Pipeline, scan_of};
use tarn_common::{Error, Result};
use tarn_dialect::planner::{analyzed, folded, plan_expr};

use super::columns::{GENERATED, INVARIANTS, LogColumn};
use super::definition::DeltaDefinition;
use super::{lengths, spark_numbers, spark_sql};

/// A table's rules, compiled to run on batches of new rows.
pub struct Rules {
    columns: Vec<LogColumn>,
    /// The columns as rules see them: all may be NULL.
    schema: SchemaRef,
    /// The rule of each generated column, with the column's index.
    generated: Vec<(usize, Rule)>,
    /// `CHECK` constraints and invariants.
    conditions: Vec<Rule>,
}

/// An expression over a row.
struct Rule {
    /// The rule's name in error messages.
    title: String,
    pipeline: Pipeline,
}

impl Rule {
    fn compile(
        state: &SessionState,
        schema: &SchemaRef,
        title: String,
        text: &str,
    ) -> Result<Self> {
        let title = format!("{title} ({text})");
        let compile = || {
            let rows = folded(scan_of(Arc::clone(schema), Vec::new())?)?;
            let value = plan_expr(state, spark_sql::translate(text)?, rows.schema())?;
            let value = spark_numbers::with_spark_decimals(value, rows.schema())?;
            let plan = analyzed(
                state,
                LogicalPlanBuilder::from(rows)
                    .project([value.alias("#value")])?
                    .build()?,
            )?;
            spark_numbers::check_casts(&plan)?;
            tarn_dialect::compile_pipeline(state, &plan)
        };
        let pipeline =
            compile().map_err(|error: Error| error.within(format_args!("cannot apply {title}")))?;
        Ok(Self { title, pipeline })
    }

    fn evaluate(&self, rows: &RecordBatch, data_type: &DataType) -> Result<ArrayRef> {
        let values = self
            .pipeline
            .run(rows)
            .and_then(|values| exactly(values.column(0), data_type));
        values.map_err(|error| error.within(&self.title))
    }

    fn violated(&self) -> Error {
        Error::new(format!("a row is not valid: it violates {}", self.title))
    }
}

impl Rules {
    /// Compiles the rules of `definition`. Fails, naming the rule, if one cannot be applied to the
    /// table's columns as Spark would apply it.
    pub fn compile(state: &SessionState, definition: &DeltaDefinition) -> Result<Self> {
        let columns = definition.columns()?;
        let fields = columns
            .iter()
            .map(|column| Ok(column.input_field()?.with_nullable(true)));
        let schema = Arc::new(Schema::new(fields.collect::<Result<Vec<_>>>()?));

        let mut generated = Vec::new();
        for (index, column) in columns.iter().enumerate() {
            if let Some(text) = column.note(GENERATED) {
                let title = format!("the generated column `{}`", column.name);
                generated.push((index, Rule::compile(state, &schema, title, text)?));
            }
        }
        let mut conditions = Vec::new();
        for (name, text) in definition.properties().constraints() {
            conditions.push(Rule::compile(
                state,
                &schema,
                format!("the constraint {name}"),
                text,
            )?);
        }

        // An invariant is a note on a column, or on a field at any depth.
        let mut fields: Vec<&LogColumn> = columns.iter().collect();
        while let Some(field) = fields.pop() {
            fields.extend(field.data_type.fields());
            if let Some(note) = field.note(INVARIANTS) {
                let title = format!("the invariant of `{}`", field.name);
                let note: Value = serde_json::from_str(note).unwrap_or_default();
                let text = note["expression"]["expression"].as_str();
                let text = text.ok_or_else(|| Error::new(format!("{title} is damaged")))?;
                conditions.push(Rule::compile(state, &schema, title, text)?);
            }
        }
        Ok(Self {
            columns,
            schema,
            generated,
            conditions,
        })
    }

    /// Checks the columns of new rows against the rules, and returns them as they are to be stored.
    /// A generated column that is NULL gets its value.
    pub fn apply(&self, values: &[ArrayRef]) -> Result<Vec<ArrayRef>> {
        let check_length = |values: &ArrayRef, column: &LogColumn| {
            lengths::check(values, &column.data_type)
                .map_err(|error| error.within(format_args!("column `{}`", column.name)))
        };
        values
            .iter()
            .zip(&self.columns)
            .try_for_each(|(values, column)| check_length(values, column))?;
        let mut values = values.to_vec();
        if self.generated.is_empty() && self.conditions.is_empty() {
            return Ok(values);
        }

        // No generated column may refer to another, so they can all be computed from the given
        // ones.
        let given = RecordBatch::try_new(Arc::clone(&self.schema), values.clone())?;
        for (index, rule) in &self.generated {
            let column = &self.columns[*index];
            let data_type = self.schema.field(*index).data_type();
            let computed = rule.evaluate(&given, data_type)?;
            check_length(&computed, column)?;

            // A value that the writer gave must equal the computed one.
            let stated = given.column(*index);
            if stated.null_count() < stated.len() {
                let differs = distinct(&comparable(stated), &comparable(&computed))?;
                if and(&differs, &is_not_null(stated)?)?.true_count() > 0 {
                    return Err(rule
                        .violated()
                        .with_help(["leave the column out, and it is computed"]));
                }
            }
            values[*index] = into_column(
                &computed,
                &Field::new(&column.name, data_type.clone(), column.nullable),
            )?;
        }

        // Unlike the SQL standard, Delta counts a NULL condition as a violation.
        let rows = RecordBatch::try_new(Arc::clone(&self.schema), values)?;
        for rule in &self.conditions {
            if rule
                .evaluate(&rows, &DataType::Boolean)?
                .as_boolean()
                .true_count()
                < rows.num_rows()
            {
                return Err(rule.violated());
            }
        }
        Ok(rows.into_parts().1)
    }
}
