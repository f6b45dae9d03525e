//! The bucket for build caches that the control stack makes.

use serde_json::json;
use tartfleet_model::fleet::Fleet;

use crate::{
    account::{Account, FLEET},
    iam,
};

#[tokio::test]
async fn the_stacks_line_names_a_bucket_that_the_controller_may_use_and_nodes_may_not() {
    let account = Account::with_a_group(&[]).await;
    let fleet = Fleet::parse(&[FLEET, &account.values["CacheBucketLine"]].concat()).unwrap();
    let bucket = fleet.cache_bucket.unwrap();
    assert_eq!(bucket.region.as_str(), "us-east-1");
    assert_ne!(format!("s3://{}", bucket.name), account.values["Bucket"], "it has the backups");

    let arn = format!("arn:aws:s3:::{}", bucket.name);
    let policy = account.inline_policy(&account.values["ControllerRole"], "caches").await;
    let on_objects = ["s3:DeleteObject", "s3:GetObject", "s3:PutObject"];
    let needed = json!([
        {"Effect": "Allow", "Action": "s3:ListBucket", "Resource": arn},
        {"Effect": "Allow", "Action": on_objects, "Resource": format!("{arn}/tartfleet/*")},
    ]);
    assert_eq!(policy["Statement"], needed);

    let of_nodes = account.inline_policy("macs-us-east-1-node", "node").await;
    assert!(!iam::actions(&of_nodes).iter().any(|action| action.starts_with("s3:")), "{of_nodes}");
}
