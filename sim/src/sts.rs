//! AWS STS, as far as `GetCallerIdentity`. It checks Signature Version 4 with code of its own.

use std::{
    collections::HashMap,
    net::Ipv4Addr,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use aws_lc_rs::{
    digest::{SHA256, digest},
    hmac,
};
use axum::{
    Router,
    body::Bytes,
    extract::State,
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Redirect, Response},
    routing::post,
};
use jiff::{SignedDuration, Timestamp, civil::DateTime, tz::TimeZone};
use tokio::net::TcpListener;
use tokio_util::sync::{CancellationToken, DropGuard};

const NAMESPACE: &str = "https://sts.amazonaws.com/doc/2011-06-15/";
const ALGORITHM: &str = "AWS4-HMAC-SHA256";
/// How far a signature's date may be from the present.
const MAX_SKEW: SignedDuration = SignedDuration::from_mins(15);

/// Serves every region, until it is dropped.
pub struct Sts {
    url: String,
    world: Shared,
    _running: DropGuard,
}

/// What the metadata service would give an instance.
#[derive(Clone, Debug)]
pub struct Keys {
    pub key_id: String,
    pub secret: String,
    pub session_token: String,
}

#[derive(Clone, Debug)]
pub enum Fault {
    Unavailable,
    RedirectTo(String),
    /// A megabyte follows the answer.
    Padded,
}

#[derive(Clone, Default)]
struct Shared(Arc<Mutex<World>>);

#[derive(Default)]
struct World {
    /// By key id.
    sessions: HashMap<String, Session>,
    fault: Option<Fault>,
    calls: usize,
}

struct Session {
    keys: Keys,
    account: String,
    role: String,
    name: String,
}

struct Refusal(StatusCode, &'static str);

const INCOMPLETE: Refusal = Refusal(StatusCode::BAD_REQUEST, "IncompleteSignature");
const MISMATCH: Refusal = Refusal(StatusCode::FORBIDDEN, "SignatureDoesNotMatch");

impl Sts {
    pub async fn start() -> anyhow::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let url = format!("http://{}", listener.local_addr()?);
        let (world, stopping) = (Shared::default(), CancellationToken::new());
        let app = Router::new().route("/", post(answer)).with_state(world.clone());
        let serving = axum::serve(listener, app).into_future();
        tokio::spawn(stopping.clone().run_until_cancelled_owned(serving));
        Ok(Self { url, world, _running: stopping.drop_guard() })
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// New keys for a session of a role. EC2 names an instance's session by the instance's id.
    pub fn credentials_for(&self, account: &str, role: &str, session: &str) -> Keys {
        let random = |length| (0..length).map(|_| fastrand::alphanumeric()).collect::<String>();
        let keys = Keys {
            key_id: format!("ASIA{}", random(16).to_uppercase()),
            secret: random(40),
            session_token: format!("{}/+{}==", random(600), random(600)),
        };
        let (account, role, name) = (account.into(), role.into(), session.into());
        let session = Session { keys: keys.clone(), account, role, name };
        self.world.lock().sessions.insert(keys.key_id.clone(), session);
        keys
    }

    pub fn set_fault(&self, fault: Option<Fault>) {
        self.world.lock().fault = fault;
    }

    /// How many calls have come, good or bad.
    pub fn calls(&self) -> usize {
        self.world.lock().calls
    }
}

impl Keys {
    /// As the variables that the AWS SDKs read.
    pub fn variables(&self) -> [(&'static str, &str); 3] {
        [
            ("AWS_ACCESS_KEY_ID", &self.key_id),
            ("AWS_SECRET_ACCESS_KEY", &self.secret),
            ("AWS_SESSION_TOKEN", &self.session_token),
        ]
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, World> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

async fn answer(State(world): State<Shared>, headers: HeaderMap, body: Bytes) -> Response {
    let mut world = world.lock();
    world.calls += 1;
    let padding = match &world.fault {
        Some(Fault::Unavailable) => {
            return Refusal(StatusCode::SERVICE_UNAVAILABLE, "ServiceUnavailable").into_response();
        }
        Some(Fault::RedirectTo(url)) => return Redirect::temporary(url).into_response(),
        Some(Fault::Padded) => " ".repeat(1 << 20),
        None => String::new(),
    };
    let identity =
        world.signer(&headers, &body).and_then(|Session { account, role, name, .. }| {
            let form: HashMap<_, _> = form_urlencoded::parse(&body).collect();
            if form.get("Action").is_none_or(|action| action != "GetCallerIdentity") {
                return Err(Refusal(StatusCode::BAD_REQUEST, "InvalidAction"));
            }
            Ok(format!(
                "<GetCallerIdentityResponse xmlns=\"{NAMESPACE}\">
  <GetCallerIdentityResult>
    <Arn>arn:aws:sts::{account}:assumed-role/{role}/{name}</Arn>
    <UserId>AROAEXAMPLE:{name}</UserId>
    <Account>{account}</Account>
  </GetCallerIdentityResult>
  <ResponseMetadata><RequestId>1</RequestId></ResponseMetadata>
</GetCallerIdentityResponse>
{padding}"
            ))
        });
    identity.into_response()
}

impl World {
    fn signer(&self, headers: &HeaderMap, body: &[u8]) -> Result<&Session, Refusal> {
        let header = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
        let fields = header("authorization").and_then(|value| value.strip_prefix(ALGORITHM));
        let fields = fields.ok_or(INCOMPLETE)?.split(',');
        let fields: HashMap<_, _> =
            fields.filter_map(|field| field.trim().split_once('=')).collect();
        let field = |name| fields.get(name).copied().ok_or(INCOMPLETE);
        let (key_id, scope) = field("Credential")?.split_once('/').ok_or(INCOMPLETE)?;
        let session = (self.sessions.get(key_id))
            .filter(|session| header("x-amz-security-token") == Some(&session.keys.session_token))
            .ok_or(Refusal(StatusCode::FORBIDDEN, "InvalidClientTokenId"))?;

        let date = header("x-amz-date").ok_or(INCOMPLETE)?;
        let signed_at = DateTime::strptime("%Y%m%dT%H%M%SZ", date)
            .and_then(|time| TimeZone::UTC.to_timestamp(time))
            .map_err(|_| INCOMPLETE)?;
        let names = field("SignedHeaders")?;
        if signed_at.duration_until(Timestamp::now()).abs() > MAX_SKEW
            || !scope.starts_with(&signed_at.strftime("%Y%m%d/").to_string())
            || !scope.ends_with("/sts/aws4_request")
            || !names.split(';').any(|name| name == "host")
        {
            return Err(MISMATCH);
        }

        let lines = names.split(';').map(|name| Some(format!("{name}:{}\n", header(name)?.trim())));
        let lines: String = lines.collect::<Option<_>>().ok_or(MISMATCH)?;
        let request = format!("POST\n/\n\n{lines}\n{names}\n{}", sha256(body));
        let text = format!("{ALGORITHM}\n{date}\n{scope}\n{}", sha256(request.as_bytes()));
        let secret = format!("AWS4{}", session.keys.secret).into_bytes();
        let signature = scope.split('/').chain([text.as_str()]).fold(secret, |key, part| {
            hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), part.as_bytes()).as_ref().to_vec()
        });
        if hex::encode(signature) == field("Signature")? { Ok(session) } else { Err(MISMATCH) }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let Self(status, code) = self;
        let side = if status.is_server_error() { "Receiver" } else { "Sender" };
        let error = format!("<Type>{side}</Type><Code>{code}</Code><Message>{status}</Message>");
        let body = format!("<Error>{error}</Error><RequestId>1</RequestId>");
        (status, format!("<ErrorResponse xmlns=\"{NAMESPACE}\">{body}</ErrorResponse>"))
            .into_response()
    }
}

fn sha256(bytes: &[u8]) -> String {
    hex::encode(digest(&SHA256, bytes))
}
