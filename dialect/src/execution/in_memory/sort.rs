//! A sort of all rows at once. DataFusion sorts each batch and merges them, a row at a time.

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::{concat_batches, take_record_batch};
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::common::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_expr::LexOrdering;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::{Stream, TryFutureExt, TryStreamExt, stream};
use tarn_common::batch::{batch_bytes, compacted};
use tarn_common::row_order::RowOrder;

use super::replay::OperatorRun;

/// The keys of `operator`, if it is a sort that has to see all of its rows.
pub fn keys_of(operator: &dyn ExecutionPlan) -> Result<Option<LexOrdering>> {
    let Some(sort) = operator
        .downcast_ref::<SortExec>()
        .filter(|sort| sort.fetch().is_none())
    else {
        return Ok(None);
    };
    let is_sorted = sort
        .input()
        .equivalence_properties()
        .ordering_satisfy(sort.expr().clone())?;
    Ok((!is_sorted).then(|| sort.expr().clone()))
}

pub fn sorted(run: OperatorRun, keys: LexOrdering) -> SendableRecordBatchStream {
    let schema = run.operator.schema();
    Box::pin(RecordBatchStreamAdapter::new(
        schema,
        sort(run, keys).try_flatten_stream(),
    ))
}

async fn sort(mut run: OperatorRun, keys: LexOrdering) -> Result<SendableRecordBatchStream> {
    let schema = run.input.schema();
    let fields = keys.iter().map(|key| {
        Ok(SortField::new_with_options(
            key.expr.data_type(&schema)?,
            key.options,
        ))
    });
    let Ok(converter) = RowConverter::new(fields.collect::<Result<_>>()?) else {
        return run.hand_back();
    };

    // Read all rows, and encode their keys as bytes that compare as the keys do.
    let mut encoded = converter.empty_rows(0, 0);
    while let Some(batch) = run.input.try_next().await? {
        let timer = run.metrics.elapsed_compute().timer();
        let before = encoded.size();
        let columns = keys
            .iter()
            .map(|key| Ok(key.evaluate_to_sort_column(&batch)?.values));
        converter.append(&mut encoded, &columns.collect::<Result<Vec<_>>>()?)?;
        timer.done();

        // The batches are copied into one before they are freed.
        let rows_bytes = batch.get_array_memory_size() + batch_bytes(&batch);
        let bytes = rows_bytes + encoded.size() - before + batch.num_rows() * RowOrder::ROW_BYTES;
        run.held.push(batch);
        if !run.reserve(bytes) {
            return run.hand_back();
        }
    }

    let OperatorRun {
        held,
        metrics,
        memory,
        context,
        ..
    } = run;
    let timer = metrics.elapsed_compute().timer();
    let rows = concat_batches(&schema, &held)?;
    drop(held);
    let mut order = RowOrder::new(encoded);
    timer.done();

    let batch_size = context.session_config().batch_size();
    let batches = std::iter::from_fn(move || {
        let _timer = metrics.elapsed_compute().timer();
        let Some(next) = order.step(batch_size) else {
            memory.free();
            return None;
        };
        metrics.record_output(next.len());
        Some(
            take_record_batch(&rows, &next)
                .map_err(Into::into)
                .and_then(|rows| Ok(compacted(&rows)?)),
        )
    });
    Ok(Box::pin(RecordBatchStreamAdapter::new(
        schema,
        without_empty(stream::iter(batches)),
    )))
}

/// Yields in the place of each empty batch, so that the steps before the first row can be cancelled.
fn without_empty(
    batches: impl Stream<Item = Result<RecordBatch>>,
) -> impl Stream<Item = Result<RecordBatch>> {
    batches.try_filter_map(async |batch| {
        if batch.num_rows() == 0 {
            tokio::task::yield_now().await;
        }
        Ok((batch.num_rows() > 0).then_some(batch))
    })
}
