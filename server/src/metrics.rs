//! `GET /metrics`, in Prometheus' text format.

use std::time::Instant;

use axum::extract::{MatchedPath, Request};
use axum::http::header;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use tarn_common::threads::locked;
use tarn_engine::arrow::util::display::array_value_to_string;
use tarn_engine::{Error, Result, Session};

use crate::app::AppState;
use crate::caller::Caller;
use crate::failure::Failure;
use crate::request_counts::BOUNDS;

/// The subject and the query of each group of gauges. A query's first column labels the row, and
/// each other column is a gauge of that name.
const GAUGES: [(&str, &str); 2] = [
    (
        "stream",
        "SELECT `schema` || '.' || name, CAST(state = 'running' AS INT) AS running, \
         messages, rejects, lost, `lag`
         FROM information_schema.streams",
    ),
    (
        "materialization",
        "SELECT `schema` || '.' || name, CAST(last_run = 'failed' AS INT) AS failing,
                date_part('epoch', as_of) AS as_of_seconds
         FROM information_schema.materializations",
    ),
];

/// The middleware that counts and times every request.
pub async fn count(app: AppState, request: Request, next: Next) -> Response {
    let began = Instant::now();
    let route = request
        .extensions()
        .get::<MatchedPath>()
        .map_or("other", MatchedPath::as_str)
        .to_owned();
    let response = next.run(request).await;
    let seconds = began.elapsed().as_secs_f64();
    let mut routes = locked(&app.metrics.0);
    let route = routes.entry(route).or_default();
    *route
        .statuses
        .entry(response.status().as_u16())
        .or_default() += 1;
    for (count, bound) in route.buckets.iter_mut().zip(BOUNDS) {
        *count += u64::from(seconds <= bound);
    }
    route.seconds += seconds;
    response
}

/// Reports the requests so far, and the state of streams and materializations.
pub async fn show(app: AppState, caller: Caller) -> Result<impl IntoResponse, Failure> {
    let routes = locked(&app.metrics.0).clone();
    let mut lines = vec!["# TYPE tarn_requests_total counter".to_owned()];
    for (route, counts) in &routes {
        lines.extend(counts.statuses.iter().map(|(status, count)| {
            format!(r#"tarn_requests_total{{route="{route}",status="{status}"}} {count}"#)
        }));
    }
    lines.push("# TYPE tarn_request_seconds histogram".into());
    for (route, counts) in &routes {
        let bounds = BOUNDS.map(|bound| bound.to_string().replace("inf", "+Inf"));
        lines.extend(bounds.iter().zip(counts.buckets).map(|(bound, count)| {
            format!(r#"tarn_request_seconds_bucket{{route="{route}",le="{bound}"}} {count}"#)
        }));
        lines.push(format!(
            r#"tarn_request_seconds_sum{{route="{route}"}} {}"#,
            counts.seconds
        ));
        lines.push(format!(
            r#"tarn_request_seconds_count{{route="{route}"}} {}"#,
            counts.buckets[BOUNDS.len() - 1]
        ));
    }
    for (subject, query) in GAUGES {
        lines.extend(gauges(&caller.session.fresh(), subject, query).await?);
    }
    Ok((
        [(
            header::CONTENT_TYPE,
            "text/plain; version=0.0.4; charset=utf-8",
        )],
        lines.join("\n") + "\n",
    ))
}

/// The lines of one group of gauges, for the objects that the session's user may see.
async fn gauges(session: &Session, subject: &str, query: &str) -> Result<Vec<String>> {
    let batches = session.sql(query).await?;
    let schema = batches.schema();
    let batches = batches.collect().await?;
    let mut lines = Vec::new();
    for (index, field) in schema.fields().iter().enumerate().skip(1) {
        let gauge = format!("tarn_{subject}_{}", field.name());
        lines.push(format!("# TYPE {gauge} gauge"));
        for (batch, row) in batches
            .iter()
            .flat_map(|batch| (0..batch.num_rows()).map(move |row| (batch, row)))
        {
            let text = |column: usize| {
                array_value_to_string(batch.column(column), row).map_err(Error::from)
            };
            let name = text(0)?
                .replace('\\', r"\\")
                .replace('"', r#"\""#)
                .replace('\n', r"\n");
            if batch.column(index).is_valid(row) {
                lines.push(format!(r#"{gauge}{{{subject}="{name}"}} {}"#, text(index)?));
            }
        }
    }
    Ok(lines)
}
