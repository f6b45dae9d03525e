//! An account in moto that has the stacks of `deploy/aws`.

use std::{collections::BTreeMap, fs, path::Path, sync::Arc};

use base64::prelude::{BASE64_STANDARD, Engine};
use regex_lite::Regex;
use serde_json::{Value, json};
use tartfleet_model::access::Role;
use tartfleet_proto::Authority;
use tartfleet_tests::program;
use tempfile::TempDir;
use tokio::process::Command;

use crate::front::{Front, LINUX_AMI};

/// moto offers the M2 Pro here.
const ZONE: &str = "us-east-1b";
pub const FLEET: &str = "github: {url: 'https://github.com/acme', token_file: github-token}
pools: [{name: macos, image: base}]
";
pub const GROUPS: &str = "node_groups:
  - {name: m2pro, cpu: 12, memory: 32GiB, max_hosts: 2, price_per_hour: 1.56,
     ec2: {region: us-east-1, auto_scaling_group: macs}}
";

pub struct Account {
    pub front: Arc<Front>,
    /// The outputs of every stack, and the parameters of the last node group's.
    pub values: BTreeMap<String, String>,
    /// The data folder of a scaler that has joined the cluster, with a `fleet.yaml`.
    pub folder: TempDir,
}

pub fn deploy_folder() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/aws"))
}

/// The text of the first element of this name.
#[track_caller]
pub fn element(xml: &str, name: &str) -> String {
    let found = Regex::new(&format!("<{name}>([^<]*)<")).unwrap().captures(xml);
    found.unwrap_or_else(|| panic!("no {name} in {xml}"))[1].replace("&quot;", "\"")
}

impl Account {
    /// With a default VPC that reaches the internet, as a real one does.
    pub async fn empty() -> Self {
        let (front, folder) = (Front::start().await, TempDir::new().unwrap());
        let authority = Authority::create(&folder.path().join("ca")).unwrap();
        let credentials = authority.issue(Role::Scaler, &"scaler".parse().unwrap()).unwrap();
        credentials.save(folder.path()).unwrap();
        fs::write(folder.path().join("fleet.yaml"), [FLEET, GROUPS].concat()).unwrap();

        let zone = [("Filter.1.Name", "availability-zone"), ("Filter.1.Value.1", ZONE)];
        let subnet = front.ask("ec2:DescribeSubnets", &zone).await;
        let (vpc, subnet) = (element(&subnet, "vpcId"), element(&subnet, "subnetId"));
        let gateway =
            element(&front.ask("ec2:CreateInternetGateway", &[]).await, "internetGatewayId");
        let table = element(&front.ask("ec2:DescribeRouteTables", &[]).await, "routeTableId");
        let route = [
            ("RouteTableId", &*table),
            ("DestinationCidrBlock", "0.0.0.0/0"),
            ("GatewayId", &gateway),
        ];
        front.ask("ec2:CreateRoute", &route).await;
        let values = [("Vpc", vpc), ("Subnet", subnet), ("CaPin", authority.pin().to_string())];
        Self { front, folder, values: values.map(|(key, value)| (key.into(), value)).into() }
    }

    /// With a control host and an AMI, and a node group that has these parameters too.
    pub async fn with_a_group(more: &[(&str, &str)]) -> Self {
        let mut account = Self::empty().await;
        let (vpc, subnet) = (account.values["Vpc"].clone(), account.values["Subnet"].clone());
        let place = [("Vpc", &*vpc), ("Subnet", &subnet), ("Ami", LINUX_AMI)];
        let alarms = [("Email", "you@example.com"), ("MonthlyBudget", "300")];
        account.deploy("tartfleet", "control.yaml", &[&place[..], &alarms].concat()).await;
        let address = account.finish_the_control_host().await;

        let image = [("InstanceId", &*account.values["Instance"]), ("Name", "tartfleet-node")];
        let ami = element(&account.front.ask("ec2:CreateImage", &image).await, "imageId");
        let tag =
            [("ResourceId.1", &*ami), ("Tag.1.Key", "tartfleet:verified"), ("Tag.1.Value", "base")];
        account.front.ask("ec2:CreateTags", &tag).await;

        let (given, pin) =
            (account.values["NodeStackParameters"].clone(), account.values["CaPin"].clone());
        let mut parameters =
            BTreeMap::from_iter(given.split(' ').filter_map(|pair| pair.split_once('=')));
        // No test may ask a name server.
        parameters.extend([
            ("Controllers", &*address),
            ("CaPin", &pin),
            ("Ami", &ami),
            ("Subnet", &subnet),
        ]);
        parameters.extend(more.iter().copied());
        account
            .values
            .extend(parameters.iter().map(|(key, value)| (key.to_string(), value.to_string())));
        account.deploy("macs", "stack.yaml", &Vec::from_iter(parameters)).await;
        account.finish_the_group().await;
        account
    }

    pub async fn deploy(&mut self, stack: &str, file: &str, parameters: &[(&str, &str)]) {
        let template = fs::read_to_string(deploy_folder().join(file)).unwrap();
        let names = (1..=parameters.len()).map(|at| {
            ["Key", "Value"].map(|field| format!("Parameters.member.{at}.Parameter{field}"))
        });
        let (names, mut form) =
            (Vec::from_iter(names), vec![("StackName", stack), ("TemplateBody", &template)]);
        for ([key_name, value_name], (key, value)) in names.iter().zip(parameters) {
            form.extend([(&**key_name, *key), (&**value_name, *value)]);
        }
        self.front.ask("cloudformation:CreateStack", &form).await;
        self.read_outputs(stack).await;
    }

    pub async fn read_outputs(&mut self, stack: &str) {
        let stack = self.front.ask("cloudformation:DescribeStacks", &[("StackName", stack)]).await;
        let outputs = stack.split("<member>").filter(|member| member.contains("<OutputKey>"));
        self.values.extend(
            outputs.map(|output| (element(output, "OutputKey"), element(output, "OutputValue"))),
        );
    }

    /// Gives the instance its security group, which moto leaves out. Returns its address.
    pub async fn finish_the_control_host(&self) -> String {
        let instance = [("InstanceId.1", &*self.values["Instance"])];
        let instance = self.front.ask("ec2:DescribeInstances", &instance).await;
        let interface = element(&instance, "networkInterfaceId");
        let group = self.given("ControllerSecurityGroup");
        let change = [("NetworkInterfaceId", &*interface), ("SecurityGroupId.1", group)];
        self.front.ask("ec2:ModifyNetworkInterfaceAttribute", &change).await;
        element(&instance, "privateIpAddress")
    }

    /// Adds the hook, which moto leaves out, and makes every later caller the control host's role.
    pub async fn finish_the_group(&self) {
        let hook = [
            ("AutoScalingGroupName", "macs"),
            ("LifecycleHookName", "tartfleet"),
            ("LifecycleTransition", "autoscaling:EC2_INSTANCE_TERMINATING"),
        ];
        self.front.ask("autoscaling:PutLifecycleHook", &hook).await;
        let role = self.given("ScalerRole");
        let attached = self.front.ask("iam:ListAttachedRolePolicies", &[("RoleName", role)]).await;
        let arn = &self.values["ScalerPolicy"];
        assert!(attached.contains(arn), "{attached}");
        let version = [("PolicyArn", &**arn), ("VersionId", "v1")];
        let policy = document(&self.front.ask("iam:GetPolicyVersion", &version).await, "Document");
        let mut script = self.front.script.lock();
        script.policy = policy;
        let session = format!("<Arn>arn:aws:sts::123456789012:assumed-role/{role}/i-0<");
        script.edit("sts:GetCallerIdentity", "<Arn>[^<]*<", &session);
    }

    /// One of the parameters that the control stack has for a node group's.
    fn given(&self, name: &str) -> &str {
        let mut given = self.values["NodeStackParameters"].split(' ');
        given.find_map(|pair| pair.strip_prefix(name)?.strip_prefix('=')).unwrap()
    }

    /// A key with the policy of `key.yaml`. The stack's own is of no use, as moto damages its policy.
    pub async fn key_from_the_template(&mut self) -> String {
        self.deploy("macs-key", "key.yaml", &[]).await;
        let key = json!({"KeyId": self.values["KmsKeyId"], "PolicyName": "default"});
        let policy = self.front.ask_kms("GetKeyPolicy", key).await;
        self.new_key(json!({"Policy": policy["Policy"].as_str().unwrap().replace('\'', "\"")}))
            .await
    }

    pub async fn new_key(&self, settings: Value) -> String {
        self.front.ask_kms("CreateKey", settings).await["KeyMetadata"]["Arn"]
            .as_str()
            .unwrap()
            .into()
    }

    pub async fn inline_policy(&self, role: &str, name: &str) -> Value {
        let names = [("RoleName", role), ("PolicyName", name)];
        document(&self.front.ask("iam:GetRolePolicy", &names).await, "PolicyDocument")
    }

    pub async fn user_data(&self) -> String {
        let template = [("LaunchTemplateName", "macs")];
        let version = self.front.ask("ec2:DescribeLaunchTemplateVersions", &template).await;
        String::from_utf8(BASE64_STANDARD.decode(element(&version, "userData")).unwrap()).unwrap()
    }

    pub fn doctor(&self) -> Command {
        let mut command = program("tartfleet-scaler");
        command
            .env("AWS_ENDPOINT_URL", &self.front.url)
            .env("TARTFLEET_DATA_DIR", self.folder.path());
        command.current_dir(self.folder.path()).arg("doctor");
        command
    }
}

/// A policy in one of IAM's answers. moto escapes some as in a URL, and writes some as Python does.
fn document(xml: &str, name: &str) -> Value {
    let text = element(xml, name);
    let text = form_urlencoded::parse(text.as_bytes()).next().unwrap().0;
    text.replace('\'', "\"").replace("None", "null").parse().unwrap()
}
