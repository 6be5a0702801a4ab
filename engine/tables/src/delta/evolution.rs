//! Reading a struct from a file that was written when it had other fields.
//!
//! DataFusion matches a struct's fields by name, but inside a map by position, so a new field would show the
//! values of a dropped one. It also refuses a struct that has none of its fields left.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, FieldRef, Schema, SchemaRef};
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::datasource::source::DataSourceExec;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion::physical_expr_adapter::{PhysicalExprAdapter, PhysicalExprAdapterFactory};
use datafusion::physical_plan::ExecutionPlan;

use super::nested::{Matching, have_same_fields, reshaped};

/// `scan`, with the structs of each file matched to the table's by name.
pub fn matching_by_name(scan: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
    let adapted = scan.transform_up(|plan| {
        let Some(files) = plan.downcast_ref::<DataSourceExec>() else { return Ok(Transformed::no(plan)) };
        let Some(mut config) = files.data_source().downcast_ref::<FileScanConfig>().cloned() else {
            return Ok(Transformed::no(plan));
        };
        config.expr_adapter_factory = config.expr_adapter_factory.map(|own| Arc::new(Factory(own)) as _);
        Ok(Transformed::yes(DataSourceExec::from_data_source(config) as _))
    })?;
    Ok(adapted.data)
}

/// Around delta-rs's own.
#[derive(Debug)]
struct Factory(Arc<dyn PhysicalExprAdapterFactory>);

impl PhysicalExprAdapterFactory for Factory {
    fn create(&self, table: SchemaRef, file: SchemaRef) -> Result<Arc<dyn PhysicalExprAdapter>> {
        // The inner adapter is told that the file has these columns as the table does, so it leaves them alone.
        let mut evolved = Vec::new();
        let mut fields = file.fields().to_vec();
        for field in &mut fields {
            if let Some((_, wanted)) = table.fields().find(field.name())
                && !have_same_fields(field.data_type(), wanted.data_type())
            {
                *field = Arc::clone(wanted);
                evolved.push(Arc::clone(wanted));
            }
        }
        let inner = self.0.create(table, Arc::new(Schema::new(fields)))?;
        Ok(Arc::new(Adapter { inner, evolved }))
    }
}

#[derive(Debug)]
struct Adapter {
    inner: Arc<dyn PhysicalExprAdapter>,
    evolved: Vec<FieldRef>,
}

impl PhysicalExprAdapter for Adapter {
    fn rewrite(&self, expr: Arc<dyn PhysicalExpr>) -> Result<Arc<dyn PhysicalExpr>> {
        let rewritten = self.inner.rewrite(expr)?.transform_up(|expr| {
            let name = expr.downcast_ref::<Column>().map(Column::name);
            let Some(field) = self.evolved.iter().find(|field| Some(field.name().as_str()) == name) else {
                return Ok(Transformed::no(expr));
            };
            let function =
                Evolve { to: field.data_type().clone(), signature: Signature::any(1, Volatility::Immutable) };
            let function = Arc::new(ScalarUDF::new_from_impl(function));
            let call = ScalarFunctionExpr::new("evolve", function, vec![expr], Arc::clone(field), Arc::default());
            Ok(Transformed::yes(Arc::new(call) as _))
        })?;
        Ok(rewritten.data)
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Evolve {
    to: DataType,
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
        Ok(reshaped(&call.args[0].to_array(call.number_rows)?, &self.to, Matching::ByName)?.into())
    }
}
