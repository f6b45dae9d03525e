//! What `prepare.sh` is asked to change in a guest that has just booted.

use std::net::Ipv4Addr;

use tartfleet_model::runner::{GuestSettings, Softnet};

use crate::tart::blocks_host;

/// Cloudflare's and Google's.
const PUBLIC_DNS: [Ipv4Addr; 2] = [Ipv4Addr::new(1, 1, 1, 1), Ipv4Addr::new(8, 8, 8, 8)];

/// The request as `start.sh` reads it.
pub fn request(settings: &GuestSettings, softnet: Option<&Softnet>) -> String {
    // The public images run both of these, for the user `admin` with the password `admin`.
    let services = [
        ("com.openssh.sshd", settings.remote_login),
        ("com.apple.screensharing", settings.screen_sharing),
    ];
    let unwanted: Vec<_> =
        services.iter().filter(|(_, wanted)| !wanted).map(|service| service.0).collect();
    let unwanted = if unwanted.is_empty() { "none".into() } else { unwanted.join(",") };

    let list =
        |servers: &[Ipv4Addr]| -> String { servers.iter().map(|ip| format!(" {ip}")).collect() };
    let dns = match softnet {
        Some(softnet) if !softnet.dns.is_empty() => format!("dns{}", list(&softnet.dns)),
        // The DNS server that DHCP names is the host.
        Some(softnet) if blocks_host(softnet) => format!("default-dns{}", list(&PUBLIC_DNS)),
        _ => String::new(),
    };
    format!("prepare {unwanted} {dns}\n")
}
