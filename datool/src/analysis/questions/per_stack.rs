//! Keeps a value for each stack that is inside a call of interest.

use rustc_hash::FxHashMap;

use crate::analysis::StackId;

/// A map from stacks to values. Most calls of interest are short, so the map is made to open and
/// close quickly: a thread's own stack is found without hashing, and values are used again.
#[derive(Default)]
pub(super) struct PerStack<T> {
    /// The values of the threads' own stacks, by thread.
    own: Vec<Option<Box<T>>>,
    /// The values of the stacks of fibers and goroutines.
    others: FxHashMap<StackId, Option<Box<T>>>,
    /// The values of closed stacks, ready for the next that opens.
    spare: Vec<Box<T>>,
}

impl<T: Default> PerStack<T> {
    /// The stack's value, which is an empty one if the stack was not open.
    #[inline(always)]
    pub(super) fn open(&mut self, stack: StackId) -> &mut T {
        let slot = if stack.is_own() {
            if stack.thread >= self.own.len() {
                self.own.resize_with(stack.thread + 1, || None);
            }
            &mut self.own[stack.thread]
        } else {
            self.others.entry(stack).or_default()
        };
        slot.get_or_insert_with(|| self.spare.pop().unwrap_or_default())
    }

    #[inline(always)]
    pub(super) fn get(&mut self, stack: StackId) -> Option<&mut T> {
        let slot = if stack.is_own() {
            self.own.get_mut(stack.thread)
        } else {
            self.others.get_mut(&stack)
        };
        slot?.as_deref_mut()
    }

    /// The values of the open stacks that are no thread's own.
    pub(super) fn of_tasks(&self) -> impl Iterator<Item = &T> {
        self.others.values().filter_map(Option::as_deref)
    }

    /// Closes an open stack. The caller must have emptied its value, which the next stack will get.
    #[inline(always)]
    pub(super) fn close(&mut self, stack: StackId) {
        let value = if stack.is_own() {
            self.own[stack.thread].take()
        } else {
            self.others.remove(&stack).flatten()
        };
        if let Some(value) = value {
            self.spare.push(value);
        }
    }
}
