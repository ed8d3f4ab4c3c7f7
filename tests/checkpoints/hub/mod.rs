//! `hf:` names, against a hub that each test starts on 127.0.0.1.

mod environment;
mod faults;
mod mock;

use std::collections::BTreeMap;

use serde_json::json;

use super::tiny::Tiny;
use crate::support::{EGGFUSE, IR_OPT};
use mock::{COMMIT, Hub, TOKEN};

const MODEL: &str = "hf:owner/tiny";
const OFFLINE: &[(&str, &str)] = &[("HF_HUB_OFFLINE", "true")];

fn tiny_hub() -> Hub {
    Hub::start(Tiny::new(json!({})).files(1))
}

#[test]
fn a_checkpoint_is_downloaded_once_into_the_standard_layout() {
    let files = Tiny::new(json!({})).files(2);
    let hub = Hub::start(files.clone());
    hub.inspect(MODEL, OFFLINE).fails(1, "not in the cache, and HF_HUB_OFFLINE is set");
    assert!(hub.run(EGGFUSE, &["run", MODEL, "--dim", "sequence=3"], &[]).success().contains("logits"));
    for request in &hub.state().requests {
        let is_to_hub = request.lines().any(|line| line == hub.endpoint.replace("http://", "host: "));
        assert_eq!(request.contains(&format!("authorization: bearer {TOKEN}")), is_to_hub, "{request}");
    }
    assert_eq!(std::fs::read_to_string(hub.cached("refs/main")).unwrap(), COMMIT);
    for (name, contents) in files {
        let path = hub.cached(&format!("snapshots/{COMMIT}/{name}"));
        assert_eq!(std::fs::read(&path).unwrap(), contents);
        assert!(cfg!(not(unix)) || path.read_link().unwrap().starts_with("../../blobs"));
    }

    assert!(hub.run(IR_OPT, &[MODEL], &[]).success().contains("prim.weight"));
    assert_eq!(hub.requests_with("get /") + hub.requests_with("-of-"), 0);
    hub.run(EGGFUSE, &["bench", MODEL, "--new-tokens", "2"], OFFLINE).success();
    assert!(hub.state().requests.is_empty());
}

#[test]
fn an_interrupted_download_is_not_used_and_goes_on_where_it_stopped() {
    let files = Tiny::new(json!({})).files(1);
    let hub = Hub::start(files.clone());
    let weights = format!("snapshots/{COMMIT}/model.safetensors");
    hub.state().cut = Some(5000);
    hub.inspect(MODEL, &[])
        .fails(1, "model.safetensors of hf:owner/tiny: the download stopped after 5000 bytes");
    assert!(!hub.cached(&weights).exists() && !hub.cached("refs/main").exists());
    hub.inspect(MODEL, OFFLINE).fails(1, "not in the cache");
    hub.state().cut = None;
    hub.inspect(MODEL, &[]).success();
    assert!(hub.state().requests.iter().any(|request| request.contains("range: bytes=5000-")));
    assert_eq!(std::fs::read(hub.cached(&weights)).unwrap(), files["model.safetensors"]);
}

#[test]
fn a_download_stops_at_the_size_that_was_announced() {
    let hub = tiny_hub();
    hub.state().linked_size = Some(100);
    hub.inspect(MODEL, &[]).fails(1, "stopped after 101 bytes: expected 100 bytes");
}

/// A protobuf field of fewer than 128 bytes.
fn field(number: u8, parts: &[&[u8]]) -> Vec<u8> {
    [&[number << 3 | 2, parts.concat().len() as u8], &parts.concat()[..]].concat()
}

/// An ONNX model whose output is one f32, which lies in the file `location`.
fn onnx_with_external_data(location: &str) -> Vec<u8> {
    let place = field(13, &[&field(1, &[b"location"]), &field(2, &[location.as_bytes()])]);
    let weight = field(5, &[&[1 << 3, 1, 2 << 3, 1, 14 << 3, 1], &field(8, &[b"w"]), &place]);
    let node = field(1, &[&field(1, &[b"w"]), &field(2, &[b"y"]), &field(4, &[b"Neg"])]);
    [field(7, &[&node, &weight, &field(12, &[&field(1, &[b"y"])])]), field(8, &[&[2 << 3, 17]])].concat()
}

#[test]
fn an_onnx_file_brings_its_external_data() {
    let hub = Hub::start(BTreeMap::from([
        ("onnx/model.onnx".into(), onnx_with_external_data("model.data")),
        ("onnx/model.data".into(), 2.5f32.to_le_bytes().into()),
        ("stray.onnx".into(), onnx_with_external_data("../../stray.data")),
    ]));
    assert!(hub.run(EGGFUSE, &["run", "hf:owner/tiny/onnx/model.onnx"], &[]).success().contains("-2.5"));
    hub.inspect("hf:owner/tiny/stray.onnx", &[]).fails(1, "does not lie within the repository");
    hub.inspect("hf:owner/tiny/absent.onnx", &[])
        .fails(1, "absent.onnx of hf:owner/tiny: the hub has no such");
}

#[test]
fn a_part_of_a_gguf_file_brings_the_others() {
    let names = [1, 2].map(|part| format!("q/m-0000{part}-of-00002.gguf"));
    let hub = Hub::start(names.into_iter().zip(super::gguf::split_file()).collect());
    for environment in [&[], OFFLINE] {
        let report = hub.inspect("hf:owner/tiny/q/m-00001-of-00002.gguf", environment).success();
        assert!(report.contains("2 attention"), "{report}");
    }
}

#[test]
fn a_revision_may_have_slashes() {
    let hub = tiny_hub();
    hub.state().files.insert("onnx/model.onnx".into(), onnx_with_external_data("model.data"));
    hub.state().files.insert("onnx/model.data".into(), 2.5f32.to_le_bytes().into());
    for (rest, asked, reference) in [
        ("refs/pr/7", "refs%2fpr%2f7/config.json", "refs/pr/7"),
        ("refs/pr/8/onnx/model.onnx", "refs%2fpr%2f8/onnx/model.onnx", "refs/pr/8"),
        ("fix%2Fbias", "fix%2fbias/config.json", "fix/bias"),
    ] {
        hub.inspect(&format!("{MODEL}@{rest}"), &[]).success();
        assert_eq!(hub.requests_with(&format!("/owner/tiny/resolve/{asked} ")), 1);
        assert_eq!(std::fs::read_to_string(hub.cached("refs").join(reference)).unwrap(), COMMIT);
        hub.inspect(&format!("{MODEL}@{rest}"), OFFLINE).success();
    }
    hub.inspect(&format!("{MODEL}@{COMMIT}/onnx/model.onnx"), &[]).success();
    assert!(hub.state().requests.is_empty());
}

#[test]
fn bad_names_and_answers_are_refused() {
    let hub = Hub::start(Tiny::new(json!({"model_type": "gpt2"})).files(1));
    for name in [
        "hf:tiny",
        "hf:owner/../tiny",
        "hf:owner/tiny/../model.onnx",
        "hf:owner/tiny@..",
        "hf:owner/tiny@..%2Fstray",
        "hf:owner/tiny/a.txt",
    ] {
        hub.inspect(name, &[]).fails(1, "expected hf:OWNER/NAME");
    }
    hub.state().commit = Some("../stray");
    hub.inspect(MODEL, &[]).fails(1, "expected a commit");
    hub.state().commit = None;
    hub.state().etag = Some("../stray");
    hub.inspect(MODEL, &[]).fails(1, "expected an entity tag");
    assert_eq!(hub.home.path().read_dir().unwrap().count(), 0);
    hub.state().etag = None;
    hub.inspect(MODEL, &[]).fails(1, "model_type");
    assert!(hub.state().requests.iter().all(|request| !request.contains("safetensors")));
    hub.state().status = Some(401);
    hub.inspect(MODEL, &[]).fails(1, "HF_TOKEN");
}
