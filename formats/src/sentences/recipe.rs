//! What a model's files say beyond its backbone: pooling, further layers, prompts and limits.

use std::path::{Component, Path, PathBuf};

use eggfuse_ir::Result;
use indexmap::IndexMap;
use serde_json::Value;

use crate::checkpoint::{Activation, CONFIG, Settings, WEIGHTS, read_text, whole_number};

pub(super) const MODULES: &str = "modules.json";
const MODEL_SETTINGS: &str = "config_sentence_transformers.json";
const BACKBONE_SETTINGS: &str = "sentence_bert_config.json";
/// The files at the top of the folder, any of which may be missing.
pub const SETTINGS_FILES: [&str; 3] = [MODULES, MODEL_SETTINGS, BACKBONE_SETTINGS];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pooling {
    First,
    Max,
    Mean,
    /// The sum over the root of the count.
    RootMean,
    /// Each token weighs as much as its position, from 1.
    WeightedMean,
    Last,
}

/// Each with its word in `pooling_mode`, and its flag in older files. Their vectors are joined in this order.
const POOLINGS: [(Pooling, &str, &str); 6] = [
    (Pooling::First, "cls", "pooling_mode_cls_token"),
    (Pooling::Max, "max", "pooling_mode_max_tokens"),
    (Pooling::Mean, "mean", "pooling_mode_mean_tokens"),
    (Pooling::RootMean, "mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"),
    (Pooling::WeightedMean, "weightedmean", "pooling_mode_weightedmean_tokens"),
    (Pooling::Last, "lasttoken", "pooling_mode_lasttoken"),
];

/// By the name of PyTorch's class.
const ACTIVATIONS: [(&str, Activation); 6] = [
    ("Identity", Activation::Identity),
    ("Tanh", Activation::Tanh),
    ("Sigmoid", Activation::Sigmoid),
    ("ReLU", Activation::Relu),
    ("GELU", Activation::Gelu),
    ("SiLU", Activation::Silu),
];

/// What follows the pooling.
pub(super) enum Step {
    Dense { folder: PathBuf, sizes: [usize; 2], has_bias: bool, has_residual: bool, activation: Activation },
    Normalize,
}

pub struct Recipe {
    /// The folder of the backbone and its tokenizer.
    pub backbone: PathBuf,
    /// The limit that overrides the tokenizer's.
    pub max_tokens: Option<usize>,
    pub lowercases: bool,
    /// Whether a text goes through the tokenizer's chat template, if it has one.
    pub is_conversation: bool,
    pub prompts: IndexMap<String, String>,
    pub default_prompt: String,
    pub(super) positions: Option<usize>,
    pub(super) poolings: Vec<Pooling>,
    pub(super) pools_prompt: bool,
    pub(super) steps: Vec<Step>,
    /// What turns a logit into a score.
    pub(super) activation: Activation,
}

/// The class of each module, without its package, and its folder.
fn modules(root: &Path) -> Result<Option<Vec<(String, String)>>> {
    let path = root.join(MODULES);
    let Some(text) = read_text(&path)? else { return Ok(None) };
    let module = |entry: &Value| {
        let (class, folder) = (entry["type"].as_str()?, entry["path"].as_str()?);
        let is_inside = Path::new(folder).components().all(|part| matches!(part, Component::Normal(_)));
        let own = class.strip_prefix("sentence_transformers.").and_then(|own| own.rsplit('.').next());
        is_inside.then(|| (own.unwrap_or(class).to_owned(), folder.to_owned()))
    };
    let list =
        serde_json::from_str::<Vec<Value>>(&text).ok().and_then(|list| list.iter().map(module).collect());
    let expected = "a list of modules, each with a type, and a path within the model's folder";
    list.map(Some).ok_or_else(|| format!("{}: expected {expected}", path.display()).into())
}

/// The files that the modules after the backbone need, relative to the model's folder.
pub fn module_files(root: &Path) -> Result<Vec<String>> {
    let files = |(class, folder): (String, String)| {
        let names: &[&str] = match &*class {
            "Pooling" => &[CONFIG],
            "Dense" => &[CONFIG, WEIGHTS],
            _ => &[],
        };
        names.iter().map(move |name| format!("{folder}/{name}"))
    };
    Ok(modules(root)?.into_iter().flatten().flat_map(files).collect())
}

impl Recipe {
    pub(super) fn read(root: &Path) -> Result<Recipe> {
        let modules = modules(root)?;
        let backbone = root.join(modules.iter().flatten().next().map_or("", |(_, folder)| folder));
        let optional = |path: PathBuf| Settings::read(&path).map(Option::unwrap_or_default);
        let (model, own, config) = (
            optional(root.join(MODEL_SETTINGS))?,
            optional(backbone.join(BACKBONE_SETTINGS))?,
            optional(backbone.join(CONFIG))?,
        );
        let listed = model.object("prompts")?;
        let prompt =
            |name: &str| Ok((name.into(), listed.value(name, Some(""), "a text", Value::as_str)?.into()));
        let prompts: IndexMap<String, String> = listed.keys().map(prompt).collect::<Result<_, String>>()?;
        let by_name = |name: &Value| prompts.get(name.as_str()?).cloned();
        let is_causal = config.architecture().is_some_and(|name| name.ends_with("ForCausalLM"));
        let mut recipe = Recipe {
            max_tokens: own.get("max_seq_length").map(|_| own.size("max_seq_length", None)).transpose()?,
            lowercases: own.flag("do_lower_case", false)?,
            is_conversation: modules.is_none() || own.object("modality_config")?.get("message").is_some(),
            default_prompt: model.value(
                "default_prompt_name",
                Some(String::new()),
                "one of the prompts",
                by_name,
            )?,
            prompts,
            positions: config.get("max_position_embeddings").and_then(whole_number),
            poolings: vec![if is_causal { Pooling::Last } else { Pooling::Mean }],
            pools_prompt: true,
            steps: Vec::new(),
            activation: score_activation(&model, &config)?,
            backbone,
        };
        for (at, (class, folder)) in modules.iter().flatten().enumerate() {
            let folder = root.join(folder);
            match (at, &**class) {
                (0, "Transformer") | (2.., "Dropout") => {}
                (1, "Pooling") => recipe.read_pooling(&Settings::require(&folder.join(CONFIG))?)?,
                (2.., "Dense") => recipe.steps.push(dense(folder)?),
                (2.., "Normalize") => recipe.steps.push(Step::Normalize),
                _ => {
                    let expected = "Transformer, then Pooling, then any of Dense and Normalize";
                    return Err(format!(
                        "{}: expected {expected}, found {class:?}",
                        root.join(MODULES).display()
                    )
                    .into());
                }
            }
        }
        Ok(recipe)
    }

    /// A file that names its pooling was made for embedding, and its vectors are normalised as llama.cpp's are.
    pub(super) fn of_gguf(path: &Path, metadata: &Settings) -> Result<Recipe, String> {
        let key = format!(
            "{}.pooling_type",
            metadata.value("general.architecture", None, "a name", Value::as_str)?
        );
        let pooling = metadata.value(&key, Some(None), "0 to 3", |kind| {
            [None, Some(Pooling::Mean), Some(Pooling::First), Some(Pooling::Last)]
                .get(whole_number(kind)?)
                .copied()
        })?;
        Ok(Recipe {
            backbone: path.into(),
            max_tokens: None,
            lowercases: false,
            is_conversation: pooling.is_none(),
            prompts: IndexMap::new(),
            default_prompt: String::new(),
            positions: None,
            poolings: vec![pooling.unwrap_or(Pooling::Last)],
            pools_prompt: true,
            steps: Vec::from_iter(pooling.map(|_| Step::Normalize)),
            activation: Activation::Sigmoid,
        })
    }

    fn read_pooling(&mut self, file: &Settings) -> Result<(), String> {
        let mut flagged = Vec::new();
        for (pooling, _, flag) in POOLINGS {
            flagged.extend(file.flag(flag, false)?.then_some(pooling));
        }
        let named = |words: &Value| {
            let find = |word: &Value| POOLINGS.iter().find(|own| word == own.1).map(|own| own.0);
            words.as_array().map_or(std::slice::from_ref(words), Vec::as_slice).iter().map(find).collect()
        };
        let expected = format!("one or several of {}", POOLINGS.map(|own| own.1).join(", "));
        self.poolings = file.value("pooling_mode", Some(flagged), expected, named)?;
        self.poolings.extend(self.poolings.is_empty().then_some(Pooling::Mean));
        self.pools_prompt = file.flag("include_prompt", true)?;
        Ok(())
    }
}

fn dense(folder: PathBuf) -> Result<Step> {
    let file = Settings::require(&folder.join(CONFIG))?;
    file.choice("module_input_name", Some(()), &[("sentence_embedding", ())])?;
    Ok(Step::Dense {
        sizes: [file.size("out_features", None)?, file.size("in_features", None)?],
        has_bias: file.flag("bias", true)?,
        has_residual: file.flag("use_residual", false)?,
        activation: activation(&file, "activation_function", Activation::Tanh)?,
        folder,
    })
}

/// Each version of sentence-transformers has written it in another place.
fn score_activation(model: &Settings, config: &Settings) -> Result<Activation, String> {
    let oldest = activation(config, "sbert_ce_default_activation_function", Activation::Sigmoid)?;
    let older = activation(&config.object("sentence_transformers")?, "activation_fn", oldest)?;
    activation(model, "activation_fn", older)
}

fn activation(file: &Settings, key: &str, default: Activation) -> Result<Activation, String> {
    let expected = format!("one of PyTorch's {}", ACTIVATIONS.map(|own| own.0).join(", "));
    file.value(key, Some(default), expected, |path| {
        let class = path.as_str()?.strip_prefix("torch.")?.rsplit('.').next()?;
        ACTIVATIONS.iter().find(|own| own.0 == class).map(|own| own.1)
    })
}
