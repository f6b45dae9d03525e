//! Looking a tag up at a registry that wants a token, as ghcr.io does.

use std::{
    io::{BufRead, BufReader, Write},
    net::TcpListener,
};

use tartfleet_model::{base::Time, node::TagLookUp};

use crate::rig::*;

/// Returns its host. It gives the token `t` for the login ci:hunter2.
fn registry() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let host = listener.local_addr().unwrap().to_string();
    let challenge =
        format!(r#"Bearer realm="http://{host}/token",service="s",scope="repository:ci/x:pull""#);
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head = String::from_iter(lines.take_while(|line| !line.is_empty()));
            let has = |words: &str| head.contains(words);
            let (status, body) = match (has("Basic Y2k6aHVudGVyMg=="), has("Bearer t")) {
                (true, _) if has("/token?service=s&scope=repository") => (200, r#"{"token":"t"}"#),
                (_, true) if has("/v2/ci/x/manifests/latest") => (200, r#"{"layers":[]}"#),
                (_, true) if has("/manifests/proxied") => (200, "<html>Log in to the Wi-Fi</html>"),
                (_, true) => (404, ""),
                _ => (401, ""),
            };
            let headers = format!("WWW-Authenticate: {challenge}\r\nConnection: close");
            write!(stream, "HTTP/1.1 {status} \r\n{headers}\r\n\r\n{body}").ok();
        }
    });
    host
}

with_each_tart!(
    fn a_tag_is_looked_up_with_a_token_and_only_a_manifest_is_an_answer(node: &mut Node) {
        let host = registry();
        node.run(&format!("--insecure-registry {host}"));
        let look_up = |tag: &str, round| {
            let (image, asked) =
                (format!("{host}/ci/x{tag}").parse().unwrap(), Time::from_unix_millis(round));
            node.controller.assignment.send_modify(|assignment| {
                assignment.tag_look_ups = vec![TagLookUp { image, asked }]
            });
            let report = eventually("it answers", || {
                node.status().tags.into_iter().find(|report| report.asked == asked)
            });
            report.pinned.map_or(report.error, |image| image.to_string())
        };
        assert_says(&look_up("", 1), "refused the login");
        node.controller.state.lock().login.username = "ci".into();
        node.controller.state.lock().login.password = "hunter2".into();
        assert_says(&look_up("", 2), "/ci/x@sha256:c824a9aa7d2e3471");
        assert_says(&look_up(":proxied", 3), "not an image's manifest");
        assert_says(&look_up(":typo", 4), "no such tag");
    }
);
