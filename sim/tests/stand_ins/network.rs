//! TLS under a private CA, and the proxy.

use std::collections::BTreeSet;

use tartfleet_sim::Proxy;
use tartfleet_sim::github::{GitHub, Settings};

use crate::api::{Api, RUNNERS, client, send, trusting};
use crate::listener::{Listener, assigned, brisk, text};

#[tokio::test]
async fn every_server_is_reached_by_tls_through_the_proxy() {
    let github = GitHub::start(Settings { tls: true, ..brisk() }).await.unwrap();
    let refusal = client().get(github.url()).send().await.unwrap_err();
    assert!(format!("{refusal:?}").contains("UnknownIssuer"), "{refusal:?}");

    let proxy = Proxy::start().await.unwrap();
    let client = trusting(github.ca_pem().unwrap(), &proxy.url());
    let listener = Listener::on(Api { github, client }).await;
    listener.queue();
    assert_eq!(assigned(&listener.next(1).await), 1);
    let downloads = listener.api.get(&format!("{RUNNERS}/downloads")).await.body;
    let url = text(&downloads[0]["download_url"]);
    assert!(url.starts_with("https://") && send(listener.api.client.get(url)).await.status == 200);
    assert_eq!(BTreeSet::from_iter(proxy.tunnels()).len(), 2);

    let plain = listener.api.client.get(listener.api.github.url().replace("https", "http"));
    assert_eq!(send(plain).await.status, 405, "the proxy has only CONNECT");
}
