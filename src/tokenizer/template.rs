//! Chat templates, rendered as transformers renders them.

use std::collections::BTreeMap;

use minijinja::{Environment, ErrorKind, Value, context};

use super::{Files, content, python};

/// A template is a program, and may loop. Real ones take some hundred steps for each message.
const MAX_STEPS: u64 = 1 << 22;

/// One turn of a conversation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    role: String,
    content: String,
}

impl Message {
    /// A turn in any role that the chat template knows.
    pub fn new(role: impl Into<String>, content: impl Into<String>) -> Message {
        Message { role: role.into(), content: content.into() }
    }

    /// Instructions for the whole conversation.
    pub fn system(content: impl Into<String>) -> Message {
        Message::new("system", content)
    }

    /// What the user says.
    pub fn user(content: impl Into<String>) -> Message {
        Message::new("user", content)
    }

    /// What the model answered.
    pub fn assistant(content: impl Into<String>) -> Message {
        Message::new("assistant", content)
    }
}

/// What a template is given beside the messages.
pub(crate) type Variables = BTreeMap<String, Value>;

pub(crate) struct Template {
    source: String,
    special_tokens: BTreeMap<String, String>,
}

impl Template {
    /// transformers 5 saves it as a file of its own, and 4 as a setting: a text, or a list of named ones.
    pub(super) fn of(files: &Files) -> Result<Option<Template>, String> {
        let config = &files.settings;
        let source = match (files.template.clone(), config.get("chat_template")) {
            (Some(source), _) => source,
            (None, None) => return Ok(None),
            (None, Some(setting)) => {
                let default =
                    setting.as_array().and_then(|all| all.iter().find(|one| one["name"] == "default"));
                let source = default.map_or(setting, |named| &named["template"]).as_str();
                source
                    .ok_or_else(|| config.refuse("chat_template", "a template, or one named default"))?
                    .into()
            }
        };
        let text = |(name, token): (&str, _)| Some((name.to_owned(), content(token)?.to_owned()));
        let special_tokens = files.named_tokens().into_iter().filter_map(text).collect();
        Ok(Some(Template { source: for_minijinja(&source), special_tokens }))
    }

    pub(crate) fn mentions(&self, variable: &str) -> bool {
        self.source
            .split(|letter: char| !letter.is_alphanumeric() && letter != '_')
            .any(|word| word == variable && !word.is_empty())
    }

    /// The conversation, and with `add_generation_prompt` what comes before an answer.
    pub(crate) fn render(
        &self,
        messages: &[Message],
        add_generation_prompt: bool,
        given: &Variables,
    ) -> Result<String, String> {
        let mut jinja = Environment::new();
        jinja.set_fuel(Some(MAX_STEPS));
        jinja.set_trim_blocks(true);
        jinja.set_lstrip_blocks(true);
        python::imitate(&mut jinja);
        jinja.add_function("raise_exception", |message: String| {
            Err::<Value, _>(minijinja::Error::new(ErrorKind::InvalidOperation, message))
        });
        self.special_tokens.iter().for_each(|(name, token)| jinja.add_global(name.as_str(), token.as_str()));
        let messages: Vec<_> =
            messages.iter().map(|Message { role, content }| context! { role, content }).collect();
        let mut variables = Variables::from(["tools", "documents"].map(|name| (name.into(), ().into())));
        variables.insert("add_generation_prompt".into(), add_generation_prompt.into());
        variables.extend(given.clone().into_iter().chain([("messages".into(), messages.into())]));
        let rendered = jinja.render_named_str("the chat template", &self.source, variables);
        rendered.map_err(|cause| match cause.kind() {
            ErrorKind::OutOfFuel => {
                format!("the chat template takes more than the limit of {MAX_STEPS} steps")
            }
            _ => format!("cannot lay out the conversation: {cause}"),
        })
    }
}

/// Jinja reads any line ending as `\n`. The tag `generation` of transformers only marks text for training.
fn for_minijinja(source: &str) -> String {
    let block = |text: &str| {
        let Some((tag, rest)) = text.split_once("%}") else { return text.to_owned() };
        match tag.trim_matches(['-', '+', ' ']) {
            "generation" => format!("{}%}}{rest}", tag.replace("generation", "if true")),
            "endgeneration" => format!("{}%}}{rest}", tag.replace("generation", "if")),
            _ => text.to_owned(),
        }
    };
    source.replace("\r\n", "\n").replace('\r', "\n").split_inclusive("{%").map(block).collect()
}
