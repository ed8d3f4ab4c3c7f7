//! Reading a file of rules.

use std::sync::Arc;

use eggfuse_dialects::declared::{Declared, Expr, Line, Name, Version};
use eggfuse_ir::{Diagnostic, Location, OpKind, Result};

use super::condition::Condition;
use super::{Identity, Search};
use crate::fusion::numerics::Numerics;
use crate::fusion::rules::Rule;

const HEADER: &str = "eggfuse-rules";

/// A line, as it is written.
enum Item {
    Rule { name: String, numerics: Numerics, identity: Identity },
    Op(Declared, Vec<Condition>),
}

/// The rules in `text`, each with its place, once they pass their tests. It may use the ops that are `declared`.
pub(in crate::fusion) fn parse(text: &str, file: &str, declared: &[OpKind]) -> Result<Vec<(Rule, Location)>> {
    let (mut rules, mut declared) = (Vec::new(), declared.to_vec());
    let (version, lines) = lines(text, &file.into())?;
    for (number, text) in lines {
        let usable = if version == Version::One { Vec::new() } else { declared.clone() };
        let (item, statement, loc) = item(Line::new(&file.into(), number, text, version, &usable), version)?;
        let refuse =
            |what: &str, name: &str, reason| Diagnostic::at(&loc, format!("{what} `{name}` {reason}"));
        let rule = match item {
            Item::Rule { name, numerics, identity } => {
                let identity = match version {
                    Version::One => identity.check(numerics).map(|()| identity),
                    Version::Two => identity.tested(&name, numerics),
                };
                Rule::of_identity(
                    &name,
                    numerics,
                    statement,
                    identity.map_err(|reason| refuse("rule", &name, reason))?,
                )
            }
            Item::Op(op, conditions) => {
                let name = op.name.clone();
                let identity =
                    Identity::declaring(op, conditions).map_err(|reason| refuse("op", &name, reason))?;
                declared.extend(identity.declares);
                Rule::of_identity(&name, Numerics::Rounding, statement, identity)
            }
        };
        rules.push((rule, loc));
    }
    Ok(rules)
}

/// The rules of a file that eggfuse comes with, neither tested nor saturated.
pub(super) fn identities(text: &str) -> Vec<Identity> {
    let file = "".into();
    let (version, lines) = lines(text, &file).expect("the file is tested");
    let identity = |(number, text)| match item(Line::new(&file, number, text, version, &[]), version) {
        Ok((Item::Rule { identity, .. }, ..)) => identity,
        _ => unreachable!("the file is tested"),
    };
    lines.into_iter().map(identity).collect()
}

/// The version, and each further line that is not blank with its number.
fn lines<'t>(text: &'t str, file: &Arc<str>) -> Result<(Version, Vec<(u32, &'t str)>)> {
    let line = |(number, text)| Line::new(file, number, text, Version::One, &[]);
    let all = (1..).zip(text.trim_start_matches('\u{feff}').lines().flat_map(|line| line.split('\r')));
    let mut lines = all.filter(|&own| !line(own).rest.is_empty());
    let mut header = line(lines.next().unwrap_or((1, "")));
    if !header.eat(HEADER) {
        return Err(header.expected(&format!("`{HEADER} 1` or `{HEADER} 2` on the first line")));
    }
    match header.rest.trim_end() {
        "1" => Ok((Version::One, lines.collect())),
        "2" => Ok((Version::Two, lines.collect())),
        _ => Err(header.expected("version 1 or 2 of the rule format")),
    }
}

/// With its statement, and the place of its name.
fn item(mut line: Line<'_>, version: Version) -> Result<(Item, &str, Location)> {
    let is_op = line.rest.split_whitespace().next() == Some("op");
    if is_op && version == Version::One {
        return Err(Diagnostic::at(&line.loc(), format!("an op needs `{HEADER} 2` on the first line")));
    } else if !line.keyword(if is_op { "op" } else { "rule" }) {
        return Err(line.expected(if version == Version::One { "`rule`" } else { "`rule` or `op`" }));
    }
    let loc = line.loc();
    if is_op {
        let statement = line.rest.trim_end();
        let op = line.declaration()?;
        let conditions = conditions(&mut line, version, "the op")?;
        let mistake = unbound(&op.definition, &op.definition, &conditions);
        return match mistake {
            Some(mistake) => Err(Diagnostic::at(&loc, format!("op `{}`: {mistake}", op.name))),
            None => Ok((Item::Op(op, conditions), statement, loc)),
        };
    }
    let name = line.word("-", "the rule's name")?;
    let numerics = Numerics::ALL.into_iter().find(|numerics| line.eat(&numerics.to_string()));
    let numerics = numerics.ok_or_else(|| line.expected("`exact`, `rounding` or `approximate`"))?;
    line.expect(":")?;
    let statement = line.rest.trim_end();
    let left = line.expression()?;
    line.expect("=>")?;
    let right = line.expression()?;
    let conditions = conditions(&mut line, version, "the rule")?;

    // A name that is given to an attribute, or that a condition compares, is one throughout the rule.
    let exprs = [&left, &right].into_iter().chain(conditions.iter().flat_map(Condition::sides));
    let attributes: Vec<Name> = exprs.flat_map(Expr::attributes).cloned().collect();
    let [left, right] = [left, right].map(|side| side.with_attributes(|name| attributes.contains(name)));
    let mistake = if let Some(mistake) = unbound(&left, &right, &conditions) {
        mistake
    } else if !matches!(left, Expr::Call(_)) {
        "the left side must be an op, or it would match everything".into()
    } else if right.has_axes() && !left.has_axes() {
        "the right side works along axes, and nothing on the left says which".into()
    } else {
        let identity = Identity { left, right, conditions, declares: None, search: Search::Literal };
        return Ok((Item::Rule { name: name.into(), numerics, identity }, statement, loc));
    };
    Err(Diagnostic::at(&loc, format!("rule `{name}`: {mistake}")))
}

/// They end the line.
fn conditions(line: &mut Line<'_>, version: Version, what: &str) -> Result<Vec<Condition>> {
    let mut conditions = Vec::new();
    if version == Version::Two && line.keyword("where") {
        conditions = line.list(Condition::parse)?;
    }
    line.end(what).map(|()| conditions)
}

/// A name that a match of `left` would give no value.
fn unbound(left: &Expr, right: &Expr, conditions: &[Condition]) -> Option<String> {
    let tensors = left.tensors();
    let is_no_tensor = |name: &&Name| !tensors.contains_key(*name);
    let is_no_attribute = |name: &&Name| left.attributes().all(|own| own != *name);
    let compared = conditions.iter().flat_map(Condition::sides).flat_map(Expr::attributes);
    let own = right.tensors();
    if let Some(name) = own.keys().find(is_no_tensor).or(right.attributes().find(is_no_attribute)) {
        Some(format!("`{name}` is on the right side but not on the left"))
    } else if let Some(name) = compared.into_iter().find(is_no_attribute) {
        Some(format!("a condition compares `{name}`, which is not a number that is matched"))
    } else {
        let measured =
            left.measured().chain(right.measured()).chain(conditions.iter().flat_map(Condition::tensors));
        measured
            .into_iter()
            .find(is_no_tensor)
            .map(|name| format!("`{name}` is not a tensor that is matched"))
    }
}
