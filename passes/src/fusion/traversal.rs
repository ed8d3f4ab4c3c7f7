//! Walking classes without recursion, since a graph may be a million ops deep.

use egg::Id;

/// The classes that `roots` reach, each after its successors. `enter` says whether a class is met for the first
/// time, and is to be followed.
pub(super) fn post_order<I: Iterator<Item = Id>>(
    roots: impl IntoIterator<Item = Id>,
    successors: impl Fn(Id) -> I,
    mut enter: impl FnMut(Id) -> bool,
) -> Vec<Id> {
    let (mut order, mut path) = (Vec::new(), Vec::new());
    for root in roots {
        if enter(root) {
            path.push((root, successors(root)));
        }
        while let Some((class, rest)) = path.last_mut() {
            match rest.find(|&next| enter(next)) {
                Some(next) => path.push((next, successors(next))),
                None => {
                    order.push(*class);
                    path.pop();
                }
            }
        }
    }
    order
}
