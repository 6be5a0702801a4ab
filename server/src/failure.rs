//! Errors as HTTP responses.

use axum::http::StatusCode;
use axum::http::header;
use axum::response::IntoResponse;
use axum::response::Response;
use serde_json::Value;
use serde_json::json;
use tarn_common::logging::loggable;
use tarn_engine::Error;
use tarn_engine::ErrorKind;

/// An error, with the HTTP status that it is answered with.
#[derive(Debug)]
pub struct Failure {
    pub status: StatusCode,
    error: Error,
}

impl Failure {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        let kind = match status {
            StatusCode::UNAUTHORIZED => ErrorKind::Denied,
            StatusCode::NOT_FOUND => ErrorKind::Missing,
            StatusCode::PAYLOAD_TOO_LARGE | StatusCode::TOO_MANY_REQUESTS => ErrorKind::Resources,
            _ => ErrorKind::Invalid,
        };
        Self {
            status,
            error: Error::of_kind(kind, message),
        }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    /// Converts a statement's error. A missing object is a 400 and not a 404, since the body names
    /// it and not the URL.
    pub fn of_statement(error: Error) -> Self {
        let mut failure = Self::from(error);
        if failure.status == StatusCode::NOT_FOUND {
            failure.status = StatusCode::BAD_REQUEST;
        }
        failure
    }

    /// The body of the response.
    pub fn to_json(&self) -> Value {
        let error = &self.error;
        let position = self.error.position();
        json!({
            "message": error.message(),
            "kind": format!("{:?}", error.kind()).to_lowercase(),
            "help": error.help(),
            "line": position.map(|position| position.line),
            "column": position.map(|position| position.column),
        })
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match error.kind() {
            ErrorKind::Invalid => StatusCode::BAD_REQUEST,
            ErrorKind::Missing => StatusCode::NOT_FOUND,
            ErrorKind::Denied => StatusCode::FORBIDDEN,
            ErrorKind::Conflict => StatusCode::CONFLICT,
            ErrorKind::Resources => StatusCode::PAYLOAD_TOO_LARGE,
            ErrorKind::Storage => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self { status, error }
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        // A client's mistakes are not logged, except that an operator wants to know of requests
        // without a valid token.
        let status = self.status.as_u16();
        if self.status.is_server_error() {
            tracing::warn!(
                status,
                kind = ?self.error.kind(),
                error = loggable(&self.error),
                "request failed"
            );
        } else if self.status == StatusCode::UNAUTHORIZED {
            tracing::info!(status, "request refused, since it has no valid token");
        }
        let challenge = (self.status == StatusCode::UNAUTHORIZED)
            .then_some([(header::WWW_AUTHENTICATE, "Bearer")]);
        (self.status, challenge, axum::Json(self.to_json())).into_response()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_object_is_a_404_unless_a_statement_names_it() {
        let missing = || Error::of_kind(ErrorKind::Missing, "there is no table t");
        assert_eq!(Failure::from(missing()).status, StatusCode::NOT_FOUND);
        assert_eq!(
            Failure::of_statement(missing()).status,
            StatusCode::BAD_REQUEST
        );
    }
}
