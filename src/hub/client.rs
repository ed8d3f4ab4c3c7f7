//! Requests to the hub. Redirects are followed here, so that the token goes to the hub and to no other host.

use std::io;
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use ureq::Body;
use ureq::http::{Method, Request, Response, Uri};

use super::cache::is_plain_name;
use super::connections::Connections;
use super::failure::{Failure, Retries};
use super::settings::{self, Timeout};

const MOST_REDIRECTS: usize = 10;
/// What must be escaped in one part of a path, and in a whole one.
const IN_PART: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const IN_PATH: &AsciiSet = &IN_PART.remove(b'/');

/// What the hub says of a file.
pub(super) struct Remote {
    pub url: String,
    pub commit: String,
    /// The name of its contents.
    pub etag: String,
    pub size: Option<u64>,
    /// In hexadecimal. The hub has one for each large file.
    pub sha256: Option<String>,
}

pub(super) struct Client {
    for_head: Connections,
    for_get: Connections,
    endpoint: String,
    repository: String,
    token: Option<String>,
}

impl Client {
    pub(super) fn new(repository: &str) -> crate::Result<Client> {
        Ok(Client {
            for_head: Connections::new(Timeout::set_by("HF_HUB_ETAG_TIMEOUT")?)?,
            for_get: Connections::new(Timeout::set_by("HF_HUB_DOWNLOAD_TIMEOUT")?)?,
            endpoint: settings::endpoint(),
            repository: repository.to_owned(),
            token: settings::token(),
        })
    }

    /// As [`Client::describe`], but outlasts a hub that is busy for a while.
    pub(super) fn describe_patiently(&self, revision: &str, file: &str) -> Result<Remote, Failure> {
        let mut retries = Retries::default();
        loop {
            match self.describe(revision, file) {
                Ok(remote) => return Ok(remote),
                Err(failure) => retries.after(failure)?,
            }
        }
    }

    pub(super) fn describe(&self, revision: &str, file: &str) -> Result<Remote, Failure> {
        let [repository, revision, file] =
            [(&*self.repository, IN_PATH), (revision, IN_PART), (file, IN_PATH)]
                .map(|(text, escaped)| utf8_percent_encode(text, escaped));
        let url = format!("{}/{repository}/resolve/{revision}/{file}", self.endpoint);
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
        let commit = name("a commit", first("x-repo-commit"))?;
        let etag = name("an entity tag", first("x-linked-etag").or_else(|| content("etag")))?;
        // The hub's storage names a file by another hash of the same length, which a mirror may pass on.
        let is_sha256 = etag.len() == 64
            && etag.bytes().all(|digit| digit.is_ascii_hexdigit())
            && first("x-xet-hash") != Some(&etag);
        Ok(Remote {
            commit,
            sha256: is_sha256.then(|| etag.clone()),
            etag,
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

    /// What it means that reading the body of a file failed.
    pub(super) fn body_failure(&self, cause: io::Error) -> Failure {
        self.for_get.failure("the server", cause.into())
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
        let connections = if method == Method::HEAD { &self.for_head } else { &self.for_get };
        let mut request = Request::builder().method(method).uri(url).header("accept-encoding", "identity");
        if let Some(token) = self.token.as_ref().filter(|_| origin(&self.endpoint).as_ref() == Some(&host)) {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        if start > 0 {
            request = request.header("range", format!("bytes={start}-"));
        }
        accepted(&host, connections.run(&host, request.body(()).map_err(io::Error::other)?)?)
    }
}

fn accepted(host: &str, response: Response<Body>) -> Result<Response<Body>, Failure> {
    let answer = || format!("{host} answered {}", response.status());
    match response.status().as_u16() {
        200..=399 => Ok(response),
        // A private repository looks like none at all to another's token.
        404 if header(&response, "x-error-code") == Some("RepoNotFound") => Err(Failure::Denied(404)),
        404 => Err(Failure::NotFound),
        status @ (401 | 403) => Err(Failure::Denied(status)),
        408 | 429 | 500 | 502..=504 => Err(Failure::Busy { answer: answer(), pause: pause_asked(&response) }),
        _ => Err(Failure::Unreachable(answer())),
    }
}

/// The hub's `RateLimit: "api";r=0;t=55` says that no request is left for 55 seconds.
fn pause_asked(response: &Response<Body>) -> Option<Duration> {
    let limit =
        |key| header(response, "ratelimit")?.split(';').find_map(|part| part.trim().strip_prefix(key));
    // It is rounded down.
    let reset = limit("t=").filter(|_| limit("r=") == Some("0")).and_then(|seconds| seconds.parse().ok());
    let reset = reset.map(|seconds: u64| seconds.saturating_add(1));
    reset.or_else(|| header(response, "retry-after")?.parse().ok()).map(Duration::from_secs)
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
