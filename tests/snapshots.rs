//! Each `.mlir` file under `tests/ir/` is a test. Its first line is `// RUN: ` and the flags for `ir-opt`.
//!
//! What `ir-opt` prints must read back as itself, through the generic syntax too, and match the `.snap` file
//! beside the test. Write or update that with `INSTA_UPDATE=always cargo test --test main snapshots`, and read
//! it before you commit it. A test with `--verify-diagnostics` states what it expects in its own comments and has
//! no snapshot.

use std::path::Path;

use crate::support::ir_opt;

#[test]
fn ir_files() {
    insta::glob!("ir/**/*.mlir", check);
}

fn check(path: &Path) {
    let text = std::fs::read_to_string(path).unwrap();
    let flags = text.lines().next().and_then(|line| line.strip_prefix("// RUN:"));
    let flags = flags.unwrap_or_else(|| panic!("{} must start with `// RUN:`", path.display()));
    let flags: Vec<_> = flags.split_whitespace().collect();

    // From standard input, so that no path of this checkout is printed.
    let outcome = ir_opt(&flags, &text);
    assert_eq!(outcome.code, 0, "{}\n{}", path.display(), outcome.stderr);
    if flags.contains(&"--verify-diagnostics") {
        return;
    }
    let of_form =
        |flag: &&str| matches!(*flag, "--print-locations" | "--split-input-file" | "--print-generic");
    let form: Vec<_> = flags.into_iter().filter(of_form).collect();
    let mut texts = vec![outcome.stdout.clone()];
    if !form.contains(&"--print-generic") {
        texts.push(ir_opt(&[&form[..], &["--print-generic"]].concat(), &outcome.stdout).success());
    }
    for text in texts {
        let again = ir_opt(&form, &text);
        assert_eq!(again.stdout, outcome.stdout, "{} does not read back\n{}", path.display(), again.stderr);
    }

    let mut settings = insta::Settings::clone_current();
    settings.set_snapshot_path(path.parent().unwrap());
    settings.set_prepend_module_to_snapshot(false);
    settings.set_omit_expression(true);
    settings.remove_snapshot_suffix();
    settings.bind(|| insta::assert_snapshot!(path.file_stem().unwrap().to_str().unwrap(), outcome.stdout));
}
