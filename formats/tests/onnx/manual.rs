//! The manual's list of operators is the importer's.

use std::fs;

const HEADING: &str = "## Operators\n\n";

#[test]
fn the_list_of_operators_is_current() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/operators.md");
    let page = fs::read_to_string(path).unwrap().replace('\r', "");
    let (prose, _) = page.split_once(HEADING).unwrap();
    let expected = [prose, HEADING, &eggfuse_formats::onnx::operator_reference()].concat();
    if std::env::var_os("UPDATE_DOCS").is_some() {
        return fs::write(path, expected).unwrap();
    }
    assert!(
        page == expected,
        "docs/operators.md is stale: run `UPDATE_DOCS=1 cargo test -p eggfuse-formats manual`"
    );
}
