//! The text form that [`super::parse`] reads back.

use std::fmt::{self, Display, Formatter};

use super::VERSION;
use super::lexer::is_suffix;
use super::literal::{Quoted, SymbolName, commas, entry, trailing_location};
use super::names::{Names, default_output};
use crate::{Function, Guard, Location, Module, Operation, RegionId, Value};

/// A longer signature takes a line for each parameter and output.
const SIGNATURE_WIDTH: usize = 100;

impl Display for Module {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        module(f, self, false)
    }
}

impl Display for Function {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Printer::new(self, false).function(f, Indent(0))
    }
}

pub(super) fn module(f: &mut Formatter<'_>, module: &Module, locations: bool) -> fmt::Result {
    write!(f, "module version {VERSION}")?;
    if !module.attrs.is_empty() {
        write!(f, " attributes {{{}}}", commas(module.attrs.iter().map(|(key, value)| entry(key, value))))?;
    }
    writeln!(f, " {{")?;
    for declaration in module.declarations() {
        writeln!(f, "{}op {}", Indent(1), Quoted(&declaration))?;
    }
    for function in &module.functions {
        Printer::new(function, locations).function(f, Indent(1))?;
    }
    writeln!(f, "}}")
}

#[derive(Clone, Copy)]
pub(super) struct Indent(pub usize);

impl Indent {
    pub(super) fn deeper(self) -> Indent {
        Indent(self.0 + 1)
    }
}

impl Display for Indent {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        (0..self.0).try_for_each(|_| f.write_str("  "))
    }
}

struct Printer<'a> {
    function: &'a Function,
    names: Names,
    locations: bool,
}

impl<'a> Printer<'a> {
    fn new(function: &'a Function, locations: bool) -> Printer<'a> {
        Printer { function, names: Names::new(function, |_| true), locations }
    }

    fn function(&self, f: &mut Formatter<'_>, indent: Indent) -> fmt::Result {
        let function = self.function;
        self.signature(f, indent)?;
        for guard in &function.guards {
            writeln!(f, "{}guard {}", indent.deeper(), condition(guard, self.locations))?;
        }
        self.block(f, Function::BODY, indent.deeper())?;
        writeln!(f, "{indent}}}{}", self.location(&function.loc))
    }

    fn signature(&self, f: &mut Formatter<'_>, indent: Indent) -> fmt::Result {
        let (params, outputs) = (self.params(), self.outputs());
        let fits = params.iter().chain(&outputs).map(|item| item.len() + 2).sum::<usize>() <= SIGNATURE_WIDTH;
        let list = |f: &mut Formatter<'_>, items: &[String]| {
            if fits || items.is_empty() {
                return write!(f, "({})", commas(items));
            }
            let start = format!("\n{}", indent.deeper());
            write!(f, "({start}{}\n{indent})", items.join(&format!(",{start}")))
        };
        match &*self.function.name {
            name if is_suffix(name) => write!(f, "{indent}func.func @{name}")?,
            name => write!(f, "{indent}func.func @{}", Quoted(name))?,
        }
        list(f, &params)?;
        if !outputs.is_empty() {
            f.write_str(" -> ")?;
            match &outputs[..] {
                [bare] if !bare.ends_with('}') => f.write_str(bare)?,
                _ => list(f, &outputs)?,
            }
        }
        writeln!(f, " {{")
    }

    fn params(&self) -> Vec<String> {
        let params = self.function.params.iter().zip(&self.function.body().args);
        params
            .map(|(param, &value)| {
                let binds = param.binds.as_ref().map(|symbol| format!("binds = {}", SymbolName(symbol)));
                let default = param.default.as_ref().map(|value| entry("default", value).to_string());
                let others = binds.into_iter().chain(default);
                with_properties(self.argument(value), &param.name, self.names.bare(value), others)
            })
            .collect()
    }

    fn outputs(&self) -> Vec<String> {
        let body = self.function.body();
        let outputs = self.function.outputs.iter().zip(&body.yields).enumerate();
        outputs
            .map(|(index, (output, &value))| {
                let tied = output.tied.and_then(|param| body.args.get(param));
                let tied = tied.map(|&param| format!("tied = {}", self.names.of(param)));
                let default = default_output(index, self.names.bare(value));
                with_properties(self.function.ty(value), &output.name, &default, tied)
            })
            .collect()
    }

    fn block(&self, f: &mut Formatter<'_>, region: RegionId, indent: Indent) -> fmt::Result {
        self.function.ops(region).try_for_each(|op| self.op(f, op, indent))?;
        match (region == Function::BODY, &self.function[region].yields[..]) {
            (true, []) => writeln!(f, "{indent}return"),
            (true, values) => writeln!(f, "{indent}return {}", self.names.list(values)),
            (false, []) => Ok(()),
            (false, values) => writeln!(f, "{indent}yield {}", self.names.list(values)),
        }
    }

    fn op(&self, f: &mut Formatter<'_>, op: &Operation, indent: Indent) -> fmt::Result {
        write!(f, "{indent}{}{}", self.names.results(&op.results), op.kind.name)?;
        if !op.operands.is_empty() {
            write!(f, " {}", self.names.list(&op.operands))?;
        }
        if !op.attrs.is_empty() {
            write!(f, " {{{}}}", commas(op.attrs.iter().map(|(key, value)| entry(key, value))))?;
        }
        if !op.results.is_empty() {
            write!(f, " : {}", commas(op.results.iter().map(|&result| self.function.ty(result))))?;
        }
        for &region in &op.regions {
            let args = &self.function[region].args;
            if !args.is_empty() {
                write!(f, " ({})", commas(args.iter().map(|&value| self.argument(value))))?;
            }
            writeln!(f, " {{")?;
            self.block(f, region, indent.deeper())?;
            write!(f, "{indent}}}")?;
        }
        writeln!(f, "{}", self.location(&op.loc))
    }

    fn argument(&self, value: Value) -> impl Display {
        fmt::from_fn(move |f| write!(f, "{}: {}", self.names.of(value), self.function.ty(value)))
    }

    fn location(&self, loc: &'a Location) -> impl Display {
        trailing_location(self.locations.then_some(loc))
    }
}

/// A failed guard names the model's node at run time, so nodes are printed even without `locations`.
pub(super) fn condition(guard: &Guard, locations: bool) -> String {
    let nodes = Location::fuse(guard.loc.parts().iter().filter(|part| matches!(part, Location::Node(_))));
    let loc = if locations { Some(&guard.loc) } else { (nodes != Location::Unknown).then_some(&nodes) };
    format!("{guard}{}", trailing_location(loc))
}

/// A parameter or an output, followed by its name unless that is the default, and by `others`.
fn with_properties(
    item: impl Display,
    name: &str,
    default: &str,
    others: impl IntoIterator<Item = String>,
) -> String {
    let name = (name != default).then(|| format!("name = {}", Quoted(name)));
    let properties: Vec<_> = name.into_iter().chain(others).collect();
    if properties.is_empty() { item.to_string() } else { format!("{item} {{{}}}", properties.join(", ")) }
}
