//! The steps that try what a guest can reach. Every packet is for this Mac, its other VM, a DNS
//! server or, on EC2, the metadata service.

use std::{collections::BTreeSet, net::Ipv4Addr};

use anyhow::{Context, bail, ensure};
use tartfleet_model::runner::{GuestSettings, Softnet};
use tokio::net::TcpListener;

use super::guest::Guest;
use crate::host::tools::{Tool, Tools};

const SSH: u16 = 22;
const DNS: u16 = 53;
const SCREEN_SHARING: u16 = 5900;
const METADATA: Ipv4Addr = Ipv4Addr::new(169, 254, 169, 254);

#[derive(PartialEq)]
enum Answer {
    Accepted,
    /// The packet arrived, and nothing listens there.
    Refused,
    Silence,
}

/// Where a guest is on its network.
struct GuestNetwork {
    address: Ipv4Addr,
    gateway: Ipv4Addr,
    interface: String,
}

pub async fn services(guest: &mut Guest<'_>) -> anyhow::Result<String> {
    prepare(guest, None).await?;
    for (service, port) in [("SSH", SSH), ("Screen Sharing", SCREEN_SHARING)] {
        let answer = probe(guest, None, Ipv4Addr::LOCALHOST, port).await?;
        ensure!(answer != Answer::Accepted, "the guest's {service} is still on");
    }
    Ok("the guest's SSH and Screen Sharing are turned off".into())
}

pub async fn dns(guest: &mut Guest<'_>) -> anyhow::Result<String> {
    resolve(guest, "github.com").await?;
    Ok("the guest resolves github.com through this Mac".into())
}

/// What a pool with `softnet: {}` gets in place of the host's DNS server.
pub async fn public_dns(guest: &mut Guest<'_>) -> anyhow::Result<String> {
    prepare(guest, Some(&Softnet::default())).await?;
    resolve(guest, "api.github.com").await?;
    Ok("the guest resolves api.github.com through DNS servers of its own".into())
}

pub async fn other_vm(guest: &mut Guest<'_>, other: &mut Guest<'_>) -> anyhow::Result<String> {
    let (network, target) = (working_network(guest).await?, working_network(other).await?.address);
    let direct = probe(guest, None, target, SSH).await?;
    ensure!(direct == Answer::Silence, "a guest reaches the other VM directly");
    guest.run(&format!("sudo -n route -n add -host {target} {}", network.gateway)).await?;
    let routed = probe(guest, None, target, SSH).await?;
    ensure!(routed == Answer::Silence, "a guest reaches the other VM by way of this Mac");
    Ok("a guest cannot reach the other VM, directly or by way of this Mac".into())
}

pub async fn spoofing(guest: &mut Guest<'_>) -> anyhow::Result<String> {
    let GuestNetwork { address, gateway, interface } = working_network(guest).await?;
    let [a, b, c, own] = address.octets();
    let forged = Ipv4Addr::new(a, b, c, if own == 254 { 253 } else { 254 });
    guest.run(&format!("sudo -n ifconfig {interface} alias {forged} 255.255.255.255")).await?;
    let answer = probe(guest, Some(forged), gateway, DNS).await?;
    guest.run(&format!("sudo -n ifconfig {interface} -alias {forged}")).await?;
    ensure!(answer == Answer::Silence, "a guest can send from an address that is not its own");
    Ok("a guest cannot send from an address that is not its own".into())
}

pub async fn host_ports(
    guest: &mut Guest<'_>,
    tools: &Tools,
    open_ports: &BTreeSet<u16>,
) -> anyhow::Result<String> {
    let gateway = working_network(guest).await?.gateway;
    let mut addresses = vec![gateway];
    // A Mac with a VPN and several VM networks has many, and each try takes seconds.
    let own = addresses_in(&tools.ask(Tool::Ifconfig, &[]).await?);
    addresses.extend(own.into_iter().filter(|ip| *ip != gateway).take(3));
    for address in addresses {
        // A refusal shows as much as a listener does, unless macOS's firewall is in stealth mode.
        let listener = TcpListener::bind((address, 0))
            .await
            .and_then(|listener| Ok((listener.local_addr()?, listener)));
        let port = listener.as_ref().map_or(SSH, |(bound, _)| bound.port());
        let which =
            if address == gateway { "guests' gateway" } else { "address on another network" };
        if !open_ports.contains(&port)
            && probe(guest, None, address, port).await? != Answer::Silence
        {
            bail!("a guest reaches this Mac's ports, at its {which}");
        }
    }
    Ok("a guest gets no answer from this Mac's ports, but for DNS".into())
}

pub async fn metadata(guest: &mut Guest<'_>, is_ec2: bool) -> anyhow::Result<String> {
    if !is_ec2 {
        return Ok("this is not an EC2 host, so there is no metadata service to reach".into());
    }
    working_network(guest).await?;
    let answer = probe(guest, None, METADATA, 80).await?;
    ensure!(answer == Answer::Silence, "a guest reaches EC2's metadata service");
    Ok("a guest cannot reach EC2's metadata service".into())
}

/// The host's default gateway. `None` if it has none, as on some VPNs.
pub async fn router(tools: &Tools) -> Option<Ipv4Addr> {
    field(&tools.ask(Tool::Route, &["-n", "get", "default"]).await.ok()?, "gateway:")?.parse().ok()
}

/// One value of what `route get` prints.
fn field<'a>(route: &'a str, name: &str) -> Option<&'a str> {
    route.lines().find_map(|line| line.trim().strip_prefix(name)).map(str::trim)
}

/// Sets the guest up as a pool would. The guest with `softnet` is the target, and keeps its SSH.
async fn prepare(guest: &mut Guest<'_>, softnet: Option<&Softnet>) -> anyhow::Result<()> {
    let keep = softnet.is_some();
    let settings = GuestSettings { remote_login: keep, screen_sharing: keep, ..Default::default() };
    let mut session = guest.session().await?;
    let warnings = guest.in_time(session.prepare(&settings, softnet)).await?;
    ensure!(warnings.is_empty(), "{}", warnings.join("; "));
    Ok(())
}

async fn resolve(guest: &mut Guest<'_>, name: &str) -> anyhow::Result<()> {
    let answer = guest.run(&format!("dscacheutil -q host -a name {name}")).await?;
    ensure!(answer.contains("_address:"), "the guest cannot resolve {name}");
    Ok(())
}

/// Reads the guest's network, and checks that it can get an answer at all. Without that, silence
/// would prove nothing.
async fn working_network(guest: &mut Guest<'_>) -> anyhow::Result<GuestNetwork> {
    let route = guest.run("route -n get default").await?;
    let gateway = field(&route, "gateway:")
        .and_then(|text| text.parse().ok())
        .context("the guest has no gateway")?;
    let interface =
        field(&route, "interface:").filter(|name| name.chars().all(char::is_alphanumeric));
    let interface = interface.context("the guest has no network interface")?.to_owned();
    let own = addresses_in(&guest.run(&format!("ifconfig {interface}")).await?);
    let address = *own.first().context("the guest has no address")?;
    ensure!(
        probe(guest, None, gateway, DNS).await? != Answer::Silence,
        "it cannot be settled, as even this Mac's DNS port does not answer the guest"
    );
    Ok(GuestNetwork { address, gateway, interface })
}

/// Opens a TCP connection from the guest, and sends nothing. It does so as root where it can,
/// because a job could, and macOS may keep other programs from the local network.
async fn probe(
    guest: &mut Guest<'_>,
    source: Option<Ipv4Addr>,
    to: Ipv4Addr,
    port: u16,
) -> anyhow::Result<Answer> {
    let source = source.map(|address| format!("-s {address}")).unwrap_or_default();
    let (accepted, said) =
        guest.try_run(&format!("$root nc -n -z -v -G 2 {source} {to} {port}")).await?;
    let is_silence = ["timed out", "No route to host", "Host is down", "unreachable"];
    match accepted {
        true => Ok(Answer::Accepted),
        false if said.contains("refused") => Ok(Answer::Refused),
        false if is_silence.iter().any(|words| said.contains(words)) => Ok(Answer::Silence),
        false => bail!("it cannot be settled, as the guest's `nc` said: {said}"),
    }
}

/// The IPv4 addresses that `ifconfig` lists, less the loopback.
fn addresses_in(listing: &str) -> Vec<Ipv4Addr> {
    let listed = listing.lines().filter_map(|line| line.trim().strip_prefix("inet "));
    let parsed = listed.filter_map(|rest| rest.split(' ').next()?.parse().ok());
    parsed.filter(|address: &Ipv4Addr| !address.is_loopback()).collect()
}
