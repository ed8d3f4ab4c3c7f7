//! Running the command-line tools.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use eggfuse_kernels::Cpu;

pub(crate) const IR_OPT: &str = env!("CARGO_BIN_EXE_ir-opt");
pub(crate) const EGGFUSE: &str = env!("CARGO_BIN_EXE_eggfuse");

pub(crate) struct Outcome {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Outcome {
    fn from(output: Output) -> Outcome {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        let code = output.status.code().expect("the tool was killed by a signal");
        Outcome { code, stdout: text(output.stdout), stderr: text(output.stderr) }
    }
}

impl Outcome {
    /// Standard output, of a run that must have succeeded.
    #[track_caller]
    pub(crate) fn success(self) -> String {
        assert_eq!(self.code, 0, "{}", self.stderr);
        self.stdout
    }

    /// Checks that the run ended with `code`, said `message` and printed nothing else.
    #[track_caller]
    pub(crate) fn fails(&self, code: i32, message: &str) {
        assert_eq!((self.code, self.stdout.as_str()), (code, ""), "{}", self.stderr);
        assert!(self.stderr.contains(message), "expected {message:?} in {}", self.stderr);
    }
}

/// Runs `program` in the repository's root.
pub(crate) fn run(program: &str, args: &[&str], stdin: impl AsRef<[u8]>) -> Outcome {
    let mut command = Command::new(program);
    command
        .args(args)
        .current_dir(root())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    // A tool that refuses its arguments exits without reading.
    let _ = child.stdin.take().unwrap().write_all(stdin.as_ref());
    child.wait_with_output().unwrap().into()
}

pub(crate) fn ir_opt(args: &[&str], stdin: impl AsRef<[u8]>) -> Outcome {
    run(IR_OPT, args, stdin)
}

/// What `eggfuse run --check` prints on each instruction set, on all of which it must succeed.
pub(crate) fn check_on_every_cpu(model: &Path, flags: &[&str]) -> Vec<String> {
    let check = |cpu: Cpu| {
        let mut command = Command::new(EGGFUSE);
        command.arg("run").arg(model).arg("--check").args(flags).env("EGGFUSE_ISA", cpu.name());
        let Outcome { code, stdout, stderr } = command.output().unwrap().into();
        assert_eq!(code, 0, "{} {flags:?} on {}: {stderr}", model.display(), cpu.name());
        stdout
    };
    Cpu::available().map(check).collect()
}

pub(crate) fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// A text file of the repository.
pub(crate) fn read(path: &str) -> String {
    std::fs::read_to_string(root().join(path)).unwrap()
}

/// The IR files in `examples/`.
pub(crate) fn examples() -> Vec<PathBuf> {
    let files = std::fs::read_dir(root().join("examples")).unwrap().map(|entry| entry.unwrap().path());
    let mut examples: Vec<_> =
        files.filter(|path| path.extension().is_some_and(|end| end == "mlir")).collect();
    examples.sort();
    examples
}
