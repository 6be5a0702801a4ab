//! Reading a file whose columns and fields are not quite the table's.
//!
//! DataFusion matches them by their exact names, so one that a file has in other letter case, or
//! that is known by its field id, would be NULL. Inside a map it matches by position, so a new
//! field would show the values of a dropped one. It also refuses a struct that has none of its
//! fields left.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::datasource::source::DataSourceExec;
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion::physical_expr_adapter::{PhysicalExprAdapter, PhysicalExprAdapterFactory};
use datafusion::physical_plan::ExecutionPlan;

use super::nested::{Matching, reshaped};
use crate::barrier::BarrierExec;

/// Rewrites `scan` so that the fields of each file are matched to the table's by `matching`.
pub fn matching_fields(
    scan: Arc<dyn ExecutionPlan>,
    matching: Matching,
) -> Result<Arc<dyn ExecutionPlan>> {
    let adapted = scan.transform_up(|plan| {
        let Some(files) = plan.downcast_ref::<DataSourceExec>() else {
            return Ok(Transformed::no(plan));
        };
        let Some(mut config) = files
            .data_source()
            .downcast_ref::<FileScanConfig>()
            .cloned()
        else {
            return Ok(Transformed::no(plan));
        };
        config.expr_adapter_factory = config
            .expr_adapter_factory
            .map(|inner| Arc::new(Factory { inner, matching }) as _);
        Ok(Transformed::yes(
            DataSourceExec::from_data_source(config) as _
        ))
    })?;
    // A Parquet scan takes over a filter on a struct's field, and then drops it for each file whose
    // struct is adapted.
    Ok(BarrierExec::over(adapted.data, DataType::is_nested))
}

/// Creates an [`Adapter`] for each file that a scan opens.
#[derive(Debug)]
struct Factory {
    /// The factory that delta-rs installed.
    inner: Arc<dyn PhysicalExprAdapterFactory>,
    matching: Matching,
}

impl PhysicalExprAdapterFactory for Factory {
    fn create(&self, table: SchemaRef, file: SchemaRef) -> Result<Arc<dyn PhysicalExprAdapter>> {
        // The inner adapter is told that the file has the table's names and structs, so it leaves
        // those alone. A column that matches none gets a name that none has.
        let unmatched = |field: &FieldRef| {
            Arc::new(Field::clone(field).with_name(format!("\0{}", field.name())))
        };
        let mut fields: Vec<FieldRef> = file.fields().iter().map(unmatched).collect();
        let mut evolved = vec![None; fields.len()];
        for (index, wanted) in self
            .matching
            .places(file.fields(), table.fields())
            .into_iter()
            .zip(table.fields())
        {
            let Some(index) = index else { continue };
            let stored = file.field(index);
            if self
                .matching
                .finds_same_fields(stored.data_type(), wanted.data_type())
            {
                fields[index] = Arc::new(stored.clone().with_name(wanted.name()));
            } else {
                fields[index] = Arc::clone(wanted);
                evolved[index] = Some(Arc::clone(wanted));
            }
        }
        let pretended = Arc::new(Schema::new(fields));
        let inner = self.inner.create(table, Arc::clone(&pretended))?;
        Ok(Arc::new(Adapter {
            inner,
            pretended,
            file,
            evolved,
            matching: self.matching,
        }))
    }
}

/// Rewrites expressions over the table's columns into expressions over those of one file.
#[derive(Debug)]
struct Adapter {
    inner: Arc<dyn PhysicalExprAdapter>,
    /// What `inner` takes the file to have.
    pretended: SchemaRef,
    file: SchemaRef,
    /// For each of the file's columns whose structs are not the table's, what it has to become.
    evolved: Vec<Option<FieldRef>>,
    matching: Matching,
}

impl PhysicalExprAdapter for Adapter {
    fn rewrite(&self, expr: Arc<dyn PhysicalExpr>) -> Result<Arc<dyn PhysicalExpr>> {
        let rewritten = self.inner.rewrite(expr)?.transform_up(|expr| {
            let found = expr
                .downcast_ref::<Column>()
                .and_then(|column| self.pretended.fields().find(column.name()));
            let Some((index, _)) = found else {
                return Ok(Transformed::no(expr));
            };
            let column: Arc<dyn PhysicalExpr> =
                Arc::new(Column::new(self.file.field(index).name(), index));
            let Some(field) = &self.evolved[index] else {
                return Ok(Transformed::yes(column));
            };
            let signature = Signature::any(1, Volatility::Immutable);
            let function = Evolve {
                to: field.data_type().clone(),
                matching: self.matching,
                signature,
            };
            let function = Arc::new(ScalarUDF::new_from_impl(function));
            let call = ScalarFunctionExpr::new(
                "evolve",
                function,
                vec![column],
                Arc::clone(field),
                Arc::default(),
            );
            Ok(Transformed::yes(Arc::new(call) as _))
        })?;
        Ok(rewritten.data)
    }
}

/// The scalar function that reshapes a file's nested column into the table's type.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Evolve {
    to: DataType,
    matching: Matching,
    signature: Signature,
}

impl ScalarUDFImpl for Evolve {
    fn name(&self) -> &str {
        "evolve"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.to.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        Ok(reshaped(
            &call.args[0].to_array(call.number_rows)?,
            &self.to,
            self.matching,
        )?
        .into())
    }
}
