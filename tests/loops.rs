//! Hand-written loop IR can ask for anything. It runs as it is written, or it is refused.

use eggfuse::Backend;

use crate::models::{compile, run_model, uniform};

const BACKENDS: [Backend; 2] = [Backend::Native, Backend::Interp];

/// Checks that a run on 8 floats fails at line 3 of `text`, with `message`.
#[track_caller]
fn assert_refused(text: &str, message: &str) {
    for backend in BACKENDS {
        let error = run_model(&compile(text, backend), &[("x", &uniform(&[8], 0))]).unwrap_err().to_string();
        assert!(error.starts_with("<text>:3:") && error.contains(message), "{backend}: {error}");
    }
}

#[test]
fn loops_that_leave_their_buffers_are_refused() {
    for (offset, stride, found) in
        [(1, 1, "from 1 to 8"), (0, -1, "from -7 to 0"), (0, 1i64 << 40, "from 0 to")]
    {
        let text = format!(
            "func @main(%x: buffer<n x f32>) {{
              %y = loop.output : buffer<n x f32>
              loop.nest {{extents = [n]}} () {{
                %value = loop.load %x {{offset = {offset}, strides = [{stride}]}}
                loop.store %value, %y {{strides = [1]}}
              }}
              return %y
            }}",
        );
        assert_refused(&text, found);
    }
}

#[test]
fn a_store_that_reaches_an_element_twice_is_refused() {
    for strides in ["[0, 1]", "[3, 1]", "[1, n - 8]"] {
        let text = format!(
            "func @main(%x: buffer<n x f32>) {{
              %y = loop.output : buffer<n x f32>
              loop.nest {{extents = [2, 4], tile = 1}} () {{
                %value = loop.load %x {{strides = [4, 1]}}
                loop.store %value, %y {{strides = {strides}}}
              }}
              return %y
            }}",
        );
        assert_refused(&text, "expected a store whose axes do not overlap");
    }
}
