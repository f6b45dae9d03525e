//! Runners over REST, as pools with `demand: webhook` use them.

use std::collections::BTreeSet;

use reqwest::Method;
use serde::Deserialize;
use serde_json::json;
use tartfleet_model::base::{Label, RunnerGroup, RunnerName};
use tartfleet_model::runner::RegistrationId;

use crate::{
    Client, Deletion, Error, Listed, Priority, Registered,
    gate::{CallOptions, json},
    policy::Bucket,
};

impl Client {
    pub(crate) async fn register_by_rest(
        &self,
        name: &RunnerName,
        labels: &BTreeSet<Label>,
        group: Option<&RunnerGroup>,
    ) -> Result<Registered, Error> {
        let group_id =
            self.group_id(group).await.map_err(Error::before("find the runner group"))?;
        let body = json!({"name": name, "runner_group_id": group_id, "labels": labels});
        let url = self.api_url(&self.runners_path("/generate-jitconfig"));
        let options = CallOptions::new(Priority::Start, Bucket::Registration).once();
        let answer = self.call(options, Method::POST, &url, |request| request.json(&body)).await;
        if answer.as_ref().is_err_and(|error| matches!(error.status(), Some(404 | 422))) {
            // The group may have been made again, under a new id.
            self.group_ids.lock().clear();
        }
        json(answer?).await
    }

    pub(crate) async fn list_by_rest(
        &self,
        priority: Priority,
        name: Option<&RunnerName>,
    ) -> Result<Vec<Listed>, Error> {
        #[derive(Clone, Deserialize)]
        struct Page {
            runners: Vec<Listed>,
        }
        let query = name.map(|name| format!("?name={name}")).unwrap_or_default();
        self.list(priority, &self.runners_path(&query), |page: Page| page.runners).await
    }

    pub(crate) async fn delete_by_rest(
        &self,
        name: &RunnerName,
        id: RegistrationId,
    ) -> Result<Deletion, Error> {
        let url = self.api_url(&self.runners_path(&format!("/{}", id.0)));
        let options = CallOptions::new(Priority::Upkeep, Bucket::Core);
        match self.call(options, Method::DELETE, &url, |request| request).await {
            Ok(_) => Ok(Deletion::Gone),
            Err(error) if error.status() == Some(422) => Ok(Deletion::Busy),
            // GitHub also answers 404 when our access is lost, so only a successful listing proves
            // that the runner is gone.
            Err(error) if error.status() == Some(404) => {
                let listed = self.list_by_rest(Priority::Upkeep, Some(name)).await?;
                if listed.iter().any(|listed| listed.id == id) {
                    Err(error)
                } else {
                    Ok(Deletion::Gone)
                }
            }
            Err(error) => Err(error),
        }
    }

    pub(super) fn runners_path(&self, rest: &str) -> String {
        format!("{}/actions/runners{rest}", self.scope_path())
    }
}
