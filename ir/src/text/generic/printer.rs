//! Printing the generic syntax.

use std::fmt::{self, Display, Formatter};

use super::op_names::prefix;
use super::types::erased;
use super::{
    ARGUMENTS, ATTRS, DEFAULTS, FUNCTION, GUARDS, MODULE, OPS, OUTPUTS, PARAMS, RETURN, SHAPES, VERSION_KEY,
    YIELD,
};
use crate::text::VERSION;
use crate::text::literal::{Hex, Quoted, commas, trailing_location};
use crate::text::names::Names;
use crate::text::printer::{Indent, condition};
use crate::{Attr, Dim, Function, Module, Operation, RegionId, Type, Value};

pub(in crate::text) fn module(f: &mut Formatter<'_>, module: &Module, locations: bool) -> fmt::Result {
    writeln!(f, "\"{MODULE}\"() ({{")?;
    if module.functions.is_empty() {
        writeln!(f, "^bb0:")?;
    }
    for function in &module.functions {
        let is_mlir_name = |name: &str| name.is_ascii() && !name.starts_with(|c: char| c.is_ascii_digit());
        Printer { function, names: Names::new(function, is_mlir_name), locations }.function(f)?;
    }
    // Pairs, because a dictionary could not hold an empty key.
    let attrs = module.attrs.iter().map(|(key, value)| Attr::list([key.as_str().into(), value.clone()]));
    let mut attrs = vec![(VERSION_KEY, Attr::from(VERSION as i64)), (ATTRS, Attr::list(attrs))];
    if let declarations @ [_, ..] = &module.declarations()[..] {
        attrs.push((OPS, Attr::list(declarations.iter().map(String::as_str))));
    }
    writeln!(f, "}}){} : () -> ()", dictionary(&attrs))
}

struct Printer<'a> {
    function: &'a Function,
    names: Names,
    locations: bool,
}

impl Printer<'_> {
    fn function(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (function, body) = (self.function, self.function.body());
        let (ty, name) = (self.function_type(&body.args, &body.yields), Quoted(&function.name));
        write!(f, "  \"{FUNCTION}\"() <{{function_type = {ty}, sym_name = {name}}}> (")?;
        self.region(f, Function::BODY, Indent(1))?;

        let params = function.typed_params().map(|(param, ty)| {
            let binds = param.binds.clone().map(|symbol| Dim::symbol(symbol).into());
            Attr::list([param.name.clone().into(), Attr::from(ty.shape())].into_iter().chain(binds))
        });
        let outputs = function.outputs.iter().map(|output| {
            Attr::list(std::iter::once(output.name.clone().into()).chain(output.tied.map(Attr::from)))
        });
        let guards =
            function.guards.iter().map(|guard| Attr::from(condition(guard, self.locations).as_str()));
        let mut attrs =
            vec![(PARAMS, Attr::list(params)), (OUTPUTS, Attr::list(outputs)), (GUARDS, Attr::list(guards))];
        let defaults = function.params.iter().enumerate();
        let defaults: Vec<_> = defaults
            .filter_map(|(index, param)| Some(Attr::list([index.into(), param.default.clone()?])))
            .collect();
        if !defaults.is_empty() {
            attrs.push((DEFAULTS, Attr::list(defaults)));
        }
        let loc = trailing_location(self.locations.then_some(&function.loc));
        writeln!(f, "){} : () -> (){loc}", dictionary(&attrs))
    }

    fn region(&self, f: &mut Formatter<'_>, id: RegionId, indent: Indent) -> fmt::Result {
        let region = &self.function[id];
        writeln!(f, "{{")?;
        if !region.args.is_empty() {
            let argument =
                |&value: &Value| format!("{}: {}", self.names.of(value), erased(self.function.ty(value)));
            writeln!(f, "{indent}^bb0({}):", commas(region.args.iter().map(argument)))?;
        }
        self.function.ops(id).try_for_each(|op| self.op(f, op, indent.deeper()))?;
        let terminator = if id == Function::BODY { RETURN } else { YIELD };
        let (values, ty) = (self.names.list(&region.yields), self.function_type(&region.yields, &[]));
        write!(f, "{}\"{terminator}\"({values}) : {ty}\n{indent}}}", indent.deeper())
    }

    fn op(&self, f: &mut Formatter<'_>, op: &Operation, indent: Indent) -> fmt::Result {
        let (results, operands) = (self.names.results(&op.results), self.names.list(&op.operands));
        write!(f, "{indent}{results}\"{}{}\"({operands})", prefix(op.kind.name), op.kind.name)?;
        if !op.regions.is_empty() {
            let regions =
                op.regions.iter().map(|&region| fmt::from_fn(move |f| self.region(f, region, indent)));
            write!(f, " ({})", commas(regions))?;
        }
        let mut attrs: Vec<_> = op.attrs.iter().map(|(key, value)| (key, value.clone())).collect();
        let args: Vec<_> =
            op.regions.iter().flat_map(|&region| &self.function[region].args).copied().collect();
        for (key, values) in [(ARGUMENTS, &args[..]), (SHAPES, &op.results)] {
            let types = self.function.types(values);
            if types.iter().any(|ty| ty.static_sizes().is_none()) {
                attrs.push((key, Attr::list(types.iter().map(Type::shape))));
            }
        }
        let loc = trailing_location(self.locations.then_some(&op.loc));
        writeln!(f, "{} : {}{loc}", dictionary(&attrs), self.function_type(&op.operands, &op.results))
    }

    fn function_type(&self, from: &[Value], to: &[Value]) -> String {
        let types = |values: &[Value]| {
            commas(values.iter().map(|&value| erased(self.function.ty(value)))).to_string()
        };
        match to {
            [_] => format!("({}) -> {}", types(from), types(to)),
            _ => format!("({}) -> ({})", types(from), types(to)),
        }
    }
}

/// ` {key = value, ...}`, or nothing for no entries.
fn dictionary(entries: &[(&str, Attr)]) -> impl Display {
    fmt::from_fn(move |f| match entries {
        [] => Ok(()),
        _ => write!(
            f,
            " {{{}}}",
            commas(entries.iter().map(|(key, value)| format!("{key} = {}", Generic(value))))
        ),
    })
}

struct Generic<'a>(&'a Attr);

impl Display for Generic<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.0 {
            Attr::Int(dim) if dim.as_constant().is_none() => {
                write!(f, "#eggfuse.dim<{}>", Quoted(&dim.to_string()))
            }
            Attr::Float(bits) if !f64::from_bits(*bits).is_finite() => write!(f, "{bits:#x} : f64"),
            Attr::Float(_) => match self.0.to_string() {
                // MLIR's floats need a point.
                text if text.contains('.') => write!(f, "{text} : f64"),
                text => write!(f, "{} : f64", text.replace('e', ".0e")),
            },
            Attr::Bytes(bytes) => write!(f, "#eggfuse.bytes<\"{}\">", Hex(bytes)),
            Attr::List(items) => write!(f, "[{}]", commas(items.iter().map(Generic))),
            same => same.fmt(f),
        }
    }
}
