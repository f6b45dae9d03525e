//! Organisations and personal accounts.

use serde_json::{Value, json};

use crate::github::PERSON;

pub fn describe(login: &str) -> Value {
    let kind = if login.eq_ignore_ascii_case(PERSON) { "User" } else { "Organization" };
    json!({"login": login, "type": kind})
}
