//! A call with constant arguments, as the sweep of either architecture finds it.

/// A call's arguments are looked for in this many bytes of code before the call.
pub(super) const ARGUMENTS_WITHIN_BYTES: usize = 1024;

/// A call or a jump, with those of its arguments that are constants.
pub(super) struct ConstantCall {
    pub(super) address: u64,
    /// A function, a stub, or the slot that holds the function's address.
    pub(super) target: u64,
    pub(super) first_argument: Option<u64>,
    /// The third and the fourth argument.
    pub(super) arguments: [Option<u64>; 2],
}
