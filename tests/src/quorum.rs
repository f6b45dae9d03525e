//! A real etcd of three members, which asks for a client certificate and a login.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use etcd_client::{Certificate, Client, ConnectOptions, Identity, Permission, TlsOptions};
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use tokio::process::Command;

use crate::{Cable, Process, Relay, deployment::loopback, eventually};

pub const ETCD_PASSWORD: &str = "correct horse battery staple";
const USER: &str = "tartfleet";

pub struct Quorum {
    pub members: Vec<Process>,
    /// Where each member takes clients, past its cable.
    addresses: Vec<String>,
    relays: Vec<Relay>,
    _peer_relays: Vec<Relay>,
    folder: PathBuf,
}

impl Quorum {
    /// Our user may only read and write its own keys. Its tokens last a few seconds.
    pub async fn start(folder: &Path, flags: &[&str]) -> Self {
        fs::create_dir(folder).unwrap();
        write_certificates(folder);
        fs::write(folder.join("password"), format!("\u{feff}{ETCD_PASSWORD}\r\n")).unwrap();
        fs::write(folder.join("jwt.key"), "signs the tokens").unwrap();

        let cables = [(); 3].map(|()| Cable::default());
        let [addresses, peers] = [(); 2].map(|()| [(); 3].map(|()| loopback()));
        let (mut relays, mut peer_relays) = (Vec::new(), Vec::new());
        // A member's requests to another give its own URL, so they can cross its cable too.
        let callers = tokio::sync::watch::Sender::new(Vec::<(String, Cable)>::new());
        for index in 0..3 {
            relays.push(Relay::new(&addresses[index], &cables[index]).await);
            let known = callers.subscribe();
            let named = move |request: &str| {
                let known = known.borrow();
                let named = known.iter().filter(|(address, _)| request.contains(address));
                named.map(|(_, cable)| cable.clone()).collect()
            };
            let relay = Relay::choosing(&peers[index], named).await;
            callers.send_modify(|callers| {
                callers.push((relay.address.clone(), cables[index].clone()))
            });
            peer_relays.push(relay);
        }

        let peer_url = |index: usize| format!("http://{}", peer_relays[index].address);
        let everyone = [0, 1, 2].map(|index| format!("etcd-{index}={}", peer_url(index))).join(",");
        let member = |index: usize| {
            let (name, url) = (format!("etcd-{index}"), format!("https://{}", addresses[index]));
            let mut command = Command::new("etcd");
            command.current_dir(folder).args(["--name", &name, "--initial-cluster", &everyone]);
            command.args(["--listen-client-urls", &url, "--advertise-client-urls", &url]);
            command.arg(format!("--listen-peer-urls=http://{}", peers[index]));
            command.args(["--initial-advertise-peer-urls", &peer_url(index), "--pre-vote"]);
            command.args(["--cert-file=server.pem", "--key-file=server.key"]);
            command.args(["--client-cert-auth", "--trusted-ca-file=ca.pem", "--bcrypt-cost=4"]);
            command.arg("--auth-token=jwt,priv-key=jwt.key,sign-method=HS256,ttl=8s").args(flags);
            Process::start(command, cables[index].clone(), folder.join(format!("{name}.log")))
        };
        let members = (0..3).map(member).collect();
        let (addresses, folder) = (addresses.into(), folder.into());
        let quorum = Self { members, addresses, relays, _peer_relays: peer_relays, folder };
        quorum.add_users().await;
        quorum
    }

    async fn add_users(&self) {
        let mut etcd = Client::connect([&self.addresses[0]], Some(self.tls())).await.unwrap();
        eventually("etcd has a quorum", async || etcd.get("any", None).await.is_ok()).await;
        for name in ["root", USER] {
            etcd.user_add(name, ETCD_PASSWORD, None).await.unwrap();
            etcd.role_add(name).await.unwrap();
            etcd.user_grant_role(name, name).await.unwrap();
        }
        let own_keys = Permission::read_write("/tartfleet/").with_prefix();
        etcd.role_grant_permission(USER, own_keys).await.unwrap();
        etcd.auth_enable().await.unwrap();
    }

    /// The flags for a controller whose machine has `cable`, and the relays that they lead through.
    pub async fn flags(&self, cable: &Cable) -> (Vec<String>, Vec<Relay>) {
        let (mut flags, mut relays) = (vec![format!("--etcd-user={USER}")], Vec::new());
        for member in &self.relays {
            let relay = Relay::new(&member.address, cable).await;
            flags.push(format!("--etcd=https://{}", relay.address));
            relays.push(relay);
        }
        let files = ["ca.pem", "client.pem", "client.key", "password"];
        for (flag, file) in ["ca", "cert", "key", "password-file"].iter().zip(files) {
            flags.push(format!("--etcd-{flag}={}", self.folder.join(file).display()));
        }
        (flags, relays)
    }

    pub async fn root(&self, member: usize) -> Client {
        let mut client = None;
        eventually("root logs in", async || {
            let options = self.tls().with_user("root", ETCD_PASSWORD).with_auto_token_refresh(true);
            client = Client::connect([&self.addresses[member]], Some(options)).await.ok();
            client.is_some()
        })
        .await;
        client.unwrap()
    }

    /// The member that leads etcd itself.
    pub async fn leader(&self) -> usize {
        let mut leader = None;
        eventually("etcd has a leader", async || {
            for member in (0..3).filter(|&member| self.members[member].fault.is_none()) {
                if let Ok(status) = self.root(member).await.status().await
                    && status.leader() == status.header().unwrap().member_id()
                {
                    leader = Some(member);
                }
            }
            leader.is_some()
        })
        .await;
        leader.unwrap()
    }

    fn tls(&self) -> ConnectOptions {
        let read = |file| fs::read(self.folder.join(file)).unwrap();
        let tls = TlsOptions::new().ca_certificate(Certificate::from_pem(read("ca.pem")));
        let tls = tls.identity(Identity::from_pem(read("client.pem"), read("client.key")));
        ConnectOptions::new().with_tls(tls).with_timeout(Duration::from_secs(10))
    }
}

fn write_certificates(folder: &Path) {
    let named = |name: &str| {
        let mut params = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
        params.distinguished_name.push(DnType::CommonName, name);
        (params, KeyPair::generate().unwrap())
    };
    let (mut ca, key) = named("etcd's CA");
    ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    fs::write(folder.join("ca.pem"), ca.self_signed(&key).unwrap().pem()).unwrap();
    let issuer = Issuer::new(ca, key);
    for name in ["server", "client"] {
        let (params, key) = named(name);
        let certificate = params.signed_by(&key, &issuer).unwrap();
        fs::write(folder.join(format!("{name}.pem")), certificate.pem()).unwrap();
        fs::write(folder.join(format!("{name}.key")), key.serialize_pem()).unwrap();
    }
}
