use std::time::Duration;

use http::{HeaderName, HeaderValue, Response, StatusCode, header};
use serde_json::Value;

use super::problem::Problem;

pub struct Reply(pub Response<String>);

impl Reply {
    pub fn empty(status: StatusCode) -> Self {
        Self(Response::default()).status(status)
    }

    pub fn of(media_type: &str, body: String) -> Self {
        Self(Response::new(body)).header(header::CONTENT_TYPE, media_type)
    }

    pub fn json(body: &Value) -> Self {
        Self::of("application/json", body.to_string())
    }

    pub fn status(mut self, status: StatusCode) -> Self {
        *self.0.status_mut() = status;
        self
    }

    pub fn at(self, url: &str) -> Self {
        self.header(header::LOCATION, url)
    }

    pub fn link(self, relation: &str, url: &str) -> Self {
        self.header(header::LINK, &format!("<{url}>;rel=\"{relation}\""))
    }

    /// In whole seconds, rounded up, which is all that some clients can read.
    pub fn retry_after(self, wait: Duration) -> Self {
        self.header(header::RETRY_AFTER, &(wait.as_secs_f64().ceil().max(1.0)).to_string())
    }

    pub fn header(mut self, name: HeaderName, value: &str) -> Self {
        if let Ok(value) = HeaderValue::from_str(value) {
            self.0.headers_mut().append(name, value);
        }
        self
    }
}

impl From<Problem> for Reply {
    fn from(problem: Problem) -> Self {
        let status = StatusCode::from_u16(problem.status).unwrap_or(StatusCode::BAD_REQUEST);
        let reply =
            Self::of("application/problem+json", problem.to_json().to_string()).status(status);
        let reply = problem.retry_after.into_iter().fold(reply, Self::retry_after);
        problem.location.as_deref().into_iter().fold(reply, Self::at)
    }
}
