//! `POST /sql`

use axum::extract::Request;
use axum::http::header;
use axum::response::Response;
use serde::Deserialize;
use tarn_common::rows::json::{self, Members, RawValue};
use tarn_engine::{Literal, Parameters};
use tokio::time::Instant;

use crate::app::AppState;
use crate::caller::Caller;
use crate::failure::Failure;
use crate::results::{ARROW, ResultStream, in_time};
use crate::{blocking, body};

/// How deep arrays may nest in a parameter.
const MAX_NESTING: usize = 16;

/// The body of a request. `expecting` is what a client is told when its JSON is not an object.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "struct Statement")]
struct SqlRequest {
    sql: String,
    parameters: Option<Box<RawValue>>,
    session: Option<String>,
    max_rows: Option<usize>,
}

/// A value that JSON has no type for.
#[derive(Deserialize)]
#[serde(tag = "type", content = "value", rename_all = "UPPERCASE")]
enum Typed {
    Double(String),
    Decimal(String),
    Date(String),
    Timestamp(String),
    Binary(String),
}

/// Converts a JSON value, which is inside `depth` arrays, to a parameter's value.
fn literal(value: &RawValue, depth: usize) -> Result<Literal, Failure> {
    let text = value.get();
    let refuse = || Failure::invalid(format!("{text:.60} cannot be a parameter"));
    Ok(match text.as_bytes().first() {
        Some(b'n') => Literal::Null,
        Some(b't' | b'f') => Literal::Boolean(text == "true"),
        Some(b'"') => Literal::Text(json::parse(text)?),
        Some(b'[') if depth < MAX_NESTING => Literal::Array(
            json::parse::<Vec<&RawValue>>(text)?
                .into_iter()
                .map(|item| literal(item, depth + 1))
                .collect::<Result<_, _>>()?,
        ),
        Some(b'{') => match json::parse(text)? {
            Typed::Double(value) => Literal::Double(value.parse().map_err(|_| refuse())?),
            Typed::Decimal(value) => Literal::Decimal(value),
            Typed::Date(value) => Literal::Date(value),
            Typed::Timestamp(value) => Literal::Timestamp(value),
            Typed::Binary(hex) if !hex.bytes().all(|digit| digit.is_ascii_hexdigit()) => {
                return Err(refuse());
            }
            Typed::Binary(hex) => {
                let bytes = (0..hex.len())
                    .step_by(2)
                    .map(|at| u8::from_str_radix(hex.get(at..at + 2)?, 16).ok());
                Literal::Binary(bytes.collect::<Option<_>>().ok_or_else(refuse)?)
            }
        },
        // An array that is nested too deep also lands here, and is refused.
        _ if text.contains(['[', '.', 'e', 'E']) => Literal::Double(
            text.parse()
                .ok()
                .filter(|x: &f64| x.is_finite())
                .ok_or_else(refuse)?,
        ),
        // An integer that does not fit in 64 bits becomes a decimal.
        _ => text
            .parse()
            .map_or_else(|_| Literal::Decimal(text.into()), Literal::Integer),
    })
}

/// Converts a JSON object to named parameters, or an array to positional ones.
fn parameters(given: Option<&RawValue>) -> Result<Parameters, Failure> {
    let mut parameters = Parameters::default();
    match given.map(RawValue::get) {
        Some(text) if text.starts_with('{') => {
            let named = json::parse::<Members>(text)?
                .0
                .into_iter()
                .map(|(name, value)| Ok((name.into(), literal(value, 0)?)));
            parameters.named = named.collect::<Result<_, Failure>>()?;
        }
        Some(text) => {
            parameters.positional = json::parse::<Vec<&RawValue>>(text)?
                .into_iter()
                .map(|value| literal(value, 0))
                .collect::<Result<_, _>>()?;
        }
        None => {}
    }
    Ok(parameters)
}

/// Runs one statement. A client that disconnects drops this future or the response's body, which
/// cancels the statement.
pub async fn run(app: AppState, caller: Caller, request: Request) -> Result<Response, Failure> {
    let wants_arrow = request
        .headers()
        .get(header::ACCEPT)
        .is_some_and(|accept| accept.to_str().is_ok_and(|accept| accept.contains(ARROW)));
    let permit = app.sessions.permit(&caller.session).await?;
    let text = body::text(request).await?;
    let (statement, parameters) = blocking(move || {
        let statement: SqlRequest = json::parse(&text)?;
        parameters(statement.parameters.as_deref()).map(|parameters| (statement, parameters))
    })
    .await?;
    let session = app
        .sessions
        .find(&caller.session, statement.session.as_deref())?;
    let deadline = Instant::now() + app.statement_timeout;
    let batches = in_time(deadline, session.sql_with(&statement.sql, parameters)).await?;
    let results = ResultStream {
        batches,
        deadline,
        rows_left: statement.max_rows.unwrap_or(usize::MAX),
        is_truncated: false,
        _permit: permit,
    };
    if wants_arrow {
        results.into_arrow().await
    } else {
        results
            .into_json(app.engine.reserve("a result as JSON"))
            .await
    }
}
