//! A table function of one's own: `sessionize` numbers the visits in each user's clicks.

use std::sync::Arc;

use tarn_engine::arrow::array::{AsArray, Int64Array};
use tarn_engine::arrow::compute::cast;
use tarn_engine::arrow::datatypes::{DataType, Field, TimeUnit, TimestampSecondType};
use tarn_engine::arrow::util::pretty::pretty_format_batches;
use tarn_engine::{Arguments, Binding, Engine, Result, Signature, TableFunction};

struct Sessionize;

impl TableFunction for Sessionize {
    fn signature(&self) -> Signature {
        Signature::new("sessionize")
            .table("clicks")
            .required("time_column", DataType::Utf8)
            .optional("gap_seconds", DataType::Int64, 1800)
    }

    /// Runs while the query is planned, so a wrong column is reported before any row is read.
    fn bind(&self, arguments: &Arguments) -> Result<Binding> {
        let clicks = arguments.table()?;
        let (time, gap) = (
            clicks.column(arguments.text("time_column")?)?,
            arguments.integer("gap_seconds")?,
        );
        let columns = clicks
            .schema()
            .fields()
            .iter()
            .map(|field| Field::clone(field));

        Ok(Binding::new(
            columns.chain([Field::new("visit", DataType::Int64, true)]),
            move |partition| {
                let (mut visit, mut last) = (0, None);
                while let Some(batch) = partition.next_batch()? {
                    let seconds = cast(
                        batch.column(time),
                        &DataType::Timestamp(TimeUnit::Second, None),
                    )?;
                    let visits = seconds
                        .as_primitive::<TimestampSecondType>()
                        .iter()
                        .map(|now| {
                            visit += i64::from(
                                last.replace(now?).is_none_or(|last| now > Some(last + gap)),
                            );
                            Some(visit)
                        });
                    partition.emit(
                        [batch.columns(), &[Arc::new(visits.collect::<Int64Array>())]].concat(),
                    )?;
                }
                Ok(())
            },
        ))
    }
}

const QUERY: &str = "
    WITH clicks AS (SELECT * FROM VALUES
        ('ana', TIMESTAMP '2024-03-01 09:00:00'), ('ana', TIMESTAMP '2024-03-01 09:10:00'),
        ('ana', TIMESTAMP '2024-03-01 14:00:00'), ('bo', TIMESTAMP '2024-03-01 09:05:00') AS v(user_id, at))
    SELECT * FROM sessionize(TABLE(clicks) PARTITION BY user_id ORDER BY at, 'at') ORDER BY user_id, at";

/// Registers the function and calls it.
#[tokio::main]
pub async fn main() -> Result<()> {
    let engine = Engine::builder()
        .temporary()
        .function(Sessionize)
        .open()
        .await?;
    let batches = engine.session("admin")?.sql(QUERY).await?.collect().await?;
    println!("{}", pretty_format_batches(&batches)?);
    Ok(())
}
