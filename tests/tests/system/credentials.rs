//! Tokens, Apps, scopes, private CAs and proxies.

use std::time::Duration;

use tartfleet_sim::{
    JobSpec, Proxy,
    github::{App, AppKey, Endpoint, JobState, Scope, Settings, TOKEN, TokenKind},
};
use tartfleet_tests::{Deployment, Source, on_every_source};

async fn apply(fleet: &Deployment, github: &str) {
    let pool = format!("name: macos, idle_timeout: 2s, {}", fleet.pool_keys());
    fleet.apply(&format!("github: {{{github}}}\npools: [{{{pool}}}]")).await.unwrap();
}

async fn an_app_finds_its_installation_and_outlasts_its_tokens_and_its_key(source: Source) {
    let (first, second) = (AppKey::generate().unwrap(), AppKey::generate().unwrap());
    let life = Duration::from_secs(3);
    let settings = Settings {
        app: Some(App::new(123, first.clone())),
        installation_token_lifetime: life,
        admin_token_lifetime: life,
        queue_token_lifetime: life,
        ..Settings::default()
    };
    let mut fleet = Deployment::start(source, settings, &["--sweep-interval=1s"]).await;
    fleet.write_secret("app.pem", &first.pkcs1_pem.replace('\n', "\r\n"));
    let app = "app: {id: 123, key_file: app.pem}";
    apply(&fleet, &fleet.github_keys().replace("token_file: github-token", app)).await;
    fleet.add_node(Default::default()).await;
    fleet.run_job().await;
    fleet.github_sees(|records| records.calls_to(Endpoint::InstallationToken).count() >= 3).await;
    fleet.run_job().await;

    fleet.github.rotate_app_key(second.clone()).unwrap();
    fleet.write_secret("app.pem", &second.pkcs8_pem);
    [TokenKind::Installation, TokenKind::Admin]
        .into_iter()
        .for_each(|kind| fleet.github.revoke_tokens(kind));
    fleet.run_job().await;
    fleet.assert_all_ran().await;
}

async fn a_rotated_token_needs_no_restart(source: Source) {
    let fleet = Deployment::on(source, "idle_timeout: 2s", 1).await;
    fleet.run_job().await;
    fleet.github.rotate_token("the next");
    fleet.github.revoke_tokens(TokenKind::Admin);
    fleet.write_secret("github-token", "the next\n");
    fleet.run_job().await;
    fleet.assert_all_ran().await;
}

async fn a_private_ca_and_a_proxy_carry_every_call(source: Source) {
    let mut fleet =
        Deployment::start(source, Settings { tls: true, ..Settings::default() }, &[]).await;
    apply(&fleet, &fleet.github_keys()).await;
    let advice = fleet.tartfleet(&["doctor", "-o", "json"]).await;
    assert!(
        advice.is_err() && fleet.admin.examine().await.unwrap()[1].to_string().contains("ca_file")
    );

    let proxy = Proxy::start().await.unwrap();
    fleet.write_secret("ca.pem", fleet.github.ca_pem().unwrap());
    apply(&fleet, &format!("{}, ca_file: ca.pem, proxy: '{}'", fleet.github_keys(), proxy.url()))
        .await;
    fleet.add_node(Default::default()).await;
    fleet.run_job().await;
    fleet.assert_all_ran().await;
    let hosts: std::collections::BTreeSet<_> = proxy.tunnels().into_iter().collect();
    assert_eq!(
        hosts.len(),
        if source == Source::Webhooks { 1 } else { 2 },
        "REST, and the service"
    );
}

async fn one_fleet_serves_a_repository_two_organisations_and_an_enterprise(source: Source) {
    let mut fleet = Deployment::start(source, Settings::default(), &[]).await;
    fleet.write_secret("other-token", TOKEN);
    let group = fleet.github.add_runner_group(Scope::Organisation("beta".into()), "iOS", None);
    let pools = [
        ("one", "/solo/app", "solo/app", ""),
        ("two", "/acme", "acme/app", ""),
        ("three", "/beta", "beta/app", "runner_group: iOS"),
        ("four", "/enterprises/big", "gamma/app", ""),
    ];
    let yaml = pools.map(|(name, scope, _, more)| {
        let github =
            fleet.github_keys().replace("/acme", scope).replace("github-token", "other-token");
        format!(
            "{{name: {name}, {}, idle_timeout: 2s, github: {{{github}}}, {more}}}",
            fleet.pool_keys()
        )
    });
    fleet.apply(&format!("pools: [{}]", yaml.join(", "))).await.unwrap();
    for _ in 0..2 {
        fleet.add_node(Default::default()).await;
    }
    let jobs = pools.map(|(name, _, repository, _)| {
        fleet.github.queue(JobSpec::new([name]).repository(repository).endless())
    });
    let records = fleet.github_sees(|records| records.count(JobState::InProgress) == 4).await;
    let in_group: Vec<_> =
        records.registrations.iter().filter(|registration| registration.group == group).collect();
    assert!(matches!(in_group[..], [only] if only.job == Some(jobs[2])), "{in_group:?}");
    jobs.into_iter().for_each(|job| fleet.github.release(job).unwrap());
    fleet.assert_all_ran().await;
}

on_every_source!(
    an_app_finds_its_installation_and_outlasts_its_tokens_and_its_key,
    a_rotated_token_needs_no_restart,
    a_private_ca_and_a_proxy_carry_every_call,
    one_fleet_serves_a_repository_two_organisations_and_an_enterprise
);
