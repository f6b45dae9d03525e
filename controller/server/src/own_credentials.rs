//! Issues and renews the controller's own certificate, and the admin's in its data folder.

use std::{net::SocketAddr, path::Path, sync::Arc, time::Duration};

use anyhow::ensure;
use tartfleet_model::access::{Credential, Role};
use tartfleet_proto::{Authority, Credentials, save_addresses};
use tartfleet_service::now;
use tokio::time::sleep;
use tracing::info;

use crate::context::{Context, OwnCredentials};

const LOOK_AT_CA: Duration = Duration::from_secs(2);

/// Leaves admin credentials in the data folder. Whoever can read that folder can already read the
/// CA, so this gives nothing away.
pub fn leave_for_admin(
    authority: &Authority,
    data_dir: &Path,
    address: SocketAddr,
) -> anyhow::Result<()> {
    let is_ours =
        |credentials: &Credentials| credentials.cluster() == authority.fingerprint().cluster();
    let is_due = |credentials: &Credentials| {
        anyhow::Ok(
            credentials.ca_pem() != authority.pem()
                || credentials.identity()?.is_due_for_renewal(now()),
        )
    };
    match Credentials::load(data_dir, Role::Admin).ok().filter(is_ours) {
        Some(current) if !is_due(&current)? => Ok(()),
        Some(current) => {
            authority.renew(&current, now() + Credential::USUAL_LIFETIME)?.save(data_dir)
        }
        None => {
            save_addresses(data_dir, Role::Admin, &[address.to_string()])?;
            authority.issue(Role::Admin, &"admin".parse()?)?.save(data_dir)
        }
    }
}

/// Renews both certificates when they are due, and picks up a rotation of the CA. Open connections
/// are not affected by a renewal.
pub async fn keep_renewed(
    context: &Context,
    data_dir: &Path,
    address: SocketAddr,
) -> anyhow::Result<()> {
    loop {
        let identity = context.own.lock().credentials.identity()?;
        sleep(identity.check_interval().min(LOOK_AT_CA)).await;
        let authority = load_again(context);
        let is_rotated = authority.pem() != context.authority().pem();
        if is_rotated || identity.is_due_for_renewal(now()) {
            *context.own.lock() =
                OwnCredentials::issue(authority.clone(), context.certificate_lifetime)?;
            *context.peer.lock() = None;
        }
        if is_rotated {
            info!(is_rotating = authority.is_rotating(), "the CA has changed");
            // Ending the term closes every stream that a retired CA let in. The next term stores
            // the new CA.
            context.leading.borrow().iter().for_each(|leader| leader.end());
        }
        let failure = leave_for_admin(&authority, data_dir, address).err();
        let failure =
            failure.map(|error| format!("cannot renew the admin's credentials: {error:#}"));
        context.health.set_problem("admin", failure, "see to the controller's data folder");
    }
}

/// Reads the CA folder again. If that fails, the controller keeps the CA that it has.
fn load_again(context: &Context) -> Arc<Authority> {
    let old = context.authority();
    let loaded = Authority::load(&context.ca_dir).and_then(|new| {
        ensure!(
            new.fingerprint() == old.fingerprint(),
            "the CA folder now holds another cluster's CA"
        );
        Ok(Arc::new(new))
    });
    let failure = loaded.as_ref().err().map(|error| format!("{error:#}"));
    context.health.set_problem(
        "ca",
        failure,
        "put the cluster's CA folder back before the next restart",
    );
    loaded.unwrap_or(old)
}

#[cfg(test)]
mod tests {
    use tartfleet_proto::ControllerArgs;

    use super::*;

    #[tokio::test]
    async fn an_admin_folder_that_was_deleted_comes_back_ready_for_use() {
        let folder = tempfile::tempdir().unwrap();
        let (data_dir, address) = (folder.path(), "127.0.0.1:7460".parse().unwrap());
        let authority = Authority::create(&data_dir.join("ca")).unwrap();
        let key = || {
            leave_for_admin(&authority, data_dir, address).unwrap();
            let no_flag = ControllerArgs { controllers: Vec::new() };
            no_flag.open(data_dir, Role::Admin, "").unwrap().1.identity().unwrap().key
        };
        let first = key();
        std::fs::remove_dir_all(Credentials::folder(data_dir, Role::Admin)).unwrap();
        assert_ne!(key(), first);
    }
}
