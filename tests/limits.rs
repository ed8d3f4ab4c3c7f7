//! Large inputs run, and those past a limit are refused.

use std::fmt::Write;
use std::fs::{self, File};

use eggfuse::{Backend, Generator, Message, Model, Options, Tensor, ir};
use prost::Message as _;
use serde_json::json;

use crate::checkpoints::tiny::{Tiny, write};
use crate::export::protos::{graph, integers, model, node, weight, with_graph, with_ints};
use crate::models::{compile, floats, run_model};
use crate::support::{EGGFUSE, ir_opt, run};

#[test]
fn a_long_chain_needs_no_deep_stack() {
    const LENGTH: usize = 10_000;
    let mut text = "func @main(%v0: tensor<n x f32>, %one: tensor<n x f32>) {\n".to_owned();
    for index in 0..LENGTH {
        let op = if index % 2 == 0 { "add" } else { "max" };
        writeln!(text, "%v{} = prim.{op} %v{index}, %one", index + 1).unwrap();
    }
    text += &format!("return %v{LENGTH} }}");
    let (zero, one) = (Tensor::new(&[1], &[0f32]).unwrap(), Tensor::new(&[1], &[1f32]).unwrap());
    let run = move || run_model(&compile(&text, Backend::Native), &[("v0", &zero), ("one", &one)]).unwrap();
    let outputs = std::thread::Builder::new().stack_size(512 << 10).spawn(run).unwrap().join().unwrap();
    assert_eq!(floats(&outputs[0]), [(LENGTH / 2) as f32]);
}

fn function(params: &str, ops: &str) -> String {
    format!("func @main(%x: tensor<2 x 2 x f32>{params}) {{ {ops} return %x }}")
}

fn numbered(count: usize, item: impl Fn(usize) -> String) -> String {
    (0..count).map(item).collect()
}

#[test]
fn text_past_a_limit_is_refused() {
    let symbols = |count| numbered(count, |at| format!(", %x{at}: tensor<n{at} x f32>"));
    let shaped = |shape: String| function(&format!("{}, %y: tensor<{shape}f32>", symbols(300)), "");
    let bind = |at| format!("prim.bind %size {{symbol = k{at}}} ");
    let declarations = numbered(1025, |at| format!(r#"op "my.f{at}(x) = sin(x)" "#));
    let score = format!(r#"%y = nn.attention %x, %x, %x {{scale = 1.0, score = "{}s"}}"#, "s + ".repeat(200));
    let pool = "%y = nn.max_pool %image {taps = [65536, 32768], steps = [1, 1], dilations = [1, 1], \
                before = [65536, 32768], after = [0, 0]}";
    let stack = "%y = prim.loop {count = 10000000000} (%turn: tensor<i64>) { yield %x }";
    let negations = numbered(257, |at| format!("%v{} = prim.neg %v{at} ", at + 1));
    let body = format!("loop.nest {{extents = [1]}} () {{ %v0 = loop.index {{strides = [1]}} {negations} }}");
    for (text, message) in [
        (function("", &"prim.if %c {".repeat(100_000)), "nest deeper than the limit of 128"),
        (shaped("1000000000 x 1000000000 x ".into()), "limit of 64 GiB"),
        (function("", stack), "limit of 64 GiB"),
        (shaped("1 x ".repeat(17)), "rank 17 is above the limit of 16"),
        (shaped(numbered(300, |at| format!("n{at} + ")) + "1 x "), "limit of 512 terms"),
        (shaped("n0 + 1 x ".repeat(13)), "limit of 4096 terms"),
        (function(&symbols(2049), ""), "limit of 2048"),
        (function(", %size: tensor<i64>", &numbered(2049, bind)), "limit of 2048"),
        (format!("module {{ {declarations} {} }}", function("", "")), "limit of 1024 declared ops"),
        (function("", &score), "at most 128 parts"),
        (function(", %image: tensor<1 x 1 x 1 x f32>", pool), "limit of 2147483647 taps"),
        (format!("func @main() {{ {body} return }}"), "at most 256"),
    ] {
        ir_opt(&["--lower"], text).fails(1, message);
    }
}

#[test]
fn a_size_that_a_run_finds_has_the_limit_of_any_other() {
    let text = function(", %size: tensor<i64>", "prim.bind %size {symbol = k}");
    let x = Tensor::new(&[2, 2], &[0f32; 4]).unwrap();
    for backend in [Backend::Native, Backend::Reference] {
        for (size, is_taken) in [((1i64 << 31) - 1, true), (1 << 31, false), (-1, false)] {
            let size = Tensor::new(&[], &[size]).unwrap();
            assert_eq!(run_model(&compile(&text, backend), &[("x", &x), ("size", &size)]).is_ok(), is_taken);
        }
    }
}

#[test]
fn onnx_past_a_limit_is_refused() {
    let single = |node, input: &str, weights| model(17, graph(&[input], vec![node], &["y f32"]), weights);
    let transposed = |sizes: &[usize], attributes: &[(&str, &[i64])]| {
        let node =
            attributes.iter().fold(node("y = ConvTranspose x w"), |node, own| with_ints(node, own.0, own.1));
        single(node, &format!("x f32{}", " 1".repeat(sizes.len())), vec![weight("w", sizes)])
    };
    let chain = (0..1 << 16).map(|at| node(&format!("v{} = Identity v{at}", at + 1))).collect();
    let body = graph(&["turn i64", "go i1", "v0 f32"], chain, &["go i1", "v65536 f32"]);
    let cases = [
        (
            single(
                with_graph(node("y = Loop count  x"), "body", body),
                "x f32",
                vec![integers("count", &[2])],
            ),
            "more than 65536 nodes",
        ),
        (single(node("y = DFT x"), "x f32 1 4097 1", Vec::new()), "limit of 4096"),
        (transposed(&[1, 1, 1], &[("strides", &[65537])]), "more than 65536"),
        (
            transposed(&[1, 1, 20, 20], &[("strides", &[60, 60]), ("dilations", &[2, 2])]),
            "more than 256 convolutions",
        ),
    ];
    for (proto, message) in cases {
        let error = Model::from_onnx_bytes(proto.encode_to_vec(), &Options::new()).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn a_checkpoint_past_a_limit_is_refused() {
    let counts =
        |tensors: u64, keys: u64| [*b"GGUF\x03\0\0\0", tensors.to_le_bytes(), keys.to_le_bytes()].concat();
    let empty_key = [counts(0, 1), vec![0; 8]].concat();
    let list = [&empty_key[..], &[9, 0, 0, 0, 0, 0, 0, 0], &((1u64 << 22) + 1).to_le_bytes()].concat();
    let config = |layers| format!(r#"{{"model_type": "bert", "num_hidden_layers": {layers}}}"#).into_bytes();
    for (name, bytes, message) in [
        ("config.json", config(4097), "at most 4096"),
        ("model.safetensors", 100_000_001u64.to_le_bytes().into(), "the header is too long"),
        ("model.gguf", counts(65537, 0), "at most 65536 tensors"),
        ("model.gguf", counts(0, 65537), "at most 65536 keys"),
        (
            "model.gguf",
            [counts(0, 1), ((1u64 << 27) + 1).to_le_bytes().into()].concat(),
            "at most 134217728 bytes",
        ),
        ("model.gguf", list, "at most 4194304"),
        ("model.gguf", [counts(1, 0), vec![0; 8], vec![5]].concat(), "at most 4 axes"),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join(name);
        fs::write(folder.path().join("config.json"), config(1)).and(fs::write(&path, bytes)).unwrap();
        if name != "config.json" {
            // So that it is not the end of the file that refuses it.
            File::options().write(true).open(&path).and_then(|file| file.set_len(1 << 28)).unwrap();
        }
        let model = if name.ends_with("gguf") { &path } else { folder.path() };
        let error = Model::load(model).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn a_chat_template_past_a_limit_is_refused() {
    let folder = Tiny::new(json!({})).save(1);
    let tokenizer = json!({"model": {"type": "BPE", "vocab": {"a": 0}, "merges": []}});
    write(&folder, "tokenizer.json", tokenizer.to_string());
    for (template, message) in [
        ("{{ messages | tojson(indent=1025) }}", "is over 1024"),
        ("{% set own = namespace() %}{% set own.own = own %}{{ own | tojson }}", "more than 128 deep"),
    ] {
        write(&folder, "chat_template.jinja", template);
        let error =
            Generator::load(&folder).unwrap().encode_chat(&[Message::user("a")]).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn flags_past_a_limit_are_refused() {
    for (flag, value, message) in [("--threads", "4097", "1..=4096"), ("--runs", "1000001", "1..=1000000")] {
        run(EGGFUSE, &["bench", "examples/gelu.mlir", flag, value], "").fails(2, message);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_run_that_needs_more_memory_than_there_is_is_refused() {
    // A thousand outputs of 16 GiB each.
    let mut text =
        "func @main(%x: tensor<f32>) { %v0 = prim.broadcast %x : tensor<65536 x 65536 x f32>\n".to_owned();
    (0..1000).for_each(|index| writeln!(text, "%v{} = prim.sin %v{index}", index + 1).unwrap());
    let outputs: Vec<_> = (1..=1000).map(|index| format!("%v{index}")).collect();
    run(EGGFUSE, &["run", "/dev/stdin"], format!("{text} return {} }}", outputs.join(", ")))
        .fails(1, "out of memory");
}

#[test]
fn any_number_of_threads_may_be_asked_for() {
    let module =
        ir::Module::parse("func @main(%x: tensor<2 x 2 x f32>) { %y = prim.matmul %x, %x return %y }");
    let model = Model::from_module(&module.unwrap(), &Options::new().threads(usize::MAX)).unwrap();
    let x = Tensor::new(&[2, 2], &[1f32, 2.0, 3.0, 4.0]).unwrap();
    assert_eq!(floats(&run_model(&model, &[("x", &x)]).unwrap()[0]), [7.0, 10.0, 15.0, 22.0]);
}
