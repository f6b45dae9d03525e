//! One request, in the same form whichever protocol brought it.

use std::collections::BTreeMap;

use axum::http::{HeaderMap, header::AUTHORIZATION};
use serde_json::{Map, Value};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Call {
    pub region: String,
    /// As IAM has it: `ec2`, `autoscaling` or `resource-groups`.
    pub service: String,
    pub action: String,
    /// Lists are numbered, as in `HostId.1`.
    pub parameters: BTreeMap<String, String>,
}

/// Whether a call has yet taken effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum When {
    Before,
    After,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gate {
    Go,
    /// The call goes no further, and the client gets an empty 504.
    Drop,
}

impl Call {
    /// `None` if it is unsigned or malformed. The signature itself is not checked.
    pub(super) fn read(path: &str, headers: &HeaderMap, body: &[u8]) -> Option<Self> {
        let (_, credential) =
            headers.get(AUTHORIZATION)?.to_str().ok()?.split_once("Credential=")?;
        let mut scope = credential.split('/').skip(2).map(str::to_owned);
        let (region, service) = (scope.next()?, scope.next()?);
        let (action, parameters) = if service == "resource-groups" {
            (path.split(['/', '-']).map(capitalise).collect(), flatten(body)?)
        } else {
            let mut form: BTreeMap<_, _> = form_urlencoded::parse(body).into_owned().collect();
            form.remove("Version");
            (form.remove("Action")?, form)
        };
        Some(Self { region, service, action, parameters })
    }

    pub fn is_read(&self) -> bool {
        ["Describe", "Get", "List"].iter().any(|verb| self.action.starts_with(verb))
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.parameters.get(name).map(String::as_str)
    }

    /// The values of `name.1`, `name.2` and so on.
    pub fn list(&self, name: &str) -> Vec<&str> {
        (1..).map_while(|n| self.get(&format!("{name}.{n}"))).collect()
    }
}

fn capitalise(word: &str) -> String {
    let mut letters = word.chars();
    letters.next().map(|letter| letter.to_ascii_uppercase()).into_iter().chain(letters).collect()
}

fn flatten(json: &[u8]) -> Option<BTreeMap<String, String>> {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let mut flat = BTreeMap::new();
    for (name, value) in serde_json::from_slice::<Map<_, _>>(json).ok()? {
        match value.as_array() {
            Some(list) => {
                flat.extend((1..).zip(list).map(|(n, value)| (format!("{name}.{n}"), text(value))))
            }
            None => flat.extend([(name, text(&value))]),
        }
    }
    Some(flat)
}
