//! The JSON Schema of `fleet.yaml`, for editors. It knows keys and types; `check` knows the rest.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, generate::SchemaSettings, json_schema};

use super::{
    Fleet, Warm,
    warm::{Ladder, Linear},
};
use crate::node::Selector;

impl Fleet {
    /// The schema is in draft 7, which editors support best.
    pub fn schema() -> Schema {
        let mut schema = SchemaSettings::draft07().into_generator().into_root_schema_for::<Self>();
        let anchors = serde_json::json!({
            format!("^{}", super::shared::PREFIX): {"description": "Holds anchors, and is otherwise ignored."},
        });
        schema.insert("patternProperties".into(), anchors);
        schema
    }
}

/// Any value that is read as text. YAML takes `26` for a number and `true` for a boolean.
pub struct Text;

/// Describes a type in place, wherever it is used.
macro_rules! written_as {
    ($type:ty, $schema:expr) => {
        impl JsonSchema for $type {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(generator: &mut SchemaGenerator) -> Schema {
                let schema: fn(&mut SchemaGenerator) -> Schema = $schema;
                schema(generator)
            }
        }
    };
}

macro_rules! written_as_text {
    ($($type:ty),+) => {$(
        written_as!($type, |_| json_schema!({"type": ["string", "number", "boolean"]}));
    )+};
}

written_as_text!(
    Text,
    crate::base::Label,
    crate::base::NodeLabel,
    crate::base::PoolName,
    crate::base::GroupName
);
written_as_text!(crate::base::RunnerGroup, crate::base::FolderName, crate::base::AutoScalingGroup);

macro_rules! written_as_string {
    ($($type:ty),+) => {$(written_as!($type, String::json_schema);)+};
}

written_as_string!(
    crate::base::ImageRef,
    crate::base::Memory,
    crate::base::SecretFile,
    crate::github::GitHubUrl
);
written_as_string!(crate::base::BucketName, crate::runner::DiskSize, crate::runner::DisplaySize);
written_as_string!(crate::base::HostPath, crate::base::Region, crate::base::RoleName);
written_as_string!(super::schedule::Zone, super::schedule::Cron, super::schedule::Day);

written_as!(Selector, |generator| {
    let values = [generator.subschema_for::<Text>(), generator.subschema_for::<Vec<Text>>()];
    json_schema!({"type": ["object", "null"], "additionalProperties": {"anyOf": values}})
});

written_as!(Warm, |generator| {
    let rule = |key: &str, block: Schema| {
        json_schema!({
            "type": "object",
            "properties": {key: {"anyOf": [block, {"type": "string"}]}},
            "required": [key],
            "additionalProperties": false,
        })
    };
    json_schema!({"anyOf": [
        {"enum": ["auto", "none"]},
        {"type": "integer", "minimum": 0},
        rule("ladder", generator.subschema_for::<Ladder>()),
        rule("linear", generator.subschema_for::<Linear>()),
    ]})
});
