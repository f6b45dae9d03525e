//! The credentials that a controller makes for itself, and for whoever can read its data folder.

use std::{net::SocketAddr, path::Path, time::Duration};

use tartfleet_model::{Credential, Role};
use tartfleet_proto::{Authority, Credentials, save_addresses};
use tartfleet_service::now;
use tokio::time::sleep;
use tokio_rustls::TlsAcceptor;
use tracing::warn;

use crate::controller::Shared;

#[derive(Clone)]
pub struct Own {
    pub credentials: Credentials,
    pub acceptor: TlsAcceptor,
}

impl Own {
    pub fn issue(authority: &Authority, lifetime: Duration) -> anyhow::Result<Self> {
        let name = "controller".parse()?;
        let credentials = authority.issue_until(Role::Controller, &name, now() + lifetime)?;
        Ok(Self { acceptor: credentials.acceptor()?, credentials })
    }
}

/// Whoever can read the data folder can already read the CA, so this gives nothing away.
pub fn leave_for_admin(
    authority: &Authority,
    data_dir: &Path,
    address: SocketAddr,
) -> anyhow::Result<()> {
    let is_ours = |it: &Credentials| it.cluster().ok() == Some(authority.fingerprint().cluster());
    match Credentials::load(data_dir, Role::Admin).ok().filter(is_ours) {
        Some(current) if !current.identity()?.is_due_for_renewal(now()) => Ok(()),
        Some(current) => {
            authority.renew(&current, now() + Credential::USUAL_LIFETIME)?.save(data_dir)
        }
        None => {
            save_addresses(data_dir, Role::Admin, &[address.to_string()])?;
            authority.issue(Role::Admin, &"admin".parse()?)?.save(data_dir)
        }
    }
}

/// Connections that are open go on as they are.
pub async fn keep_renewed(
    shared: &Shared,
    data_dir: &Path,
    address: SocketAddr,
) -> anyhow::Result<()> {
    loop {
        let identity = shared.own.lock().credentials.identity()?;
        sleep(identity.check_interval()).await;
        if identity.is_due_for_renewal(now()) {
            *shared.own.lock() = Own::issue(&shared.authority, shared.certificate_lifetime)?;
            *shared.peer.lock() = None;
        }
        if let Err(error) = leave_for_admin(&shared.authority, data_dir, address) {
            warn!("cannot renew the admin's credentials: {error:#}");
        }
    }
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
