//! From syntax to IR: looks up ops, attributes and values, and builds each op through its inference.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::Arc;

use indexmap::IndexMap;

use super::ast::{self, At, Dictionary, Name, Property};
use super::literal::commas;
use super::position::Positions;
use super::{Read, TextError, names};
use crate::{
    Attr, Attrs, Builder, Dialect, Function, Guard, Location, Module, OpKind, Output, Param, RegionId,
    Result, Type, Types, Value, Values, closest,
};

pub(super) fn module(
    module: ast::Module<'_>,
    dialects: &[&Dialect],
    positions: &mut Positions<'_>,
) -> Result<Module> {
    let resolve = || {
        let ops = dialects
            .iter()
            .flat_map(|dialect| dialect.ops())
            .chain(declared(&module.declarations, dialects)?);
        let kinds = ops.map(|kind| (kind.name, kind)).collect();
        let attrs = distinct(module.attrs)?.into_iter().map(|(key, value)| (key.item, value)).collect();
        let functions = module.functions.into_iter().map(|function| {
            let empty = Function::new(function.name.item.as_str());
            Resolver { kinds: &kinds, positions, function: empty, scope: IndexMap::new() }.function(function)
        });
        Ok(Module { attrs, functions: functions.collect::<Read<_>>()? })
    };
    resolve().map_err(|error| positions.diagnostic(error))
}

fn declared(declarations: &[At<String>], dialects: &[&Dialect]) -> Read<Vec<OpKind>> {
    let mut kinds = Vec::new();
    for At { at, item: text } in declarations {
        let declare = dialects.iter().find_map(|dialect| dialect.declare);
        let kind =
            declare.map_or(Err("no dialect lets ops be declared".into()), |declare| declare(text, &kinds));
        kinds.push(kind.map_err(|message| TextError::new(*at, message))?);
    }
    Ok(kinds)
}

struct Resolver<'a, 'p, 't> {
    kinds: &'a IndexMap<&'static str, OpKind>,
    positions: &'a mut Positions<'p>,
    function: Function,
    /// The values in scope, in order of definition, so that leaving a region is a truncation.
    scope: IndexMap<Cow<'t, str>, Value>,
}

impl<'t> Resolver<'_, '_, 't> {
    fn function(mut self, function: ast::Function<'t>) -> Read<Function> {
        self.function.loc = self.location(function.loc, function.name.at);
        for (argument, properties) in function.params {
            self.function.params.push(param(&argument.name.item, properties)?);
            self.argument(Function::BODY, argument)?;
        }
        for At { at, item: (guard, loc) } in function.guards {
            let loc = self.location(loc, at);
            self.function.guards.insert(Guard { loc, ..guard });
        }
        function.ops.into_iter().try_for_each(|op| self.op(Function::BODY, op))?;

        let returned = function.returned;
        let types = self.terminator(Function::BODY, &returned)?;
        let outputs =
            function.outputs.unwrap_or_else(|| types.iter().map(|ty| (ty.clone(), Vec::new())).collect());
        let declared = outputs.iter().map(|(ty, _)| ty);
        if !declared.clone().eq(&types) {
            let message = format!("expected to return ({}), found ({})", commas(declared), commas(&types));
            return Err(TextError::new(returned.at, message));
        }
        for (index, ((_, properties), value)) in outputs.into_iter().zip(&returned.values).enumerate() {
            let output = self.output(names::default_output(index, &value.item), properties)?;
            self.function.outputs.push(output);
        }
        Ok(self.function)
    }

    fn output(&self, name: Arc<str>, properties: Dictionary<Property<'t>>) -> Read<Output> {
        let mut output = Output { name, tied: None };
        for (key, value) in distinct(properties)? {
            match (key.item.as_str(), value) {
                ("name", Property::Attr(Attr::Str(name))) => output.name = name,
                ("tied", Property::Value(name)) => {
                    // The parameters are the first values in scope.
                    let index =
                        self.scope.get_index_of(&name.item).filter(|&i| i < self.function.params.len());
                    let mistake = || TextError::new(name.at, format!("%{} is not a parameter", name.item));
                    output.tied = Some(index.ok_or_else(mistake)?);
                }
                _ => return Err(TextError::new(key.at, "expected `name = \"...\"` or `tied = %parameter`")),
            }
        }
        Ok(output)
    }

    fn op(&mut self, region: RegionId, op: ast::Op<'t>) -> Read<()> {
        let loc = self.location(op.loc, op.name.at);
        let kind = self.kind(&op.name)?;
        let mistake = |message| Err(TextError::new(op.name.at, message));
        let operands = self.values(&op.operands)?;
        let attrs = attrs(kind, op.attrs)?;
        let regions = op.regions.into_iter().map(|region| self.region(region)).collect::<Read<Vec<_>>>()?;
        if kind.declares_types && op.types.is_empty() && !op.results.is_empty() {
            return mistake(format!(
                "{}: expected `:` and the result type, which cannot be inferred",
                kind.name
            ));
        }
        let declared: Types = op.types.iter().map(|ty| ty.item.clone()).collect();
        let mut builder = Builder { function: &mut self.function, region, loc };
        let results = match builder.build(kind, &operands, attrs, &regions, &declared) {
            Ok(id) => self.function[id].results.clone(),
            Err(diagnostic) => return mistake(diagnostic.into_message()),
        };
        if results.len() != op.results.len() {
            let (expected, found) = (results.len(), op.results.len());
            return mistake(format!(
                "{}: expected a name for each result: {expected}, found {found}",
                kind.name
            ));
        }
        check_written(kind.name, &op.types, &self.function.types(&results))?;
        op.results.into_iter().zip(results).try_for_each(|(name, value)| self.define(name, value))
    }

    fn kind(&self, name: &At<&str>) -> Read<OpKind> {
        self.kinds.get(name.item).copied().ok_or_else(|| {
            let hint = closest(name.item, self.kinds.keys().copied());
            TextError::new(name.at, format!("unknown op `{}`{hint}", name.item))
        })
    }

    fn region(&mut self, region: ast::Region<'t>) -> Read<RegionId> {
        let id = self.function.add_region();
        let outer = self.scope.len();
        region.args.into_iter().try_for_each(|argument| self.argument(id, argument))?;
        region.ops.into_iter().try_for_each(|op| self.op(id, op))?;
        if let Some(yielded) = region.yielded {
            self.terminator(id, &yielded)?;
        }
        self.scope.truncate(outer);
        Ok(id)
    }

    /// Ends `region`, and gives the types that it hands back.
    fn terminator(&mut self, region: RegionId, terminator: &ast::Terminator<'t>) -> Read<Types> {
        let values = self.values(&terminator.values)?;
        let types = self.function.types(&values);
        let keyword = if region == Function::BODY { "return" } else { "yield" };
        check_written(keyword, &terminator.types, &types)?;
        self.function[region].yields = values.into_vec();
        Ok(types)
    }

    fn argument(&mut self, region: RegionId, argument: ast::Argument<'t>) -> Read<()> {
        let value = self.function.add_argument(region, argument.ty);
        self.define(argument.name, value)
    }

    fn define(&mut self, name: Name<'t>, value: Value) -> Read<()> {
        match self.scope.insert(name.item.clone(), value) {
            Some(_) => Err(TextError::new(name.at, format!("%{} is already defined", name.item))),
            None => Ok(()),
        }
    }

    fn values(&self, names: &[Name<'t>]) -> Read<Values> {
        names.iter().map(|name| self.scope.get(&name.item).copied().ok_or_else(|| undefined(name))).collect()
    }

    fn location(&mut self, written: Option<Location>, at: usize) -> Location {
        written.unwrap_or_else(|| self.positions.location(at))
    }
}

fn param(name: &str, properties: Dictionary<Property<'_>>) -> Read<Param> {
    let mut param = Param { name: name.into(), binds: None, default: None };
    for (key, value) in distinct(properties)? {
        match (key.item.as_str(), value) {
            ("name", Property::Attr(Attr::Str(name))) => param.name = name,
            ("binds", Property::Attr(Attr::Int(dim))) if dim.as_symbol().is_some() => {
                param.binds = dim.as_symbol().cloned();
            }
            ("default", Property::Attr(value)) => param.default = Some(value),
            _ => {
                let message = "expected `name = \"...\"`, `binds = symbol` or `default = value`";
                return Err(TextError::new(key.at, message));
            }
        }
    }
    Ok(param)
}

fn attrs(kind: OpKind, written: Dictionary<Attr>) -> Read<Attrs> {
    let resolve = |(key, value): (At<String>, Attr)| {
        kind.attribute(&key.item, value).map_err(|message| TextError::new(key.at, message))
    };
    distinct(written)?.into_iter().map(resolve).collect()
}

pub(super) fn undefined(name: &Name<'_>) -> TextError {
    TextError::new(name.at, format!("%{} is not defined here", name.item))
}

pub(super) fn distinct<T>(dictionary: Dictionary<T>) -> Read<Dictionary<T>> {
    let mut seen = HashSet::new();
    match dictionary.iter().find(|(key, _)| !seen.insert(key.item.as_str())) {
        Some((key, _)) => Err(TextError::new(key.at, format!("`{}` is given twice", key.item))),
        None => Ok(dictionary),
    }
}

/// Compares the types after a colon, if there are any, with the `actual` ones.
fn check_written(what: &str, written: &[At<Type>], actual: &[Type]) -> Read<()> {
    let types = written.iter().map(|ty| &ty.item);
    match written.first() {
        Some(first) if !types.clone().eq(actual) => {
            let expected = if actual.is_empty() { "no type".into() } else { commas(actual).to_string() };
            Err(TextError::new(first.at, format!("{what}: expected {expected}, found {}", commas(types))))
        }
        _ => Ok(()),
    }
}
