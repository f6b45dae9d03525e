//! `revoke`, and the tables of credentials, tokens and the audit log.

use tartfleet_model::{AuditEntry, Credential, Time, TokenView, short_id};
use tartfleet_proto::ControllerArgs;

use crate::{
    admin::Admin,
    output::{or_dash, say},
};

#[derive(clap::Args)]
pub struct RevokeArgs {
    /// An id from `tartfleet get credentials`, or a name, for all that have it
    target: String,
    /// Lock out a name that is not listed, as it joined after the backup that was restored
    #[arg(long)]
    unseen: bool,
    #[command(flatten)]
    controller: ControllerArgs,
}

impl RevokeArgs {
    pub async fn run(self, admin: &Admin) -> anyhow::Result<()> {
        let revoked = admin.client(&self.controller)?.revoke(&self.target, self.unseen).await?;
        if self.unseen {
            say!("Every certificate made for the name {} until now is refused.", self.target)?;
            // A container's host name looks the same, so it cannot be refused.
            if revoked.is_empty() && self.target.chars().all(|it| it.is_ascii_hexdigit()) {
                say!("If that is an id, nobody is locked out: --unseen needs the name.")?;
            }
        }
        (revoked.iter()).try_for_each(|it| {
            say!("Revoked {}, of the {} {}.", short_id(&it.key), it.role, it.name)
        })
    }
}

pub const CREDENTIAL: [&str; 5] = ["ID", "NAME", "ROLE", "EXPIRES", "REVOKED"];

pub fn credential(it: &Credential, _: Time) -> [String; 5] {
    let (id, revoked) = (short_id(&it.key).into(), or_dash(it.revoked.map(Time::whole_seconds)));
    [id, it.name.to_string(), it.role.to_string(), it.expires.whole_seconds().to_string(), revoked]
}

pub const TOKEN: [&str; 4] = ["ID", "ROLE", "EXPIRES", "USES LEFT"];

pub fn token(it: &TokenView, _: Time) -> [String; 4] {
    // An unlimited token counts down from the largest number.
    let uses = if it.uses_left > u32::MAX / 2 { "any".into() } else { it.uses_left.to_string() };
    [it.id.clone(), it.role.to_string(), it.expires.whole_seconds().to_string(), uses]
}

pub const AUDIT: [&str; 6] = ["WHEN", "WHO", "ROLE", "ID", "WHAT", "REFUSED"];

pub fn audit(it: &AuditEntry, _: Time) -> [String; 6] {
    let (at, refusal) = (it.at.whole_seconds().to_string(), or_dash(it.refusal.as_ref()));
    [at, it.name.to_string(), it.role.to_string(), it.id.clone(), it.action.clone(), refusal]
}
