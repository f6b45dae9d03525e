//! How each service writes an answer or an error.

use axum::http::{StatusCode, header::CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use quick_xml::escape::escape;
use serde_json::{Value, json};

use super::{Answer, Refusal};

#[derive(Clone, Copy)]
pub enum Service {
    Ec2,
    AutoScaling,
    ResourceGroups,
}

impl Service {
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "ec2" => Some(Self::Ec2),
            "autoscaling" => Some(Self::AutoScaling),
            "resource-groups" => Some(Self::ResourceGroups),
            _ => None,
        }
    }

    pub fn throttled(self) -> Refusal {
        let (code, status) = match self {
            Self::Ec2 => ("RequestLimitExceeded", 503),
            Self::AutoScaling => ("Throttling", 400),
            Self::ResourceGroups => ("TooManyRequestsException", 429),
        };
        Refusal::new(code, "Rate exceeded").with_status(status)
    }

    pub fn denied(self) -> Refusal {
        let code = match self {
            Self::Ec2 => "UnauthorizedOperation",
            Self::AutoScaling => "AccessDenied",
            Self::ResourceGroups => "ForbiddenException",
        };
        Refusal::new(code, "You are not authorized to perform this operation.").with_status(403)
    }

    pub fn write(self, action: &str, answer: Answer) -> Response {
        let status = answer.as_ref().map_or_else(|refusal| refusal.status, |_| 200);
        let status = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_REQUEST);
        let answer = answer.map_err(|refusal| {
            (refusal.code, json!({"Code": refusal.code, "Message": refusal.message}))
        });
        let root = format!("{action}Response");
        let xml = match (self, answer) {
            (Self::Ec2, Ok(result)) => element(&root, &result, "item"),
            (Self::Ec2, Err((_, error))) => {
                element("Response", &json!({"Errors": {"Error": error}}), "item")
            }
            (Self::AutoScaling, Ok(result)) => {
                element(&root, &json!({format!("{action}Result"): result}), "member")
            }
            (Self::AutoScaling, Err((_, error))) => {
                element("ErrorResponse", &json!({"Error": error}), "member")
            }
            (Self::ResourceGroups, Ok(result)) => return axum::Json(result).into_response(),
            (Self::ResourceGroups, Err((code, error))) => {
                return (status, [("x-amzn-errortype", code)], axum::Json(error)).into_response();
            }
        };
        (status, [(CONTENT_TYPE, "text/xml")], xml).into_response()
    }
}

/// A null is left out, and each entry of a list is called `entry`.
fn element(name: &str, value: &Value, entry: &str) -> String {
    let content = match value {
        Value::Null => return String::new(),
        Value::Object(fields) => {
            fields.iter().map(|(name, value)| element(name, value, entry)).collect()
        }
        Value::Array(list) => list.iter().map(|value| element(entry, value, entry)).collect(),
        Value::String(text) => escape(text).into_owned(),
        Value::Bool(_) | Value::Number(_) => value.to_string(),
    };
    format!("<{name}>{content}</{name}>")
}
