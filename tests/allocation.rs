//! A warm run allocates nothing, on any thread. This is a binary of its own, so that no other test is counted.
#![expect(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use eggfuse::{Dimension, Model, Options, Tensor};

static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: it hands every request to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, SeqCst);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn a_warm_run_allocates_nothing() {
    let model = Model::load_with("examples/llama_block.mlir", &Options::new().threads(2)).unwrap();
    for sequence in [1, 40] {
        let size =
            |dimension: &Dimension| if let Dimension::Fixed(size) = dimension { *size } else { sequence };
        let zeros = model.inputs().iter().map(|info| {
            Tensor::zeros(info.dtype(), &info.shape().unwrap().iter().map(size).collect::<Vec<_>>()).unwrap()
        });
        let tensors: Vec<_> = zeros.collect();
        let inputs: Vec<_> =
            model.inputs().iter().zip(&tensors).map(|(info, x)| (info.name(), x.view())).collect();
        let mut outputs = model.run(&inputs).unwrap();
        let mut places: Vec<_> = outputs.iter_mut().map(Tensor::view_mut).collect();
        // A thread allocates as it starts, which a busy machine may put off.
        let counts = [(); 5].map(|()| {
            let before = ALLOCATIONS.load(SeqCst);
            (0..4).for_each(|_| model.run_into(&inputs, &mut places).unwrap());
            ALLOCATIONS.load(SeqCst) - before
        });
        assert_eq!(counts[2..], [0; 3], "with {sequence} positions");
    }
}
