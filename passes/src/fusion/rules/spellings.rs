//! The inputs of the snapshot tests, for tests that fuse them with other lists of rules.

use std::fs;
use std::path::PathBuf;

use eggfuse_dialects::DIALECTS;
use eggfuse_ir::Function;

use crate::{canonicalize, fold_constants};

pub(super) struct Spelling {
    /// As the pipeline hands it to fusion.
    pub function: Function,
    pub is_approximate: bool,
}

impl Spelling {
    /// Those in `tests/ir/fusion/`, and in the folder that `EGGFUSE_SPELLINGS` names.
    pub(super) fn all() -> Vec<Spelling> {
        let own = PathBuf::from(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/ir/fusion"));
        let folders = [own].into_iter().chain(std::env::var_os("EGGFUSE_SPELLINGS").map(PathBuf::from));
        let paths = folders.flat_map(|folder| folder.read_dir().unwrap()).map(|entry| entry.unwrap().path());
        let mut spellings = Vec::new();
        for path in paths.filter(|path| path.extension().is_some_and(|end| end == "mlir")) {
            let text = fs::read_to_string(&path).unwrap();
            let is_approximate = text.lines().next().is_some_and(|flags| flags.contains("--approximate"));
            for mut function in eggfuse_ir::parse(&text, path.to_str().unwrap(), DIALECTS).unwrap().functions
            {
                for pass in [canonicalize, fold_constants, canonicalize] {
                    pass(&mut function).unwrap();
                }
                spellings.push(Spelling { function, is_approximate });
            }
        }
        spellings
    }
}
