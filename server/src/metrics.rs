//! `GET /metrics`, in Prometheus' text format.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Instant;

use axum::extract::{MatchedPath, Request};
use axum::http::header;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use tarn_common::threads::locked;
use tarn_engine::arrow::util::display::array_value_to_string;
use tarn_engine::{Error, Result, Session};

use crate::app::State;
use crate::caller::Caller;
use crate::failure::Failure;
use crate::request_counts::BOUNDS;

/// The first column labels a row. Each other is a gauge of its name.
const GAUGES: [(&str, &str); 2] = [
    (
        "stream",
        "SELECT `schema` || '.' || name, CAST(state = 'running' AS INT) AS running, messages, rejects, lost, `lag`
         FROM information_schema.streams",
    ),
    (
        "materialization",
        "SELECT `schema` || '.' || name, CAST(last_run = 'failed' AS INT) AS failing,
                date_part('epoch', as_of) AS as_of_seconds
         FROM information_schema.materializations",
    ),
];

pub async fn count(app: State, request: Request, next: Next) -> Response {
    let (began, route) = (
        Instant::now(),
        request
            .extensions()
            .get::<MatchedPath>()
            .map_or("other", MatchedPath::as_str)
            .to_owned(),
    );
    let response = next.run(request).await;
    let (seconds, mut routes) = (began.elapsed().as_secs_f64(), locked(&app.metrics.0));
    let route = routes.entry(route).or_default();
    *route
        .statuses
        .entry(response.status().as_u16())
        .or_default() += 1;
    route
        .buckets
        .iter_mut()
        .zip(BOUNDS)
        .for_each(|(count, bound)| *count += u64::from(seconds <= bound));
    route.seconds += seconds;
    response
}

pub async fn show(app: State, caller: Caller) -> Result<impl IntoResponse, Failure> {
    let (routes, mut lines) = (
        locked(&app.metrics.0).clone(),
        vec!["# TYPE tarn_requests_total counter".to_owned()],
    );
    for (route, own) in &routes {
        lines.extend(own.statuses.iter().map(|(status, count)| {
            format!(r#"tarn_requests_total{{route="{route}",status="{status}"}} {count}"#)
        }));
    }
    lines.push("# TYPE tarn_request_seconds histogram".into());
    for (route, own) in &routes {
        let bounds = BOUNDS.map(|bound| bound.to_string().replace("inf", "+Inf"));
        lines.extend(bounds.iter().zip(own.buckets).map(|(bound, count)| {
            format!(r#"tarn_request_seconds_bucket{{route="{route}",le="{bound}"}} {count}"#)
        }));
        lines.push(format!(
            r#"tarn_request_seconds_sum{{route="{route}"}} {}"#,
            own.seconds
        ));
        lines.push(format!(
            r#"tarn_request_seconds_count{{route="{route}"}} {}"#,
            own.buckets[BOUNDS.len() - 1]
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

/// Of the objects that the caller may know of.
async fn gauges(session: &Session, subject: &str, query: &str) -> Result<Vec<String>> {
    let batches = session.sql(query).await?;
    let (schema, batches, mut lines) = (batches.schema(), batches.collect().await?, Vec::new());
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
            lines.extend(
                batch
                    .column(index)
                    .is_valid(row)
                    .then_some(format!(r#"{gauge}{{{subject}="{name}"}} {}"#, text(index)?)),
            );
        }
    }
    Ok(lines)
}
