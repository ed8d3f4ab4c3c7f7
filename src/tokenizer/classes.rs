//! What transformers makes of `tokenizer.json`. For some classes of tokenizer it keeps only the vocabulary, and sets up
//! the steps around that from `tokenizer_config.json`.

use serde_json::Value;
use tokenizers::decoders::wordpiece::WordPiece as JoinPieces;
use tokenizers::models::wordpiece::WordPiece;
use tokenizers::normalizers::BertNormalizer;
use tokenizers::pre_tokenizers::bert::BertPreTokenizer;
use tokenizers::pre_tokenizers::byte_level::ByteLevel;
use tokenizers::pre_tokenizers::metaspace::{Metaspace, PrependScheme};
use tokenizers::pre_tokenizers::sequence::Sequence;
use tokenizers::pre_tokenizers::whitespace::WhitespaceSplit;
use tokenizers::processors::bert::BertProcessing;
use tokenizers::processors::roberta::RobertaProcessing;
use tokenizers::{AddedToken, ModelWrapper, NormalizerWrapper, Result, Tokenizer};

use super::{Files, content};

/// What stands for a space in SentencePiece.
pub(super) const SPACE: char = '▁';

/// From one piece a line.
pub(super) fn word_pieces(words: &str) -> Result<Tokenizer> {
    let vocabulary = WordPiece::read_bytes(words.as_bytes())?;
    let mut codec = Tokenizer::new(WordPiece::builder().vocab(vocabulary).build()?);
    codec.with_decoder(Some(JoinPieces::default()));
    let known = ["[UNK]", "[SEP]", "[PAD]", "[CLS]", "[MASK]"]
        .into_iter()
        .filter(|word| codec.token_to_id(word).is_some());
    let special = Vec::from_iter(known.map(|word| AddedToken::from(word, true)));
    codec.add_special_tokens(special)?;
    Ok(codec)
}

pub(super) fn configure(codec: &mut Tokenizer, files: &Files) -> Result<()> {
    let flag = |key| files.settings.get(key).and_then(Value::as_bool);
    let named = files.settings.get("tokenizer_class").and_then(Value::as_str);
    let class = named.or(files.model_type.as_deref()).unwrap_or_default().to_lowercase().replace('-', "");
    let class = class.trim_end_matches("fast").trim_end_matches("tokenizer");
    add_tokens(codec, files)?;
    let token = |codec: &Tokenizer, key, default| {
        let text = files.named_token(key).unwrap_or(default);
        codec.token_to_id(text).map(|id| (text.to_owned(), id))
    };
    let ends = |codec: &Tokenizer, [sep, cls]: [_; 2]| {
        token(codec, "sep_token", sep).zip(token(codec, "cls_token", cls))
    };
    let prefix = |is_first_only| match flag("add_prefix_space") {
        Some(false) => PrependScheme::Never,
        _ if is_first_only => PrependScheme::First,
        _ => PrependScheme::Always,
    };
    match (class, codec.get_model()) {
        ("bert" | "distilbert" | "electra" | "mpnet", ModelWrapper::WordPiece(_)) => {
            let (splits_chinese, lowercases) = (flag("tokenize_chinese_chars"), flag("do_lower_case"));
            let normalizer = BertNormalizer::new(
                true,
                splits_chinese != Some(false),
                flag("strip_accents"),
                lowercases != Some(false),
            );
            codec.with_normalizer(Some(normalizer))?.with_pre_tokenizer(Some(BertPreTokenizer));
            if let Some((sep, cls)) = ends(codec, ["[SEP]", "[CLS]"]).filter(|_| class != "mpnet") {
                codec.with_post_processor(Some(BertProcessing::new(sep, cls)));
            }
        }
        ("roberta", ModelWrapper::BPE(_)) => {
            let adds_space = flag("add_prefix_space") == Some(true);
            codec.with_pre_tokenizer(Some(ByteLevel::default().add_prefix_space(adds_space)));
            if let Some((sep, cls)) = ends(codec, ["</s>", "<s>"]) {
                codec.with_post_processor(Some(RobertaProcessing::new(sep, cls)));
            }
        }
        ("xlmroberta", ModelWrapper::Unigram(_)) => {
            let steps = match codec.get_normalizer() {
                Some(NormalizerWrapper::Sequence(steps)) => steps.as_ref().to_vec(),
                only => Vec::from_iter(only.cloned()),
            };
            codec.with_normalizer(
                steps.into_iter().find(|step| matches!(step, NormalizerWrapper::Precompiled(_))),
            )?;
            let steps = vec![WhitespaceSplit.into(), Metaspace::new(SPACE, prefix(false), true).into()];
            codec.with_pre_tokenizer(Some(Sequence::new(steps)));
        }
        // The class is taken from the model's type only for the encoders, and is overruled for some decoders.
        ("llama", ModelWrapper::BPE(model))
            if model.byte_fallback
                && named.is_some()
                && !matches!(files.model_type.as_deref(), Some("mistral" | "phi3")) =>
        {
            let spaces = Metaspace::new(SPACE, prefix(flag("legacy") != Some(true)), false);
            codec.with_normalizer(None::<NormalizerWrapper>)?.with_pre_tokenizer(Some(spaces));
        }
        _ => {}
    }
    Ok(())
}

/// Those that the settings list, in the order of their numbers, and then any named one that is not among them.
fn add_tokens(codec: &mut Tokenizer, files: &Files) -> Result<()> {
    let listed = files.settings.get("added_tokens_decoder").and_then(Value::as_object).into_iter().flatten();
    let mut listed: Vec<(Option<u32>, &Value)> = listed.map(|(id, token)| (id.parse().ok(), token)).collect();
    listed.sort_by_key(|&(id, _)| id);
    codec.add_tokens(listed.into_iter().filter_map(|(_, token)| added_token(token, false)))?;

    let lists = [&files.settings, &files.special_tokens].into_iter().flat_map(|file| {
        ["additional_special_tokens", "extra_special_tokens"]
            .map(|key| file.get(key).and_then(Value::as_array))
    });
    let named = files.named_tokens().into_values().chain(lists.flatten().flatten());
    let known = codec.get_added_vocabulary().get_vocab();
    let new = named
        .filter_map(|token| added_token(token, true))
        .filter(|token| !known.contains_key(&token.content));
    let new = Vec::from_iter(new);
    codec.add_tokens(new).map(drop)
}

fn added_token(token: &Value, is_named: bool) -> Option<AddedToken> {
    let flag = |key| token.get(key).and_then(Value::as_bool);
    let is_special = is_named || flag("special") == Some(true);
    let added =
        AddedToken::from(content(token)?, is_special).normalized(flag("normalized").unwrap_or(!is_special));
    let [is_word, strips_left, strips_right] =
        ["single_word", "lstrip", "rstrip"].map(|key| flag(key) == Some(true));
    Some(added.single_word(is_word).lstrip(strips_left).rstrip(strips_right))
}
