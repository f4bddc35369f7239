//! Requests to the management API and to the Prometheus plugin.

use std::fmt;
use std::time::Duration;

use reqwest::redirect::Policy;
use reqwest::{Client, Method, RequestBuilder, Response, StatusCode, Url};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::error::{Context, Error, Result};
use crate::secrets::without_password;
use crate::transport::{Credentials, TlsFiles};

const USUAL_DEADLINE: Duration = Duration::from_secs(15);
const CONNECT_DEADLINE: Duration = Duration::from_secs(4);
/// The broker closes a connection after 5 idle seconds, and a request sent just then is lost.
const IDLE_CONNECTION: Duration = Duration::from_secs(3);
/// The most that the management API gives in one page.
const PAGE_SIZE: &str = "500";

type Query<'a> = &'a [(&'a str, &'a str)];
type Answer<T> = Result<T, HttpError>;

/// A base address, with the credentials for it.
#[derive(Clone)]
pub struct Http {
    client: Client,
    base: Url,
    credentials: Credentials,
    deadline: Duration,
}

#[derive(Debug)]
pub struct HttpError {
    /// Absent if there was no answer.
    pub status: Option<StatusCode>,
    /// Waiting will not help: the address, certificate or credentials are wrong.
    pub misconfigured: bool,
    pub error: Error,
}

impl HttpError {
    pub fn is_denied(&self) -> bool {
        matches!(self.status, Some(StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN))
    }

    pub fn is_refusal(&self) -> bool {
        self.status.is_some_and(|status| status.is_client_error())
    }

    pub fn is_missing(&self) -> bool {
        self.status == Some(StatusCode::NOT_FOUND)
    }
}

impl From<HttpError> for Error {
    fn from(failure: HttpError) -> Self {
        failure.error
    }
}

impl Http {
    pub fn new(address: &str, fallback: &Credentials, tls: &TlsFiles) -> Result<Self> {
        let (credentials, bare) = fallback.take_from(address)?;
        // People paste the address of a page as often as the base.
        let bare = bare.split('#').next().unwrap_or_default();
        let bare = bare.trim_end_matches('/').trim_end_matches("/api").trim_end_matches("/metrics");
        let refuse = |fault| Error::input(format!("`{}` {fault}", without_password(address)));
        let base = Url::parse(bare).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let base = base.ok_or_else(|| refuse("is not an HTTP address").help("write http://host:15672"))?;
        if base.query().is_some() {
            return Err(refuse("cannot take a query"));
        }
        let tls = tls.config(base.scheme() == "https")?;
        // AMQP goes to the broker directly, so its figures and credentials do too.
        let direct = Client::builder().no_proxy().redirect(Policy::none());
        let builder = direct.connect_timeout(CONNECT_DEADLINE).pool_idle_timeout(IDLE_CONNECTION);
        let client = builder.tls_backend_preconfigured((*tls).clone()).build().cannot("set up HTTP")?;
        Ok(Self { client, base, credentials, deadline: USUAL_DEADLINE })
    }

    #[must_use]
    pub fn with_deadline(&self, deadline: Duration) -> Self {
        Self { deadline, ..self.clone() }
    }

    fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        let mut url = self.base.clone();
        url.path_segments_mut().expect("an HTTP address has a path").pop_if_empty().extend(path);
        let request = self.client.request(method, url).timeout(self.deadline);
        match &self.credentials.user {
            Some(user) => request.basic_auth(user, self.credentials.password.as_ref()),
            None => request,
        }
    }

    fn unanswered(&self, cause: reqwest::Error) -> HttpError {
        let causes = std::iter::successors(Some(&cause as &dyn std::error::Error), |error| error.source());
        let root = causes.last().map(ToString::to_string).unwrap_or_default();
        let error = if cause.is_timeout() {
            Error::run(format!("{self} did not answer in time"))
        } else if root.contains("certificate") {
            Error::run(format!("cannot trust {self}: {root}")).help("give its certificate authority with --tls-ca")
        } else {
            Error::run(format!("cannot read {self}: {root}")).help("check the address, and that the plugin is enabled")
        };
        HttpError { status: None, misconfigured: cause.is_connect(), error }
    }

    async fn send(&self, request: RequestBuilder) -> Answer<Response> {
        let response = request.send().await.map_err(|cause| self.unanswered(cause))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let body: Value = response.json().await.unwrap_or_default();
        let reason = body["reason"].as_str().map(|reason| format!(" ({})", reason.trim().replace('\n', " ")));
        let error = Error::run(format!("{self} answered {status}{}", reason.unwrap_or_default()));
        let mut failure = HttpError { status: Some(status), misconfigured: !status.is_server_error(), error };
        if failure.is_denied() {
            failure.error = failure.error.help(match &self.credentials.user {
                Some(user) => format!("check the password, and that `{user}` has the monitoring tag"),
                None => "the login of amqps:// is not sent over http://: use https://, or put a login in this address"
                    .into(),
            });
        }
        Err(failure)
    }

    pub async fn get(&self, path: &[&str], query: Query<'_>) -> Answer<Response> {
        self.send(self.request(Method::GET, path).query(query)).await
    }

    pub async fn text(&self, path: &[&str], query: Query<'_>) -> Answer<String> {
        self.get(path, query).await?.text().await.map_err(|cause| self.unanswered(cause))
    }

    pub async fn json<T: DeserializeOwned>(&self, path: &[&str], query: Query<'_>) -> Answer<T> {
        self.get(path, query).await?.json().await.map_err(|cause| self.unanswered(cause))
    }

    /// Goes through a list a page at a time.
    pub async fn each_item(&self, path: &[&str], query: Query<'_>, mut visit: impl FnMut(&Value)) -> Answer<()> {
        for page in 1u64.. {
            let number = page.to_string();
            let query = [query, &[("page", &number), ("page_size", PAGE_SIZE)]].concat();
            let reply: Value = self.json(path, &query).await?;
            reply["items"].as_array().into_iter().flatten().for_each(&mut visit);
            if reply["page_count"].as_u64().is_none_or(|pages| page >= pages) {
                break;
            }
        }
        Ok(())
    }

    /// How many lines a reply has that are not comments, without holding it in memory.
    pub async fn count_data_lines(&self, path: &[&str]) -> Answer<u64> {
        let mut response = self.get(path, &[]).await?;
        let (mut lines, mut previous) = (0, b'\n');
        while let Some(chunk) = response.chunk().await.map_err(|cause| self.unanswered(cause))? {
            for byte in chunk {
                lines += u64::from(previous == b'\n' && !matches!(byte, b'#' | b'\n'));
                previous = byte;
            }
        }
        Ok(lines)
    }

    pub async fn put(&self, path: &[&str], body: &Value) -> Answer<()> {
        self.send(self.request(Method::PUT, path).json(body)).await.map(drop)
    }

    /// Deleting what is already gone succeeds.
    pub async fn delete(&self, path: &[&str]) -> Answer<()> {
        match self.send(self.request(Method::DELETE, path)).await {
            Err(failure) if !failure.is_missing() => Err(failure),
            _ => Ok(()),
        }
    }
}

impl fmt::Display for Http {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.base.as_str().trim_end_matches('/'))
    }
}
