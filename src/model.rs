//! A model that is ready to run.

use std::fmt;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use eggfuse_dialects::prim;
use eggfuse_formats::onnx;
use eggfuse_ir::{Function, TensorRef, closest};

use crate::compile::{Compiled, Compiler};
use crate::error::{invalid, misfit};
use crate::host::shielded;
use crate::load::{self, Loaded, NamedText};
use crate::run::{Arguments, Run};
use crate::signature::Signature;
use crate::variants::{self, Variants, may_be_for_sizes};
use crate::{Options, Result, Tensor, TensorInfo, TensorView, TensorViewMut};

/// A compiled model. It serves inputs of every shape, and any number of threads may run it at once.
///
/// ```
/// use eggfuse::{Model, TensorView};
///
/// let model = Model::load("examples/gelu.mlir")?;
/// let x = vec![1.0f32; 2 * 384];
/// let outputs = model.run(&[("x", TensorView::new(&[2, 384], &x)?)])?;
/// assert!((outputs[0].as_slice::<f32>()?[0] - 0.841345).abs() < 1e-6);
/// # Ok::<(), eggfuse::Error>(())
/// ```
pub struct Model {
    inputs: Vec<TensorInfo>,
    outputs: Vec<TensorInfo>,
    pub(crate) source: NamedText,
    pub(crate) compiler: Compiler,
    /// For all shapes within its guards. An ONNX model may have none.
    pub(crate) general: Option<Arc<Compiled>>,
    /// For an ONNX model.
    variants: Option<Variants>,
    /// For a function with parameters that have defaults.
    with_defaults: Option<Box<Function>>,
    /// The same model with some of its defaults as inputs, as the last run that gave any wanted it.
    overridden: Mutex<Option<Arc<Model>>>,
}

/// Takes a run to its end. If it fails, it may be given another, of other code.
type Finisher<'a> = &'a mut dyn FnMut(Run<'_>) -> Result<()>;

impl Model {
    /// Loads an ONNX file of any name, a Hugging Face checkpoint's folder, a GGUF file, or IR text from any other
    /// file. With the feature `hub`, `hf:OWNER/NAME` and `hf:OWNER/NAME/FILE` download a model first.
    pub fn load(path: impl AsRef<Path>) -> Result<Model> {
        Model::load_with(path, &Options::new())
    }

    /// As [`Model::load`], with options.
    pub fn load_with(path: impl AsRef<Path>, options: &Options) -> Result<Model> {
        shielded(|| {
            let path = &load::locate(path.as_ref())?;
            if onnx::is_model(path) {
                let (model, source) = load::named_onnx(path)?;
                return Model::from_onnx(model, source, options);
            }
            Model::from_loaded(load::model(path)?, options)
        })
    }

    /// Loads the contents of an `.onnx` file that has no external data.
    pub fn from_onnx_bytes(bytes: impl Into<Vec<u8>>, options: &Options) -> Result<Model> {
        shielded(|| {
            let model = onnx::Model::from_bytes(bytes.into()).map_err(invalid)?;
            Model::from_onnx(model, NamedText::named("<bytes>"), options)
        })
    }

    /// Compiles the function `@main` of a module at any level, or else its first.
    pub fn from_module(module: &crate::ir::Module, options: &Options) -> Result<Model> {
        shielded(|| Model::from_loaded(module.loaded.clone(), options))
    }

    pub(crate) fn from_loaded(loaded: Loaded, options: &Options) -> Result<Model> {
        let compiler = Compiler::new(&options.over(&loaded.module)?, Arc::clone(&loaded.weights))?;
        Model::from_function(loaded.entry()?, &[], loaded.source.clone(), compiler)
    }

    /// The parameters that have defaults are constants, but for those that are `given`.
    fn from_function(
        whole: &Function,
        given: &[&str],
        source: NamedText,
        compiler: Compiler,
    ) -> Result<Model> {
        let mut function = whole.clone();
        let general = prim::apply_defaults(&mut function, |name| given.contains(&name))
            .and_then(|()| compiler.compile(&function))
            .map_err(|error| source.error(error))?;
        let Signature { inputs, outputs } = Signature::of(&function);
        Ok(Model {
            inputs,
            outputs,
            source,
            with_defaults: (function.params.len() < whole.params.len()).then(|| Box::new(whole.clone())),
            compiler,
            general: Some(Arc::new(general)),
            variants: None,
            overridden: Mutex::default(),
        })
    }

    fn from_onnx(model: onnx::Model, source: NamedText, options: &Options) -> Result<Model> {
        let compiler = Compiler::new(options, model.weights())?;
        Model::from_onnx_with(model, source, compiler)
    }

    fn from_onnx_with(model: onnx::Model, source: NamedText, compiler: Compiler) -> Result<Model> {
        let function = variants::general(&model)?;
        let general = match function.as_ref().map(|function| compiler.compile(function).map_err(invalid)) {
            Some(Err(error)) if may_be_for_sizes(&error) && function.iter().any(variants::is_speculative) => {
                None
            }
            general => general.transpose()?.map(Arc::new),
        };
        let Signature { inputs, outputs } = Signature::of_onnx(&model, function.as_ref());
        Ok(Model {
            inputs,
            outputs,
            source,
            compiler,
            general,
            variants: Some(Variants::new(model)),
            with_defaults: None,
            overridden: Mutex::default(),
        })
    }

    /// What [`Model::run`] needs.
    pub fn inputs(&self) -> &[TensorInfo] {
        &self.inputs
    }

    /// What [`Model::run`] gives, in order.
    pub fn outputs(&self) -> &[TensorInfo] {
        &self.outputs
    }

    /// For the Python package, and no part of the API.
    #[doc(hidden)]
    pub fn onnx(&self) -> Option<&onnx::Model> {
        self.variants.as_ref().map(|variants| &variants.model)
    }

    /// What there is to say of the options that it was loaded with, such as that one has no effect on it.
    pub fn warnings(&self) -> impl Iterator<Item = &str> {
        self.general.iter().filter_map(|compiled| compiled.warning.as_deref())
    }

    /// Runs the model on inputs given by name, and gives its outputs in the order of [`Model::outputs`].
    /// An input that has a default, such as an ONNX initialiser, may be given too, and overrides it.
    pub fn run(&self, inputs: &[(&str, TensorView<'_>)]) -> Result<Vec<Tensor>> {
        self.with_run(inputs, |run| run.outputs())
    }

    /// As [`Model::run`], but writes the outputs to places of the right types and shapes. With the shapes of
    /// the run before, the native back end allocates nothing.
    ///
    /// ```
    /// use eggfuse::{Model, TensorView, TensorViewMut};
    ///
    /// let model = Model::load("examples/gelu.mlir")?;
    /// let (x, mut y) = (vec![0.0f32; 384], vec![1.0f32; 384]);
    /// let shape = [1, 384];
    /// model.run_into(&[("x", TensorView::new(&shape, &x)?)], &mut [TensorViewMut::new(&shape, &mut y)?])?;
    /// assert_eq!(y, x);
    /// # Ok::<(), eggfuse::Error>(())
    /// ```
    pub fn run_into(
        &self,
        inputs: &[(&str, TensorView<'_>)],
        outputs: &mut [TensorViewMut<'_>],
    ) -> Result<()> {
        self.with_run(inputs, |run| run.write_to(outputs, None))
    }

    /// Hands `finish` a run on `inputs` of the code that suits them.
    pub(crate) fn with_run<T>(
        &self,
        inputs: &[(&str, TensorView<'_>)],
        mut finish: impl FnMut(Run<'_>) -> Result<T>,
    ) -> Result<T> {
        let mut result = None;
        self.start_run(inputs, &mut |run| finish(run).map(|value| result = Some(value)))?;
        Ok(result.expect("a run that succeeds has been finished"))
    }

    /// Not generic, since each caller would have a copy.
    fn start_run(&self, inputs: &[(&str, TensorView<'_>)], finish: Finisher<'_>) -> Result<()> {
        shielded(|| {
            let overridden = self.overridden_by(inputs)?;
            let model = overridden.as_deref().unwrap_or(self);
            let mut arguments = Arguments::new();
            model.arrange(inputs, &mut arguments)?;
            model.dispatch(&arguments, finish).map_err(|error| self.source.quote(error))
        })
    }

    /// An input's default is compiled as a weight until a run gives that input.
    fn overridden_by(&self, inputs: &[(&str, TensorView<'_>)]) -> Result<Option<Arc<Model>>> {
        if inputs.len() <= self.inputs.len() {
            return Ok(None);
        }
        let names = inputs.iter().map(|(name, _)| *name);
        let mut last = self.overridden.lock().unwrap_or_else(PoisonError::into_inner);
        let suits = |last: &Arc<Model>| {
            last.inputs.len() == inputs.len()
                && last.inputs.iter().all(|info| names.clone().any(|name| name == info.name()))
        };
        if !last.as_ref().is_some_and(suits) {
            let Some(model) = self.overriding(names.collect())? else { return Ok(None) };
            *last = Some(Arc::new(model));
        }
        Ok(last.clone())
    }

    /// The same model with those of `names` that have defaults as inputs, if there are any.
    fn overriding(&self, mut names: Vec<&str>) -> Result<Option<Model>> {
        let (source, compiler) = (self.source.clone(), self.compiler.clone());
        if let Some(function) = &self.with_defaults {
            return Model::from_function(function, &names, source, compiler).map(Some);
        }
        let Some(Variants { model, .. }) = &self.variants else { return Ok(None) };
        names.retain(|name| model.has_default_for(name));
        if names.is_empty() {
            return Ok(None);
        }
        Model::from_onnx_with(model.overriding(&names).map_err(invalid)?, source, compiler).map(Some)
    }

    fn dispatch(&self, arguments: &[TensorRef<'_>], finish: Finisher<'_>) -> Result<()> {
        let Some(variants) = &self.variants else {
            let general = self.general.as_ref().expect("only an ONNX model needs its inputs to compile");
            return finish(general.accept(arguments)?);
        };
        let compile = |for_shapes| variants.compile(&self.compiler, &self.inputs, arguments, for_shapes);
        let mut finish_or_retry = |run: Run<'_>| {
            let compiled = run.compiled;
            match finish(run) {
                // Code for all shapes holds work that the real ones may not need, so it does not have the last word.
                Err(first) if may_be_for_sizes(&first) && compiled.is_symbolic => {
                    let again = compile(true).and_then(|exact| finish(exact.accept(arguments)?));
                    again.map_err(|second| if may_be_for_sizes(&second) { first } else { second })
                }
                outcome => outcome,
            }
        };
        // The general code comes last, because a refusal allocates its message.
        for compiled in variants.matching(arguments).iter().chain(&self.general) {
            if let Ok(run) = compiled.accept(arguments) {
                variants.note_use(compiled);
                return finish_or_retry(run);
            }
        }
        finish_or_retry(compile(false)?.accept(arguments)?)
    }

    /// Puts `inputs` in the model's order, and checks what of their types is known before a run.
    fn arrange<'a>(&self, inputs: &'a [(&str, TensorView<'_>)], arguments: &mut Arguments<'a>) -> Result<()> {
        let names = || self.inputs.iter().map(TensorInfo::name);
        for (index, info) in self.inputs.iter().enumerate() {
            let name = info.name();
            // Inputs usually come in order, which saves the search.
            let mut candidates = inputs.get(index).into_iter().chain(inputs);
            let Some((_, view)) = candidates.find(|(given, _)| *given == name) else { break };
            if !info.admits(view.dtype(), view.shape()) {
                return Err(misfit(format!(
                    "input {name:?}: expected {info}, found {}{:?}",
                    view.dtype(),
                    view.shape()
                )));
            }
            arguments.push(view.as_ir());
        }
        if arguments.len() == self.inputs.len() && inputs.len() == self.inputs.len() {
            return Ok(());
        }
        let stranger = inputs.iter().find(|(given, _)| names().all(|name| name != *given));
        Err(misfit(match (stranger, self.inputs.get(arguments.len())) {
            (Some((given, _)), _) => {
                let (known, hint) = (names().collect::<Vec<_>>(), closest(given, names()));
                format!("expected the inputs {known:?}, found {given:?}{hint}")
            }
            (None, Some(missing)) => format!("input {:?}: expected {missing}, found nothing", missing.name()),
            (None, None) => {
                format!("expected each of the {} inputs once, found {}", self.inputs.len(), inputs.len())
            }
        }))
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model").field("source", &self.source.name).finish_non_exhaustive()
    }
}
