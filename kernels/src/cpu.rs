//! What the kernels need to know about the processor.

use std::collections::BTreeSet;
use std::fs::read_to_string;

use crate::{Isa, IsaError};

const SYSFS: &str = "/sys/devices/system/cpu";

/// The instruction set to use, and one core's data caches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cpu {
    pub isa: Isa,
    pub l1_bytes: usize,
    pub l2_bytes: usize,
}

impl Cpu {
    /// This processor, with the instruction set that [`Isa::detect`] chooses.
    pub fn detect() -> Result<Cpu, IsaError> {
        Isa::detect().map(Cpu::with_isa)
    }

    /// This processor, held to `isa`. Where the system does not tell a cache's size, a small one is assumed.
    pub fn with_isa(isa: Isa) -> Cpu {
        Cpu {
            isa,
            l1_bytes: cache_bytes("1").unwrap_or(32 << 10),
            l2_bytes: cache_bytes("2").unwrap_or(512 << 10),
        }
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
