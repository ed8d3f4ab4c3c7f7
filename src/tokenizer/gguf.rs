//! The tokenizer that a GGUF file's metadata describes.

use eggfuse_formats::checkpoint::Settings;
use serde_json::{Map, Value};
use tokenizers::decoders::byte_fallback::ByteFallback;
use tokenizers::decoders::fuse::Fuse;
use tokenizers::decoders::strip::Strip;
use tokenizers::models::bpe::{BPE, Merges, Vocab};
use tokenizers::normalizers::{Prepend, Replace};
use tokenizers::pre_tokenizers::byte_level::ByteLevel;
use tokenizers::pre_tokenizers::split::{Split, SplitPattern};
use tokenizers::processors::template::{SpecialToken, TemplateProcessing};
use tokenizers::{
    AddedToken, Result, SplitDelimiterBehavior, Tokenizer, decoders, normalizers, pre_tokenizers,
};

use super::classes::SPACE;

const UNKNOWN: u64 = 2;
const CONTROL: u64 = 3;
const USER_DEFINED: u64 = 4;
/// SentencePiece's merges are found by cutting each piece everywhere, which is quadratic in its length.
const LONGEST_PIECE: usize = 1 << 10;

const GPT2: &str = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)";
/// A pattern of alternatives, to which the usual ones for white space are added.
macro_rules! or_spaces {
    ($($part:expr),*) => { concat!($($part,)* r"|\s*[\r\n]+|\s+(?!\S)|\s+") };
}
macro_rules! words {
    ($digits:literal) => {
        or_spaces!(
            r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|",
            $digits,
            r"| ?[^\s\p{L}\p{N}]+[\r\n]*"
        )
    };
}
/// Words that also end where a capital follows a small letter.
macro_rules! cased_words {
    ($suffix:literal, $digits:literal) => {
        or_spaces!(
            r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+",
            $suffix,
            r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*",
            $suffix,
            "|",
            $digits,
            r"| ?[^\s\p{L}\p{N}]+[\r\n/]*"
        )
    };
}

/// The names of a way to cut text into words; its patterns, which apply in turn; and whether it follows Llama 3 in taking
/// a word whole where it can and in starting a text with a token.
const CUTS: &[(&str, &[&str], bool)] = &[
    ("default", &[r"[\p{P}\$\+<=>\^~\|]+", GPT2, r"\p{N}+", "[0-9]{3}"], false),
    ("gpt-2 phi-2 mpt olmo jais trillion mellum gigachat exaone4 granite-docling", &[GPT2], false),
    ("smollm starcoder refact command-r codeshell exaone minerva-7b", &[r"\p{N}", GPT2], false),
    ("falcon", &[r"[\p{P}\$\+<=>\^~\|`]+", GPT2, "[0-9]{3}"], false),
    ("llama3 llama-v3 llama-bpe falcon3 midm-2.0", &[words!(r"\p{N}{1,3}")], true),
    ("smaug-bpe dbrx chatglm-bpe", &[words!(r"\p{N}{1,3}")], false),
    ("qwen2 deepseek-r1-qwen stablelm2 megrez hunyuan", &[words!(r"\p{N}")], false),
    ("tekken pixtral", &[cased_words!("", r"\p{N}")], true),
    ("gpt-4o llama4", &[cased_words!("(?i:'s|'t|'re|'ve|'m|'ll|'d)?", r"\p{N}{1,3}")], false),
    (
        "deepseek-coder",
        &[r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", r"[\x{800}-\x{9fa5}\x{ac00}-\x{d7ff}]+", r"\p{N}"],
        false,
    ),
];

fn key(name: &str) -> String {
    format!("tokenizer.ggml.{name}")
}

/// What `tokenizer_config.json` would hold for the chat template.
pub(super) fn settings(metadata: &Settings) -> Settings {
    let text = |name| {
        metadata.get(&key("tokens"))?.get(metadata.get(&key(&format!("{name}_token_id")))?.as_u64()? as usize)
    };
    let tokens =
        [("bos_token", "bos"), ("eos_token", "eos"), ("unk_token", "unknown"), ("pad_token", "padding")];
    let tokens = tokens.map(|(own, name)| (own, text(name)));
    let all = tokens.into_iter().chain([("chat_template", metadata.get("tokenizer.chat_template"))]);
    Settings::new(
        "tokenizer.",
        all.filter_map(|(own, value)| Some((own.into(), value?.clone()))).collect::<Map<_, _>>(),
    )
}

fn list<'a, T>(
    metadata: &'a Settings,
    name: &str,
    default: Option<Vec<T>>,
    item: impl Fn(&'a Value) -> Option<T>,
) -> Result<Vec<T>> {
    Ok(metadata.value(&key(name), default, format!("a list of {name}"), |list| {
        list.as_array()?.iter().map(item).collect()
    })?)
}

pub(super) fn codec(metadata: &Settings) -> Result<Tokenizer> {
    let is_byte_level = metadata.choice(&key("model"), None, &[("gpt2", true), ("llama", false)])?;
    let texts = list(metadata, "tokens", None, Value::as_str)?;
    let vocabulary: Vocab = texts.iter().map(|&text| text.to_owned()).zip(0..).collect();
    let (mut codec, starts_with_token) = if is_byte_level {
        byte_level(metadata, vocabulary)?
    } else {
        (sentence_piece(metadata, &texts, vocabulary)?, true)
    };

    // Phi-3's special tokens take the white space after them, which only the model's name tells.
    let name = metadata.get("general.name").and_then(Value::as_str).unwrap_or_default().to_lowercase();
    let strips = |text| {
        (name.contains("phi-3") || name.contains("phi3"))
            && !["<unk>", "<s>", "<|endoftext|>"].contains(&text)
    };
    let kinds = list(metadata, "token_type", Some(Vec::new()), |kind| Some(kind.as_u64()))?;
    let added =
        texts.iter().zip(kinds).filter(|(_, kind)| matches!(kind, Some(UNKNOWN | CONTROL | USER_DEFINED)));
    codec.add_tokens(added.map(|(&text, kind)| {
        AddedToken::from(text, kind != Some(USER_DEFINED)).normalized(false).rstrip(strips(text))
    }))?;

    let (mut pieces, mut ends) = (vec!["$A"], Vec::new());
    for (end, is_usual, usual_id) in [("bos", starts_with_token, 1), ("eos", false, 2)] {
        if metadata.flag(&key(&format!("add_{end}_token")), is_usual)? {
            let id = |id: &Value| id.as_u64().map(|id| id as usize).filter(|&id| id < texts.len());
            let id = metadata.value(&key(&format!("{end}_token_id")), id(&usual_id.into()), "a token", id)?;
            pieces.insert(if end == "bos" { 0 } else { pieces.len() }, end);
            ends.push(SpecialToken::new(end.into(), vec![id as u32], vec![texts[id].into()])?);
        }
    }
    codec.with_post_processor(Some(
        TemplateProcessing::builder().try_single(pieces)?.special_tokens(ends).build()?,
    ));
    Ok(codec)
}

/// And whether a text starts with a token, unless the file says.
fn byte_level(metadata: &Settings, vocabulary: Vocab) -> Result<(Tokenizer, bool)> {
    let names = Vec::from_iter(CUTS.iter().flat_map(|cut| cut.0.split(' ').map(move |name| (name, cut))));
    let &(_, patterns, is_like_llama3) = metadata.choice(&key("pre"), Some(&CUTS[0]), &names)?;
    let pair = |merge: &Value| {
        merge.as_str()?.split_once(' ').map(|(left, right)| (left.to_owned(), right.to_owned()))
    };
    let mut merges = list(metadata, "merges", None, pair)?;
    merges.retain(|(left, right)| {
        [left, right, &format!("{left}{right}")].iter().all(|text| vocabulary.contains_key(*text))
    });
    let mut codec = Tokenizer::new(
        BPE::builder().vocab_and_merges(vocabulary, merges).ignore_merges(is_like_llama3).build()?,
    );
    let bytes = ByteLevel::new(false, false, false);
    let split = |&pattern: &&str| {
        Split::new(SplitPattern::Regex(pattern.into()), SplitDelimiterBehavior::Isolated, false)
            .map(Into::into)
    };
    let steps = patterns.iter().map(split).chain([Ok(bytes.into())]).collect::<Result<_>>()?;
    codec.with_pre_tokenizer(Some(pre_tokenizers::sequence::Sequence::new(steps))).with_decoder(Some(bytes));
    Ok((codec, is_like_llama3))
}

/// Two neighbours merge if they make a piece, the best scored first.
fn sentence_piece(metadata: &Settings, texts: &[&str], vocabulary: Vocab) -> Result<Tokenizer> {
    let mut pieces = Vec::from_iter(texts.iter().zip(list(
        metadata,
        "scores",
        Some(vec![0.0; texts.len()]),
        Value::as_f64,
    )?));
    // Where scores are equal the leftmost pair merges, and so a run grows from its start: longer parts come first.
    pieces.sort_by(|a, b| b.1.total_cmp(&a.1).then(b.0.len().cmp(&a.0.len())));
    let cuts = pieces.iter().filter(|(text, _)| text.len() <= LONGEST_PIECE);
    let cuts = cuts.flat_map(|(text, _)| {
        text.char_indices().skip(1).collect::<Vec<_>>().into_iter().rev().map(|(at, _)| text.split_at(at))
    });
    let known =
        cuts.filter(|(left, right)| vocabulary.contains_key(*left) && vocabulary.contains_key(*right));
    let merges: Merges = known.map(|(left, right)| (left.to_owned(), right.to_owned())).collect();
    let mut codec =
        Tokenizer::new(BPE::builder().vocab_and_merges(vocabulary, merges).byte_fallback(true).build()?);
    let (space, has_prefix) = (SPACE.to_string(), metadata.flag(&key("add_space_prefix"), true)?);
    let prefix = has_prefix.then(|| Prepend::new(space.clone()).into());
    codec.with_normalizer(Some(normalizers::Sequence::new(
        prefix.into_iter().chain([Replace::new(" ", &space)?.into()]).collect(),
    )))?;
    let strip = Strip::new(' ', has_prefix.into(), 0);
    let steps =
        vec![Replace::new(space, " ")?.into(), ByteFallback::new().into(), Fuse::new().into(), strip.into()];
    codec.with_decoder(Some(decoders::sequence::Sequence::new(steps)));
    Ok(codec)
}
