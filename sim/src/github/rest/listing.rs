//! Pages of a listing, and the `Link` header between them.

use serde_json::{Value, json};

use super::PREFIX;
use crate::github::Request;
use crate::github::reply::Reply;
use crate::github::world::World;

/// The page of `all` that the request asks for: under `key` beside a count, or else as a bare array.
pub fn page<T>(
    world: &World,
    request: &Request,
    key: Option<&str>,
    all: &[T],
    describe: impl Fn(&T) -> Value,
) -> Reply {
    let (page, size) = (request.page(), request.count("per_page").unwrap_or(30).min(100));
    let shown: Value =
        all.chunks(size).nth(page - 1).unwrap_or_default().iter().map(describe).collect();
    let reply = Reply::ok(match key {
        Some(key) => json!({"total_count": all.len(), key: shown}),
        None => shown,
    });

    let last = all.len().div_ceil(size);
    let back = (page > 1).then(|| [("prev", page - 1), ("first", 1)]);
    let on = (page < last).then(|| [("next", page + 1), ("last", last)]);
    let links = back.into_iter().chain(on).flatten();
    let links: Vec<_> =
        links.map(|(relation, page)| link(&world.url, request, relation, page)).collect();
    if links.is_empty() { reply } else { reply.header("link", links.join(", ")) }
}

pub fn link(origin: &str, request: &Request, relation: &str, page: usize) -> String {
    let mut query = form_urlencoded::Serializer::new(String::new());
    query.extend_pairs(
        form_urlencoded::parse(request.query.as_bytes()).filter(|(key, _)| key != "page"),
    );
    let query = query.append_pair("page", &page.to_string()).finish();
    format!("<{origin}{PREFIX}{}?{query}>; rel=\"{relation}\"", request.path)
}
