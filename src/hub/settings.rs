//! What the environment says about the hub, in the variables that `huggingface_hub` reads.

use std::path::PathBuf;
use std::time::Duration;

use ureq::{Proxy, ProxyProtocol};

use crate::error::usage;
use crate::{Error, ErrorKind, Result};

const HUB: &str = "https://huggingface.co";
const PROXY_VARIABLES: [&str; 6] =
    ["ALL_PROXY", "all_proxy", "HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"];

pub(super) fn endpoint() -> String {
    variable("HF_ENDPOINT").as_deref().unwrap_or(HUB).trim_end_matches('/').to_owned()
}

pub(super) fn cache_folder() -> Result<PathBuf> {
    let named = path_in("HF_HUB_CACHE").or_else(|| path_in("HUGGINGFACE_HUB_CACHE"));
    let folder = named.or_else(|| Some(home()?.join("hub")));
    folder.ok_or_else(|| Error::new(ErrorKind::Io, "there is no home folder to download to; set HF_HOME"))
}

/// The variable that forbids requests, if one does.
pub(super) fn offline_switch() -> Option<&'static str> {
    let first_set =
        ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"].into_iter().find(|name| variable(name).is_some());
    first_set.filter(|name| is_switched_on(name))
}

pub(super) fn token() -> Option<String> {
    if is_switched_on("HF_HUB_DISABLE_IMPLICIT_TOKEN") {
        return None;
    }
    // Where `hf auth login` saves it.
    let saved = || {
        let path = path_in("HF_TOKEN_PATH").or_else(|| Some(home()?.join("token")))?;
        trimmed(&std::fs::read_to_string(path).ok()?)
    };
    variable("HF_TOKEN").or_else(|| variable("HUGGING_FACE_HUB_TOKEN")).or_else(saved)
}

pub(super) fn user_agent() -> String {
    let origin = variable("HF_HUB_USER_AGENT_ORIGIN").map(|origin| format!("; origin/{origin}"));
    format!("eggfuse/{}{}", env!("CARGO_PKG_VERSION"), origin.unwrap_or_default())
}

pub(super) fn shows_progress() -> bool {
    !is_switched_on("HF_HUB_DISABLE_PROGRESS_BARS")
}

pub(super) fn makes_symlinks() -> bool {
    !is_switched_on("HF_HUB_DISABLE_SYMLINKS")
}

/// How long a server may stay silent.
#[derive(Clone, Copy)]
pub(super) struct Timeout {
    pub duration: Duration,
    pub variable: &'static str,
}

impl Timeout {
    const DEFAULT_SECONDS: u32 = 10;

    pub(super) fn set_by(name: &'static str) -> Result<Timeout> {
        let text = variable(name).unwrap_or_else(|| "0".into());
        let seconds = match text.parse() {
            Ok(0) => Timeout::DEFAULT_SECONDS,
            Ok(seconds) => seconds,
            Err(_) => return Err(usage(format!("expected whole seconds in {name}, found {text:?}"))),
        };
        Ok(Timeout { duration: Duration::from_secs(seconds.into()), variable: name })
    }
}

/// A proxy that is named but not understood is an error, since requests must not go around it.
pub(super) fn proxy() -> Result<Option<Proxy>> {
    let Some(name) = PROXY_VARIABLES.into_iter().find(|name| variable(name).is_some()) else {
        return Ok(None);
    };
    // The value is not shown, since it may hold a password.
    let proxy = Proxy::try_from_env().and_then(resolving_names);
    proxy.map(Some).ok_or_else(|| usage(format!("expected the address of an HTTP or SOCKS proxy in {name}")))
}

/// Has a SOCKS5 proxy look up host names, as Python does: a network that needs one often has no name service.
fn resolving_names(proxy: Proxy) -> Option<Proxy> {
    if proxy.protocol() != ProxyProtocol::Socks5 {
        return Some(proxy);
    }
    let remote = Proxy::builder(ProxyProtocol::Socks5h).host(proxy.host()).port(proxy.port());
    let remote = proxy.username().into_iter().fold(remote, |remote, name| remote.username(name));
    let remote = proxy.password().into_iter().fold(remote, |remote, word| remote.password(word));
    let exempt = variable("NO_PROXY").or_else(|| variable("no_proxy")).unwrap_or_default();
    exempt.split(',').fold(remote, |remote, host| remote.no_proxy(host.trim())).build().ok()
}

fn home() -> Option<PathBuf> {
    let caches = || path_in("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")));
    path_in("HF_HOME").or_else(|| Some(caches()?.join("huggingface")))
}

/// With `~` and `$NAME` expanded.
fn path_in(name: &str) -> Option<PathBuf> {
    let home = || std::env::home_dir()?.into_os_string().into_string().ok();
    let value_of = |name: &str| std::env::var(name).ok();
    Some(shellexpand::full_with_context_no_errors(&variable(name)?, home, value_of).into_owned().into())
}

fn is_switched_on(name: &str) -> bool {
    variable(name).is_some_and(|value| ["1", "on", "yes", "true"].contains(&&*value.to_ascii_lowercase()))
}

/// A variable of the environment, unless it is empty.
fn variable(name: &str) -> Option<String> {
    trimmed(&std::env::var(name).ok()?)
}

fn trimmed(text: &str) -> Option<String> {
    Some(text.trim().to_owned()).filter(|text| !text.is_empty())
}
