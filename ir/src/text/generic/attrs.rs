//! Taking apart the attributes that stand for syntax of the ordinary text.

use super::tree::{Entry, Signature};
use crate::Attr;
use crate::text::ast::{At, Dictionary};
use crate::text::resolve::distinct;
use crate::text::{Read, TextError};

/// An op's attributes, from which those with a meaning to the reader are taken one by one.
pub(super) struct Entries<'t>(Dictionary<Entry<'t>>);

impl<'t> Entries<'t> {
    pub(super) fn new(entries: Dictionary<Entry<'t>>) -> Read<Entries<'t>> {
        distinct(entries).map(Entries)
    }

    /// Takes `key` if it is there. `read` refuses a value that is not `expected`.
    fn take<T>(
        &mut self,
        key: &str,
        expected: &str,
        read: impl FnOnce(Entry<'t>) -> Option<T>,
    ) -> Read<Option<At<T>>> {
        let Some(index) = self.0.iter().position(|(name, _)| name.item == key) else { return Ok(None) };
        let (At { at, .. }, entry) = self.0.remove(index);
        let item =
            read(entry).ok_or_else(|| TextError::new(at, format!("expected `{key}` to be {expected}")))?;
        Ok(Some(At { at, item }))
    }

    pub(super) fn signature(&mut self, key: &str) -> Read<Option<At<Signature<'t>>>> {
        self.take(key, "a function type", |entry| match entry {
            Entry::Signature(signature) => Some(signature),
            Entry::Attr(_) => None,
        })
    }

    pub(super) fn attr<T>(
        &mut self,
        key: &str,
        expected: &str,
        read: impl FnOnce(&Attr) -> Option<T>,
    ) -> Read<Option<At<T>>> {
        self.take(key, expected, |entry| match entry {
            Entry::Attr(attr) => read(&attr),
            Entry::Signature(_) => None,
        })
    }

    /// The items of a list, each at the place of its key. There are none if it is left out.
    pub(super) fn list<T>(
        &mut self,
        key: &str,
        items: &str,
        read: impl FnMut(&Attr) -> Option<T>,
    ) -> Read<Vec<At<T>>> {
        let read = |list: &Attr| list.as_list()?.iter().map(read).collect::<Option<Vec<_>>>();
        let list = self.attr(key, &format!("a list of {items}"), read)?;
        Ok(list
            .into_iter()
            .flat_map(|At { at, item }| item.into_iter().map(move |item| At { at, item }))
            .collect())
    }

    /// A list with an item for each of `count` things, all of them `None` if it is left out.
    pub(super) fn each<T>(
        &mut self,
        key: &str,
        count: usize,
        items: &str,
        read: impl FnMut(&Attr) -> Option<T>,
    ) -> Read<Vec<Option<At<T>>>> {
        let mut list: Vec<_> = self.list(key, items, read)?.into_iter().map(Some).collect();
        if let Some(Some(first)) = list.first().filter(|_| list.len() != count) {
            let message = format!("expected `{key}` to have {count} items, found {}", list.len());
            return Err(TextError::new(first.at, message));
        }
        list.resize_with(count, || None);
        Ok(list)
    }

    /// All that was not taken, and is `allowed`.
    pub(super) fn rest(self, op: &str, allowed: impl Fn(&str) -> bool) -> Read<Dictionary<Attr>> {
        let plain = |(key, entry): (At<String>, _)| match entry {
            Entry::Attr(attr) if allowed(&key.item) => Ok((key, attr)),
            _ => Err(TextError::new(key.at, format!("{op}: unexpected attribute `{}`", key.item))),
        };
        self.0.into_iter().map(plain).collect()
    }
}
