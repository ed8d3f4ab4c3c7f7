//! Reading a file of rules.

use std::sync::Arc;

use eggfuse_dialects::nn;
use eggfuse_dialects::prim::{self, Binary, Reduction, Unary};
use eggfuse_ir::{Attr, Attrs, Diagnostic, Location, OpKind, Result, closest};

use super::{Identity, Pattern};
use crate::fusion::numerics::Numerics;
use crate::fusion::rules::Rule;

const HEADER: &str = "eggfuse-rules";
const VERSION: &str = "1";
/// A rule may have this many operands and brackets, which bounds every recursion over it.
const MAX_PARTS: usize = 128;
/// From the loosest to the tightest.
const INFIX: [&[(&str, Binary)]; 2] =
    [&[("+", Binary::Add), ("-", Binary::Sub)], &[("*", Binary::Mul), ("/", Binary::Div)]];

/// The rules in `text`, each with its place. They are not tested here.
pub(in crate::fusion) fn parse(text: &str, file: &str) -> Result<Vec<(Rule, Location)>> {
    let file: Arc<str> = file.into();
    let lines = text.trim_start_matches('\u{feff}').lines().flat_map(|line| line.split('\r'));
    let mut lines =
        lines.zip(1..).map(|(text, line)| Line::new(&file, line, text)).filter(|line| !line.rest.is_empty());
    let mut header = lines.next().unwrap_or_else(|| Line::new(&file, 1, ""));
    if !header.eat(HEADER) {
        return Err(header.expected(&format!("`{HEADER} {VERSION}` on the first line")));
    }
    if header.rest.trim_end() != VERSION {
        return Err(header.expected(&format!("version {VERSION} of the rule format")));
    }
    lines.map(Line::rule).collect()
}

/// The ops that a rule can name.
fn ops() -> impl Iterator<Item = OpKind> {
    let fused = nn::DIALECT.ops().filter(|&kind| kind != &nn::ATTENTION && kind != &nn::ROPE);
    [Unary::KINDS, Binary::KINDS, Reduction::KINDS]
        .concat()
        .into_iter()
        .chain([&prim::SELECT, &prim::MATMUL])
        .chain(fused)
}

fn op(kind: OpKind, operands: impl Into<Vec<Pattern>>) -> Pattern {
    Pattern::Op { kind, operands: operands.into(), attrs: Attrs::default() }
}

struct Line<'a> {
    file: Arc<str>,
    line: u32,
    text: &'a str,
    /// What is still to be read, from its first token.
    rest: &'a str,
    parts: usize,
}

impl<'a> Line<'a> {
    fn new(file: &Arc<str>, line: u32, text: &'a str) -> Line<'a> {
        let text = text.split_once("//").map_or(text, |(code, _comment)| code);
        Line { file: file.clone(), line, text, rest: text.trim_start(), parts: 0 }
    }

    fn loc(&self) -> Location {
        let column = self.text[..self.text.len() - self.rest.len()].chars().count() as u32 + 1;
        Location::Source { file: self.file.clone(), line: self.line, column }
    }

    fn expected(&self, what: &str) -> Diagnostic {
        let found = self
            .rest
            .split_whitespace()
            .next()
            .map_or("the end of the line".into(), |word| format!("`{word}`"));
        Diagnostic::at(&self.loc(), format!("expected {what}, found {found}"))
    }

    fn eat(&mut self, token: &str) -> bool {
        let Some(rest) = self.rest.strip_prefix(token) else { return false };
        self.rest = rest.trim_start();
        true
    }

    fn expect(&mut self, token: &str) -> Result<()> {
        if self.eat(token) { Ok(()) } else { Err(self.expected(&format!("`{token}`"))) }
    }

    /// A run of letters, digits, `_` and the characters in `also`.
    fn word(&mut self, also: &str, what: &str) -> Result<&'a str> {
        let length = self.rest.find(|c: char| !c.is_ascii_alphanumeric() && c != '_' && !also.contains(c));
        let word = &self.rest[..length.unwrap_or(self.rest.len())];
        if word.is_empty() || !self.eat(word) { Err(self.expected(what)) } else { Ok(word) }
    }

    fn rule(mut self) -> Result<(Rule, Location)> {
        if self.rest.split_whitespace().next() != Some("rule") {
            return Err(self.expected("`rule`"));
        }
        self.expect("rule")?;
        let loc = self.loc();
        let name = self.word("-", "the rule's name")?;
        let numerics = Numerics::ALL.into_iter().find(|numerics| self.eat(&numerics.to_string()));
        let numerics = numerics.ok_or_else(|| self.expected("`exact`, `rounding` or `approximate`"))?;
        self.expect(":")?;
        let statement = self.rest.trim_end();
        let left = self.expression(0)?;
        self.expect("=>")?;
        let right = self.expression(0)?;
        if !self.rest.is_empty() {
            return Err(self.expected("the end of the rule"));
        }
        let known = left.variables();
        let mistake = if let Some(name) = right.variables().into_keys().find(|name| !known.contains_key(name))
        {
            format!("`{name}` is on the right side but not on the left")
        } else if !matches!(left, Pattern::Op { .. }) {
            "the left side must be an op, or it would match everything".into()
        } else if right.has_axes() && !left.has_axes() {
            "the right side works along axes, and nothing on the left says which".into()
        } else {
            return Ok((Rule::of_identity(name, numerics, statement, Identity { left, right }), loc));
        };
        Err(Diagnostic::at(&loc, format!("rule `{name}`: {mistake}")))
    }

    fn expression(&mut self, level: usize) -> Result<Pattern> {
        let Some(operators) = INFIX.get(level) else { return self.power() };
        let mut left = self.expression(level + 1)?;
        while let Some((_, binary)) = operators.iter().find(|(token, _)| self.eat(token)) {
            left = op(binary.kind(), [left, self.expression(level + 1)?]);
        }
        Ok(left)
    }

    fn power(&mut self) -> Result<Pattern> {
        self.parts += 1;
        if self.parts > MAX_PARTS {
            return Err(Diagnostic::at(&self.loc(), format!("a rule may have at most {MAX_PARTS} parts")));
        }
        if self.eat("-") {
            return Ok(match self.power()? {
                Pattern::Number(number) => Pattern::Number(-number),
                operand => op(Unary::Neg.kind(), [operand]),
            });
        }
        let base = self.atom()?;
        Ok(if self.eat("^") { op(Binary::Pow.kind(), [base, self.power()?]) } else { base })
    }

    fn atom(&mut self) -> Result<Pattern> {
        if self.eat("(") {
            let inner = self.expression(0)?;
            return self.expect(")").map(|()| inner);
        }
        if let Some(number) = self.number() {
            return Ok(Pattern::Number(number));
        }
        let loc = self.loc();
        let name = self.word(".", "a number, a variable or an op")?;
        if !self.eat("(") {
            return Ok(if name == "inf" {
                Pattern::Number(f64::INFINITY)
            } else {
                Pattern::Variable(name.into())
            });
        }
        let kind = ops().find(|kind| kind.mnemonic() == name || kind.name == name).ok_or_else(|| {
            let hint = closest(name, ops().map(|kind| kind.mnemonic()));
            Diagnostic::at(&loc, format!("a rule cannot use the op `{name}`{hint}"))
        })?;
        self.arguments(kind)
    }

    fn number(&mut self) -> Option<f64> {
        let is_part = |&(at, c): &(usize, char)| {
            c.is_ascii_digit()
                || (at > 0 && ".eE".contains(c))
                || ("+-".contains(c) && self.rest[..at].ends_with(['e', 'E']))
        };
        let digits = &self.rest[..self.rest.char_indices().take_while(is_part).count()];
        digits.parse().ok().filter(|_| self.eat(digits))
    }

    /// Operands, and attributes written as `name = value`.
    fn arguments(&mut self, kind: OpKind) -> Result<Pattern> {
        let (mut operands, mut attrs) = (Vec::new(), Attrs::default());
        loop {
            let is_next = |name: &&str| {
                self.rest.strip_prefix(name).is_some_and(|rest| rest.trim_start().starts_with('='))
            };
            let names = kind.attrs.iter().map(|attr| attr.name);
            match names.filter(|&name| Some(name) != kind.axes_attr()).find(is_next) {
                Some(name) => {
                    self.expect(name).and_then(|()| self.expect("="))?;
                    let value = match self.number() {
                        Some(number) => Attr::from(number),
                        None => Attr::from(self.word("", "a value")?),
                    };
                    attrs = attrs.with(name, value);
                }
                None => operands.push(self.expression(0)?),
            }
            if !self.eat(",") {
                return self.expect(")").map(|()| Pattern::Op { kind, operands, attrs });
            }
        }
    }
}
