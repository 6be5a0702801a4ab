//! Any aggregate over any window frame, in a loop that a cancellation stops.
//!
//! DataFusion slides a frame only for an aggregate that can take a value out again:
//!
//! ```text
//! SELECT avg(DISTINCT x) OVER (ORDER BY x ROWS 1 PRECEDING) FROM (VALUES (1), (3)) AS t(x)
//! DataFusion: error: retract_batch
//! Tarn: 1.0; 2.0
//! ```
//!
//! And `bit_xor` does not notice when it has taken out the last:
//!
//! ```text
//! SELECT bit_xor(x) OVER (ORDER BY x ROWS CURRENT ROW) FROM (VALUES (1), (NULL)) AS t(x)
//! DataFusion: 1; 0
//! Tarn: 1; NULL
//! ```
//!
//! A covariance keeps a NaN that has left the frame:
//!
//! ```text
//! SELECT covar_pop(i, CAST(x AS DOUBLE)) OVER (ORDER BY i ROWS 1 PRECEDING)
//! FROM (VALUES (1, 'NaN'), (2, '1'), (3, '5')) AS t(i, x) ORDER BY i DESC LIMIT 1
//! DataFusion: NaN
//! Tarn: 1.0
//! ```
//!
//! Such an aggregate is computed anew for each frame.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::compute::concat;
use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::catalog::Session;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Expr, ReversedUDAF, Signature,
    WindowFunctionDefinition,
};
use tarn_common::Shared;
use tarn_common::settings::Cancellation;

use super::frame_results::HeldResults;
use crate::workarounds::takes_pairs;

/// Wraps the aggregate of a window function in a [`Framed`].
pub fn with_any_frame(mut expr: Expr, session: &dyn Session) -> Transformed<Expr> {
    if let Expr::WindowFunction(call) = &mut expr
        && let results = HeldResults::of(call, session)
        && let WindowFunctionDefinition::AggregateUDF(aggregate) = &mut call.fun
    {
        let framed = Framed {
            aggregate: Arc::clone(aggregate),
            takes_all_values: call.params.filter.is_none() && !call.params.distinct,
            cancellation: Shared(Arc::new(Cancellation::of(session.config_options()))),
            results: results.map(|results| Shared(Arc::new(results))),
        };
        *aggregate = Arc::new(framed.into());
        return Transformed::yes(expr);
    }
    Transformed::no(expr)
}

/// Whether the call of a window's `aggregate` has neither `DISTINCT` nor `FILTER`.
pub fn of_all_values(aggregate: &AggregateUDF) -> bool {
    aggregate
        .inner()
        .downcast_ref::<Framed>()
        .is_some_and(|framed| framed.takes_all_values)
}

/// An aggregate that is only ever computed over frames.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Framed {
    aggregate: Arc<AggregateUDF>,
    takes_all_values: bool,
    cancellation: Shared<Cancellation>,
    results: Option<Shared<HeldResults>>,
}

impl Framed {
    fn frame(&self, method: Method) -> Box<dyn Accumulator> {
        Box::new(Frame {
            method,
            cancellation: Cancellation::clone(&self.cancellation.0),
            results: self.results.as_ref().map(|results| Arc::clone(&results.0)),
            uncounted_rows: 0,
        })
    }
}

impl AggregateUDFImpl for Framed {
    fn name(&self) -> &str {
        self.aggregate.name()
    }

    fn signature(&self) -> &Signature {
        self.aggregate.signature()
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        self.aggregate.coerce_types(types)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.aggregate.return_type(types)
    }

    fn return_field(&self, fields: &[FieldRef]) -> Result<FieldRef> {
        self.aggregate.return_field(fields)
    }

    fn is_nullable(&self) -> bool {
        self.aggregate.is_nullable()
    }

    fn state_fields(&self, call: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        self.aggregate.state_fields(call)
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        self.aggregate.order_sensitivity()
    }

    /// Only an aggregate that ignores the order of its values may see a frame from its end.
    fn reverse_expr(&self) -> ReversedUDAF {
        match self.aggregate.reverse_udf() {
            ReversedUDAF::Identical => ReversedUDAF::Identical,
            _ => ReversedUDAF::NotSupported,
        }
    }

    fn default_value(&self, data_type: &DataType) -> Result<ScalarValue> {
        self.aggregate.default_value(data_type)
    }

    fn accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(self.frame(Method::Incremental(self.aggregate.accumulator(call)?)))
    }

    fn create_sliding_accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let is_trusted = self.name() != "bit_xor"
            && !takes_pairs(self.name())
            && (!call.is_distinct || self.name() == "count");
        if is_trusted {
            let sliding = self.aggregate.create_sliding_accumulator(call.clone())?;
            if sliding.supports_retract_batch() {
                return Ok(self.frame(Method::Incremental(sliding)));
            }
        }

        // The arguments are borrowed, and each frame needs them.
        let aggregate = Arc::clone(&self.aggregate);
        let schema = call.schema.clone();
        let name = call.name.to_owned();
        let exprs = call.exprs.to_vec();
        let expr_fields = call.expr_fields.to_vec();
        let create = move || {
            aggregate.accumulator(AccumulatorArgs {
                return_field: Arc::clone(&call.return_field),
                schema: &schema,
                ignore_nulls: call.ignore_nulls,
                order_bys: &[],
                is_reversed: call.is_reversed,
                name: &name,
                is_distinct: call.is_distinct,
                exprs: &exprs,
                expr_fields: &expr_fields,
            })
        };
        Ok(self.frame(Method::Recomputed {
            create: Box::new(create),
            rows: Vec::new(),
        }))
    }
}

/// How a frame's aggregate is kept.
enum Method {
    Incremental(Box<dyn Accumulator>),
    Recomputed {
        create: Box<dyn Fn() -> Result<Box<dyn Accumulator>> + Send + Sync>,
        /// The frame's values, with an array for each argument. Empty until the first values come.
        rows: Vec<ArrayRef>,
    },
}

/// The accumulator of a [`Framed`]. DataFusion evaluates it once for each row of a partition, in
/// a loop that never yields.
struct Frame {
    method: Method,
    cancellation: Cancellation,
    results: Option<Arc<HeldResults>>,
    /// The rows that have entered the frame since it was last evaluated.
    uncounted_rows: usize,
}

impl fmt::Debug for Frame {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Frame").finish_non_exhaustive()
    }
}

impl Accumulator for Frame {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.uncounted_rows += values.first().map_or(0, |values| values.len());
        match &mut self.method {
            Method::Incremental(accumulator) => return accumulator.update_batch(values),
            Method::Recomputed { rows, .. } if rows.is_empty() => *rows = values.to_vec(),
            Method::Recomputed { rows, .. } => {
                for (held, added) in rows.iter_mut().zip(values) {
                    *held = concat(&[&**held, &**added])?;
                }
            }
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        match &self.method {
            Method::Incremental(accumulator) => accumulator.supports_retract_batch(),
            Method::Recomputed { .. } => true,
        }
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        match &mut self.method {
            Method::Incremental(accumulator) => accumulator.retract_batch(values),
            // The values that leave are always the oldest.
            Method::Recomputed { rows, .. } => {
                for (held, left) in rows.iter_mut().zip(values) {
                    *held = held.slice(left.len(), held.len() - left.len());
                }
                Ok(())
            }
        }
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        self.cancellation.check()?;
        let result = match &mut self.method {
            Method::Incremental(accumulator) => accumulator.evaluate(),
            Method::Recomputed { create, rows } => {
                let mut accumulator = create()?;
                if !rows.is_empty() {
                    accumulator.update_batch(rows)?;
                }
                accumulator.evaluate()
            }
        }?;

        // Rows that enter together, as peers do, may share one evaluation.
        if let Some(results) = &self.results {
            results.add(std::mem::take(&mut self.uncounted_rows).max(1), &result)?;
        }
        Ok(result)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        internal_err!("a frame has no partial state")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        internal_err!("a frame has no partial state")
    }

    fn size(&self) -> usize {
        match &self.method {
            Method::Incremental(accumulator) => accumulator.size(),
            Method::Recomputed { rows, .. } => rows
                .iter()
                .map(|values| values.get_array_memory_size())
                .sum(),
        }
    }
}
