//! Hand-written loop IR can ask for anything. It runs as it is written, or it is refused.

use eggfuse::{Backend, ErrorKind, Model, Options, Precision, ir};

use crate::models::{assert_close, compile, floats, run_model, uniform};

const BACKENDS: [Backend; 2] = [Backend::Native, Backend::Interp];

/// Checks that a run on 8 floats fails at line 3 of `text` with `message`, and that the model is blamed.
#[track_caller]
fn assert_refused(text: &str, message: &str) {
    for backend in BACKENDS {
        let error = run_model(&compile(text, backend), &[("x", &uniform(&[8], 0))]).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Model);
        let error = error.to_string();
        assert!(error.starts_with("<text>:3:") && error.contains(message), "{backend}: {error}");
    }
}

// What fails at every size is refused as it is read: see `ir/errors/loops.mlir`.
#[test]
fn loops_that_leave_their_buffers_at_some_sizes_are_refused() {
    for (stride, found) in [(2, "from 0 to 14"), (-1, "from -7 to 0"), (1i64 << 40, "from 0 to")] {
        let text = format!(
            "func @main(%x: buffer<n x f32>) {{
              %y = loop.output : buffer<n x f32>
              loop.nest {{extents = [n]}} () {{
                %value = loop.load %x {{strides = [{stride}]}}
                loop.store %value, %y {{strides = [1]}}
              }}
              return %y
            }}",
        );
        assert_refused(&text, found);
    }
}

#[test]
fn a_store_that_reaches_an_element_twice_at_some_sizes_is_refused() {
    for strides in ["[n - 8, 1]", "[n - 5, 1]", "[1, n - 8]"] {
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

/// A nest that applies `op` to 8 floats.
fn nest(from: &str, op: &str, to: &str) -> String {
    format!(
        "loop.nest {{extents = [8]}} () {{
           %read_{op} = loop.load {from} {{strides = [1]}}
           %{op} = prim.{op} %read_{op}
           loop.store %{op}, {to} {{strides = [1]}}
         }}"
    )
}

#[test]
fn a_lifetime_that_is_too_short_is_extended() {
    let text = format!(
        "func @main(%x: buffer<8 x f32>) {{
          %a = loop.alloc {{live = [0, 0]}} : buffer<8 x f32>
          %b = loop.alloc {{live = [1, 1]}} : buffer<8 x f32>
          %y = loop.output : buffer<8 x f32>
          {}
          return %y
        }}",
        [nest("%x", "neg", "%a"), nest("%x", "abs", "%b"), nest("%a", "exp", "%y")].join("\n")
    );
    let x = uniform(&[8], 0);
    let outputs = run_model(&compile(&text, Backend::Native), &[("x", &x)]).unwrap();
    assert_close(floats(&outputs[0]), &floats(&x).iter().map(|x| (-x).exp()).collect::<Vec<_>>(), "exp(-x)");
}

/// A function with one matmul of `%a` by itself, whose products go to `%y`, which is declared by `result`.
fn matmul(result: &str, attrs: &str) -> String {
    format!(
        "func @main(%x: buffer<8 x f32>) {{
          %a = prim.constant {{value = [1.0, 2.0]}} : buffer<2 x f32>
          %y = {result}
          loop.matmul %a, %a {{{attrs}}} (%product: f32) {{
            loop.store %product, %y {{strides = [1, 1]}}
          }}
          return {}
        }}",
        if result.starts_with("loop.output") { "%y" } else { "" }
    )
}

fn load(text: &str, options: &Options) -> eggfuse::Result<Model> {
    Model::from_module(&ir::Module::parse(text).unwrap(), options)
}

#[test]
fn a_stride_that_is_never_taken_may_be_of_any_size() {
    let attrs = format!("extents = [1, 2], depth = 1, strides = [[{0}, {0}], [{0}, 1]]", i64::MAX);
    for backend in BACKENDS {
        let model = compile(&matmul("loop.output : buffer<2 x f32>", &attrs), backend);
        assert_eq!(floats(&run_model(&model, &[("x", &uniform(&[8], 0))]).unwrap()[0]), [1.0, 2.0]);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn scratch_that_no_machine_has_is_refused() {
    let attrs = format!("extents = [{}, 1], depth = {}, strides = [[0, 0], [0, 0]]", 1u64 << 33, 1u64 << 35);
    let text = matmul("loop.alloc : buffer<8589934592 x f16>", &attrs).replace("%a, %a", "%x, %x");
    let model = load(&text, &Options::new().precision(Precision::Bf16)).unwrap();
    let error = run_model(&model, &[("x", &uniform(&[8], 0))]).unwrap_err();
    assert!(error.kind() == ErrorKind::OutOfMemory && error.to_string().contains("out of memory"), "{error}");
}

#[test]
#[cfg(target_os = "linux")]
fn weights_that_would_not_fit_once_packed_are_refused() {
    // A thousand matrices of about 2^32 elements, all views of one number.
    let mut text = "func @main(%x: buffer<8 x f32>) {
        %w = prim.constant {value = [1.0]} : buffer<1 x f32>\n"
        .to_owned();
    for depth in 65_000..66_000 {
        let attrs = format!("extents = [1, 65536], depth = {depth}, strides = [[0, 0], [0, 0]]");
        text += &format!("loop.matmul %x, %w {{{attrs}}} (%product{depth}: f32) {{}}\n");
    }
    let error = load(&(text + "return }"), &Options::new()).unwrap_err();
    assert!(error.to_string().contains("out of memory: the packed weights"), "{error}");
    assert_eq!(error.kind(), ErrorKind::OutOfMemory);
}

#[test]
#[cfg(target_os = "linux")]
fn the_interpreter_refuses_a_row_that_it_cannot_hold() {
    let text = r#"func @main(%x: buffer<8 x f32>) {
      %y = loop.output : buffer<1 x i64>
      loop.nest {extents = [68719476736]} () {
        %index = loop.index {strides = [1]}
        %square = prim.mul %index, %index
        %sum = loop.reduce %square {kind = "sum"}
        loop.store %sum, %y {strides = [0]}
      }
      return %y
    }"#;
    let error = run_model(&compile(text, Backend::Interp), &[("x", &uniform(&[8], 0))]).unwrap_err();
    assert!(error.to_string().contains("out of memory"), "{error}");
}

#[test]
fn loop_passes_keep_a_read_before_the_write_that_follows_it() {
    let steps =
        [nest("%x", "neg", "%a"), nest("%a", "exp", "%b"), nest("%x", "abs", "%a"), nest("%b", "tanh", "%y")];
    let text = format!(
        "func @main(%x: buffer<8 x f32>) {{
          %a = loop.alloc : buffer<8 x f32>
          %b = loop.alloc : buffer<8 x f32>
          %y = loop.output : buffer<8 x f32>
          {}
          return %y
        }}",
        steps.join("\n")
    );
    let mut module = ir::Module::parse(&text).unwrap();
    module.run_passes("lower").unwrap();
    let x = uniform(&[8], 0);
    let outputs = run_model(&Model::from_module(&module, &Options::new()).unwrap(), &[("x", &x)]).unwrap();
    let expected: Vec<_> = floats(&x).iter().map(|x| (-x).exp().tanh()).collect();
    assert_close(floats(&outputs[0]), &expected, "after the passes");
}
