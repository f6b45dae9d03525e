//! How admin commands reach the cluster.

use std::path::PathBuf;

use tartfleet_model::Role;
use tartfleet_proto::{Client, ControllerArgs, Credentials, JoinArgs};
use tartfleet_service::DataDir;

use crate::output::say;

pub struct Admin(DataDir);

impl Admin {
    pub fn new(data_dir: DataDir) -> Self {
        Self(data_dir)
    }

    pub fn data_dir(&self) -> anyhow::Result<PathBuf> {
        self.0.path()
    }

    pub fn client(&self, controller: &ControllerArgs) -> anyhow::Result<Client> {
        Ok(self.open(controller)?.0)
    }

    pub fn credentials(&self) -> anyhow::Result<Credentials> {
        Ok(self.open(&ControllerArgs::default())?.1)
    }

    fn open(&self, controller: &ControllerArgs) -> anyhow::Result<(Client, Credentials)> {
        let cure = "give the --data-dir of `tartfleet up` or a controller, or run `tartfleet join`";
        controller.open(&self.data_dir()?, Role::Admin, cure)
    }

    pub async fn join(&self, args: &JoinArgs) -> anyhow::Result<()> {
        let name = args.join(&self.data_dir()?, Role::Admin).await?;
        say!("Joined as the admin {name}. Try `tartfleet get nodes`.")
    }
}
