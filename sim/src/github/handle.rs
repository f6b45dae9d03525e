//! What a test can do to a running stand-in, and learn from it.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use semver::Version;
use tokio::sync::mpsc;

use super::webhook::Target;
use super::world::SetSpec;
use super::{
    App, AppKey, Delivery, Faults, FeedFault, GitHub, GroupAccess, GroupId, Hook, JitConfig, JobId,
    JobSpec, Records, RestFault, RunnerId, ScaleSetId, Scope, TokenKind,
};

impl GitHub {
    /// The host's web address, such as `http://127.0.0.1:4321`. Add `/acme` for an organisation.
    pub fn url(&self) -> String {
        self.shared.world.borrow().url.clone()
    }

    /// The certificate of the CA to trust. `None` without [`Settings::tls`](super::Settings::tls).
    pub fn ca_pem(&self) -> Option<&str> {
        self.ca_pem.as_deref()
    }

    /// Posts later events to `url`, in place of any earlier hook.
    pub fn send_webhooks(&self, url: impl Into<String>, hook: Hook) {
        self.shared.change(|world| world.hook = Some((hook, Target::Url(url.into()))));
    }

    /// Hands later events to the caller, in place of any earlier hook.
    pub fn capture_webhooks(&self, hook: Hook) -> mpsc::UnboundedReceiver<Delivery> {
        let (sender, deliveries) = mpsc::unbounded_channel();
        self.shared.change(|world| world.hook = Some((hook, Target::Channel(sender))));
        deliveries
    }

    pub fn queue(&self, job: JobSpec) -> JobId {
        self.shared.change(|world| world.queue(job))
    }

    /// Adds a job that has ended on a runner of GitHub's or, with no start, was cancelled in the queue.
    pub fn add_past_job(
        &self,
        job: JobSpec,
        queued: Timestamp,
        started: Option<Timestamp>,
    ) -> JobId {
        self.shared.change(|world| world.add_past_job(job, queued, started))
    }

    /// Lets a job that waits for approval be queued.
    pub fn approve(&self, job: JobId) -> Result<()> {
        self.shared.change(|world| world.approve(job))
    }

    /// Ends a running job now. One that has yet to start is no longer endless.
    pub fn release(&self, job: JobId) -> Result<()> {
        self.shared.change(|world| world.release(job))
    }

    pub fn cancel(&self, job: JobId) -> Result<()> {
        self.shared.change(|world| world.cancel(job))
    }

    /// Registers a runner without a REST call, as somebody else might.
    pub fn register(&self, scope: Scope, name: &str, labels: &[&str]) -> Result<JitConfig> {
        let labels = owned(labels);
        let config =
            self.shared.change(|world| world.register(scope, GroupId::DEFAULT, None, name, labels));
        config.with_context(|| format!("a runner named {name} already exists"))
    }

    /// Drops a registration and tells nobody, so that its runner listens in vain.
    pub fn forget_runner(&self, runner: RunnerId) {
        self.shared.change(|world| world.forget(runner));
    }

    /// Lists a repository, such as `acme/docs`, in which no job has been queued.
    pub fn add_repository(&self, name: &str) {
        self.shared.change(|world| _ = world.add_repository(name));
    }

    /// Makes a repository public, which shuts it out of runner groups that do not allow that.
    pub fn publish_repository(&self, name: &str) {
        self.shared.change(|world| world.add_repository(name).is_public = true);
    }

    /// Calls to the old name are redirected, until a job or `add_repository` uses it again.
    pub fn rename_repository(&self, from: &str, to: &str) -> Result<()> {
        self.shared.change(|world| world.rename_repository(from, to))
    }

    pub fn set_default_branch(&self, repository: &str, branch: &str) {
        self.shared.change(|world| world.add_repository(repository).default_branch = branch.into());
    }

    pub fn add_tag(&self, repository: &str, tag: &str) {
        self.shared.change(|world| world.add_repository(repository).tags.insert(tag.into()));
    }

    pub fn delete_tag(&self, repository: &str, tag: &str) {
        self.shared.change(|world| world.add_repository(repository).tags.remove(tag));
    }

    pub fn set_group_access(&self, group: GroupId, access: GroupAccess) -> Result<()> {
        self.shared.change(|world| world.set_group_access(group, access))
    }

    /// Adds a runner group that admits `repositories`, such as `acme/app`. `None` means all.
    pub fn add_runner_group(
        &self,
        scope: Scope,
        name: &str,
        repositories: Option<&[&str]>,
    ) -> GroupId {
        self.shared.change(|world| world.add_group(scope, name.to_owned(), repositories.map(owned)))
    }

    /// Creates a scale set without a call, as an earlier owner might have.
    pub fn create_scale_set(
        &self,
        scope: Scope,
        group: GroupId,
        name: &str,
        labels: &[&str],
    ) -> Result<ScaleSetId> {
        let spec =
            SetSpec { name: name.to_owned(), group, labels: owned(labels), disable_update: false };
        Ok(self.shared.change(|world| world.put_set(scope, None, spec))?)
    }

    /// Makes a scale set vanish, even while its jobs run.
    pub fn forget_scale_set(&self, set: ScaleSetId) {
        self.shared.change(|world| world.remove_set(set));
    }

    /// Makes a set's count of assigned jobs one too high, until the set is deleted.
    pub fn add_phantom_job(&self, set: ScaleSetId) {
        self.shared.change(|world| world.add_phantom_job(set));
    }

    /// Makes the server forget a set's session: polls get 401, and a refresh gets 404.
    pub fn lose_session(&self, set: ScaleSetId) {
        self.shared.change(|world| world.lose_session(set));
    }

    /// Times a set's session out now: polls get 401, and a refresh gets 400.
    pub fn expire_session(&self, set: ScaleSetId) {
        self.shared.change(|world| world.close_session(set));
    }

    /// Accepts this personal token in place of the last.
    pub fn rotate_token(&self, token: impl Into<String>) {
        self.shared.change(|world| world.settings.rotate_token(token.into()));
    }

    /// The App of the settings, or the last that was created from a manifest.
    pub fn app(&self) -> Option<App> {
        self.shared.world.borrow().settings.app.clone()
    }

    /// Accepts this key in place of the App's last. Installation tokens stay in force.
    pub fn rotate_app_key(&self, key: AppKey) -> Result<()> {
        self.shared.change(|world| world.settings.rotate_app_key(key))
    }

    /// Every token of a kind that has been issued and not revoked.
    pub fn tokens(&self, kind: TokenKind) -> Vec<String> {
        self.shared.world.borrow().tokens.of_kind(kind)
    }

    /// Ends every token of a kind that has been issued so far, whatever its expiry says.
    pub fn revoke_tokens(&self, kind: TokenKind) {
        self.shared.change(|world| world.tokens.revoke(kind));
    }

    /// Makes `version` the release that is listed for download.
    pub fn release_runner(&self, version: Version) {
        self.shared.change(|world| world.settings.runner_version = version);
    }

    pub fn change_faults(&self, change: impl FnOnce(&mut Faults)) {
        self.shared.change(|world| change(&mut world.faults));
    }

    pub fn inject(&self, fault: RestFault) {
        self.change_faults(|faults| faults.rest.push(fault));
    }

    pub fn inject_flaw(&self, fault: FeedFault) {
        self.change_faults(|faults| faults.feed.flaws.push(fault));
    }

    pub fn records(&self) -> Records {
        self.shared.world.borrow().records.clone()
    }

    /// Waits until the records meet `condition`, which must not call back into this handle.
    pub async fn wait_until(
        &self,
        patience: Duration,
        mut condition: impl FnMut(&Records) -> bool,
    ) -> Result<Records> {
        let mut changes = self.shared.world.subscribe();
        let met = changes.wait_for(|world| condition(&world.records));
        match tokio::time::timeout(patience, met).await {
            Ok(world) => Ok(world?.records.clone()),
            Err(_) => bail!("still waiting after {patience:?}, with {}", self.records()),
        }
    }
}

fn owned(words: &[&str]) -> Vec<String> {
    words.iter().map(ToString::to_string).collect()
}
