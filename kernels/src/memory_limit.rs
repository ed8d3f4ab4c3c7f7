//! How much memory the process may use.

use std::fs::read_to_string;
use std::path::Path;
use std::sync::LazyLock;

/// The machine's memory, or the lowest limit on the process's cgroup and those above it. Unlimited where the system
/// does not tell.
pub fn memory_bytes() -> usize {
    static BYTES: LazyLock<usize> = LazyLock::new(|| lowest_limit(&|path| read_to_string(path).ok()));
    *BYTES
}

type Read<'a> = &'a dyn Fn(&Path) -> Option<String>;

fn lowest_limit(read: Read<'_>) -> usize {
    let text = |path: &str| read(Path::new(path)).unwrap_or_default();
    let (groups, mounts) = (text("/proc/self/cgroup"), text("/proc/self/mountinfo"));
    let limits = mounts.lines().filter_map(|mount| limit_under(mount, &groups, read));
    limits.chain(installed(&text("/proc/meminfo"))).min().unwrap_or(usize::MAX)
}

fn installed(meminfo: &str) -> Option<usize> {
    let total = meminfo.lines().find_map(|line| line.strip_prefix("MemTotal:")?.strip_suffix("kB"))?;
    total.trim().parse::<usize>().ok()?.checked_mul(1 << 10)
}

/// The lowest limit that shows under `mount`, a line of `mountinfo`, for a process in `groups`.
fn limit_under(mount: &str, groups: &str, read: Read<'_>) -> Option<usize> {
    let (place, kind) = mount.split_once(" - ")?;
    // A container sees only part of the tree: the group `top`, at the mount point.
    let mut place = place.split(' ').skip(3).map(|path| path.replace("\\040", " ").replace("\\134", "\\"));
    let (top, mount_point) = (place.next()?, place.next()?);
    let (controller, file) = match kind.split(' ').next()? {
        "cgroup2" => ("", "memory.max"),
        "cgroup" => ("memory", "memory.limit_in_bytes"),
        _ => return None,
    };
    let group = groups.lines().find_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        controllers.split(',').any(|name| name == controller).then_some(group)
    })?;
    let limit = |group: &Path| {
        let folder = Path::new(&mount_point).join(group);
        // In version 1 this also tells of the groups that are out of sight.
        let inherited = read(&folder.join("memory.stat")).and_then(|stat| {
            stat.lines().find_map(|line| line.strip_prefix("hierarchical_memory_limit ")?.parse().ok())
        });
        inherited.or_else(|| read(&folder.join(file))?.trim().parse().ok())
    };
    Path::new(group).strip_prefix(top).unwrap_or(Path::new("")).ancestors().filter_map(limit).min()
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    const V2: &str = "30 25 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw\n";

    fn limit(groups: &str, mounts: &str, files: &[(&str, &str)]) -> usize {
        let proc = [
            ("/proc/self/cgroup", groups),
            ("/proc/self/mountinfo", mounts),
            ("/proc/meminfo", "MemTotal:    8 kB\nMemFree: 1 kB\n"),
        ];
        let find = |path: &Path| proc.iter().chain(files).find(|(name, _)| Path::new(name) == path);
        super::lowest_limit(&|path| find(path).map(|(_, text)| (*text).into()))
    }

    #[test]
    fn the_lowest_limit_of_any_parent_holds() {
        // The innermost group has no memory controller of its own.
        let files = [
            ("/sys/fs/cgroup/a/b/c/memory.max", "max\n"),
            ("/sys/fs/cgroup/a/b/memory.max", "3000\n"),
            ("/sys/fs/cgroup/a/memory.max", "2000\n"),
            ("/sys/fs/cgroup/other/memory.max", "1000\n"),
        ];
        assert_eq!(limit("0::/a/b/c/d\n", V2, &files), 2000);
        assert_eq!(limit("0::/\n", V2, &files), 8192);
        assert_eq!(limit("0::/\n", V2, &[("/sys/fs/cgroup/memory.max", "500\n")]), 500);
    }

    #[test]
    fn version_1_is_read_beside_version_2_and_inside_a_container() {
        let groups = "5:cpu,cpuacct:/x\n4:memory:/docker/1/job\n0::/\n";
        let mounts =
            |top: &str| format!("{V2}40 36 0:36 {top} /cg/mem\\040ory rw - cgroup cgroup rw,memory\n");
        let parent = [("/cg/mem ory/docker/memory.limit_in_bytes", "4000\n")];
        assert_eq!(limit(groups, &mounts("/"), &parent), 4000);
        let hidden_parent = [("/cg/mem ory/job/memory.stat", "rss 1\nhierarchical_memory_limit 700\n")];
        assert_eq!(limit(groups, &mounts("/docker/1"), &hidden_parent), 700);
    }
}
