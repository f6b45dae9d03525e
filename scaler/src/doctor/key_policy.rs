//! Reads a KMS key's policy as it applies to Auto Scaling's role. What it cannot follow is a maybe.

use serde_json::Value;

use super::findings::Allowed;

/// One use of the key, made through EC2 for a volume.
pub struct Request<'a> {
    pub role: &'a str,
    pub account: &'a str,
    pub region: &'a str,
    pub operation: &'a str,
}

/// `None` if it is not JSON.
pub struct Policy(Option<Value>);

impl Policy {
    pub fn parse(text: &str) -> Self {
        Self(serde_json::from_str(text).ok())
    }

    pub fn allows(&self, request: &Request) -> Allowed {
        self.has("Allow", request)
    }

    /// Whether no statement denies it.
    pub fn spares(&self, request: &Request) -> Allowed {
        opposite(self.has("Deny", request))
    }

    fn has(&self, effect: &str, request: &Request) -> Allowed {
        let Some(policy) = &self.0 else { return Allowed::Maybe };
        let statements = each(policy.get("Statement"));
        let statements = statements
            .filter(|statement| statement.get("Effect").is_some_and(|value| value == effect));
        let applies = |statement| {
            names(statement, effect, request)
                .min(covers(statement, request))
                .min(holds(statement, request))
        };
        statements.map(applies).max().unwrap_or(Allowed::No)
    }
}

fn names(statement: &Value, effect: &str, request: &Request) -> Allowed {
    let Some(principal) = statement.get("Principal") else { return Allowed::Maybe };
    let root = format!(":{}:root", request.account);
    // To allow the account leaves it to IAM, where this role has no right to customers' keys.
    let is_account = |principal: &str| {
        effect == "Deny" && (principal == request.account || principal.ends_with(&root))
    };
    let mut principals = texts(principal.get("AWS").or(Some(principal)));
    sure(
        principals.any(|principal| {
            principal == "*" || principal == request.role || is_account(principal)
        }),
    )
}

fn covers(statement: &Value, request: &Request) -> Allowed {
    let action = format!("kms:{}", request.operation).to_lowercase();
    let lists = |key| {
        sure(texts(statement.get(key)).any(|pattern| is_like(&action, &pattern.to_lowercase())))
    };
    if statement.get("Action").is_some() { lists("Action") } else { opposite(lists("NotAction")) }
}

fn holds(statement: &Value, request: &Request) -> Allowed {
    let service = format!("ec2.{}.amazonaws.com", request.region);
    let tests = members(statement.get("Condition")).flat_map(|(operator, tests)| {
        members(Some(tests)).map(move |(key, wanted)| (operator, key, wanted))
    });
    let results = tests.map(|(operator, key, wanted)| {
        let actual = match key.to_lowercase().as_str() {
            "kms:grantisforawsresource" if request.operation == "CreateGrant" => "true",
            "kms:viaservice" => &service,
            "kms:calleraccount" | "aws:principalaccount" => request.account,
            "aws:principalarn" => request.role,
            _ => return Allowed::Maybe,
        };
        let mut wanted =
            each(Some(wanted)).map(|value| value.as_str().map_or(value.to_string(), Into::into));
        match operator.as_str() {
            "Bool" | "StringEquals" => sure(wanted.any(|value| value == actual)),
            "StringLike" | "ArnLike" | "ArnEquals" => {
                sure(wanted.any(|pattern| is_like(actual, &pattern)))
            }
            _ => Allowed::Maybe,
        }
    });
    results.min().unwrap_or(Allowed::Yes)
}

/// With IAM's two wildcards, `*` and `?`.
fn is_like(text: &str, pattern: &str) -> bool {
    // The lengths of the beginnings of `text` that the pattern so far matches.
    let mut ends = vec![0];
    for wanted in pattern.bytes() {
        let fits = |at: &usize| {
            text.as_bytes().get(*at).is_some_and(|byte| [*byte, b'?'].contains(&wanted))
        };
        ends = match ends.first() {
            Some(&first) if wanted == b'*' => (first..=text.len()).collect(),
            _ => ends.into_iter().filter(fits).map(|at| at + 1).collect(),
        };
    }
    ends.contains(&text.len())
}

/// Wherever a policy takes a list, it also takes one value.
fn each(value: Option<&Value>) -> impl Iterator<Item = &Value> {
    value
        .into_iter()
        .flat_map(|value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice))
}

fn texts(value: Option<&Value>) -> impl Iterator<Item = &str> {
    each(value).filter_map(Value::as_str)
}

fn members(value: Option<&Value>) -> impl Iterator<Item = (&String, &Value)> {
    value.and_then(Value::as_object).into_iter().flatten()
}

fn sure(yes: bool) -> Allowed {
    if yes { Allowed::Yes } else { Allowed::No }
}

fn opposite(answer: Allowed) -> Allowed {
    match answer {
        Allowed::Maybe => Allowed::Maybe,
        certain => sure(certain == Allowed::No),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{Allowed::*, *};

    const ROLE: &str = "arn:aws:iam::1:role/scaling";

    #[test]
    fn only_a_statement_that_surely_applies_is_a_yes() {
        let request = Request { role: ROLE, account: "1", region: "r", operation: "ReEncryptTo" };
        let via = |service| json!({"StringLike": {"kms:ViaService": service}});
        for (why, principal, action, condition, allows, spares) in [
            ("the role", json!({"AWS": [ROLE]}), "kms:ReEncrypt*", json!({}), Yes, No),
            ("another action", json!({"AWS": ROLE}), "kms:*From", json!({}), No, Yes),
            ("the account", json!({"AWS": "arn:aws:iam::1:root"}), "kms:*", json!({}), No, No),
            ("a service", json!({"Service": "s3.amazonaws.com"}), "*", json!({}), No, Yes),
            ("anyone through EC2", json!("*"), "KMS:*", via("ec2.?.*"), Yes, No),
            ("anyone through S3", json!({"AWS": "*"}), "kms:*", via("s3.*"), No, Yes),
            ("another key", json!("*"), "*", json!({"Bool": {"aws:Other": true}}), Maybe, Maybe),
        ] {
            let policy = |effect| {
                let statement = json!({
                    "Effect": effect, "Principal": principal, "Action": action, "Condition": condition,
                });
                Policy(Some(json!({"Statement": statement})))
            };
            assert_eq!(policy("Allow").allows(&request), allows, "{why}");
            assert_eq!(policy("Deny").spares(&request), spares, "{why}");
        }
        assert_eq!(Policy::parse("{").allows(&request), Maybe);
    }
}
