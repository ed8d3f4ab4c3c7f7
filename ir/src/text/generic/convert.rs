//! From MLIR's uniform ops to the `ast`: completes each type, and turns attributes back into syntax.

use std::borrow::Cow;
use std::collections::HashMap;

use super::attrs::Entries;
use super::locations::Locations;
use super::op_names::without_prefix;
use super::tree::{Item, Op, Places, Region};
use super::types::{Written, erased};
use super::{
    ARGUMENTS, ATTRS, DEFAULTS, FUNCTION, GUARDS, MODULE, OPS, OUTPUTS, PARAMS, PREFIX, RETURN, SHAPES,
    VERSION_KEY, YIELD, literal,
};
use crate::text::ast::{self, Argument, At, Dictionary, Name, Property, Terminator};
use crate::text::literal::{check_version, commas};
use crate::text::resolve::undefined;
use crate::text::{Read, TextError};
use crate::{Attr, Location, Shape, Type};

pub(in crate::text) fn module(items: Vec<Item<'_>>) -> Read<ast::Module<'_>> {
    let (mut locations, mut ops) = (Locations::default(), Vec::new());
    for item in items {
        match item {
            Item::Op(op) => ops.push(*op),
            Item::Alias(name, places) => locations.define(name, places)?,
        }
    }
    let mut entries = Vec::new();
    if let [op] = &mut ops[..]
        && op.name.item == MODULE
    {
        entries = std::mem::take(&mut op.attrs);
        ops = body(op)?.ops;
    }
    let mut entries = Entries::new(entries)?;
    if let Some(At { at, item }) = entries.attr(VERSION_KEY, "a version", Attr::as_index)? {
        check_version(At { at, item: &item.to_string() })?;
    }
    let declarations = entries.list(OPS, "strings", string)?;
    let pairs = entries.list(ATTRS, "[key, value]", |pair| match pair.as_list()? {
        [key, value] => Some((string(key)?, value.clone())),
        _ => None,
    })?;
    let pairs = pairs.into_iter().map(|At { at, item: (key, value) }| (At { at, item: key }, value));
    let attrs = pairs.chain(entries.rest(MODULE, |key| !key.starts_with(PREFIX))?).collect();
    let functions =
        ops.into_iter().map(|op| Converter { locations: &mut locations, types: HashMap::new() }.function(op));
    Ok(ast::Module { attrs, declarations, functions: functions.collect::<Read<_>>()? })
}

/// Takes the region of a module or a function.
fn body<'t>(op: &mut Op<'t>) -> Read<Region<'t>> {
    let is_bare = op.results.is_empty() && op.operands.is_empty() && op.regions.len() == 1;
    let message = || format!("{}: expected one region, and no operands or results", op.name.item);
    op.regions.pop().filter(|_| is_bare).ok_or_else(|| TextError::new(op.name.at, message()))
}

struct Converter<'a, 't> {
    locations: &'a mut Locations<'t>,
    /// The type that each name was last defined with. Scopes are for `resolve` to check.
    types: HashMap<Cow<'t, str>, Type>,
}

impl<'t> Converter<'_, 't> {
    fn function(mut self, mut op: Op<'t>) -> Read<ast::Function<'t>> {
        let at = op.name.at;
        if op.name.item != FUNCTION {
            return Err(TextError::new(at, format!("expected `{FUNCTION}`, found `{}`", op.name.item)));
        }
        let Region { args, ops } = body(&mut op)?;
        let mut entries = Entries::new(op.attrs)?;
        let missing = |what| TextError::new(at, format!("{FUNCTION}: expected {what}"));
        let name = entries.attr("sym_name", "a string", string)?.ok_or_else(|| missing("a `sym_name`"))?;
        let signature = entries.signature("function_type")?.ok_or_else(|| missing("a `function_type`"))?;

        let params = self.params(args, &mut entries)?;
        check(signature.at, &signature.item.from, params.iter().map(|(argument, _)| &argument.ty))?;
        let (ops, returned) = self.block(ops, RETURN)?;
        let returned = returned.ok_or_else(|| missing("a `return` at the end"))?;
        let types = self.types_of(&returned.values)?;
        check(signature.at, &signature.item.to, &types)?;
        let outputs = outputs(types, &params, &mut entries)?;

        // They take the function's place, since places must come in the order of the text.
        let guard = |text: At<String>| Ok(At { at, item: literal::guard(text.at, &text.item)? });
        let guards = entries.list(GUARDS, "strings", string)?.into_iter().map(guard).collect::<Read<_>>()?;
        entries.rest(FUNCTION, |key| key == "sym_visibility")?;
        let (name, loc) = (At { at, item: name.item }, self.location(op.loc)?);
        Ok(ast::Function { name, params, outputs: Some(outputs), guards, ops, returned, loc })
    }

    fn params(
        &mut self,
        args: Vec<(At<&'t str>, Written<'t>)>,
        entries: &mut Entries<'t>,
    ) -> Read<Vec<(Argument<'t>, Dictionary<Property<'t>>)>> {
        let described =
            entries.each(PARAMS, args.len(), "[name, shape] or [name, shape, symbol]", |item| {
                let [name @ Attr::Str(_), shape, binds @ ..] = item.as_list()? else { return None };
                (binds.len() <= 1).then_some((name.clone(), shape.as_dims()?, binds.first().cloned()))
            })?;
        let mut params = Vec::new();
        for ((name, written), described) in args.into_iter().zip(described) {
            let ty = written.complete(described.as_ref().map(|param| &param.item.1[..]), PARAMS)?;
            let mut properties = Vec::new();
            if let Some(At { at, item: (name, _, binds) }) = described {
                properties.push(property(at, "name", Property::Attr(name)));
                properties.extend(binds.map(|symbol| property(at, "binds", Property::Attr(symbol))));
            }
            params.push((self.define(value(name), ty), properties));
        }
        let defaults =
            entries.list(DEFAULTS, "[parameter's index, value]", |pair| match pair.as_list()? {
                [index, value] => {
                    Some((index.as_index().filter(|&index| index < params.len())?, value.clone()))
                }
                _ => None,
            })?;
        for At { at, item: (index, value) } in defaults {
            params[index].1.push(property(at, "default", Property::Attr(value)));
        }
        Ok(params)
    }

    fn block(&mut self, mut ops: Vec<Op<'t>>, end: &str) -> Read<(Vec<ast::Op<'t>>, Option<Terminator<'t>>)> {
        let last = ops.pop_if(|op| op.name.item == end);
        let ops = ops.into_iter().map(|op| self.op(op)).collect::<Read<_>>()?;
        let Some(last) = last else { return Ok((ops, None)) };
        let at = last.name.at;
        if !(last.results.is_empty() && last.attrs.is_empty() && last.regions.is_empty()) {
            return Err(TextError::new(at, format!("{end}: expected only operands")));
        }
        let values: Vec<_> = last.operands.into_iter().map(value).collect();
        check(at, &last.signature.from, &self.types_of(&values)?)?;
        Ok((ops, Some(Terminator { at, values, types: Vec::new() })))
    }

    fn op(&mut self, op: Op<'t>) -> Read<ast::Op<'t>> {
        let (name, written) = (op.name, op.signature.to);
        let mistake = |message| Err(TextError::new(name.at, format!("{}: {message}", name.item)));
        match name.item {
            RETURN => return mistake("expected only at the end of a function".into()),
            YIELD => return mistake("expected only at the end of an op's region".into()),
            _ => {}
        }
        let named = op.results.iter().fold(0usize, |sum, (_, count)| sum.saturating_add(*count));
        if named != written.len() {
            return mistake(format!("expected a name for each result: {}, found {named}", written.len()));
        }
        let operands: Vec<_> = op.operands.into_iter().map(value).collect();
        let operand_types = self.types_of(&operands)?;
        check(name.at, &op.signature.from, &operand_types)?;

        let mut entries = Entries::new(op.attrs)?;
        let count = op.regions.iter().map(|region| region.args.len()).sum();
        let mut shapes = entries.each(ARGUMENTS, count, "shapes", Attr::as_dims)?.into_iter();
        let regions = op.regions.into_iter().map(|region| self.region(region, &mut shapes, &operand_types));
        let regions = regions.collect::<Read<_>>()?;

        let shapes = entries.each(SHAPES, written.len(), "shapes", Attr::as_dims)?;
        let names = op.results.into_iter().flat_map(|(name, count)| (0..count).map(move |i| member(name, i)));
        let (mut results, mut types) = (Vec::new(), Vec::new());
        for ((name, written), shape) in names.zip(written).zip(shapes) {
            let ty = written.complete(shape.as_ref().map(|shape| &shape.item[..]), SHAPES)?;
            let Argument { name, ty } = self.define(name, ty);
            results.push(name);
            types.push(At { at: written.text.at, item: ty });
        }
        let (attrs, loc) = (entries.rest(name.item, |_| true)?, self.location(op.loc)?);
        let name = At { item: without_prefix(name.item), ..name };
        Ok(ast::Op { results, name, operands, attrs, types, regions, loc })
    }

    fn region(
        &mut self,
        region: Region<'t>,
        shapes: impl Iterator<Item = Option<At<Shape>>>,
        operands: &[Type],
    ) -> Read<ast::Region<'t>> {
        let (mut args, count) = (Vec::new(), region.args.len());
        for (index, ((name, written), shape)) in region.args.into_iter().zip(shapes).enumerate() {
            // A loop's states are its last operands and its last arguments, so their shapes may be left out.
            let state = (operands.len() + index).checked_sub(count).map(|index| &operands[index]);
            let state = state.filter(|ty| written.fits(ty)).map(Type::shape);
            let ty = written.complete(shape.as_ref().map(|shape| &shape.item[..]).or(state), ARGUMENTS)?;
            args.push(self.define(value(name), ty));
        }
        let (ops, yielded) = self.block(region.ops, YIELD)?;
        Ok(ast::Region { args, ops, yielded })
    }

    fn define(&mut self, name: Name<'t>, ty: Type) -> Argument<'t> {
        self.types.insert(name.item.clone(), ty.clone());
        Argument { name, ty }
    }

    fn types_of(&self, names: &[Name<'t>]) -> Read<Vec<Type>> {
        names.iter().map(|name| self.types.get(&name.item).cloned().ok_or_else(|| undefined(name))).collect()
    }

    fn location(&mut self, places: Option<Places<'t>>) -> Read<Option<Location>> {
        places.map(|places| self.locations.get(places)).transpose()
    }
}

fn outputs<'t>(
    types: Vec<Type>,
    params: &[(Argument<'t>, Dictionary<Property<'t>>)],
    entries: &mut Entries<'t>,
) -> Read<Vec<(Type, Dictionary<Property<'t>>)>> {
    let described = entries.each(OUTPUTS, types.len(), "[name] or [name, parameter's index]", |item| {
        match item.as_list()? {
            [name @ Attr::Str(_)] => Some((name.clone(), None)),
            [name @ Attr::Str(_), tied] => Some((name.clone(), Some(&params.get(tied.as_index()?)?.0.name))),
            _ => None,
        }
    })?;
    let properties = |At { at, item: (name, tied) }: At<(Attr, Option<&Name<'t>>)>| {
        let tied = tied.map(|param| property(at, "tied", Property::Value(param.clone())));
        std::iter::once(property(at, "name", Property::Attr(name))).chain(tied).collect()
    };
    Ok(types.into_iter().zip(described.into_iter().map(|item| item.map_or(Vec::new(), properties))).collect())
}

fn property<'t>(at: usize, key: &str, value: Property<'t>) -> (At<String>, Property<'t>) {
    (At { at, item: key.to_owned() }, value)
}

fn string(attr: &Attr) -> Option<String> {
    attr.as_str().map(str::to_owned)
}

/// `%a#0` is another name for `%a`.
fn value(name: At<&str>) -> Name<'_> {
    At { at: name.at, item: name.item.strip_suffix("#0").unwrap_or(name.item).into() }
}

/// The name of one result of the group `%name:count`.
fn member(name: At<&str>, index: usize) -> Name<'_> {
    if index == 0 { value(name) } else { At { at: name.at, item: format!("{}#{index}", name.item).into() } }
}

/// MLIR repeats types where values are used, and they must be the `actual` ones.
fn check<'a>(
    at: usize,
    written: &[Written<'_>],
    actual: impl IntoIterator<Item = &'a Type> + Clone,
) -> Read<()> {
    let mut types = actual.clone().into_iter();
    if written.iter().all(|written| types.next().is_some_and(|ty| written.fits(ty))) && types.next().is_none()
    {
        return Ok(());
    }
    let expected: Vec<_> = actual.into_iter().map(erased).collect();
    let found = commas(written.iter().map(|written| written.text.item));
    let at = written.first().map_or(at, |first| first.text.at);
    Err(TextError::new(at, format!("expected the types ({}), found ({found})", commas(&expected))))
}
