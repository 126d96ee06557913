//! Something for each stack that is inside a call of interest.

use rustc_hash::FxHashMap;

use crate::analysis::StackId;

/// Most such calls are short, so the values are found without hashing, and are used again.
#[derive(Default)]
pub(super) struct PerStack<T> {
    /// By thread.
    own: Vec<Option<Box<T>>>,
    /// Those of fibers and goroutines.
    others: FxHashMap<StackId, Option<Box<T>>>,
    spare: Vec<Box<T>>,
}

impl<T: Default> PerStack<T> {
    #[inline(always)]
    pub(super) fn open(&mut self, stack: StackId) -> &mut T {
        let place = if stack.is_own() {
            if stack.thread >= self.own.len() {
                self.own.resize_with(stack.thread + 1, || None);
            }
            &mut self.own[stack.thread]
        } else {
            self.others.entry(stack).or_default()
        };
        place.get_or_insert_with(|| self.spare.pop().unwrap_or_default())
    }

    #[inline(always)]
    pub(super) fn get(&mut self, stack: StackId) -> Option<&mut T> {
        let place = if stack.is_own() {
            self.own.get_mut(stack.thread)
        } else {
            self.others.get_mut(&stack)
        };
        place?.as_deref_mut()
    }

    /// For an open stack whose value is as good as new again.
    #[inline(always)]
    pub(super) fn close(&mut self, stack: StackId) {
        let value = match stack.is_own() {
            true => self.own[stack.thread].take(),
            false => self.others.remove(&stack).flatten(),
        };
        if let Some(value) = value {
            self.spare.push(value);
        }
    }
}
