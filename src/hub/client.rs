//! Requests to the hub. Redirects are followed here, so that the token goes to the hub and to no other host.

use std::time::Duration;

use ureq::http::{Method, Request, Response, Uri};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

use super::cache::{self, is_plain_name};
use super::variable;

const HUB: &str = "https://huggingface.co";
const MOST_REDIRECTS: usize = 10;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const SILENCE_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("the hub has no such file, revision or repository")]
    NotFound,
    #[error(
        "the hub refused it (status {0}); check the name, and set HF_TOKEN if the model is private or gated"
    )]
    Denied(u16),
    /// The cache may stand in for the hub.
    #[error("{0}")]
    Unreachable(String),
    #[error("the hub's answer makes no sense: {0}")]
    Nonsense(String),
}

/// What the hub says of a file.
pub(super) struct Remote {
    pub url: String,
    pub commit: String,
    /// The name of its contents.
    pub etag: String,
    pub size: Option<u64>,
}

pub(super) struct Client {
    agent: Agent,
    endpoint: String,
    repository: String,
    token: Option<String>,
}

impl Client {
    pub(super) fn new(repository: &str) -> Client {
        #[allow(
            deprecated,
            reason = "ring lacks post-quantum key exchange, but the other provider is a large C build"
        )]
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(rustls::crypto::ring::default_provider().into());
        let config = Agent::config_builder()
            .http_status_as_error(false)
            .max_redirects(0)
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_per_read(Some(SILENCE_TIMEOUT))
            .user_agent(concat!("eggfuse/", env!("CARGO_PKG_VERSION")))
            .tls_config(tls.build());
        // Where `hf auth login` saves it.
        let saved = || Some(std::fs::read_to_string(cache::home()?.join("token")).ok()?.trim().to_owned());
        Client {
            agent: config.build().into(),
            endpoint: variable("HF_ENDPOINT").as_deref().unwrap_or(HUB).trim_end_matches('/').to_owned(),
            repository: repository.to_owned(),
            token: variable("HF_TOKEN").or_else(saved).filter(|token| !token.is_empty()),
        }
    }

    pub(super) fn describe(&self, revision: &str, file: &str) -> Result<Remote, Failure> {
        let path = escaped(&format!("{}/resolve/{revision}/{file}", self.repository));
        let url = format!("{}/{path}", self.endpoint);
        let responses = self.follow(Method::HEAD, &url, 0)?;
        let first = |name| responses.iter().find_map(|response| header(response, name));
        let content = |name| header(responses.last().filter(|last| last.status().is_success())?, name);
        let name = |what: &str, found: Option<&str>| {
            let name = found.map(|name| name.trim_start_matches("W/").trim_matches('"'));
            let name = name.filter(|name| is_plain_name(name)).map(str::to_owned);
            name.ok_or_else(|| {
                Failure::Nonsense(format!("expected {what}, found {:?}", found.unwrap_or_default()))
            })
        };
        Ok(Remote {
            commit: name("a commit", first("x-repo-commit"))?,
            etag: name("an entity tag", first("x-linked-etag").or_else(|| content("etag")))?,
            size: first("x-linked-size")
                .or_else(|| content("content-length"))
                .and_then(|size| size.parse().ok()),
            url,
        })
    }

    /// Asks for a file's bytes from `start` on. The server may send all of them instead.
    pub(super) fn get(&self, remote: &Remote, start: u64) -> Result<Response<Body>, Failure> {
        Ok(self.follow(Method::GET, &remote.url, start)?.pop().expect("a request has a response"))
    }

    /// The redirects from `url`, and the response that they lead to.
    fn follow(&self, method: Method, url: &str, start: u64) -> Result<Vec<Response<Body>>, Failure> {
        let (mut url, mut responses) = (url.to_owned(), Vec::new());
        while responses.len() <= MOST_REDIRECTS {
            let response = self.request(method.clone(), &url, start)?;
            // A large file lies on another host, but the hub's redirect says all that there is to know of it.
            let is_described = method == Method::HEAD && header(&response, "x-linked-etag").is_some();
            let location = header(&response, "location").filter(|_| response.status().is_redirection());
            let next = location.filter(|_| !is_described).map(|location| resolve(&url, location));
            responses.push(response);
            let Some(next) = next else { return Ok(responses) };
            url = next;
        }
        Err(Failure::Nonsense(format!("more than {MOST_REDIRECTS} redirects")))
    }

    fn request(&self, method: Method, url: &str, start: u64) -> Result<Response<Body>, Failure> {
        let host =
            origin(url).ok_or_else(|| Failure::Unreachable(format!("{url:?} is not an HTTP address")))?;
        let mut request = Request::builder().method(method).uri(url).header("accept-encoding", "identity");
        if let Some(token) = self.token.as_ref().filter(|_| origin(&self.endpoint).as_ref() == Some(&host)) {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        if start > 0 {
            request = request.header("range", format!("bytes={start}-"));
        }
        let response =
            request.body(()).map_err(ureq::Error::from).and_then(|request| self.agent.run(request));
        let response =
            response.map_err(|cause| Failure::Unreachable(format!("{host} is out of reach ({cause})")))?;
        match response.status().as_u16() {
            200..=399 => Ok(response),
            404 => Err(Failure::NotFound),
            status @ (401 | 403) => Err(Failure::Denied(status)),
            _ => Err(Failure::Unreachable(format!("{host} answered {}", response.status()))),
        }
    }
}

pub(super) fn header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// The scheme, the host and the port.
fn origin(url: &str) -> Option<String> {
    let uri: Uri = url.parse().ok()?;
    let port = uri.port().map_or(String::new(), |port| format!(":{port}"));
    Some(format!("{}://{}{port}", uri.scheme()?, uri.host()?).to_ascii_lowercase())
}

/// Where a redirect from `url` leads.
fn resolve(url: &str, location: &str) -> String {
    let base = if location.starts_with("http://") || location.starts_with("https://") {
        ""
    } else if location.starts_with("//") {
        url.split("//").next().unwrap_or_default()
    } else if location.starts_with('/') {
        url.match_indices('/').nth(2).map_or(url, |(path, _)| &url[..path])
    } else {
        url.split('?').next().unwrap_or_default().trim_end_matches(|letter| letter != '/')
    };
    format!("{base}{location}")
}

fn escaped(path: &str) -> String {
    let escape = |byte: u8| match byte {
        _ if byte.is_ascii_alphanumeric() || b"/-._~".contains(&byte) => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    path.bytes().map(escape).collect()
}
