//! A scale set's one session: polling its queue, acknowledging, and acquiring jobs.

use std::sync::Arc;

use reqwest::{
    Method, RequestBuilder, Response, StatusCode,
    header::{ACCEPT, CONTENT_TYPE},
};
use serde::Deserialize;
use serde_json::json;
use tartfleet_model::github::{ScaleSetId, SessionId};
use tartfleet_service::now;
use url::Url;

use super::{
    Message, SETS, START, Statistics, below,
    message::{Envelope, Item},
};
use crate::{
    Client, Error,
    gate::{CallOptions, Gate, json},
};

pub struct Session {
    client: Arc<Client>,
    set: ScaleSetId,
    granted: Granted,
    /// The last message that was acknowledged.
    acknowledged: Option<u64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Granted {
    session_id: SessionId,
    /// It has been known to come back empty.
    message_queue_url: Option<String>,
    message_queue_access_token: Option<String>,
    statistics: Option<Statistics>,
}

impl Client {
    /// Fails with 409 while the set has another session, even one of ours.
    pub async fn open_session(
        self: Arc<Self>,
        set: ScaleSetId,
        owner: &str,
    ) -> Result<Session, Error> {
        let (path, body) = (format!("{SETS}/{}/sessions", set.0), json!({"ownerName": owner}));
        let answer = self
            .admin_call(START.once(), Method::POST, &path, |request| request.json(&body))
            .await?;
        Ok(Session { granted: json(answer).await?, client: self, set, acknowledged: None })
    }

    pub async fn close_session(&self, set: ScaleSetId, session: &SessionId) -> Result<(), Error> {
        match self.admin_call(START, Method::DELETE, &path(set, session), |request| request).await {
            Err(error) if !Session::is_gone(&error) => Err(error),
            _ => Ok(()),
        }
    }
}

fn path(set: ScaleSetId, session: &SessionId) -> String {
    format!("{SETS}/{}/sessions/{}", set.0, session.0)
}

impl Session {
    /// Whether an error from a call on the session itself means that there is none any more.
    pub fn is_gone(error: &Error) -> bool {
        matches!(error.status(), Some(400 | 404))
    }

    pub fn id(&self) -> &SessionId {
        &self.granted.session_id
    }

    /// Returns the statistics from opening or the last refresh. They are returned only once, as
    /// they soon go stale.
    pub fn take_statistics(&mut self) -> Option<Statistics> {
        self.granted.statistics.take()
    }

    /// The queue's URL and its token. `None` if only a refresh can supply them.
    fn queue(&self) -> Option<(Url, &str)> {
        let url = self.granted.message_queue_url.as_deref()?.parse().ok()?;
        Some((url, self.granted.message_queue_access_token.as_deref()?))
    }

    pub fn can_poll(&self) -> bool {
        self.queue().is_some()
    }

    /// Gets a new queue token, and with it fresh statistics.
    pub async fn refresh(&mut self) -> Result<(), Error> {
        let path = path(self.set, self.id());
        self.granted =
            json(self.client.admin_call(START, Method::PATCH, &path, |request| request).await?)
                .await?;
        Ok(())
    }

    pub async fn close(self) -> Result<(), Error> {
        self.client.close_session(self.set, self.id()).await
    }

    /// Waits for a message. `None` means that there is no news, not that there are no jobs.
    pub async fn poll(&mut self, capacity: u32) -> Result<Option<Message>, Error> {
        let (client, last) = (self.client.clone(), self.acknowledged.filter(|&id| id > 0));
        let poll = |queue: Url| {
            Ok((client.http()?.get(queue).timeout(client.timeouts.poll))
                .query(&Vec::from_iter(last.map(|id| ("lastMessageId", id))))
                .header(ACCEPT, "application/json; api-version=6.0-preview")
                .header("X-ScaleSetMaxCapacity", capacity.min(i32::MAX.cast_unsigned())))
        };
        // A poll that times out is not retried. The caller refreshes the session instead of waiting
        // that long again.
        let answer = self.queue_call(&client.queue, START.once(), poll).await?;
        if answer.status() == StatusCode::ACCEPTED {
            return Ok(None);
        }
        Ok(Some(json::<Envelope>(answer).await?.open(client.github.url.origin(), now())))
    }

    /// Acknowledges a message. Until then, GitHub delivers it again.
    pub async fn acknowledge(&mut self, message: u64) -> Result<(), Error> {
        let client = self.client.clone();
        let delete = |queue| {
            let request = client.http()?.delete(below(&queue, &message.to_string()));
            Ok(request.header(CONTENT_TYPE, "application/json"))
        };
        match self.queue_call(&client.queue, START, delete).await {
            // A 404 means that an earlier try, whose answer was lost, has already removed it.
            Err(error) if error.status() != Some(404) => return Err(error),
            _ => self.acknowledged = Some(message),
        }
        Ok(())
    }

    /// Asks for offered jobs. Those that are won then come as assigned.
    pub async fn acquire(&mut self, requests: &[i64]) -> Result<(), Error> {
        if requests.is_empty() {
            return Ok(());
        }
        let (client, path) = (self.client.clone(), format!("{SETS}/{}/acquirejobs", self.set.0));
        let service = client.service().await?;
        let post =
            |_| Ok(client.service_request(Method::POST, &service.url, &path)?.json(requests));
        self.queue_call(&client.service, START, post).await.map(drop)
    }

    /// Every job on offer, for when the message that offered one was lost.
    pub async fn offered(&self) -> Result<Vec<i64>, Error> {
        let path = format!("{SETS}/{}/acquirablejobs", self.set.0);
        match self.client.admin_list::<Item>(START, &path, &[]).await {
            Ok(items) => Ok(items.into_iter().filter_map(|item| item.runner_request_id).collect()),
            // GitHub's own client no longer makes this call, so a server may lack it.
            Err(error) if error.status() == Some(404) => Ok(Vec::new()),
            Err(error) => Err(error),
        }
    }

    /// Makes a call with the queue token, and once more after a refresh if that has expired.
    async fn queue_call(
        &mut self,
        gate: &Gate,
        options: CallOptions,
        request: impl Fn(Url) -> Result<RequestBuilder, Error>,
    ) -> Result<Response, Error> {
        let mut may_refresh = true;
        loop {
            let (queue, token) =
                self.queue().ok_or(Error::NoAnswer("the session has no queue".into()))?;
            match gate.send(options, request(queue)?.bearer_auth(token)).await {
                Err(error) if error.status() == Some(401) && may_refresh => {
                    self.granted.message_queue_access_token = None;
                    self.refresh().await.map_err(Error::before("refresh the session"))?;
                    may_refresh = false;
                }
                result => return result,
            }
        }
    }
}
