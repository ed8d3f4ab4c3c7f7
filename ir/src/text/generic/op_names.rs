//! MLIR refuses an unknown op in a dialect of its own, such as `quant`, so those ops get a prefix.

use super::PREFIX;

/// As `mlir-opt --show-dialects` lists them in LLVM 21.
const MLIR_DIALECTS: &str = "\
    acc affine amdgpu amx arith arm_neon arm_sme arm_sve async bufferization builtin cf \
    complex dlti emitc func gpu index irdl linalg llvm math memref mesh ml_program mpi nvgpu \
    nvvm omp pdl pdl_interp ptr quant rocdl scf shape smt sparse_tensor spirv tensor tosa \
    transform ub vector x86vector xegpu xevm";

/// What to print before the op's `name`.
pub(super) fn prefix(name: &str) -> &'static str {
    let dialect = name.split('.').next();
    let is_taken = name.starts_with(PREFIX) || MLIR_DIALECTS.split(' ').any(|taken| Some(taken) == dialect);
    if is_taken { PREFIX } else { "" }
}

pub(super) fn without_prefix(name: &str) -> &str {
    name.strip_prefix(PREFIX).filter(|rest| rest.contains('.')).unwrap_or(name)
}
