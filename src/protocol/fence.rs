//! A guard's fence: the server's number for the grant, then the guard's number within the turn.

/// The server's part of a fence.
pub(crate) type ServerFence = u64;

/// Lua's numbers are exact below this, and shifted to make room for a turn it fits an `i64`.
pub(crate) const FENCE_LIMIT: ServerFence = 1 << 53;

/// Stands for any fence, where servers that drew different ones get the same request.
pub(crate) const ANY_FENCE: ServerFence = 0;

const TURN_BITS: u32 = 10;

/// How many writers can have a fence of their own from one grant.
pub(crate) const WRITERS_PER_GRANT: u16 = 1 << TURN_BITS;

/// The fence of the `nth` writer of a grant.
pub(crate) fn full_fence(server: ServerFence, nth: u16) -> i64 {
    (server << TURN_BITS | u64::from(nth)).cast_signed()
}

pub(crate) fn server_fence(full: i64) -> ServerFence {
    full.cast_unsigned() >> TURN_BITS
}

/// A number from a server, if it can be a fence.
pub(crate) fn checked_fence(fence: impl TryInto<ServerFence>) -> Option<ServerFence> {
    fence.try_into().ok().filter(|fence| (1..FENCE_LIMIT).contains(fence))
}
