//! The variables of `huggingface_hub`, and proxies.

use std::fs;

use super::mock::{COMMIT, Proxy};
use super::{MODEL, tiny_hub};

#[test]
fn the_cache_is_where_python_would_put_it() {
    let hub = tiny_hub();
    let home = hub.home.path().to_str().unwrap();
    for (name, value, folder) in [
        ("HUGGINGFACE_HUB_CACHE", "~/older", "older"),
        ("HF_HUB_CACHE", "$HOME/named", "named"),
        ("HF_HOME", "${HOME}/home", "home/hub"),
        ("HF_HOME", "~", "hub"),
    ] {
        hub.inspect(MODEL, &[("HOME", home), (name, value)]).success();
        assert!(
            hub.home.path().join(folder).join("models--owner--tiny/refs/main").is_file(),
            "{name}={value}"
        );
    }
}

#[test]
fn the_token_is_the_one_that_python_would_send() {
    let hub = tiny_hub();
    hub.state().status = Some(401);
    let elsewhere = hub.home.path().join("elsewhere");
    fs::write(hub.home.path().join("token"), "saved\n")
        .and_then(|()| fs::write(&elsewhere, "moved"))
        .unwrap();
    for (variable, sent) in [
        (("HF_TOKEN", ""), Some("saved")),
        (("HF_TOKEN_PATH", elsewhere.to_str().unwrap()), Some("moved")),
        (("HUGGING_FACE_HUB_TOKEN", "older"), Some("older")),
        (("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1"), None),
    ] {
        hub.inspect(MODEL, &[("HF_TOKEN", ""), variable]).fails(1, "status 401");
        let request = &hub.state().requests[0];
        assert_eq!(request.lines().find_map(|line| line.strip_prefix("authorization: bearer ")), sent);
    }
}

#[test]
fn switches_have_their_effect() {
    let hub = tiny_hub();
    hub.inspect(MODEL, &[("TRANSFORMERS_OFFLINE", "1")]).fails(1, "TRANSFORMERS_OFFLINE is set");
    hub.inspect(MODEL, &[("HF_HUB_ETAG_TIMEOUT", "soon")]).fails(2, "whole seconds in HF_HUB_ETAG_TIMEOUT");
    hub.inspect(MODEL, &[("HF_HUB_DISABLE_SYMLINKS", "1"), ("HF_HUB_USER_AGENT_ORIGIN", "here")]).success();
    assert!(hub.cached(&format!("snapshots/{COMMIT}/config.json")).symlink_metadata().unwrap().is_file());
    assert!(hub.state().requests.iter().all(|request| request.contains("; origin/here")));
}

#[test]
fn every_request_goes_through_a_socks_proxy() {
    for (name, scheme) in [("ALL_PROXY", "socks5"), ("http_proxy", "socks5h")] {
        let (hub, proxy) = (tiny_hub(), Proxy::start());
        let (address, endpoint) =
            (format!("{scheme}://{}", proxy.address), hub.endpoint.replace("127.0.0.1", "localhost"));
        hub.inspect(MODEL, &[(name, &address), ("HF_ENDPOINT", &endpoint)]).success();
        let hosts = std::mem::take(&mut *proxy.hosts.lock().unwrap());
        assert_eq!(hosts.len(), hub.state().requests.len());
        assert_eq!(hosts[0], "localhost");

        hub.inspect(MODEL, &[(name, &address), ("NO_PROXY", "localhost,127.0.0.1")]).success();
        assert!(proxy.hosts.lock().unwrap().is_empty() && !hub.state().requests.is_empty());
    }
}

#[test]
fn a_proxy_that_is_not_understood_is_not_bypassed() {
    let hub = tiny_hub();
    hub.inspect(MODEL, &[("ALL_PROXY", "socks6://127.0.0.1:1")]).fails(2, "proxy in ALL_PROXY");
    assert!(hub.state().requests.is_empty());
}
