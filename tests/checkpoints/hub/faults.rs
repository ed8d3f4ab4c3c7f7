//! A hub that is busy, wrong, closed or gone.

use std::fs;

use super::mock::{COMMIT, Fault, Hub};
use super::{MODEL, OFFLINE, tiny_hub};

const ASK_CONFIG: &str = "head /owner/tiny/resolve/main/config.json";
const GET_WEIGHTS: &str = "get /moved/a/b/c/model.safetensors";
const AT_ONCE: &str = "retry-after: 0";

#[track_caller]
fn assert_has_weights(hub: &Hub) {
    let cached = fs::read(hub.cached(&format!("snapshots/{COMMIT}/model.safetensors")));
    assert!(cached.unwrap() == hub.state().files["model.safetensors"]);
}

#[test]
fn a_body_that_differs_from_its_sha256_is_not_kept() {
    let hub = tiny_hub();
    hub.state().faults = vec![(GET_WEIGHTS, Fault::Corrupt)];
    hub.inspect(MODEL, &[]).fails(1, "model.safetensors of hf:owner/tiny: expected the SHA-256");
    hub.inspect(MODEL, OFFLINE).fails(1, "not in the cache");
    hub.inspect(MODEL, &[]).success();
    assert_has_weights(&hub);
}

#[test]
fn a_wrong_beginning_from_an_earlier_try_is_replaced() {
    let hub = tiny_hub();
    hub.state().faults = vec![(GET_WEIGHTS, Fault::Corrupt), (GET_WEIGHTS, Fault::Status(403, AT_ONCE))];
    hub.state().cut = Some(5000);
    hub.inspect(MODEL, &[]).fails(1, "stopped after 5000 bytes");
    hub.state().cut = None;
    hub.inspect(MODEL, &[]).success();
    assert_has_weights(&hub);
}

#[test]
fn a_busy_hub_or_a_broken_connection_is_tried_again() {
    let hub = tiny_hub();
    hub.state().faults = vec![
        (ASK_CONFIG, Fault::Status(429, "ratelimit: \"resolvers\";r=0;t=0")),
        (ASK_CONFIG, Fault::Status(503, AT_ONCE)),
        ("get /moved/a/b/c/config.json", Fault::HangUp(0)),
        ("/tokenizer.json", Fault::Status(502, AT_ONCE)),
        ("/model.safetensors", Fault::Status(429, AT_ONCE)),
        (GET_WEIGHTS, Fault::HangUp(1000)),
        (GET_WEIGHTS, Fault::Status(503, "server: mock")),
    ];
    hub.inspect(MODEL, &[]).success();
    assert!(hub.state().faults.is_empty());
    assert_has_weights(&hub);
}

#[test]
fn a_hub_that_stays_busy_is_given_up() {
    let hub = tiny_hub();
    hub.state().faults = vec![(ASK_CONFIG, Fault::Status(429, "retry-after: 3600"))];
    hub.inspect(MODEL, &[]).fails(1, "429 Too Many Requests, and asks for a pause of 3600s");
    hub.state().status = Some(503);
    hub.inspect(MODEL, &[]).fails(1, "503 Service Unavailable");
    assert_eq!(hub.requests_with(ASK_CONFIG), 6);
}

#[test]
fn the_cache_stands_in_at_once_for_a_hub_that_refuses_or_fails() {
    let hub = tiny_hub();
    hub.inspect(MODEL, &[]).success();
    let refusals = [401, 403, 429, 503, 200].map(|status| Fault::Status(status, AT_ONCE));
    for fault in
        [Fault::Status(404, "x-error-code: RepoNotFound"), Fault::HangUp(0)].into_iter().chain(refusals)
    {
        for request in [ASK_CONFIG, "/generation_config.json"] {
            hub.state().faults = vec![(request, fault)];
            hub.inspect(MODEL, &[]).success();
            assert!(hub.state().requests.last().unwrap().contains(request));
        }
    }
    hub.state().faults = vec![(ASK_CONFIG, Fault::Status(404, "x-error-code: RevisionNotFound"))];
    hub.inspect(MODEL, &[]).fails(1, "the hub has no such");
}

#[test]
fn a_file_that_was_missing_is_asked_for_again() {
    let hub = tiny_hub();
    let weights = hub.state().files.remove("model.safetensors").unwrap();
    hub.inspect(MODEL, &[]).fails(1, "the hub has no such file");
    hub.state().files.insert("model.safetensors".into(), weights);
    hub.inspect(MODEL, &[]).success();

    // As Python notes it.
    let note = hub.cached(&format!(".no_exist/{COMMIT}/generation_config.json"));
    fs::create_dir_all(note.parent().unwrap()).and_then(|()| fs::write(&note, "")).unwrap();
    hub.state().files.insert("generation_config.json".into(), b"{}".into());
    hub.inspect(MODEL, &[]).success();
    assert!(hub.cached(&format!("snapshots/{COMMIT}/generation_config.json")).is_file() && !note.exists());
}

#[test]
fn silence_is_waited_for_once_and_only_as_long_as_the_variables_say() {
    let hub = tiny_hub();
    let (asking, getting) = ([("HF_HUB_ETAG_TIMEOUT", "2")], [("HF_HUB_DOWNLOAD_TIMEOUT", "2")]);
    hub.state().faults = vec![(ASK_CONFIG, Fault::Stall(0)), (GET_WEIGHTS, Fault::Stall(1000))];
    hub.inspect(MODEL, &asking).fails(1, "silent for 2s; HF_HUB_ETAG_TIMEOUT");
    hub.inspect(MODEL, &getting).success();
    assert_has_weights(&hub);
    hub.state().faults = vec![(ASK_CONFIG, Fault::Stall(0))];
    hub.inspect(MODEL, &asking).success();
    assert_eq!(hub.state().requests.len(), 1);
}
