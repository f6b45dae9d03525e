//! A proxy before moto. It notes each call, supplies what moto lacks, and lets a test change an answer.

use std::{collections::BTreeMap, sync::Arc};

use axum::{
    Router,
    body::Bytes,
    extract::State,
    http::{HeaderMap, Method, StatusCode, Uri, header},
    response::{IntoResponse, Response},
};
use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;
use regex_lite::Regex;
use serde_json::{Value, json};
use tartfleet_tests::{Moto, http_client};
use tokio::net::TcpListener;

use crate::iam;

pub type Form = BTreeMap<String, String>;

/// One of moto's own.
pub const LINUX_AMI: &str = "ami-03cf127a";
/// CloudFormation in moto knows neither of these attributes.
const ATTRIBUTES: [(&str, &str); 2] = [
    ("!GetAtt HostGroup.Arn", "arn:aws:resource-groups:us-east-1:123456789012:group/macs"),
    (
        "!GetAtt Group.AutoScalingGroupARN",
        "arn:aws:autoscaling:us-east-1:123456789012:autoScalingGroup:*:autoScalingGroupName/macs",
    ),
];

pub struct Front {
    pub url: String,
    pub script: Mutex<Script>,
    moto: Moto,
}

/// Actions are named as in IAM.
#[derive(Clone, Default)]
pub struct Script {
    /// Each call's action, and its signature's header.
    pub calls: Vec<(String, String)>,
    /// These take moto's place.
    pub answers: BTreeMap<&'static str, (u16, String)>,
    /// An action, a pattern in its answer, and what replaces that.
    pub edits: Vec<(&'static str, &'static str, String)>,
    /// What the simulator goes by.
    pub policy: Value,
}

impl Script {
    pub fn answer(&mut self, action: &'static str, body: impl ToString) {
        self.answers.insert(action, (200, body.to_string()));
    }

    /// For a call to EC2, whose answer is in an element that is named after it.
    pub fn answer_ec2(&mut self, action: &'static str, inner: &str) {
        let name = action.trim_start_matches("ec2:");
        self.answer(action, format!("<{name}Response>{inner}</{name}Response>"));
    }

    pub fn deny(&mut self, action: &'static str) {
        let error = "<Error><Code>AccessDenied</Code><Message>No</Message></Error>";
        let body = match action.split_once(':').unwrap().0 {
            "ec2" => format!("<Response><Errors>{error}</Errors></Response>"),
            "autoscaling" | "iam" | "sts" => format!("<ErrorResponse>{error}</ErrorResponse>"),
            _ => json!({"__type": "AccessDeniedException", "message": "No"}).to_string(),
        };
        self.answers.insert(action, (403, body));
    }

    pub fn edit(&mut self, action: &'static str, pattern: &'static str, to: &str) {
        self.edits.push((action, pattern, to.into()));
    }

    pub fn set_quota(&mut self, hosts: f64) {
        self.answer("servicequotas:GetServiceQuota", json!({"Quota": {"Value": hosts}}));
    }

    pub fn set_default_key(&mut self, key: &str) {
        self.answer_ec2("ec2:GetEbsDefaultKmsKeyId", &format!("<kmsKeyId>{key}</kmsKeyId>"));
    }

    pub fn set_user_data(&mut self, script: &str) {
        let encoded = format!("<userData>{}", BASE64_STANDARD.encode(script));
        self.edit("ec2:DescribeLaunchTemplateVersions", "<userData>[^<]*", &encoded);
    }

    fn with_what_moto_lacks() -> Self {
        let mut script = Self::default();
        script.set_quota(2.0);
        script.set_default_key("alias/aws/ebs");
        script.answer_ec2("ec2:DescribeMacHosts", "");
        script.answer_ec2("ec2:DescribeReplaceRootVolumeTasks", "");
        script.answer("resource-groups:GetGroupConfiguration", "{}");
        script.answer("resource-groups:ListGroupResources", "{}");
        script.answer("servicequotas:RequestServiceQuotaIncrease", "{}");
        script.answer("ssm:GetParameter", json!({"Parameter": {"Value": LINUX_AMI}}));
        // Its groups get an empty policy from CloudFormation, and it has no AMI for a Mac.
        let policy = "<MixedInstancesPolicy ?/>|<MixedInstancesPolicy></MixedInstancesPolicy>";
        script.edit("autoscaling:DescribeAutoScalingGroups", policy, "");
        script.edit("ec2:DescribeImages", "<architecture>x86_64<", "<architecture>arm64_mac<");
        script
    }
}

impl Front {
    pub async fn start() -> Arc<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let script = Mutex::new(Script::with_what_moto_lacks());
        let front = Arc::new(Self { url, script, moto: Moto::start().await });
        let router = Router::new().fallback(pass).with_state(front.clone());
        tokio::spawn(axum::serve(listener, router).into_future());
        front
    }

    /// Makes a call whose parameters are a form, and returns its XML.
    pub async fn ask(&self, action: &str, parameters: &[(&str, &str)]) -> String {
        let (service, name) = action.split_once(':').unwrap();
        let mut form = form_urlencoded::Serializer::new(String::new());
        let form = form.append_pair("Action", name).extend_pairs(parameters).finish();
        let request = self.request(service).body(form);
        succeed(request.header(header::CONTENT_TYPE, "application/x-www-form-urlencoded")).await
    }

    pub async fn ask_kms(&self, name: &str, parameters: Value) -> Value {
        let request = self.request("kms").header("x-amz-target", format!("TrentService.{name}"));
        let request = request.header(header::CONTENT_TYPE, "application/x-amz-json-1.1");
        serde_json::from_str(&succeed(request.body(parameters.to_string())).await)
            .unwrap_or_default()
    }

    fn request(&self, service: &str) -> reqwest::RequestBuilder {
        let scope = format!("testing/20260101/us-east-1/{service}/aws4_request");
        let signature =
            format!("AWS4-HMAC-SHA256 Credential={scope}, SignedHeaders=host, Signature=0");
        http_client().post(&self.url).header(header::AUTHORIZATION, signature)
    }
}

async fn succeed(request: reqwest::RequestBuilder) -> String {
    let response = request.send().await.unwrap();
    let (status, body) = (response.status(), response.text().await.unwrap());
    assert!(status.is_success(), "{body}");
    body
}

async fn pass(
    State(front): State<Arc<Front>>,
    method: Method,
    uri: Uri,
    mut headers: HeaderMap,
    mut body: Bytes,
) -> Response {
    let text =
        |name: &str| headers.get(name).map_or("", |value| value.to_str().unwrap()).to_owned();
    let (signature, target) = (text("authorization"), text("x-amz-target"));
    let mut form: Form = form_urlencoded::parse(&body).into_owned().collect();
    let name = match (form.get("Action"), target.split_once('.')) {
        (Some(name), _) => name.clone(),
        (_, Some((_, name))) => name.into(),
        // As in `/list-group-resources`.
        _ => uri.path().split(['/', '-']).map(capitalised).collect(),
    };
    let action = format!("{}:{name}", signature.split('/').nth(3).unwrap_or_default());
    let script = {
        let mut script = front.script.lock();
        script.calls.push((action.clone(), signature));
        script.clone()
    };
    let edited = |answer: String| {
        script.edits.iter().filter(|edit| edit.0 == action).fold(
            answer,
            |answer, (_, pattern, to)| {
                Regex::new(pattern).unwrap().replace_all(&answer, to).into_owned()
            },
        )
    };
    if let Some((status, answer)) = script.answers.get(action.as_str()) {
        return (StatusCode::from_u16(*status).unwrap(), answer.clone()).into_response();
    }
    if action == "iam:SimulatePrincipalPolicy" {
        return edited(iam::simulate(&script.policy, &form)).into_response();
    }
    if let Some(template) = form.get_mut("TemplateBody") {
        ATTRIBUTES.iter().for_each(|(name, value)| *template = template.replace(name, value));
        body = form_urlencoded::Serializer::new(String::new()).extend_pairs(&form).finish().into();
        headers.remove(header::CONTENT_LENGTH);
    }
    headers.remove(header::EXPECT);
    let request = http_client().request(method.clone(), format!("{}{uri}", front.moto.url));
    let response = request.headers(headers).body(body).send().await.unwrap();
    let (status, mut headers) = (response.status(), response.headers().clone());
    if method != Method::HEAD {
        headers.remove(header::CONTENT_LENGTH);
    }
    (status, headers, edited(response.text().await.unwrap())).into_response()
}

fn capitalised(word: &str) -> String {
    word.chars().take(1).map(|c| c.to_ascii_uppercase()).chain(word.chars().skip(1)).collect()
}
