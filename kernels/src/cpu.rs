//! What the kernels need to know about the processor.

use std::collections::BTreeSet;
use std::fs::read_to_string;

use crate::Isa;

const SYSFS: &str = "/sys/devices/system/cpu";

/// What `EGGFUSE_ISA` can name, each after those that it includes.
const LEVELS: [(&str, Isa, ByteProducts); 8] = [
    ("scalar", Isa::Scalar, ByteProducts::Plain),
    ("neon", Isa::Neon, ByteProducts::Plain),
    ("neon-dot", Isa::Neon, ByteProducts::Dot),
    ("avx2", Isa::Avx2, ByteProducts::Plain),
    ("avx2-vnni", Isa::Avx2, ByteProducts::Dot),
    ("avx512", Isa::Avx512, ByteProducts::Plain),
    ("avx512-vnni", Isa::Avx512, ByteProducts::Dot),
    ("amx", Isa::Avx512, ByteProducts::Tiles),
];

/// `EGGFUSE_ISA` names no instruction set.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("EGGFUSE_ISA is `{0}`, expected one of {names}", names = LEVELS.map(|(name, ..)| name).join(", "))]
pub struct IsaError(String);

/// The instructions that multiply 8-bit integers, beyond those of the [`Isa`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ByteProducts {
    Plain,
    /// VNNI, or NEON's dot product.
    Dot,
    /// AMX, and VNNI.
    Tiles,
}

/// The instructions to use, and one core's data caches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cpu {
    pub isa: Isa,
    pub byte_products: ByteProducts,
    pub l1_bytes: usize,
    pub l2_bytes: usize,
}

impl Cpu {
    /// This processor, with the most that it has and that `EGGFUSE_ISA` allows, if that is set.
    pub fn detect() -> Result<Cpu, IsaError> {
        let name = std::env::var_os("EGGFUSE_ISA").unwrap_or_default();
        Cpu::capped(&name.to_string_lossy())
    }

    /// The same for a value of that variable.
    pub fn capped(name: &str) -> Result<Cpu, IsaError> {
        let cap = LEVELS.iter().rfind(|(own, ..)| name.is_empty() || *own == name);
        let &(_, isa, products) = cap.ok_or_else(|| IsaError(name.into()))?;
        let allowed =
            Cpu::available().filter(|cpu| cpu.lanes() <= isa.lanes() && cpu.byte_products <= products);
        Ok(allowed.last().expect("scalar code runs anywhere"))
    }

    /// This processor, held to each level that it has, least first.
    pub fn available() -> impl Iterator<Item = Cpu> {
        let scalar = Cpu::with_isa(Isa::Scalar);
        let levels = LEVELS.into_iter().filter(|&(_, isa, products)| has(isa, products));
        levels.map(move |(_, isa, byte_products)| Cpu { isa, byte_products, ..scalar })
    }

    /// This processor, held to `isa` alone. Where the system does not tell a cache's size, a small one is assumed.
    pub fn with_isa(isa: Isa) -> Cpu {
        Cpu {
            isa,
            byte_products: ByteProducts::Plain,
            l1_bytes: cache_bytes("1").unwrap_or(32 << 10),
            l2_bytes: cache_bytes("2").unwrap_or(512 << 10),
        }
    }

    /// What `EGGFUSE_ISA` calls its level.
    pub fn name(&self) -> &'static str {
        let level =
            LEVELS.iter().find(|&&(_, isa, products)| (isa, products) == (self.isa, self.byte_products));
        level.map_or(self.isa.name(), |(name, ..)| name)
    }

    /// The number of `f32` values in a vector.
    pub const fn lanes(&self) -> usize {
        self.isa.lanes()
    }

    /// Whether [`Precision::Bf16`](crate::Precision::Bf16) can multiply in `bf16`, rather than only store in it.
    pub fn multiplies_bf16(&self) -> bool {
        #[cfg(target_arch = "x86_64")]
        return self.isa == Isa::Avx512 && crate::simd::Avx512Bf16::detect().is_some();
        #[cfg(not(target_arch = "x86_64"))]
        false
    }
}

fn has(isa: Isa, products: ByteProducts) -> bool {
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    use crate::simd::{self, Dot, Quads};
    match (isa, products) {
        (_, ByteProducts::Plain) => Isa::available().any(|own| own == isa),
        #[cfg(target_arch = "aarch64")]
        (Isa::Neon, ByteProducts::Dot) => Quads::<simd::Neon>::detect().is_some(),
        #[cfg(target_arch = "x86_64")]
        (Isa::Avx2, ByteProducts::Dot) => Quads::<simd::Avx2>::detect().is_some(),
        #[cfg(target_arch = "x86_64")]
        (Isa::Avx512, ByteProducts::Dot) => Quads::<simd::Avx512>::detect().is_some(),
        #[cfg(target_arch = "x86_64")]
        (Isa::Avx512, ByteProducts::Tiles) => simd::Tiles::exist(),
        _ => false,
    }
}

fn cache_bytes(level: &str) -> Option<usize> {
    (0..4).find_map(|index| {
        let field = |name| read_to_string(format!("{SYSFS}/cpu0/cache/index{index}/{name}")).ok();
        if field("level")?.trim() != level || field("type")?.trim() == "Instruction" {
            return None;
        }
        let kibibytes: usize = field("size")?.trim().strip_suffix('K')?.parse().ok()?;
        (kibibytes > 0).then_some(kibibytes << 10)
    })
}

/// The logical CPUs that the affinity mask and the cgroup quota allow.
pub(crate) fn usable_cpus() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// The physical cores in the affinity mask, where the system tells.
pub(crate) fn physical_cores() -> Option<usize> {
    let status = read_to_string("/proc/self/status").ok()?;
    let allowed = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:"))?;
    let siblings = |cpu| read_to_string(format!("{SYSFS}/cpu{cpu}/topology/thread_siblings_list")).ok();
    let cores: BTreeSet<String> = parse_cpu_list(allowed)?.into_iter().filter_map(siblings).collect();
    (!cores.is_empty()).then_some(cores.len())
}

/// Parses a list such as `0-3,8`.
fn parse_cpu_list(list: &str) -> Option<Vec<usize>> {
    let mut cpus = Vec::new();
    for range in list.trim().split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        cpus.extend(first.parse::<usize>().ok()?..=last.parse().ok()?);
    }
    Some(cpus)
}

#[cfg(test)]
mod tests {
    use super::parse_cpu_list;

    #[test]
    fn cpu_lists_have_ranges_and_single_numbers() {
        assert_eq!(parse_cpu_list("\t0-2,8\n"), Some(vec![0, 1, 2, 8]));
        assert_eq!(parse_cpu_list("0-x"), None);
    }
}
