//! MLIR's tokens, and how to tell its text from ours.

use logos::Logos;

use super::PREFIX;
use crate::text::lexer::{check_nesting, unexpected};
use crate::text::{Read, TextError};

#[derive(Logos, Clone, Copy, Debug, PartialEq)]
#[logos(skip r"[ \t\r\n]+")]
#[logos(skip(r"//[^\r\n]*", allow_greedy = true))]
#[logos(subpattern word = r"[a-zA-Z_][a-zA-Z0-9_$.]*")]
#[logos(subpattern suffix = r"[a-zA-Z0-9_$.-]+")]
#[logos(subpattern string = r#""([^"\\\n]|\\[^\n])*""#)]
pub(super) enum Token<'t> {
    // Keywords keep their spelling, because each may also be an attribute's key.
    #[token("module")]
    Module(&'t str),
    #[token("func.func")]
    Func(&'t str),
    #[token("return")]
    #[token("func.return")]
    Return(&'t str),
    #[token("attributes")]
    Attributes(&'t str),
    #[token("loc")]
    Loc(&'t str),
    #[token("at")]
    At(&'t str),
    #[token("to")]
    To(&'t str),
    #[token("#eggfuse.dim")]
    Dim,
    #[token("#eggfuse.bytes")]
    Bytes,
    #[token("true", |_| true)]
    #[token("false", |_| false)]
    Bool(bool),

    #[regex("(?&word)")]
    Word(&'t str),
    /// One token, because `0x4xf32` is no hexadecimal number.
    #[regex(r"(tensor|memref)<[^<>\n]*>|!(?&word)")]
    Type(&'t str),
    #[regex("%(?&suffix)(#[0-9]+)?", |lexer| &lexer.slice()[1..])]
    Value(&'t str),
    #[regex("@((?&word)|(?&string))", |lexer| &lexer.slice()[1..])]
    FunctionName(&'t str),
    #[regex(r"\^(?&suffix)")]
    Label,
    #[regex("#(?&word)")]
    Alias(&'t str),
    #[regex("(?&string)")]
    String(&'t str),
    #[regex(r"-?([0-9]+(\.[0-9]*([eE][+-]?[0-9]+)?)?|0x[0-9a-fA-F]+)")]
    Number(&'t str),

    #[token("->")]
    Arrow,
    #[regex(r"[()\[\]{}<>=,:]", |lexer| lexer.slice().chars().next())]
    Mark(char),
}

/// Whether `text` has what only MLIR writes: an op's name in quotes, an alias or an `eggfuse.` attribute.
pub(in crate::text) fn is_generic(text: &str) -> bool {
    let mut before = None;
    Token::lexer(text).map_while(Result::ok).any(|token| match (before.replace(token), token) {
        (Some(Token::String(_)), Token::Mark('(')) | (Some(Token::Alias(_)), Token::Mark('=')) => true,
        (Some(Token::Word(key)), Token::Mark('=')) => key.starts_with(PREFIX),
        _ => false,
    })
}

pub(super) fn tokens(text: &str) -> impl Iterator<Item = Read<(usize, Token<'_>, usize)>> {
    // Counted apart, since a region opens both and must nest as deep as in the ordinary text.
    let (mut parentheses, mut others) = (0usize, 0usize);
    Token::lexer(text).spanned().map(move |(token, span)| {
        let token = token.map_err(|()| TextError::new(span.start, unexpected(&text[span.start..])))?;
        match token {
            Token::Mark('(') => parentheses += 1,
            Token::Mark(')') => parentheses = parentheses.saturating_sub(1),
            Token::Mark('[' | '{') => others += 1,
            Token::Mark(']' | '}') => others = others.saturating_sub(1),
            _ => {}
        }
        check_nesting(span.start, parentheses.max(others))?;
        Ok((span.start, token, span.end))
    })
}
