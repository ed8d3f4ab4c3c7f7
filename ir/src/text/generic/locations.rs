//! Locations, and the aliases that MLIR gives them.

use std::collections::HashMap;

use indexmap::IndexSet;

use super::tree::{Place, Places};
use crate::Location;
use crate::text::ast::At;
use crate::text::{Read, TextError};

/// Merges as [`Location::fuse`] does, but by index, so that using an alias costs the same however long its names.
#[derive(Default)]
pub(super) struct Locations<'t> {
    parts: IndexSet<Location>,
    aliases: HashMap<&'t str, Vec<usize>>,
}

impl<'t> Locations<'t> {
    /// An alias sees only those before it, so there is no cycle.
    pub(super) fn define(&mut self, name: At<&'t str>, places: Places<'t>) -> Read<()> {
        let indices = self.indices(places)?;
        match self.aliases.insert(name.item, indices) {
            Some(_) => Err(TextError::new(name.at, format!("{} is already defined", name.item))),
            None => Ok(()),
        }
    }

    pub(super) fn get(&mut self, places: Places<'t>) -> Read<Location> {
        Ok(match &self.indices(places)?[..] {
            [] => Location::Unknown,
            &[only] => self.parts[only].clone(),
            indices => Location::Fused(indices.iter().map(|&index| self.parts[index].clone()).collect()),
        })
    }

    fn indices(&mut self, places: Places<'t>) -> Read<Vec<usize>> {
        let mut indices = IndexSet::new();
        for place in places {
            match place {
                Place::Known(part) => indices.extend([self.parts.insert_full(part).0]),
                Place::Alias(At { at, item }) => {
                    let undefined = || TextError::new(at, format!("{item} is not defined here"));
                    indices.extend(self.aliases.get(item).ok_or_else(undefined)?.iter().copied());
                }
            }
        }
        Ok(indices.into_iter().take(Location::MAX_PARTS).collect())
    }
}
