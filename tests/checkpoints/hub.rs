//! `hf:` names, against a hub that each test starts on 127.0.0.1.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::json;
use tempfile::TempDir;

use super::tiny::Tiny;
use crate::support::{EGGFUSE, IR_OPT, Outcome};

const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
const MODEL: &str = "hf:owner/tiny";
const TOKEN: &str = "made-up-token";

#[derive(Default)]
struct State {
    files: BTreeMap<String, Vec<u8>>,
    /// Where safetensors files are redirected to, as the hub redirects large files to another host.
    storage: String,
    /// Each request's head, in lower case.
    requests: Vec<String>,
    /// No byte of a safetensors file from this offset on is sent.
    cut: Option<usize>,
    /// The size that a redirect announces for a safetensors file, if not its own.
    linked_size: Option<usize>,
    commit: Option<&'static str>,
    etag: Option<&'static str>,
    status: Option<u16>,
}

struct Hub {
    state: Arc<Mutex<State>>,
    endpoint: String,
    home: TempDir,
}

impl Hub {
    fn start(files: BTreeMap<String, Vec<u8>>) -> Hub {
        let state = Arc::new(Mutex::new(State { files, ..State::default() }));
        let [endpoint, storage] = [(); 2].map(|()| {
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            let state = Arc::clone(&state);
            let address = format!("http://{}", listener.local_addr().unwrap());
            std::thread::spawn(move || {
                listener.incoming().for_each(|stream| answer(stream.unwrap(), &state))
            });
            address
        });
        state.lock().unwrap().storage = storage;
        Hub { state, endpoint, home: TempDir::new().unwrap() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    fn cached(&self, path: &str) -> PathBuf {
        self.home.path().join("hub/models--owner--tiny").join(path)
    }

    /// Runs a tool that knows of no other hub, cache, token or proxy.
    fn run(&self, program: &str, args: &[&str], is_offline: bool) -> Outcome {
        self.state().requests.clear();
        let mut command = Command::new(program);
        command.args(args).env_clear().env("HF_ENDPOINT", &self.endpoint).env("HF_HOME", self.home.path());
        let output =
            command.env("HF_TOKEN", TOKEN).env("HF_HUB_OFFLINE", is_offline.to_string()).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Outcome {
            code: output.status.code().unwrap(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    fn inspect(&self, model: &str, is_offline: bool) -> Outcome {
        self.run(EGGFUSE, &["inspect", model], is_offline)
    }
}

fn answer(mut stream: TcpStream, state: &Mutex<State>) {
    let lines = BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let request = lines.collect::<Vec<_>>().join("\n").to_lowercase();
    let mut state = state.lock().unwrap();
    let path = request.split(' ').nth(1).unwrap_or_default();
    let name = path.splitn(6, '/').nth(5).unwrap_or_default();
    let start = request
        .split_once("range: bytes=")
        .map(|(_, range)| range.split('-').next().unwrap().parse().unwrap());
    let (status, headers, body): (_, _, &[u8]) = match (state.status, state.files.get(name)) {
        (Some(status), _) => (status, "content-length: 0".into(), &[]),
        (None, None) => (404, "content-length: 0".into(), &[]),
        (None, Some(file)) => {
            let mut hasher = DefaultHasher::new();
            file.hash(&mut hasher);
            let etag = state.etag.map_or(format!("{:x}", hasher.finish()), str::to_owned);
            let commit = format!("x-repo-commit: {}", state.commit.unwrap_or(COMMIT));
            let size = file.len();
            let redirect =
                |to: String| format!("{commit}\r\ncontent-length: 0\r\nlocation: {to}/a/b/c/{name}");
            let is_large = name.ends_with(".safetensors");
            if path.starts_with("/moved/") {
                let from = start.unwrap_or(0);
                let end = state.cut.filter(|_| is_large).unwrap_or(size);
                let range = format!("content-range: bytes {from}-{}/{size}", size - 1);
                let headers = format!("etag: W/\"{etag}\"\r\ncontent-length: {}\r\n{range}", size - from);
                (if start.is_some() { 206 } else { 200 }, headers, &file[from..end])
            } else if is_large {
                let moved = redirect(format!("{}/moved", state.storage));
                let size = state.linked_size.unwrap_or(size);
                (302, format!("{moved}\r\nx-linked-etag: \"{etag}\"\r\nx-linked-size: {size}"), &[])
            } else {
                (307, redirect("/moved".into()), &[])
            }
        }
    };
    let head = format!("HTTP/1.1 {status} Status\r\nconnection: close\r\n{headers}\r\n\r\n");
    let _ =
        stream.write_all(&[head.as_bytes(), if request.starts_with("get") { body } else { &[] }].concat());
    state.requests.push(request);
}

#[test]
fn a_checkpoint_is_downloaded_once_into_the_standard_layout() {
    let files = Tiny::new(json!({})).files(2);
    let hub = Hub::start(files.clone());
    hub.inspect(MODEL, true).fails(1, "not in the cache, and HF_HUB_OFFLINE is set");
    assert!(hub.run(EGGFUSE, &["run", MODEL, "--dim", "sequence=3"], false).success().contains("logits"));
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

    assert!(hub.run(IR_OPT, &[MODEL], false).success().contains("prim.weight"));
    assert!(
        hub.state()
            .requests
            .iter()
            .all(|request| request.starts_with("head") && request.contains("config.json"))
    );
    hub.run(EGGFUSE, &["bench", MODEL, "--new-tokens", "2"], true).success();
    assert!(hub.state().requests.is_empty());
    hub.state().status = Some(503);
    hub.inspect(MODEL, false).success();
}

#[test]
fn an_interrupted_download_is_not_used_and_goes_on_where_it_stopped() {
    let files = Tiny::new(json!({})).files(1);
    let hub = Hub::start(files.clone());
    let weights = format!("snapshots/{COMMIT}/model.safetensors");
    hub.state().cut = Some(5000);
    hub.inspect(MODEL, false)
        .fails(1, "model.safetensors of hf:owner/tiny: the download stopped after 5000 bytes");
    assert!(!hub.cached(&weights).exists() && !hub.cached("refs/main").exists());
    hub.inspect(MODEL, true).fails(1, "not in the cache");
    hub.state().cut = None;
    hub.inspect(MODEL, false).success();
    assert!(hub.state().requests.iter().any(|request| request.contains("range: bytes=5000-")));
    assert_eq!(std::fs::read(hub.cached(&weights)).unwrap(), files["model.safetensors"]);
}

/// A protobuf field of fewer than 128 bytes.
#[test]
fn a_download_stops_at_the_size_that_was_announced() {
    let hub = Hub::start(Tiny::new(json!({})).files(1));
    hub.state().linked_size = Some(100);
    hub.inspect(MODEL, false).fails(1, "stopped after 101 bytes: expected 100 bytes");
}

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
    assert!(hub.run(EGGFUSE, &["run", "hf:owner/tiny/onnx/model.onnx"], false).success().contains("-2.5"));
    hub.inspect("hf:owner/tiny/stray.onnx", false).fails(1, "does not lie within the repository");
    hub.inspect("hf:owner/tiny/absent.onnx", false)
        .fails(1, "absent.onnx of hf:owner/tiny: the hub has no such");
}

#[test]
fn bad_names_and_answers_are_refused() {
    let hub = Hub::start(Tiny::new(json!({"model_type": "gpt2"})).files(1));
    for name in [
        "hf:tiny",
        "hf:owner/../tiny",
        "hf:owner/tiny/../model.onnx",
        "hf:owner/tiny@..",
        "hf:owner/tiny/a.txt",
    ] {
        hub.inspect(name, false).fails(1, "expected hf:OWNER/NAME");
    }
    hub.state().commit = Some("../stray");
    hub.inspect(MODEL, false).fails(1, "expected a commit");
    hub.state().commit = None;
    hub.state().etag = Some("../stray");
    hub.inspect(MODEL, false).fails(1, "expected an entity tag");
    assert_eq!(hub.home.path().read_dir().unwrap().count(), 0);
    hub.state().etag = None;
    hub.inspect(MODEL, false).fails(1, "model_type");
    assert!(hub.state().requests.iter().all(|request| !request.contains("safetensors")));
    hub.state().status = Some(401);
    hub.inspect(MODEL, false).fails(1, "HF_TOKEN");
}
