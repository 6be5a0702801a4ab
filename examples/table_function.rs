//! A custom table function: `sessionize` numbers the visits in each user's clicks.

use std::sync::Arc;

use tarn_engine::arrow::array::{AsArray, Int64Array};
use tarn_engine::arrow::compute::cast;
use tarn_engine::arrow::datatypes::{DataType, Field, TimeUnit, TimestampSecondType};
use tarn_engine::arrow::util::pretty::pretty_format_batches;
use tarn_engine::{Arguments, Binding, Engine, Result, Signature, TableFunction};

/// Adds a `visit` column, which goes up by one after each pause of more than `gap_seconds`.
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
        let time_column = clicks.column(arguments.text("time_column")?)?;
        let gap = arguments.integer("gap_seconds")?;

        // The result has the input's columns, followed by the visit number.
        let input_fields = clicks
            .schema()
            .fields()
            .iter()
            .map(|field| Field::clone(field));
        let fields = input_fields.chain([Field::new("visit", DataType::Int64, true)]);

        // The closure runs once for each partition. A visit may span several batches.
        Ok(Binding::new(fields, move |partition| {
            let mut visit = 0_i64;
            let mut previous_time: Option<i64> = None;
            while let Some(batch) = partition.next_batch()? {
                let in_seconds = DataType::Timestamp(TimeUnit::Second, None);
                let times = cast(batch.column(time_column), &in_seconds)?;
                let times = times.as_primitive::<TimestampSecondType>();

                let visits = times.iter().map(|time| {
                    // A click without a time belongs to no visit.
                    let time = time?;
                    if previous_time.is_none_or(|previous| time > previous + gap) {
                        visit += 1;
                    }
                    previous_time = Some(time);
                    Some(visit)
                });
                let visits: Int64Array = visits.collect();

                partition.emit([batch.columns(), &[Arc::new(visits)]].concat())?;
            }
            Ok(())
        }))
    }
}

const QUERY: &str = "
    WITH clicks AS (SELECT * FROM VALUES
        ('ana', TIMESTAMP '2024-03-01 09:00:00'), ('ana', TIMESTAMP '2024-03-01 09:10:00'),
        ('ana', TIMESTAMP '2024-03-01 14:00:00'), ('bo', TIMESTAMP '2024-03-01 09:05:00') \
        AS v(user_id, at))
    SELECT * FROM sessionize(TABLE(clicks) PARTITION BY user_id ORDER BY at, 'at') \
        ORDER BY user_id, at";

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
