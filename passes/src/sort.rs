//! Sorting the short lists that passes are full of.

/// A stable insertion sort, for lists that a rank or a budget keeps short. `sort_by_key` does the same on those, but
/// each call of it compiles a whole merge sort as well.
pub(crate) fn sort_few<T, K: Ord>(items: &mut [T], key: impl Fn(&T) -> K) {
    for mut at in 1..items.len() {
        while at > 0 && key(&items[at]) < key(&items[at - 1]) {
            items.swap(at, at - 1);
            at -= 1;
        }
    }
}

#[cfg(test)]
#[test]
fn equal_keys_keep_their_order() {
    let mut items = [31, 10, 22, 32, 11, 21, 1];
    sort_few(&mut items, |item| item / 10);
    assert_eq!(items, [1, 10, 11, 22, 21, 31, 32]);
}
