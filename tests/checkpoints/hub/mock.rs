//! A hub and a SOCKS proxy on 127.0.0.1.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;

use ring::digest::{SHA256, digest};
use tempfile::TempDir;

use crate::support::{EGGFUSE, Outcome};

pub(super) const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
pub(super) const TOKEN: &str = "made-up-token";

#[derive(Default)]
pub(super) struct State {
    pub files: BTreeMap<String, Vec<u8>>,
    /// Where safetensors files are redirected to, as the hub redirects large files to another host.
    storage: String,
    /// Each request's head, in lower case.
    pub requests: Vec<String>,
    /// Each strikes once: the first request whose head has its text.
    pub faults: Vec<(&'static str, Fault)>,
    /// No byte of a safetensors file from this offset on is sent.
    pub cut: Option<usize>,
    /// The size that a redirect announces for a safetensors file, if not its own.
    pub linked_size: Option<usize>,
    pub commit: Option<&'static str>,
    pub etag: Option<&'static str>,
    /// The answer to every request.
    pub status: Option<u16>,
}

#[derive(Clone, Copy)]
pub(super) enum Fault {
    /// With this header.
    Status(u16, &'static str),
    /// The body's last byte is wrong.
    Corrupt,
    /// The connection ends after this many bytes of the response.
    HangUp(usize),
    /// The connection stays open and silent after this many.
    Stall(usize),
}

pub(super) struct Hub {
    state: Arc<Mutex<State>>,
    pub endpoint: String,
    pub home: TempDir,
}

impl Hub {
    pub(super) fn start(files: BTreeMap<String, Vec<u8>>) -> Hub {
        let state = Arc::new(Mutex::new(State { files, ..State::default() }));
        let [endpoint, storage] = [(); 2].map(|()| {
            let state = Arc::clone(&state);
            format!("http://{}", serve(move |stream| answer(stream, &state)))
        });
        state.lock().unwrap().storage = storage;
        Hub { state, endpoint, home: TempDir::new().unwrap() }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// How many requests of the last run had `text`.
    pub(super) fn requests_with(&self, text: &str) -> usize {
        self.state().requests.iter().filter(|request| request.contains(text)).count()
    }

    pub(super) fn cached(&self, path: &str) -> PathBuf {
        self.home.path().join("hub/models--owner--tiny").join(path)
    }

    /// Runs a tool that knows of no other hub, cache, token or proxy, unless `variables` name one.
    pub(super) fn run(&self, program: &str, args: &[&str], variables: &[(&str, &str)]) -> Outcome {
        self.state().requests.clear();
        let mut command = Command::new(program);
        command.args(args).env_clear().env("HF_ENDPOINT", &self.endpoint).env("HF_HOME", self.home.path());
        command.env("HF_TOKEN", TOKEN).envs(variables.iter().copied()).output().unwrap().into()
    }

    pub(super) fn inspect(&self, model: &str, variables: &[(&str, &str)]) -> Outcome {
        self.run(EGGFUSE, &["inspect", model], variables)
    }
}

/// Starts a server, and gives its address. A client that hangs up is no concern of the server's.
fn serve(handle: impl Fn(TcpStream) -> io::Result<()> + Clone + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || {
        for stream in listener.incoming() {
            let handle = handle.clone();
            thread::spawn(move || handle(stream?));
        }
    });
    address
}

fn answer(mut stream: TcpStream, state: &Mutex<State>) -> io::Result<()> {
    let lines = BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let request = lines.collect::<Vec<_>>().join("\n").to_lowercase();
    let mut state = state.lock().unwrap();
    let position = state.faults.iter().position(|(text, _)| request.contains(text));
    let fault = position.map(|position| state.faults.remove(position).1);
    let mut response = state.response(&request);
    state.requests.push(request);
    drop(state);
    match fault {
        Some(Fault::Status(status, header)) => response = head(status, &format!("{header}\r\n{EMPTY}")),
        Some(Fault::Corrupt) => *response.last_mut().unwrap() ^= 1,
        Some(Fault::HangUp(length) | Fault::Stall(length)) => response.truncate(length),
        None => {}
    }
    stream.write_all(&response)?;
    if let Some(Fault::Stall(_)) = fault {
        io::copy(&mut stream, &mut io::sink())?;
    }
    Ok(())
}

const EMPTY: &str = "content-length: 0";

fn head(status: u16, headers: &str) -> Vec<u8> {
    format!("HTTP/1.1 {status} Status\r\nconnection: close\r\n{headers}\r\n\r\n").into()
}

impl State {
    fn response(&self, request: &str) -> Vec<u8> {
        let path = request.split(' ').nth(1).unwrap_or_default();
        let name = path.splitn(6, '/').nth(5).unwrap_or_default();
        let (None, Some(file)) = (self.status, self.files.get(name)) else {
            return head(self.status.unwrap_or(404), &format!("retry-after: 0\r\n{EMPTY}"));
        };
        let (size, is_large) = (file.len(), name.ends_with(".safetensors"));
        let sha256: String =
            digest(&SHA256, file).as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
        let etag = self.etag.unwrap_or(if is_large { &sha256 } else { &sha256[..40] });
        let commit = self.commit.unwrap_or(COMMIT);
        let redirect =
            |to: &str| format!("x-repo-commit: {commit}\r\n{EMPTY}\r\nlocation: {to}/moved/a/b/c/{name}");
        if path.starts_with("/moved/") {
            let range = request.split_once("range: bytes=");
            let start = range.map_or(0, |(_, range)| range.split('-').next().unwrap().parse().unwrap());
            let end = self.cut.filter(|_| is_large).unwrap_or(size);
            let lengths = format!(
                "content-length: {}\r\ncontent-range: bytes {start}-{}/{size}",
                size - start,
                size - 1
            );
            let head =
                head(if range.is_some() { 206 } else { 200 }, &format!("etag: W/\"{etag}\"\r\n{lengths}"));
            [&head[..], if request.starts_with("get") { &file[start..end] } else { &[] }].concat()
        } else if is_large {
            let (redirect, size) = (redirect(&self.storage), self.linked_size.unwrap_or(size));
            head(302, &format!("{redirect}\r\nx-linked-etag: \"{etag}\"\r\nx-linked-size: {size}"))
        } else {
            head(307, &redirect(""))
        }
    }
}

/// A SOCKS5 proxy, for which every host is 127.0.0.1.
pub(super) struct Proxy {
    pub address: String,
    /// The host that each connection asked for, or "an address" if it gave no name.
    pub hosts: Arc<Mutex<Vec<String>>>,
}

impl Proxy {
    pub(super) fn start() -> Proxy {
        let hosts = Arc::default();
        let seen = Arc::clone(&hosts);
        Proxy { address: serve(move |client| relay(&client, &seen)), hosts }
    }
}

fn relay(mut client: &TcpStream, hosts: &Mutex<Vec<String>>) -> io::Result<()> {
    const BY_NAME: u8 = 3;
    let read = move |count: u8| {
        let mut bytes = vec![0; count.into()];
        { client }.read_exact(&mut bytes).map(|()| bytes)
    };
    let method_count = read(2)?[1];
    read(method_count)?;
    client.write_all(&[5, 0])?;
    let host = match read(4)?[3] {
        BY_NAME => String::from_utf8(read(read(1)?[0])?).unwrap(),
        _ => read(4).map(|_| "an address".into())?,
    };
    hosts.lock().unwrap().push(host);
    let server = &TcpStream::connect(("127.0.0.1", u16::from_be_bytes(read(2)?.try_into().unwrap())))?;
    client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0])?;
    let pass = |mut from: &TcpStream, mut to: &TcpStream| {
        io::copy(&mut from, &mut to).and_then(|_| to.shutdown(Shutdown::Write))
    };
    thread::scope(|scope| {
        scope.spawn(|| pass(client, server));
        pass(server, client)
    })
}
