//! `/flows`: the JSON documents that a user saves from the Designer.

use axum::Json;
use axum::extract::Request;
use axum::http::header;
use axum::response::IntoResponse;
use serde_json::{Value, json};
use tarn_common::rows::json::{self as checked, RawValue};

use crate::blocking;
use crate::body::{self, Path};
use crate::caller::Caller;
use crate::failure::Failure;

/// `GET /flows`
pub async fn list(caller: Caller) -> Result<Json<Value>, Failure> {
    blocking(move || Ok(Json(json!({"flows": caller.session.flows()?})))).await
}

/// `GET /flows/{name}`
pub async fn read(caller: Caller, Path(name): Path<String>) -> Result<impl IntoResponse, Failure> {
    blocking(move || {
        Ok((
            [(header::CONTENT_TYPE, "application/json")],
            caller.session.flow(&name)?,
        ))
    })
    .await
}

/// `PUT /flows/{name}`: stores the body, which may be any valid JSON.
pub async fn save(
    caller: Caller,
    Path(name): Path<String>,
    request: Request,
) -> Result<Json<Value>, Failure> {
    let text = body::text(request).await?;
    blocking(move || {
        let document = checked::parse::<&RawValue>(&text)?;
        caller.session.save_flow(&name, Some(document.get()))?;
        Ok(Json(json!({})))
    })
    .await
}

/// `DELETE /flows/{name}`
pub async fn remove(caller: Caller, Path(name): Path<String>) -> Result<Json<Value>, Failure> {
    blocking(move || {
        caller.session.save_flow(&name, None)?;
        Ok(Json(json!({})))
    })
    .await
}
