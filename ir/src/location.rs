//! Where an operation came from.

use std::fmt;
use std::sync::Arc;

use indexmap::IndexSet;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Location {
    #[default]
    Unknown,
    /// A place in a text file. Lines and columns count from 1, columns in characters.
    Source { file: Arc<str>, line: u32, column: u32 },
    /// A node of an imported model.
    Node(Arc<str>),
    /// Everything that a fused op replaced. The parts are never `Fused` or `Unknown`.
    Fused(Arc<[Location]>),
}

impl Location {
    /// Merging stops here, so that folding a long chain into one op stays linear.
    pub(crate) const MAX_PARTS: usize = 64;

    /// The locations merged in order, without repeats.
    pub fn fuse<'a>(locations: impl IntoIterator<Item = &'a Location>) -> Location {
        let mut parts: IndexSet<&Location> = locations.into_iter().flat_map(Location::parts).collect();
        parts.truncate(Location::MAX_PARTS);
        match parts.len() {
            0 => Location::Unknown,
            1 => parts[0].clone(),
            _ => Location::Fused(parts.into_iter().cloned().collect()),
        }
    }

    pub fn parts(&self) -> &[Location] {
        match self {
            Location::Unknown => &[],
            Location::Fused(parts) => parts,
            _ => std::slice::from_ref(self),
        }
    }
}

/// The form for messages, which names only the first few parts of a fused location.
impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 3;
        match self {
            Location::Unknown => f.write_str("an unknown place"),
            Location::Source { file, line, column } => write!(f, "{file}:{line}:{column}"),
            Location::Node(name) => write!(f, "node {name:?}"),
            Location::Fused(parts) => {
                let shown: Vec<_> = parts.iter().take(SHOWN).map(Location::to_string).collect();
                f.write_str(&shown.join(", "))?;
                if parts.len() > SHOWN { write!(f, " and {} more", parts.len() - SHOWN) } else { Ok(()) }
            }
        }
    }
}
