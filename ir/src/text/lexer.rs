//! Tokens, and the limit on nesting that keeps every later step's recursion shallow.

use std::collections::VecDeque;

use logos::{Logos, SpannedIter};

use super::TextError;

/// How deep brackets of any kind may nest.
const MAX_NESTING: usize = 128;

/// What a text is read as. The generic syntax holds dimensions and conditions in strings.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Goal {
    Module,
    Dim,
    Condition,
}

#[derive(Logos, Clone, Copy, Debug, PartialEq)]
#[logos(skip r"[ \t\r\n]+")]
#[logos(skip(r"//[^\r\n]*", allow_greedy = true))]
#[logos(subpattern letter = r"[a-zA-Z_]|[^\x00-\x7f]")]
#[logos(subpattern word = r"(?&letter)((?&letter)|[0-9])*")]
#[logos(subpattern suffix = r"((?&letter)|[0-9.$])+")]
#[logos(subpattern string = r#""([^"\\\n]|\\[^\n])*""#)]
pub(super) enum Token<'t> {
    /// [`Lexer`] puts it before the text.
    Start(Goal),
    #[token("module")]
    Module,
    #[token("version")]
    Version,
    #[token("attributes")]
    Attributes,
    #[token("func")]
    #[token("func.func")]
    Func,
    #[token("return")]
    #[token("func.return")]
    Return,
    #[token("yield")]
    Yield,
    /// Only [`Lexer`] can tell it from a symbol with this name: a string follows it.
    Op,
    #[token("guard")]
    Guard,
    #[token("loc")]
    Loc,
    #[token("x", priority = 10)]
    By,
    #[token("true", |_| true)]
    #[token("false", |_| false)]
    Bool(bool),

    #[regex("(?&word)")]
    Word(&'t str),
    #[regex(r"(?&word)(\.(?&word))+")]
    OpName(&'t str),
    #[regex("%(?&suffix)", |lexer| &lexer.slice()[1..])]
    Value(&'t str),
    /// A value before the `=` of an op. Only [`Lexer`] can tell it from an operand of the op before.
    Result(&'t str),
    #[regex("@((?&suffix)|(?&string))", |lexer| &lexer.slice()[1..])]
    FunctionName(&'t str),
    #[regex(r"\$(?&string)", |lexer| &lexer.slice()[1..])]
    QuotedSymbol(&'t str),
    #[regex("(?&string)")]
    String(&'t str),
    #[regex("hex(?&string)", |lexer| lexer.slice()[3..].trim_matches('"'))]
    Bytes(&'t str),
    #[regex("[0-9]+")]
    Integer(&'t str),
    #[regex(r"[0-9]+(\.[0-9]*|(\.[0-9]*)?[eE][+-]?[0-9]+)")]
    #[regex(r"inf|nan(\(0x[0-9a-fA-F]+\))?", priority = 10)]
    Float(&'t str),

    #[token("(")]
    OpenParen,
    #[token(")")]
    CloseParen,
    #[token("[")]
    OpenBracket,
    #[token("]")]
    CloseBracket,
    #[token("{")]
    OpenBrace,
    #[token("}")]
    CloseBrace,
    #[token("<")]
    Less,
    #[token(">")]
    Greater,
    #[token("<=")]
    AtMost,
    #[token("==")]
    Equal,
    #[token("=")]
    Assign,
    #[token("->")]
    Arrow,
    #[token(",")]
    Comma,
    #[token(":")]
    Colon,
    #[token("+")]
    Plus,
    #[token("-")]
    Minus,
    #[token("*")]
    Star,
}

/// Whether `text` can stand without quotes where the grammar takes a name.
pub(super) fn is_word(text: &str) -> bool {
    text.chars().all(|c| c.is_alphanumeric() || c == '_')
        && Token::lexer(text).next() == Some(Ok(Token::Word(text)))
}

/// Whether `text` can stand without quotes after `%` or `@`.
pub(super) fn is_suffix(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_alphanumeric() || "_.$".contains(c))
}

type Spanned<'t> = Result<(usize, Token<'t>, usize), TextError>;

pub(super) struct Lexer<'t> {
    tokens: SpannedIter<'t, Token<'t>>,
    ahead: VecDeque<Spanned<'t>>,
    depth: usize,
}

impl<'t> Lexer<'t> {
    pub(super) fn new(goal: Goal, text: &'t str) -> Lexer<'t> {
        let ahead = VecDeque::from([Ok((0, Token::Start(goal), 0))]);
        Lexer { tokens: Token::lexer(text).spanned(), ahead, depth: 0 }
    }

    fn scan(&mut self) -> Option<Spanned<'t>> {
        let (token, span) = self.tokens.next()?;
        let Ok(token) = token else {
            return Some(Err(TextError::new(span.start, unexpected(&self.tokens.source()[span.start..]))));
        };
        match token {
            Token::Word("op") if self.tokens.remainder().trim_start().starts_with('"') => {
                return Some(Ok((span.start, Token::Op, span.end)));
            }
            Token::OpenParen | Token::OpenBracket | Token::OpenBrace => self.depth += 1,
            Token::CloseParen | Token::CloseBracket | Token::CloseBrace => {
                self.depth = self.depth.saturating_sub(1);
            }
            _ => {}
        }
        Some(check_nesting(span.start, self.depth).map(|()| (span.start, token, span.end)))
    }

    /// Reads a token ahead, or a whole list of values, whose first becomes a result if `=` follows the list.
    fn read_ahead(&mut self) {
        let mut list_start = None;
        let mut after_comma = false;
        while let Some(next) = self.scan() {
            let token = next.as_ref().ok().map(|&(_, token, _)| token);
            self.ahead.push_back(next);
            match (token, list_start) {
                (Some(Token::Value(_)), Some(_)) if after_comma => after_comma = false,
                (Some(Token::Value(_)), _) => list_start = Some(self.ahead.len() - 1),
                (Some(Token::Comma), Some(_)) => after_comma = true,
                (Some(Token::Assign), Some(start)) => {
                    if let Ok((from, Token::Value(name), to)) = self.ahead[start] {
                        self.ahead[start] = Ok((from, Token::Result(name), to));
                    }
                    return;
                }
                _ => return,
            }
        }
    }
}

impl<'t> Iterator for Lexer<'t> {
    type Item = Spanned<'t>;

    fn next(&mut self) -> Option<Spanned<'t>> {
        if self.ahead.is_empty() {
            self.read_ahead();
        }
        self.ahead.pop_front()
    }
}

pub(super) fn check_nesting(at: usize, depth: usize) -> Result<(), TextError> {
    if depth > MAX_NESTING {
        return Err(TextError::new(at, format!("brackets nest deeper than the limit of {MAX_NESTING}")));
    }
    Ok(())
}

/// Says why no token starts `rest`.
pub(super) fn unexpected(rest: &str) -> String {
    match rest.chars().next().unwrap_or_default() {
        '"' => "this string does not end on its line".into(),
        '?' => {
            "expected a size or a symbol, found `?`: name the dimension, as in `tensor<n x 4 x f32>`".into()
        }
        sigil @ ('%' | '@') => format!("expected a name after `{sigil}`"),
        other => format!("unexpected character {other:?}"),
    }
}
