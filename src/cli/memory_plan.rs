//! `ir-opt --print-memory-plan`: the arena for one set of sizes, as a table or as a picture.

use std::fmt::Write;
use std::sync::Arc;

use clap::ValueEnum;
use eggfuse_ir::{Form, Location};
use eggfuse_runtime::{Block, Executable, Layout};

use super::dims::{self, DimArgs};
use crate::compile::Compiler;
use crate::load::Loaded;
use crate::pipeline::{Configured, Padding};
use crate::{Options, Result, pipeline};

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum Style {
    Text,
    Svg,
}

/// The plan is for one thread, so that it is the same on every machine. Each further one adds to the scratch.
pub(super) fn render(mut loaded: Loaded, padding: Padding, dims: &DimArgs, style: Style) -> Result<String> {
    let failure = |error| loaded.source.error(error);
    let configured = Configured { padding: Padding { is_zeroed: false, ..padding }, ..Configured::default() };
    loaded.module.run_passes(&pipeline::lower(&configured), |_| ()).map_err(failure)?;
    let function = loaded.entry()?;
    let compiler = Compiler::new(&Options::new().threads(1), Arc::clone(&loaded.weights))?;
    let executable = compiler.lower(function).and_then(|program| compiler.load(program)).map_err(failure)?;
    let bindings = dims.bindings(function)?;
    let layout = executable.layout(&bindings).map_err(failure)?;
    let heading = format!(
        "arena of {} bytes{}, of which at most {} are live at once",
        layout.arena_bytes,
        dims::clause("for", &bindings),
        layout.peak_live_bytes
    );
    Ok(match style {
        Style::Text => table(&executable, &layout, &heading),
        Style::Svg => picture(&executable, &layout, &heading),
    })
}

fn describe(executable: &Executable, block: &Block) -> String {
    let buffer = executable.buffer(block.buffer);
    match buffer.loc {
        Location::Unknown => buffer.ty.to_string(),
        _ => format!("{} from {}", buffer.ty, buffer.loc),
    }
}

fn table(executable: &Executable, layout: &Layout, heading: &str) -> String {
    let mut text = format!("{heading}\n{:>9} {:>11} {:>11}  buffer\n", "steps", "offset", "bytes");
    let mut placements: Vec<_> = layout.placements().collect();
    placements.sort_by_key(|(block, range)| (*block.live.start(), range.start));
    for (block, range) in placements {
        let steps = format!("{}..{}", block.live.start(), block.live.end());
        let _ = writeln!(
            text,
            "{steps:>9} {:11} {:11}  {}",
            range.start,
            range.len(),
            describe(executable, block)
        );
    }
    text
}

/// Steps run to the right and offsets upwards. A block's tooltip describes it.
fn picture(executable: &Executable, layout: &Layout, heading: &str) -> String {
    const WIDTH: f64 = 960.0;
    const HEIGHT: f64 = 400.0;
    let steps = layout.blocks.iter().map(|block| block.live.end() + 1).max().unwrap_or(1);
    let (per_step, per_byte) = (WIDTH / steps as f64, HEIGHT / layout.arena_bytes.max(1) as f64);
    let mut svg = format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"-30 -30 1010 460\" font-family=\"sans-serif\" font-size=\"13\">\n\
         <rect x=\"-30\" y=\"-30\" width=\"1010\" height=\"460\" fill=\"white\"/>\n\
         <rect width=\"{WIDTH}\" height=\"{HEIGHT}\" fill=\"#f3f3f3\"/>\n\
         <text y=\"-10\">{}</text>\n\
         <text y=\"420\">steps 0 to {} (buffers are blue, scratch is orange)</text>\n\
         <text transform=\"rotate(-90)\" x=\"-{HEIGHT}\" y=\"-10\">offset</text>\n",
        escape(heading),
        steps - 1
    );
    for (block, range) in layout.placements() {
        let (x, width) =
            (*block.live.start() as f64 * per_step, block.live.clone().count() as f64 * per_step);
        let (y, height) = (HEIGHT - range.end as f64 * per_byte, range.len() as f64 * per_byte);
        let fill =
            if executable.buffer(block.buffer).ty.form() == Form::Scratch { "#f0a35e" } else { "#6ea8dc" };
        let _ = writeln!(
            svg,
            "<rect x=\"{x:.1}\" y=\"{y:.1}\" width=\"{width:.1}\" height=\"{height:.1}\" fill=\"{fill}\" stroke=\"#333\" \
             stroke-width=\"0.4\"><title>{} bytes: {}</title></rect>",
            range.len(),
            escape(&describe(executable, block))
        );
    }
    svg + "</svg>\n"
}

fn escape(text: &str) -> String {
    let text = text.replace(|c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}'), "\u{fffd}");
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
