//! Reading expressions and declarations from a line of text.

use std::sync::Arc;

use eggfuse_ir::{AttrKind, Diagnostic, Location, OpKind, Result, closest};

use super::expr::INFIX;
use super::{Call, Declared, Expr, Name, SHAPE};
use crate::prim::{self, Binary, Reduction, Unary};
use crate::{DIALECTS, nn};

/// A rule may have this many operands and brackets, which bounds every recursion over it.
const MAX_PARTS: usize = 128;
/// Each is looked up by a scan, and lasts as long as the process does.
const MAX_DECLARED: usize = 1024;
/// Beside the dialects, these cannot start the name of a declared op: the text format or ONNX has a use for them.
const RESERVED: [&str; 5] = ["func", "egraph", "onnx", "ai.onnx", "com.microsoft"];

/// Of the rule format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    One,
    /// Adds declared ops, layout ops, sizes, and attributes that are expressions.
    Two,
}

pub struct Line<'a> {
    file: Arc<str>,
    line: u32,
    text: &'a str,
    /// What is still to be read, from its first token.
    pub rest: &'a str,
    version: Version,
    /// The ops that earlier lines declared.
    declared: &'a [OpKind],
    parts: usize,
}

impl<'a> Line<'a> {
    pub fn new(
        file: &Arc<str>,
        line: u32,
        text: &'a str,
        version: Version,
        declared: &'a [OpKind],
    ) -> Line<'a> {
        let text = text.split_once("//").map_or(text, |(code, _comment)| code);
        Line { file: file.clone(), line, text, rest: text.trim_start(), version, declared, parts: 0 }
    }

    pub fn loc(&self) -> Location {
        let column = self.text[..self.text.len() - self.rest.len()].chars().count() as u32 + 1;
        Location::Source { file: self.file.clone(), line: self.line, column }
    }

    pub fn expected(&self, what: &str) -> Diagnostic {
        let found = self.rest.split_whitespace().next();
        let found = found.map_or("the end of the line".into(), |word| format!("`{word}`"));
        Diagnostic::at(&self.loc(), format!("expected {what}, found {found}"))
    }

    pub fn eat(&mut self, token: &str) -> bool {
        let Some(rest) = self.rest.strip_prefix(token) else { return false };
        self.rest = rest.trim_start();
        true
    }

    /// As [`Line::eat`], for a word that a space or a bracket ends.
    pub fn keyword(&mut self, word: &str) -> bool {
        self.rest.split(|c: char| c.is_whitespace() || c == '(').next() == Some(word) && self.eat(word)
    }

    pub fn expect(&mut self, token: &str) -> Result<()> {
        if self.eat(token) { Ok(()) } else { Err(self.expected(&format!("`{token}`"))) }
    }

    pub fn end(&self, what: &str) -> Result<()> {
        if self.rest.is_empty() { Ok(()) } else { Err(self.expected(&format!("the end of {what}"))) }
    }

    /// A run of letters, digits, `_` and the characters in `also`.
    pub fn word(&mut self, also: &str, what: &str) -> Result<&'a str> {
        let length = self.rest.find(|c: char| !c.is_ascii_alphanumeric() && c != '_' && !also.contains(c));
        let word = &self.rest[..length.unwrap_or(self.rest.len())];
        if word.is_empty() || !self.eat(word) { Err(self.expected(what)) } else { Ok(word) }
    }

    /// `NAME(OPERANDS; ATTRIBUTES) = DEFINITION`, and perhaps `=> COMPUTED`.
    pub fn declaration(&mut self) -> Result<Declared> {
        let loc = self.loc();
        let name = self.word(".", "the op's name")?;
        let refuse = |reason: String| Diagnostic::at(&loc, format!("op `{name}` {reason}"));
        self.check_name(name).map_err(refuse)?;
        self.expect("(")?;
        let operands = self.list(|line| line.word("", "the name of an operand").map(Name::from))?;
        let mut numbers = Vec::new();
        if self.eat(";") {
            numbers = self.list(|line| line.word("", "the name of an attribute").map(Name::from))?;
        }
        self.expect(")")?;
        self.expect("=")?;
        let side = |line: &mut Self| {
            line.parts = 0;
            line.expression().map(|expr| expr.with_attributes(|name| numbers.contains(name)))
        };
        let definition = side(self)?;
        let computed = if self.eat("=>") { Some(side(self)?) } else { None };
        let declared = Declared { name: name.into(), operands, numbers, definition, computed };
        declared.check().map_err(refuse)?;
        Ok(declared)
    }

    fn check_name(&self, name: &str) -> Result<(), String> {
        let is_word = |part: &str| part.starts_with(|c: char| !c.is_ascii_digit());
        let domains = DIALECTS.iter().map(|dialect| dialect.name).chain(RESERVED);
        if !name.contains('.') || !name.split('.').all(is_word) {
            Err("needs a domain and a name with a dot between them, as in `my.mish`".into())
        } else if let Some(domain) =
            domains.into_iter().find(|domain| name.starts_with(&format!("{domain}.")))
        {
            Err(format!("needs a domain of its own, and `{domain}` is taken"))
        } else if self.declared.iter().any(|kind| kind.name == name) {
            Err("is declared twice".into())
        } else if self.declared.len() >= MAX_DECLARED {
            Err(format!("is past the limit of {MAX_DECLARED} declared ops"))
        } else {
            Ok(())
        }
    }

    /// One or more items, with commas between them.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(",") {
            if items.len() == MAX_PARTS {
                return Err(self.too_long());
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn too_long(&self) -> Diagnostic {
        Diagnostic::at(&self.loc(), format!("a rule may have at most {MAX_PARTS} parts"))
    }

    /// A name is read as a tensor, unless it is in the value of an attribute.
    pub fn expression(&mut self) -> Result<Expr> {
        self.operation(0)
    }

    fn operation(&mut self, level: usize) -> Result<Expr> {
        let Some(operators) = INFIX.get(level) else { return self.power() };
        let mut left = self.operation(level + 1)?;
        while let Some(&(_, op)) = operators.iter().find(|(token, _)| self.eat(token)) {
            left = Expr::binary(op, left, self.operation(level + 1)?);
        }
        Ok(left)
    }

    fn power(&mut self) -> Result<Expr> {
        self.parts += 1;
        if self.parts > MAX_PARTS {
            return Err(self.too_long());
        }
        if self.eat("-") {
            return Ok(match self.power()? {
                Expr::Number(number) => Expr::Number(-number),
                operand => Expr::call(Unary::Neg.kind(), [operand]),
            });
        }
        let base = self.atom()?;
        Ok(if self.eat("^") { Expr::binary(Binary::Pow, base, self.power()?) } else { base })
    }

    fn atom(&mut self) -> Result<Expr> {
        if self.eat("(") {
            let inner = self.expression()?;
            return self.expect(")").map(|()| inner);
        }
        if let Some(number) = self.number() {
            return Ok(Expr::Number(number));
        }
        let loc = self.loc();
        let name = self.word(".", "a number, a variable or an op")?;
        if !self.eat("(") {
            return Ok(if name == "inf" { Expr::Number(f64::INFINITY) } else { Expr::Tensor(name.into()) });
        }
        let expr = match name {
            "size" | "rank" if self.version == Version::Two => self.measure(name == "size")?,
            _ => self.call(self.op(name).map_err(|message| Diagnostic::at(&loc, message))?)?,
        };
        self.expect(")").map(|()| expr)
    }

    fn op(&self, name: &str) -> Result<OpKind, String> {
        let fused = nn::DIALECT.ops().filter(|&kind| !nn::ATTENTIONS.contains(&kind) && kind != &nn::ROPE);
        let first = [Unary::KINDS, Binary::KINDS, Reduction::KINDS, &[&prim::SELECT, &prim::MATMUL]];
        let layouts = [&prim::TRANSPOSE, &prim::RESHAPE, &prim::BROADCAST, &prim::SLICE, &prim::CONCAT];
        let ops = [&first.concat()[..], &Vec::from_iter(fused), &layouts, self.declared].concat();
        match ops.iter().find(|kind| kind.short_name() == name || kind.name == name) {
            Some(kind) if self.version == Version::One && layouts.contains(kind) => {
                Err(format!("a rule cannot use the op `{name}` before version 2 of the format"))
            }
            Some(kind) => Ok(kind),
            None => {
                let hint = closest(name, ops.iter().map(|kind| kind.short_name()));
                Err(format!("a rule cannot use the op `{name}`{hint}"))
            }
        }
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

    fn measure(&mut self, has_axis: bool) -> Result<Expr> {
        let name = self.word(".", "a variable")?.into();
        if !has_axis {
            return Ok(Expr::Measure(name, None));
        }
        self.expect(",")?;
        let mistake = self.expected("an axis");
        let axis = self.word("-", "an axis")?.parse::<i8>().map_err(|_| mistake)?;
        Ok(Expr::Measure(name, Some(axis.into())))
    }

    /// Operands, and attributes written as `name = value`.
    fn call(&mut self, kind: OpKind) -> Result<Expr> {
        let loc = self.loc();
        let mut call = Call { kind, operands: Vec::new(), attrs: Vec::new() };
        self.list(|line| {
            match line.attribute_name(kind)? {
                Some(name) => {
                    call.attrs.retain(|(earlier, _)| *earlier != name);
                    call.attrs.push((name, line.attribute(kind, name)?));
                }
                None => call.operands.push(line.expression()?),
            }
            Ok(())
        })?;
        match call.operands.is_empty() {
            true => Err(Diagnostic::at(&loc, format!("{}: expected an operand", kind.name))),
            false => Ok(Expr::Call(call)),
        }
    }

    /// Reads `name =`, if that comes next.
    fn attribute_name(&mut self, kind: OpKind) -> Result<Option<&'static str>> {
        let length = self.rest.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(0);
        let (word, after) = self.rest.split_at(length);
        if word.is_empty() || !after.trim_start().starts_with('=') {
            return Ok(None);
        }
        let names = kind.attrs.iter().map(|def| def.name).chain(kind.declares_types.then_some(SHAPE));
        let names = names.filter(|&name| self.version == Version::Two || Some(name) != kind.axes_attr());
        let Some(name) = names.clone().find(|&name| name == word) else {
            let message = format!("{}: unknown attribute `{word}`{}", kind.name, closest(word, names));
            return Err(Diagnostic::at(&self.loc(), message));
        };
        self.expect(name).and_then(|()| self.expect("=")).map(|()| Some(name))
    }

    fn attribute(&mut self, kind: OpKind, name: &str) -> Result<Expr> {
        let is_choice =
            kind.attrs.iter().any(|def| def.name == name && matches!(def.kind, AttrKind::OneOf(_)));
        if self.version == Version::One || is_choice {
            return Ok(match self.number() {
                Some(number) => Expr::Number(number),
                None => Expr::Word(self.word("", "a value")?.into()),
            });
        }
        let value = match self.eat("[") {
            true => {
                self.list(Self::expression).and_then(|items| self.expect("]").map(|()| Expr::List(items)))?
            }
            false => self.expression()?,
        };
        Ok(value.with_attributes(|_| true))
    }
}

impl Declared {
    /// An error continues a sentence that starts with the op's name.
    fn check(&self) -> Result<(), String> {
        let names = || self.operands.iter().chain(&self.numbers);
        if let Some(name) = names().find(|&name| names().filter(|&other| other == name).count() > 1) {
            return Err(format!("has the name `{name}` twice"));
        }
        if let Some(name) = self.numbers.iter().find(|name| ["axis", "axes"].contains(&&***name)) {
            return Err(format!("cannot declare `{name}`: an op that works along axes has `axes` by itself"));
        }
        for side in [&self.definition].into_iter().chain(&self.computed) {
            side.inlined()?;
            let tensors = side.tensors();
            let mut unknown =
                tensors.keys().chain(side.measured()).filter(|name| !self.operands.contains(name));
            if let Some(name) = unknown.next() {
                return Err(format!("uses `{name}`, which is not one of its operands"));
            }
            if let Some(name) = side.attributes().find(|name| !self.numbers.contains(name)) {
                return Err(format!("uses `{name}` as an attribute, and does not declare it after a `;`"));
            }
            let is_used =
                |name: &Name| tensors.contains_key(name) || side.attributes().any(|own| own == name);
            if let Some(name) = names().find(|name| !is_used(name)) {
                return Err(format!("does not use `{name}`"));
            }
            if !matches!(side, Expr::Call(_)) {
                return Err("must compute something, or it would match everything".into());
            }
            if side.has_axes() != self.definition.has_axes() {
                return Err("works along axes on one side of `=>` alone".into());
            }
        }
        Ok(())
    }
}
