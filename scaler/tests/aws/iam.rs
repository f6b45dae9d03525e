//! As much of IAM's simulator as the policies in `deploy/aws` need, for moto has none.

use std::collections::BTreeMap;

use regex_lite::Regex;
use serde_json::Value;

use crate::front::Form;

/// Wherever a policy takes a list, it also takes one value.
pub fn texts(value: &Value) -> Vec<&str> {
    let values = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    values.iter().filter_map(Value::as_str).collect()
}

/// Every action that the policy allows on anything.
pub fn actions(policy: &Value) -> Vec<&str> {
    policy["Statement"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|statement| texts(&statement["Action"]))
        .collect()
}

/// The answer to `SimulatePrincipalPolicy`.
pub fn simulate(policy: &Value, form: &Form) -> String {
    let context = (1..).map_while(|number| {
        let field = |name| form.get(&format!("ContextEntries.member.{number}.{name}"));
        field("ContextKeyName").zip(field("ContextKeyValues.member.1"))
    });
    let (context, resource) = (BTreeMap::from_iter(context), &form["ResourceArns.member.1"]);
    let applies = |statement: &Value| {
        let fits = |pattern: &str| {
            let pattern = regex_lite::escape(pattern).replace(r"\*", ".*");
            Regex::new(&format!("^{pattern}$")).unwrap().is_match(resource)
        };
        let mut conditions = statement["Condition"].as_object().into_iter().flatten();
        texts(&statement["Resource"]).into_iter().any(fits)
            && conditions.all(|(operator, tests)| {
                assert!(operator.starts_with("StringEquals"), "{operator}");
                tests.as_object().unwrap().iter().all(|(key, wanted)| {
                    context
                        .get(key)
                        .map_or(operator.ends_with("IfExists"), |value| wanted == *value)
                })
            })
    };
    let statements = policy["Statement"].as_array().into_iter().flatten();
    let allowed = Vec::from_iter(
        statements
            .filter(|statement| applies(statement))
            .flat_map(|statement| texts(&statement["Action"])),
    );
    let mut results = String::new();
    for (_, action) in form.iter().filter(|(name, _)| name.starts_with("ActionNames.")) {
        let decision = if allowed.contains(&action.as_str()) { "allowed" } else { "implicitDeny" };
        results += &format!(
            "<member><EvalActionName>{action}</EvalActionName><EvalDecision>{decision}</EvalDecision></member>"
        );
    }
    format!(
        "<SimulatePrincipalPolicyResponse><SimulatePrincipalPolicyResult>\
         <EvaluationResults>{results}</EvaluationResults>\
         </SimulatePrincipalPolicyResult></SimulatePrincipalPolicyResponse>"
    )
}
