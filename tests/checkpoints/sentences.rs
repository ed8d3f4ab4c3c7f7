//! `Embedder`, `Reranker` and their commands, on a tiny BERT.

use eggfuse::{Backend, Embedder, Model, Options, Reranker, TensorView};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::tiny::{Tiny, assert_close, shown, write};
use crate::models::floats;
use crate::support::{EGGFUSE, run};

const WORDS: &str = "[PAD]\n[UNK]\n[CLS]\n[SEP]\na\nb\nc\nd\n";
const WIDTH: usize = 8;
const TEXTS: [&str; 5] = ["a b c d a", "", "B", "a b c d a b c d a b c d a b c d", "c x"];
/// Their tokens. The limit is 12.
const IDS: [&[i64]; 5] =
    [&[2, 4, 5, 6, 7, 4, 3], &[2, 3], &[2, 5, 3], &[2, 4, 5, 6, 7, 4, 5, 6, 7, 4, 5, 3], &[2, 6, 1, 3]];

pub(crate) fn bert(class: &str) -> TempDir {
    let config = json!({
        "model_type": "bert", "architectures": [class], "vocab_size": 8, "hidden_size": WIDTH, "intermediate_size": WIDTH,
        "num_hidden_layers": 2, "num_attention_heads": 2, "max_position_embeddings": 12, "num_labels": 1,
    });
    let tables = [("word", 8), ("position", 12), ("token_type", 2)];
    let mut shapes = Vec::from_iter(
        tables.map(|(name, rows)| (format!("embeddings.{name}_embeddings.weight"), vec![rows, WIDTH])),
    );
    let layer = [
        "attention.self.query",
        "attention.self.key",
        "attention.self.value",
        "attention.output.dense",
        "attention.output.LayerNorm",
        "intermediate.dense",
        "output.dense",
        "output.LayerNorm",
    ];
    let layers = (0..2).flat_map(|at| layer.map(|module| format!("bert.encoder.layer.{at}.{module}")));
    for module in layers.chain(["embeddings.LayerNorm", "pooler.dense", "classifier"].map(String::from)) {
        let rows = if module == "classifier" { 1 } else { WIDTH };
        shapes.push((
            format!("{module}.weight"),
            if module.ends_with("Norm") { vec![rows] } else { vec![rows, WIDTH] },
        ));
        shapes.push((format!("{module}.bias"), vec![rows]));
    }
    let folder = Tiny::with_shapes(config, shapes).save(1);
    write(&folder, "vocab.txt", WORDS);
    folder
}

fn with_modules(folder: &TempDir, pooling: Value, more: &[&str]) {
    let classes = ["Transformer", "Pooling"].iter().chain(more);
    let module =
        |(class, path)| json!({"type": format!("sentence_transformers.models.{class}"), "path": path});
    write(
        folder,
        "modules.json",
        Value::from_iter(classes.zip(["", "pooling", "last"]).map(module)).to_string(),
    );
    std::fs::create_dir_all(folder.path().join("pooling")).unwrap();
    write(folder, "pooling/config.json", pooling.to_string());
}

/// The backbone's output for one text by itself, on the reference back end.
fn alone(folder: &TempDir, ids: &[i64], types: &[i64]) -> Vec<f32> {
    let model = Model::load_with(folder, &Options::new().backend(Backend::Reference)).unwrap();
    let (shape, ones) = ([1, ids.len()], vec![1; ids.len()]);
    let named = [("input_ids", ids), ("attention_mask", &ones), ("token_type_ids", types)];
    floats(
        &model.run(&named.map(|(name, values)| (name, TensorView::new(&shape, values).unwrap()))).unwrap()[0],
    )
    .into()
}

fn pooled(folder: &TempDir, ids: &[i64], pool: impl Fn(&[f32]) -> f32) -> Vec<f32> {
    let states = alone(folder, ids, &vec![0; ids.len()]);
    (0..WIDTH)
        .map(|column| pool(&Vec::from_iter(states.iter().copied().skip(column).step_by(WIDTH))))
        .collect()
}

fn mean(values: &[f32]) -> f32 {
    values.iter().sum::<f32>() / values.len() as f32
}

#[test]
fn each_pooling_of_a_batch_is_that_of_each_text_alone() {
    type Pool = fn(&[f32]) -> f32;
    let poolings: [(&str, Pool); 6] = [
        ("mean", mean),
        ("cls", |x| x[0]),
        ("lasttoken", |x| x[x.len() - 1]),
        ("max", |x| x.iter().copied().fold(f32::MIN, f32::max)),
        ("mean_sqrt_len_tokens", |x| mean(x) * (x.len() as f32).sqrt()),
        ("weightedmean", |x| {
            x.iter().zip(1..).map(|(x, at)| x * at as f32).sum::<f32>() / (1..=x.len()).sum::<usize>() as f32
        }),
    ];
    let folder = bert("BertModel");
    for (mode, pool) in poolings {
        with_modules(&folder, json!({"pooling_mode": mode}), &[]);
        let found = Embedder::load(&folder).unwrap().embed(&TEXTS).unwrap();
        assert_close(floats(&found), &IDS.map(|ids| pooled(&folder, ids, pool)).concat(), mode);
    }
}

#[test]
fn prompts_and_normalising_follow_the_files() {
    let folder = bert("BertModel");
    with_modules(&folder, json!({"pooling_mode_mean_tokens": true, "include_prompt": false}), &["Normalize"]);
    let prompts = json!({"prompts": {"query": "a b ", "document": ""}, "default_prompt_name": "query"});
    write(&folder, "config_sentence_transformers.json", prompts.to_string());
    let unit =
        |x: Vec<f32>| Vec::from_iter(x.iter().map(|own| own / x.iter().map(|x| x * x).sum::<f32>().sqrt()));
    let embedder = Embedder::load(&folder).unwrap();
    let expected = unit(pooled(&folder, &[2, 4, 5, 6, 3], |x| mean(&x[3..])));
    assert_close(floats(&embedder.embed(&["c"]).unwrap()), &expected, "the default");
    let plain = embedder.with_prompt_name("document").unwrap().embed(&["c"]).unwrap();
    assert_close(floats(&plain), &unit(pooled(&folder, &[2, 6, 3], mean)), "an empty prompt");
    assert!(embedder.with_prompt_name("querry").unwrap_err().to_string().contains("query"));

    with_modules(&folder, json!({}), &["LSTM"]);
    assert!(
        Embedder::load(&folder).unwrap_err().to_string().contains("modules.json: expected Transformer, then")
    );
}

#[test]
fn a_score_is_the_classifiers_for_the_pair() {
    let folder = bert("BertForSequenceClassification");
    let scores = Reranker::load(&folder).unwrap().score("a b", &["c", "d d d d d d d d d d d d"]).unwrap();
    let logits = [&[2, 4, 5, 3, 6, 3][..], &[2, 4, 5, 3, 7, 7, 7, 7, 7, 7, 7, 3]]
        .map(|ids| alone(&folder, ids, &Vec::from_iter((0..ids.len()).map(|at| i64::from(at > 3))))[0]);
    assert_close(&scores, &logits.map(|logit| 1.0 / (1.0 + (-logit).exp())), "under the default sigmoid");

    let printed =
        run(EGGFUSE, &["rerank", shown(&folder), "--query", "a b", "--json"], "c\n\"d\"\t\n\n").success();
    let entries: Vec<Value> = serde_json::from_str(&printed).unwrap();
    assert!(entries.is_sorted_by(|a, b| a["score"].as_f64() >= b["score"].as_f64()));
    let mut texts = Vec::from_iter(
        entries.iter().map(|entry| (entry["index"].as_u64().unwrap(), entry["text"].as_str().unwrap())),
    );
    texts.sort_unstable();
    assert_eq!(texts, [(0, "c"), (1, "\"d\"\t"), (2, "")]);
    assert_eq!(run(EGGFUSE, &["rerank", shown(&folder), "--query", "a", "--json"], "").success(), "[]\n");
    run(EGGFUSE, &["rerank", shown(&bert("BertModel")), "--query", "a"], "a")
        .fails(1, "sequence classification");
}

#[test]
fn a_file_as_people_save_it_gives_a_vector_for_each_line() {
    let folder = bert("BertModel");
    let out = folder.path().join("out.npy");
    let embed = |text: &[u8]| run(EGGFUSE, &["embed", shown(&folder), "-o", out.to_str().unwrap()], text);
    let expected = Embedder::load(&folder).unwrap().embed(&TEXTS).unwrap();
    for text in [TEXTS.join("\n") + "\n", format!("\u{feff}{}", TEXTS.join("\r\n"))] {
        let outcome = embed(text.as_bytes());
        assert_eq!(outcome.stderr, "note: line 4 was cut to the model's limit of 12 tokens\n");
        let (_, saved) = eggfuse_formats::arrays::read(&out).unwrap().remove(0);
        assert_eq!((saved.sizes(), &saved.data()[..]), (expected.shape(), expected.as_bytes()));
    }
    let (before, files) = (std::fs::read(&out).unwrap(), || std::fs::read_dir(&folder).unwrap().count());
    let count = files();
    embed(&[&b"a\n".repeat(700)[..], b"caf\xe9\n"].concat())
        .fails(1, "standard input:701: expected text in UTF-8");
    assert_eq!((std::fs::read(&out).unwrap(), files()), (before, count));
    assert!(embed(b"a\rb\r").stderr.contains("standard input:1: a carriage return"));

    let words = folder.path().join("vocab.txt");
    run(EGGFUSE, &["embed", shown(&folder), "-o", words.to_str().unwrap()], "a")
        .fails(2, "would replace the input");
    let printed = run(EGGFUSE, &["embed", shown(&folder)], "a\n\n").success();
    assert_eq!(
        Vec::from_iter(printed.lines().map(|line| serde_json::from_str::<Vec<f32>>(line).unwrap().len())),
        [WIDTH; 2]
    );
}
