//! Parameters and outputs, and the state that ties one to the other.

use cranelift_entity::EntityRef;
use eggfuse_dialects::loops::{Access, BufferId, Program, Storage};
use eggfuse_dialects::prim;
use eggfuse_ir::{Definition, Diagnostic, Form, Function, Result, Value};
use rustc_hash::FxHashSet;

use super::Converter;
use super::operand::Operand;

impl Converter<'_> {
    pub(super) fn convert_params(&mut self) -> Result<()> {
        let (function, body) = (self.function, self.function.body());
        for (index, ((param, ty), &value)) in function.typed_params().zip(&body.args).enumerate() {
            if !ty.is_tensor() {
                let message =
                    format!("expected the parameter {:?} to be a ranked tensor, found {ty}", param.name);
                return Err(Diagnostic::at(&function.loc, message));
            }
            self.operands.insert(value, Operand::whole(BufferId::new(index), ty));
        }
        let early = function.ops(Function::BODY).rev().skip_while(|op| !op.is(&prim::BIND));
        let early: FxHashSet<&Value> = early.flat_map(|op| &op.results).collect();
        for (output, &value) in function.outputs.iter().zip(&body.yields) {
            if let Some(updates) =
                output.tied.and_then(|param| updates_between(function, body.args[param], value))
                && !updates.iter().any(|update| early.contains(update))
            {
                self.in_place.extend(updates);
            }
        }
        Ok(())
    }

    pub(super) fn convert_outputs(mut self) -> Result<Program> {
        self.loc = self.function.loc.clone();
        let mut overwrites = Vec::new();
        for (output, &value) in self.function.outputs.iter().zip(&self.function.body().yields) {
            let result = self.operand(value).map_err(|error| error.or_at(&self.loc))?;
            let buffer = match output.tied {
                Some(param) => {
                    let state = Operand::whole(BufferId::new(param), &result.ty);
                    if result.view() != state.view() {
                        overwrites.push((self.materialize(&result), state));
                    }
                    BufferId::new(param)
                }
                None => self.output_buffer(&result),
            };
            self.program.outputs.push(buffer);
        }
        // State that is replaced whole is written last, when nothing needs its old value.
        overwrites.iter().for_each(|(value, state)| self.copy(value, state));
        Ok(self.program)
    }

    /// The step that computes an output writes straight to the caller's memory where it can.
    fn output_buffer(&mut self, result: &Operand) -> BufferId {
        let ty = result.ty.with_form(Form::Buffer);
        let fills_temporary = result.view().is_some_and(|view| {
            let buffer = &self.program.buffers[view.buffer];
            buffer.storage == Storage::UNPLANNED
                && view.buffer >= self.first_of_stage
                && (buffer.ty.elem(), buffer.ty.element_count()) == (ty.elem(), ty.element_count())
                && view.access == Access::contiguous(ty.shape())
                && (buffer.ty == ty || !self.shaped.contains(&view.buffer))
        });
        let whole = if fills_temporary { result.clone() } else { self.materialize(result) };
        let id = whole.view().expect("it is in memory").buffer;
        self.program.buffers[id].ty = ty;
        self.program.buffers[id].storage = Storage::Output;
        id
    }
}

/// The results of the `prim.update_slice`s that turn `param` into `result`, if nothing else is involved.
fn updates_between(function: &Function, param: Value, mut result: Value) -> Option<Vec<Value>> {
    let mut updates = Vec::new();
    while let Definition::Result(op) = function.definition(result) {
        if !function[op].is(&prim::UPDATE_SLICE) {
            return None;
        }
        updates.push(result);
        result = function[op].operands[0];
    }
    (result == param).then_some(updates)
}
