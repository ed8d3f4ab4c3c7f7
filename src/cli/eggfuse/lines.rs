//! A file of texts, one a line, taken through a model a part at a time.

use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal};
use std::path::{Path, PathBuf};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

use crate::cli::{STANDARD_INPUT, output};
use crate::error::misfit;
use crate::sentences::{Engine, Request};
use crate::{Error, Result};

/// A part ends with the line that takes it past either.
const PART_LINES: usize = 512;
const PART_BYTES: usize = 1 << 18;

/// Is given a part's texts and what the model makes of them, and says whether it wants more.
type Take<'a> = &'a mut dyn FnMut(&[&str], &[f32]) -> Result<bool>;

pub(super) struct Lines {
    name: String,
    pub path: PathBuf,
    reader: Box<dyn BufRead>,
    /// Drawn only on a terminal.
    progress: ProgressBar,
    count: usize,
    /// The first line with a carriage return inside it, which may have been meant to end it.
    first_return: Option<usize>,
}

impl Lines {
    /// Standard input, if there is no path or it is `-`.
    pub(super) fn open(path: Option<&PathBuf>) -> Result<Lines> {
        let path = path.filter(|&path| path != Path::new("-"));
        let (name, reader, size): (_, Box<dyn BufRead>, _) = match path {
            Some(path) => {
                let file = File::open(path).map_err(|cause| Error::io("read", path.display(), cause))?;
                let size = file.metadata().ok().filter(|own| own.is_file()).map(|own| own.len());
                (path.display().to_string(), Box::new(BufReader::new(file)), size)
            }
            None => {
                if io::stdin().is_terminal() {
                    output::note("note: reading one text a line from standard input; Ctrl-D ends it");
                }
                ("standard input".into(), Box::new(io::stdin().lock()), None)
            }
        };
        let template = if size.is_some() { "{msg} [{wide_bar}] {percent}%, {eta} left" } else { "{msg}" };
        let style = ProgressStyle::with_template(template).expect("it is well formed").progress_chars("=> ");
        let progress = ProgressBar::with_draw_target(size, ProgressDrawTarget::stderr());
        Ok(Lines {
            name,
            path: path.cloned().unwrap_or_else(|| STANDARD_INPUT.into()),
            reader,
            progress: progress.with_style(style).with_finish(ProgressFinish::AndClear),
            count: 0,
            first_return: None,
        })
    }

    pub(super) fn through(mut self, engine: &Engine, request: Request<'_>, take: Take<'_>) -> Result<()> {
        let (mut first_cut, mut cut) = (None, 0);
        loop {
            let (first, (part, bytes)) = (self.count + 1, self.part()?);
            let texts = Vec::from_iter(part.iter().map(String::as_str));
            let outcome = engine.run(request, &texts)?;
            first_cut = first_cut.or(outcome.cut.first().map(|at| first + at));
            cut += outcome.cut.len();
            if texts.is_empty() || !self.progress.suspend(|| take(&texts, &outcome.values))? {
                break;
            }
            self.progress.set_message(format!("{} lines", self.count));
            self.progress.inc(bytes as u64);
        }
        self.progress.finish_and_clear();
        if let Some(line) = self.first_return {
            output::note(format_args!(
                "warning: {}:{line}: a carriage return without a line feed does not end a line",
                self.name
            ));
        }
        if let Some(first) = first_cut {
            let which = if cut == 1 {
                format!("line {first} was")
            } else {
                format!("{cut} lines, from line {first} on, were")
            };
            output::note(format_args!(
                "note: {which} cut to the model's limit of {} tokens",
                engine.max_tokens()
            ));
        }
        Ok(())
    }

    /// The next lines, and about how many bytes they took.
    fn part(&mut self) -> Result<(Vec<String>, usize)> {
        let (mut part, mut bytes) = (Vec::new(), 0);
        while part.len() < PART_LINES && bytes < PART_BYTES {
            let Some(line) = (&mut self.reader).lines().next() else { break };
            self.count += 1;
            let mut line = line.map_err(|cause| match cause.kind() {
                io::ErrorKind::InvalidData => {
                    misfit(format!("{}:{}: expected text in UTF-8, found other bytes", self.name, self.count))
                }
                _ => Error::io("read", &self.name, cause),
            })?;
            bytes += line.len() + 1;
            if self.count == 1 && line.starts_with('\u{feff}') {
                line.remove(0);
            }
            self.first_return = self.first_return.or(line.contains('\r').then_some(self.count));
            part.push(line);
        }
        Ok((part, bytes))
    }
}
